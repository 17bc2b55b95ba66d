/*
 * A host hangs up before it sends its unfinished writes again elsewhere, but this core may not
 * have read that far, or may have been descheduled. So a write that would replace data stored
 * since its queue was last seen alive first asks the transport, while it holds the range. Asking
 * begins a new epoch, which makes it rare: only blocks written since then need it again.
 */
#include "dpdk_app/io/fence.h"

static struct {
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t now;
} epoch;

static bool may_have_left(const struct io_queue *queue, uint64_t written_epoch)
{
    const struct io_queue *admin = queue->admin;
    return (queue->doubted_epoch && written_epoch >= queue->doubted_epoch) ||
           queue->ops->hung_up(queue) || (admin && admin->ops->hung_up(admin));
}

bool fence_admits(struct io_queue *queue, const struct backend_io *io)
{
    if (queue->cancelled || (queue->admin && queue->admin->cancelled))
        return false;
    struct write_epochs *epochs = &io->volume->epochs;
    uint64_t end = io->offset + io->bytes,
             written_epoch = write_epochs_last(epochs, io->offset, end);
    if (written_epoch >= MIN(queue->alive_epoch, queue->doubted_epoch ?: UINT64_MAX)) {
        queue->alive_epoch = ++epoch.now;
        if (may_have_left(queue, written_epoch)) {
            io_queue_cancel(queue);
            return false;
        }
    }
    write_epochs_stamp(epochs, io->offset, end, epoch.now);
    return true;
}

void fence_doubt(struct io_queue *queue)
{
    if (!queue->doubted_epoch)
        queue->doubted_epoch = ++epoch.now;
}
