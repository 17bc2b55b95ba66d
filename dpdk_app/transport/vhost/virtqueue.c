#include "dpdk_app/transport/vhost/virtqueue.h"

static bool fail(struct virtqueue *queue, const char *fault)
{
    queue->fault = queue->fault ?: fault;
    return false;
}

static void note_taken(const struct virtqueue *queue, uint16_t head, bool is_taken)
{
    if (queue->journal)
        atomic_store_explicit(&queue->journal->is_taken[head], is_taken, memory_order_release);
}

/*
 * A target may have died between showing the guest some chains and noting that. Those must not run
 * again, as the guest may have written over their blocks since.
 */
static void recover(struct virtqueue *queue)
{
    unsigned mask = queue->size - 1U;
    uint16_t noted = queue->journal->used_index, unnoted_count = queue->next_used - noted;
    for (unsigned i = 0; i < unnoted_count && i < queue->size; i++)
        note_taken(queue, queue->used->ring[(noted + i) & mask].id & mask, false);
    queue->journal->used_index = queue->next_used;
    for (unsigned head = 0; head < queue->size; head++) {
        if (queue->journal->is_taken[head])
            queue->replays[queue->replay_count++] = head;
    }
    queue->next_available = queue->next_used + queue->replay_count;
}

bool virtqueue_start(struct virtqueue *queue, const uint64_t frontend_addresses[3])
{
    size_t size = queue->size;
    queue->descriptors =
        guest_memory_of_frontend(queue->memory, frontend_addresses[0],
                                 size * sizeof(struct vring_desc), VRING_DESC_ALIGN_SIZE);
    queue->available = guest_memory_of_frontend(
        queue->memory, frontend_addresses[1], sizeof(struct vring_avail) + size * sizeof(uint16_t),
        VRING_AVAIL_ALIGN_SIZE);
    queue->used = guest_memory_of_frontend(
        queue->memory, frontend_addresses[2],
        sizeof(struct vring_used) + size * sizeof(struct vring_used_elem), VRING_USED_ALIGN_SIZE);
    if (!queue->descriptors || !queue->available || !queue->used)
        return false;
    queue->next_used = queue->published_used = queue->used->idx;
    if (queue->journal)
        recover(queue);
    return true;
}

unsigned virtqueue_take(struct virtqueue *queue, uint16_t *heads, unsigned most, bool takes_new)
{
    unsigned count = 0;
    while (count < most && queue->replay_count)
        heads[count++] = queue->replays[--queue->replay_count];
    uint16_t waiting_count = takes_new ? queue->available->idx - queue->next_available : 0;
    atomic_thread_fence(memory_order_acquire);
    if (waiting_count > queue->size)
        return fail(queue, "it offered more requests than its ring holds");
    for (; count < most && waiting_count; waiting_count--) {
        uint16_t head = queue->available->ring[queue->next_available++ & (queue->size - 1U)];
        if (head >= queue->size)
            return fail(queue, "a request starts outside its table of descriptors");
        __builtin_prefetch((const void *)&queue->descriptors[head]);
        note_taken(queue, head, true);
        heads[count++] = head;
    }
    return count;
}

static bool add_buffer(struct virtqueue *queue, struct chain *chain, struct vring_desc buffer)
{
    bool is_writable = buffer.flags & VRING_DESC_F_WRITE;
    if (!is_writable && chain->count > chain->readable_count)
        return fail(queue, "a request has a buffer to read after one to write");
    *(is_writable ? &chain->writable_bytes : &chain->readable_bytes) += buffer.len;
    while (buffer.len) {
        struct iovec piece = guest_memory_at(queue->memory, buffer.addr, buffer.len);
        if (!piece.iov_base)
            return fail(queue, "a buffer is outside its memory");
        if (chain->count == MAX_CHAIN_PIECES)
            return fail(queue, "a request has too many buffers");
        chain->pieces[chain->count++] = piece;
        chain->readable_count += !is_writable;
        buffer.addr += piece.iov_len;
        buffer.len -= piece.iov_len;
    }
    return true;
}

bool virtqueue_read_chain(struct virtqueue *queue, uint16_t head, struct chain *chain)
{
    const volatile struct vring_desc *table = queue->descriptors;
    uint32_t table_size = queue->size, next = head;
    bool is_indirect = false;
    chain->readable_count = chain->count = 0;
    chain->readable_bytes = chain->writable_bytes = 0;
    for (unsigned steps = 0; steps <= MAX_CHAIN_PIECES; steps++) {
        if (next >= table_size)
            return fail(queue, "a request leads outside its table of descriptors");
        const volatile struct vring_desc *place = &table[next];
        struct vring_desc each = {place->addr, place->len, place->flags, place->next};
        if (each.flags & VRING_DESC_F_INDIRECT) {
            struct iovec found = guest_memory_at(queue->memory, each.addr, each.len);
            if (is_indirect || !found.iov_base || found.iov_len < each.len ||
                (uintptr_t)found.iov_base % _Alignof(struct vring_desc))
                return fail(queue, "an indirect table is nested, misaligned or outside its memory");
            is_indirect = true;
            table = found.iov_base;
            table_size = each.len / sizeof(*table);
            next = 0;
            continue;
        }
        if (!add_buffer(queue, chain, each))
            return false;
        if (!(each.flags & VRING_DESC_F_NEXT))
            return true;
        next = each.next;
    }
    return fail(queue, "a request's descriptors are too many, or form a loop");
}

bool virtqueue_publish(struct virtqueue *queue)
{
    if (queue->published_used == queue->next_used)
        return false;
    atomic_thread_fence(memory_order_release);
    queue->used->idx = queue->next_used;
    atomic_thread_fence(memory_order_seq_cst);
    for (; queue->published_used != queue->next_used; queue->published_used++)
        note_taken(queue, queue->used_heads[queue->published_used & (queue->size - 1U)], false);
    if (queue->journal)
        atomic_store_explicit(&queue->journal->used_index, queue->next_used, memory_order_release);
    return !(queue->available->flags & VRING_AVAIL_F_NO_INTERRUPT);
}

void virtqueue_ask_for_kicks(struct virtqueue *queue, bool asks)
{
    queue->used->flags = asks ? 0 : VRING_USED_F_NO_NOTIFY;
    atomic_thread_fence(memory_order_seq_cst);
}
