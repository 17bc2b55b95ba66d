/*
 * What a VM's monitor sets up, on its guest's thread. Nothing changes under a running ring: that
 * is stopped first, and started again afterwards.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dpdk_app/transport/vhost/guest.h"

enum { JOURNAL_VERSION = 1 };

/* A struct ring_journal for each queue follows it. */
struct journal_header {
    uint32_t version;
    uuid_t uuid; /* of the disk that its requests were for */
    uint8_t reserved[44];
};

static size_t journal_offset(const struct journal_shape *shape, size_t index)
{
    size_t ring_bytes = sizeof(struct ring_journal) + roundup(shape->queue_size, CACHE_LINE_BYTES);
    return sizeof(struct journal_header) + index * ring_bytes;
}

static bool start_ring(struct guest *guest, unsigned index)
{
    const struct journal_shape *shape = &guest->journal_shape;
    const struct ring_settings *ring = &guest->rings[index];
    if (!guest->journal || ring->kick_fd < 0)
        return guest_start_ring(guest, index, NULL);
    if (index >= shape->queue_count || ring->size > shape->queue_size)
        return FAIL(&guest->why, -EINVAL, "a ring does not fit its record of requests in flight");
    return guest_start_ring(guest, index,
                            (struct ring_journal *)(guest->journal + journal_offset(shape, index)));
}

static bool start_rings(struct guest *guest)
{
    bool started = true;
    for (unsigned i = 0; started && i < guest->disk.queue_count; i++)
        started = start_ring(guest, i);
    return started;
}

static void stop_rings(struct guest *guest)
{
    for (unsigned i = 0; i < guest->disk.queue_count; i++)
        guest_stop_ring(guest, i);
}

/* ---- The device ---- */

/* The protocol's library keeps the channel to itself, but a peek gets a copy of its descriptor. */
static void await_request(struct guest *guest)
{
    enum { SET_BACKEND_REQ_FD = 21 };
    uint32_t request = 0;
    if (recv(guest->socket_fd, &request, sizeof(request), MSG_PEEK) != sizeof(request) ||
        request != SET_BACKEND_REQ_FD || guest->channel_fd >= 0)
        return;
    union {
        struct cmsghdr header;
        uint8_t bytes[CMSG_LEN(sizeof(int))];
    } control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&request, sizeof(request)},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    int fd;
    if (recvmsg(guest->socket_fd, &message, MSG_PEEK | MSG_CMSG_CLOEXEC) < 0 ||
        control.header.cmsg_type != SCM_RIGHTS || control.header.cmsg_len != CMSG_LEN(sizeof(fd)))
        return;
    memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
    guest->channel_fd = fd;
}

static uint64_t features(struct guest *guest)
{
    return block_features(&guest->disk);
}

static uint32_t queue_count(struct guest *guest)
{
    return guest->disk.queue_count;
}

static void read_config(struct guest *guest, uint32_t offset, uint8_t *bytes, uint32_t count)
{
    struct virtio_blk_config config = guest_config(guest);
    if (offset < sizeof(config))
        memcpy(bytes, (uint8_t *)&config + offset, MIN(count, sizeof(config) - offset));
}

static bool set_features(struct guest *guest, uint64_t taken)
{
    /* After a reconnect, a guest still has what it was offered at first. */
    if (taken & ~block_features(&(struct block_disk){.read_only = true}))
        return FAIL(&guest->why, -ENOTSUP, "it took a feature that was not offered");
    guest_set_write_through(guest, !(taken >> VIRTIO_BLK_F_FLUSH & 1));
    return true;
}

static bool change_memory(struct guest *guest, enum memory_change change,
                          const struct vhost_region *regions, size_t count)
{
    stop_rings(guest);
    if (change == MEMORY_REPLACE)
        guest_memory_remove_all(guest->memory);
    for (size_t i = 0; i < count; i++) {
        if (change == MEMORY_REMOVE)
            guest_memory_remove(guest->memory, regions[i].guest_address);
        else if (!guest_memory_add(guest->memory, &regions[i], &guest->why))
            return false;
    }
    return start_rings(guest);
}

/* ---- Rings ---- */

static struct ring_settings *stopped_ring(struct guest *guest, uint32_t index)
{
    if (index >= guest->disk.queue_count) {
        failure_set(&guest->why, -EINVAL, "it has more queues than its tenant's max_io_queues");
        return NULL;
    }
    guest_stop_ring(guest, index);
    return &guest->rings[index];
}

