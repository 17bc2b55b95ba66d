#include "dpdk_app/transport/vhost/interrupts.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { RESULTS_PER_REAP = 64 };

/* They last as long as the process: destroying a context takes tens of milliseconds. */
static struct sender {
    _Alignas(CACHE_LINE_BYTES) aio_context_t context;
    unsigned unreaped_count;
} senders[MAX_CORES];
static int empty_fd = -1;

bool interrupts_prepare(struct failure *why)
{
    if (empty_fd < 0 && (empty_fd = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0)
        return FAIL(why, -errno, "cannot open /dev/null: %s", strerror(errno));
    for (unsigned i = 1; i < core_count; i++) {
        if (!senders[i].context &&
            syscall(SYS_io_setup, RESULTS_PER_REAP, &senders[i].context) != 0)
            return FAIL(why, -errno, "cannot set up asynchronous I/O (%s); raise fs.aio-max-nr",
                        strerror(errno));
    }
    return true;
}

void interrupt_send(const struct core *core, int event_fd)
{
    struct sender *sender = &senders[core->index];
    struct iocb nothing = {.aio_lio_opcode = IOCB_CMD_PREAD,
                           .aio_fildes = empty_fd,
                           .aio_flags = IOCB_FLAG_RESFD,
                           .aio_resfd = event_fd};
    sender->unreaped_count +=
        syscall(SYS_io_submit, sender->context, 1, &(struct iocb *){&nothing}) == 1;
    if (sender->unreaped_count < RESULTS_PER_REAP)
        return;
    struct io_event results[RESULTS_PER_REAP];
    (void)syscall(SYS_io_getevents, sender->context, 0, RESULTS_PER_REAP, results,
                  &(struct timespec){0});
    sender->unreaped_count = 0;
}
