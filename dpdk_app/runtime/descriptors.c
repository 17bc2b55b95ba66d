#include "dpdk_app/runtime/descriptors.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum { RETRY_DELAY_US = 1000, MOST_USED_FDS = 1 << 20 };

static int spare_fd = -1;

void descriptors_prepare(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &files);
    }
    spare_fd = eventfd(0, EFD_CLOEXEC);
}

uint64_t descriptors_limit(void)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 ? files.rlim_cur : UINT64_MAX;
}

bool descriptors_ran_out(int error)
{
    return error == EMFILE || error == ENFILE;
}

void descriptors_turn_away(int listening_fd, const char *farewell)
{
    if (spare_fd >= 0)
        close(spare_fd);
    int fd = accept4(listening_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        if (farewell)
            (void)send(fd, farewell, strlen(farewell), MSG_NOSIGNAL);
        close(fd);
    } else if (descriptors_ran_out(errno)) {
        usleep(RETRY_DELAY_US); /* another thread took the spare one */
    }
    spare_fd = eventfd(0, EFD_CLOEXEC);
}

void descriptors_close_all_but_local(void)
{
    for (int fd = STDERR_FILENO + 1, limit = (int)MIN(descriptors_limit(), MOST_USED_FDS);
         fd < limit; fd++) {
        int family = AF_UNSPEC;
        (void)getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof(family)});
        if (family != AF_UNIX)
            close(fd);
    }
}
