/*
 * The vhost-user protocol, which the Rust crate in protocol/ speaks through rust-vmm's `vhost`.
 * Its ffi.rs repeats these types.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { VHOST_PROTOCOL_ABI_VERSION = 1 };

struct guest;

struct vhost_region {
    uint64_t guest_address, bytes;
    uint64_t frontend_address; /* where the VM's monitor has it, by which it names the rings */
    uint64_t offset;
    int fd;
};

enum memory_change { MEMORY_REPLACE, MEMORY_ADD, MEMORY_REMOVE };

/* RING_ADDRESSES has three values: of the descriptors, the available ring and the used ring. */
enum ring_setting { RING_SIZE, RING_ADDRESSES, RING_BASE, RING_KICK, RING_CALL, RING_ENABLED };

struct journal_shape {
    uint64_t offset, bytes;
    uint16_t queue_count, queue_size;
};

/* Descriptors are only lent, and are -1 for none. False ends the connection. */
struct vhost_calls {
    void (*await_request)(struct guest *guest);
    uint64_t (*features)(struct guest *guest);
    uint32_t (*queue_count)(struct guest *guest);
    void (*read_config)(struct guest *guest, uint32_t offset, uint8_t *bytes, uint32_t count);
    bool (*set_features)(struct guest *guest, uint64_t features);
    bool (*change_memory)(struct guest *guest, enum memory_change change,
                          const struct vhost_region *regions, size_t count);
    bool (*set_ring)(struct guest *guest, uint32_t index, enum ring_setting setting,
                     const uint64_t *values);
    bool (*stop_ring)(struct guest *guest, uint32_t index, uint32_t *base);
    /* Sets the shape's place, and returns a descriptor that is then the caller's. */
    int (*make_journal)(struct guest *guest, struct journal_shape *shape);
    bool (*set_journal)(struct guest *guest, const struct journal_shape *shape, int fd);
    uint32_t memory_slot_count;
};

struct vhost_protocol {
    uint32_t abi_version;
    /* Until the connection ends. `problem` stays empty if the peer only hung up. */
    void (*serve)(int socket_fd, const struct vhost_calls *calls, struct guest *guest,
                  char *problem, size_t problem_bytes);
};
