#include "dpdk_app/backend/uring.h"

enum { SUBMISSION_ENTRIES = 256, COMPLETION_ENTRIES = 4096, COMPLETIONS_PER_POLL = 64 };

void uring_init(struct uring *uring, int wake_fd)
{
    struct io_uring_params params = {.flags = IORING_SETUP_CQSIZE,
                                     .cq_entries = COMPLETION_ENTRIES};
    uring->error = io_uring_queue_init_params(SUBMISSION_ENTRIES, &uring->ring, &params);
    if (uring->error)
        return;
    uring->error = io_uring_register_eventfd(&uring->ring, wake_fd);
    if (uring->error)
        io_uring_queue_exit(&uring->ring);
    uring_doze(uring, false);
}

void uring_destroy(struct uring *uring)
{
    if (!uring->error)
        io_uring_queue_exit(&uring->ring);
}

struct io_uring_sqe *uring_entry(struct uring *uring)
{
    if (!io_uring_sq_space_left(&uring->ring))
        uring_flush(uring);
    struct io_uring_sqe *entry = io_uring_get_sqe(&uring->ring);
    uring->in_flight += entry != NULL;
    return entry;
}

void uring_flush(struct uring *uring)
{
    /* What the kernel refuses now stays queued, and goes with the next call. */
    if (uring->in_flight && io_uring_sq_ready(&uring->ring))
        (void)io_uring_submit(&uring->ring);
}

bool uring_poll(struct uring *uring)
{
    unsigned count = 0;
    struct io_uring_cqe *completion;
    while (uring->in_flight && count < COMPLETIONS_PER_POLL &&
           io_uring_peek_cqe(&uring->ring, &completion) == 0) {
        struct backend_io *io = io_uring_cqe_get_data(completion);
        int result = completion->res;
        io_uring_cqe_seen(&uring->ring, completion);
        uring->in_flight--;
        count++;
        io->resume(io, result);
    }
    return count > 0;
}

bool uring_doze(struct uring *uring, bool dozing)
{
    if (uring->error)
        return false;
    (void)io_uring_cq_eventfd_toggle(&uring->ring, dozing);
    /* A completion posted before the kernel saw the toggle gives no signal. */
    atomic_thread_fence(memory_order_seq_cst);
    return io_uring_cq_ready(&uring->ring) || io_uring_sq_ready(&uring->ring);
}
