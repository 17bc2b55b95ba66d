#include "dpdk_app/io/comparison.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/io/dispatch.h"

static int compare(const struct request *request, const uint8_t *stored)
{
    const struct request *asker = request->is_fused ? request->partner : request;
    size_t offset = request->data_bytes - request->extent_bytes;
    const void *expected = io_data_from(&asker->data, offset).iov_base;
    return memcmp(stored, expected, request->io.bytes) ? -EILSEQ : 0;
}

static void was_read(struct backend_io *io, int error)
{
    struct request *request = CONTAINER_OF(io, struct request, io);
    error = error == -EILSEQ ? -EIO : error ?: compare(request, request->comparison.stored);
    free(request->comparison.stored);
    if (!error)
        io->operation = request->kind->operation;
    io->durable = request->comparison.was_durable;
    request->comparison.done(io, error);
}

void comparison_start(struct request *request, void (*done)(struct backend_io *, int))
{
    struct backend_io *io = &request->io;
    const struct backend *backend = io->volume->backend;
    if (backend->locate) {
        done(io, compare(request, backend->locate(io->volume, io->offset)));
        return;
    }
    uint8_t *stored = aligned_alloc(NVME_PAGE_BYTES, roundup(io->bytes, NVME_PAGE_BYTES));
    if (!stored) {
        done(io, -ENOMEM);
        return;
    }
    request->comparison = (struct comparison){stored, done, io->durable};
    io->operation = IO_READ;
    io->durable = false;
    io->buffer = stored;
    io->done = was_read;
    backend->submit(io, &request->lane_queue->dispatcher->backends);
}
