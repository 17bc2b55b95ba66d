#include "dpdk_app/io/buffers.h"

#include "common/memory.h"
#include "dpdk_app/io/queue.h"

enum { MAX_HELD_BYTES = 4 * MIB, MAX_OWN_BYTES = MAX_TRANSFER_BYTES }; /* of one account */
/* A host is asked for no more data than this at once. */
enum { MAX_SOLICITED_BYTES = 2 * MIB };

bool buffer_arena_init(struct buffer_arena *arena)
{
    uint8_t *memory = memory_reserve_huge(ARENA_BYTES);
    for (size_t i = 0; memory && i < ARENA_POOLS; i++)
        arena->pools[i].memory = memory + i * POOL_BYTES;
    return memory != NULL;
}

void buffer_arena_destroy(struct buffer_arena *arena)
{
    memory_release(arena->pools->memory, ARENA_BYTES);
}

static struct buffer_account *account_for(struct lane_queue *queue, const struct request *request)
{
    const struct volume *volume = request->io.volume;
    const struct device *device = volume ? volume->device : NULL;
    struct buffer_account *unused = NULL;
    for (unsigned i = 0; i < BUFFER_ACCOUNTS; i++) {
        struct buffer_account *account = &queue->accounts[i];
        if (account->held_bytes && account->device == device)
            return account;
        unused = unused ?: account->held_bytes ? NULL : account;
    }
    if (unused)
        unused->device = device;
    return unused;
}

static struct buffer_pool *choose_pool(const struct lane_queue *queue,
                                       const struct request *request,
                                       const struct buffer_account *account, uint32_t bytes)
{
    struct buffer_arena *arena = &queue->dispatcher->arena;
    if (account->held_bytes + bytes > MAX_HELD_BYTES)
        return NULL;
    if (queue->tenant &&
        arena->tenant_bytes[queue->tenant->number] + bytes <= ARENA_BYTES - arena->lent_bytes) {
        for (unsigned i = 0; i < ARENA_POOLS; i++) {
            if (buffer_pool_can_give(&arena->pools[i], bytes, true))
                return &arena->pools[i];
        }
    }
    struct buffer_pool *own = queue->owner->own_buffers;
    return account->own_bytes + bytes <= MAX_OWN_BYTES &&
                   buffer_pool_can_give(own, bytes, request->kind->lock != RANGE_LOCK_READ)
               ? own
               : NULL;
}

/* `sign` is 1 or -1. */
static void book(struct lane_queue *queue, const struct buffer_lease *lease, int sign)
{
    struct buffer_arena *arena = &queue->dispatcher->arena;
    uint32_t bytes = sign * lease->bytes;
    lease->account->held_bytes += bytes;
    if (lease->pool == queue->owner->own_buffers) {
        lease->account->own_bytes += bytes;
    } else {
        arena->lent_bytes += bytes;
        arena->tenant_bytes[queue->tenant->number] += bytes;
    }
}

void buffers_await(struct request *request)
{
    struct lane_queue *queue = request->lane_queue;
    const struct request *first = CONTAINER_OF(queue->needing_buffers.next, struct request, link);
    queue->waiters_differ =
        first != request && (queue->waiters_differ || first->kind != request->kind ||
                             first->io.volume != request->io.volume);
    queue->buffers_due = true;
}

void buffers_take(struct lane_queue *queue, void (*taken)(struct request *request))
{
    unsigned refused =
        0; /* a bitmap of accounts, so that small requests cannot starve a large one */
    queue->buffers_due = false;
    LIST_EACH (request, &queue->needing_buffers, struct request, link) {
        struct buffer_account *account = account_for(queue, request);
        bool solicits = request->kind->direction == NVME_DATA_TO_CONTROLLER;
        unsigned bit = account ? 1U << (account - queue->accounts) : 0;
        uint32_t bytes = roundup(request->data_bytes, POOL_UNIT_BYTES);
        struct buffer_pool *pool = NULL;
        if ((bit & ~refused) && !(solicits && queue->solicited_bytes >= MAX_SOLICITED_BYTES)) {
            pool = choose_pool(queue, request, account, bytes);
            refused |= pool ? 0 : bit;
        }
        if (!pool && !queue->waiters_differ)
            return;
        if (!pool)
            continue;
        request->lease = (struct buffer_lease){pool, account, bytes};
        request->data = buffer_pool_take(pool, request->data_bytes, (struct iovec *)request->slot);
        book(queue, &request->lease, 1);
        taken(request);
    }
}

void buffers_give_back(struct lane_queue *queue, struct buffer_lease *lease,
                       const struct io_data *data)
{
    buffer_pool_give_back(lease->pool, data);
    book(queue, lease, -1);
    lease->pool = NULL;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        lane_queue_offer_buffers(&queue->owner->lanes[lane]);
}
