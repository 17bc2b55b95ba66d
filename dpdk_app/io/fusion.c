#include "dpdk_app/io/fusion.h"

/* One that is still on its way ends at the next step that sees its status. */
static void end(struct request *request, uint16_t status)
{
    request->is_fused = false;
    request->extent_bytes = 0;
    request->status = status;
    if (request->state == REQUEST_NEEDS_PARTNER)
        request_complete(request, status);
}

/* After a failure that a retry may mend, the host has to send both again. */
static uint16_t status_after(uint16_t failure)
{
    bool is_final = failure & NVME_DO_NOT_RETRY;
    return !is_final || failure == REFUSE(NVME_RESERVATION_CONFLICT)
               ? failure
               : REFUSE(NVME_ABORTED_FAILED_FUSED);
}

static uint16_t check_pair(const struct request *first, const struct request *second)
{
    if (second->command.opcode != NVME_IO_WRITE || first->command.nsid != second->command.nsid ||
        first->extent_offset != second->extent_offset || first->data_bytes != second->data_bytes)
        return REFUSE(NVME_INVALID_FIELD);
    return first->status ? status_after(first->status) : NVME_SUCCESS;
}

static uint16_t take_first(struct request *request, uint16_t status)
{
    struct io_queue *queue = request->queue;
    if (!status && request->command.opcode != NVME_IO_COMPARE)
        status = REFUSE(NVME_INVALID_FIELD);
    if (!status && request->data_bytes > MAX_FUSED_BYTES)
        status = REFUSE(NVME_ATOMIC_WRITE_UNIT_EXCEEDED);
    queue->awaits_second[request->ring] = true;
    queue->firsts[request->ring] = status ? NULL : request;
    request->is_fused = !status;
    request->partner = NULL;
    return status;
}

static uint16_t take_second(struct request *first, struct request *second, uint16_t status)
{
    if (!first)
        return status ?: REFUSE(NVME_ABORTED_FAILED_FUSED);
    if ((status = status ?: check_pair(first, second))) {
        end(first, first->status ?: status_after(status));
        return status;
    }
    first->partner = second;
    second->partner = first;
    second->is_fused = true;
    return NVME_SUCCESS;
}

uint16_t fusion_pair(struct request *request, uint16_t status)
{
    struct io_queue *queue = request->queue;
    unsigned place = request->command.flags & NVME_FLAGS_FUSED_MASK;
    bool was_awaited = queue->awaits_second[request->ring];
    struct request *first = queue->firsts[request->ring];
    queue->awaits_second[request->ring] = false;
    queue->firsts[request->ring] = NULL;
    if (place == NVME_FLAGS_FUSED_SECOND)
        return was_awaited ? take_second(first, request, status)
                           : REFUSE(NVME_ABORTED_MISSING_FUSED);
    if (first)
        end(first, REFUSE(NVME_ABORTED_MISSING_FUSED));
    if (place == NVME_FLAGS_FUSED_FIRST)
        return take_first(request, status);
    return place ? REFUSE(NVME_INVALID_FIELD) : status;
}

bool fusion_meet(struct request *request)
{
    struct request *partner = request->partner;
    bool is_last = partner && partner->state == REQUEST_NEEDS_PARTNER;
    if (is_last && !request->kind->compares)
        return true;
    request_set_state(request, REQUEST_NEEDS_PARTNER);
    if (is_last)
        request_run_next(partner);
    return false;
}

uint16_t fusion_part(struct request *request, uint16_t status)
{
    struct request *partner = request->partner;
    request->is_fused = false;
    if (!partner) {
        request->queue->firsts[request->ring] = NULL;
        return status;
    }
    if (status == REFUSE(NVME_COMPARE_FAILURE)) {
        end(partner, status);
        return status_after(status);
    }
    end(partner, status ? status_after(status) : NVME_SUCCESS);
    return status;
}
