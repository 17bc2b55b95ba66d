#include "dpdk_app/nvme/reservation_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <unistd.h>

enum { MAX_FILE_BYTES = 32 * KIB };

bool reservation_file_read(const char *path, struct reservation_state *state, struct failure *why)
{
    char text[MAX_FILE_BYTES + 1] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int error = fd < 0 || read(fd, text, MAX_FILE_BYTES) < 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    struct failure cause;
    failure_set(&cause, -error, "%s", strerror(error));
    return ((!error || error == ENOENT) && reservation_from_text(state, text, &cause)) ||
           FAIL(
               why, cause.code,
               "cannot read the reservations in %.300s: %.200s; restore that file, or delete it to "
               "release them",
               path, cause.text);
}

static int write_draft(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int error = dprintf(fd, "%s\n", text) < 0 || fsync(fd) != 0 ? -errno : 0;
    close(fd);
    return error;
}

int reservation_file_write(const char *path, const char *text)
{
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof(draft), "%s.new", path) >= PATH_MAX)
        return -ENAMETOOLONG;
    int error = write_draft(draft, text);
    if (error || rename(draft, path) != 0)
        return error ?: -errno;
    int folder = open(dirname(draft), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    error = folder < 0 || fsync(folder) != 0 ? -errno : 0;
    if (folder >= 0)
        close(folder);
    return error;
}