/* Even asking whether any other file is ready could stall a core. */
static bool is_eventfd(int fd)
{
    char path[32], name[32] = "";
    (void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return readlink(path, name, sizeof(name) - 1) > 0 && strcmp(name, "anon_inode:[eventfd]") == 0;
}

static bool keep_eventfd(int *kept, int lent, struct failure *why)
{
    if (*kept >= 0)
        close(*kept);
    *kept = -1;
    if (lent < 0)
        return true;
    if (!is_eventfd(lent))
        return FAIL(why, -EINVAL, "a ring's kick and call must be eventfds");
    return (*kept = fcntl(lent, F_DUPFD_CLOEXEC, 0)) >= 0 ||
           FAIL(why, -EMFILE, "the target has too many open files");
}

static bool apply(struct ring_settings *ring, enum ring_setting setting, const uint64_t *values,
                  struct failure *why)
{
    switch (setting) {
    case RING_SIZE:
        if (*values > MAX_VIRTQUEUE_SIZE || __builtin_popcountll(*values) != 1)
            return FAIL(why, -EINVAL, "a ring's size must be a power of two, up to %d",
                        MAX_VIRTQUEUE_SIZE);
        ring->size = *values;
        return true;
    case RING_ADDRESSES:
        memcpy(ring->addresses, values, sizeof(ring->addresses));
        return true;
    case RING_BASE:
        ring->base = *values;
        return true;
    case RING_KICK:
        if ((int)*values < 0)
            return FAIL(why, -EINVAL, "a ring needs an eventfd for its kick");
        return keep_eventfd(&ring->kick_fd, (int)*values, why);
    case RING_CALL:
        return keep_eventfd(&ring->call_fd, (int)*values, why);
    default:
        ring->is_disabled = !*values;
        return true;
    }
}

static bool set_ring(struct guest *guest, uint32_t index, enum ring_setting setting,
                     const uint64_t *values)
{
    struct ring_settings *ring = stopped_ring(guest, index);
    if (!ring || !apply(ring, setting, values, &guest->why) || !start_ring(guest, index))
        return false;
    return setting != RING_KICK || guest->memory->slot_count ||
           FAIL(&guest->why, -EINVAL,
                "it shares no memory; give the VM a memory backend with share=on");
}

static bool stop_ring(struct guest *guest, uint32_t index, uint32_t *base)
{
    struct ring_settings *ring = stopped_ring(guest, index);
    if (!ring)
        return false;
    *base = ring->base;
    return keep_eventfd(&ring->kick_fd, -1, &guest->why);
}

/* ---- The journal ---- */

static bool check_shape(const struct journal_shape *shape, struct failure *why)
{
    return (shape->queue_count <= MAX_IO_QUEUES && shape->queue_size <= MAX_VIRTQUEUE_SIZE) ||
           FAIL(why, -EINVAL, "a guest has at most %d queues, of %d entries", MAX_IO_QUEUES,
                MAX_VIRTQUEUE_SIZE);
}

static int make_journal(struct guest *guest, struct journal_shape *shape)
{
    if (!check_shape(shape, &guest->why))
        return -1;
    struct journal_header header = {JOURNAL_VERSION};
    uuid_copy(header.uuid, guest->disk.uuid);
    shape->offset = 0;
    shape->bytes = journal_offset(shape, shape->queue_count);
    int fd = memfd_create("laneway-journal", MFD_CLOEXEC);
    if (fd >= 0 && write(fd, &header, sizeof(header)) == sizeof(header) &&
        ftruncate(fd, (off_t)shape->bytes) == 0)
        return fd;
    failure_set(&guest->why, -errno, "cannot make its record of requests in flight: %s",
                strerror(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

static bool set_journal(struct guest *guest, const struct journal_shape *shape, int fd)
{
    if (!check_shape(shape, &guest->why))
        return false;
    stop_rings(guest);
    struct vhost_region region = {
        .bytes = journal_offset(shape, shape->queue_count), .offset = shape->offset, .fd = fd};
    guest->journal_shape = *shape;
    if (!(guest->journal = guest_memory_map_journal(guest->memory, &region, &guest->why)))
        return false;
    struct journal_header header;
    memcpy(&header, guest->journal, sizeof(header));
    if (header.version != JOURNAL_VERSION || shape->offset % CACHE_LINE_BYTES)
        return FAIL(&guest->why, -EINVAL,
                    "another program made its record of requests in flight; reset the VM");
    guest->disk.is_another = uuid_compare(header.uuid, guest->disk.uuid) != 0;
    return start_rings(guest);
}

const struct vhost_calls guest_calls = {await_request, features,      queue_count,     read_config,
                                        set_features,  change_memory, set_ring,        stop_ring,
                                        make_journal,  set_journal,   MAX_MEMORY_SLOTS};
