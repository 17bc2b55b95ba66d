#include "dpdk_app/io/region.h"

#include <string.h>
#include <sys/resource.h>

/* Only a turn this long, and slower than this, is worth a system call. */
enum { MIN_CHECKED_BYTES = 16 * KIB, USUAL_BYTES_PER_NS = 4 };
/* So a turn that was only preempted, and met one fault, pays little. */
enum { MAX_FAULT_COST_BYTES = 16 * KIB };

uint16_t region_find_data(const struct region_view *region, struct request *request)
{
    const struct nvme_sgl sgl = request->command.sgl;
    if (sgl.length != request->data_bytes)
        return REFUSE(NVME_SGL_LENGTH_INVALID);
    /* Direct I/O to a device needs its blocks aligned. */
    if (sgl.address < REGION_DATA_OFFSET || sgl.address > region->bytes ||
        sgl.length > region->bytes - sgl.address ||
        sgl.address & ((1U << request->io.volume->block_shift) - 1))
        return REFUSE(NVME_SGL_OFFSET_INVALID);
    request->in_region = true;
    request_set_data(request, (uint8_t *)region->header + sgl.address);
    /* A list of ranges is checked and then used, so it is copied first. */
    if (request->io.operation == IO_DISCARD)
        request_set_data(request, memcpy(request->slot, request_data(request), sgl.length));
    return NVME_SUCCESS;
}

size_t region_add_faults(struct lane_queue *queue, size_t cost_bytes)
{
    if (cost_bytes < MIN_CHECKED_BYTES)
        return cost_bytes;
    struct dispatcher *dispatcher = queue->dispatcher;
    uint64_t now_ns = monotonic_ns(), began_ns = dispatcher->core->now_ns;
    uint64_t took_bytes = (now_ns - MIN(now_ns, began_ns)) * USUAL_BYTES_PER_NS;
    struct rusage usage;
    if (took_bytes <= cost_bytes || getrusage(RUSAGE_THREAD, &usage) != 0)
        return cost_bytes;
    uint64_t total_count = usage.ru_minflt + usage.ru_majflt;
    uint64_t count = MIN(total_count - dispatcher->fault_count, cost_bytes / COMMAND_COST_BYTES);
    dispatcher->fault_count = total_count;
    counter_add(&queue->tenant->on_core[dispatcher->core->index].region_faults, count);
    return MIN(took_bytes, cost_bytes + count * MAX_FAULT_COST_BYTES);
}
