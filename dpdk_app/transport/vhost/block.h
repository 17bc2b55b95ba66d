/* virtio-blk: what a guest is told of its disk, and its requests as NVMe commands. */
#pragma once

#include <linux/virtio_blk.h>

#include "dpdk_app/nvme/controller.h"
#include "dpdk_app/transport/vhost/virtqueue.h"

/* Fixed while any of its rings runs. */
struct block_disk {
    uint32_t nsid;
    uint64_t volume_number;
    unsigned block_shift, queue_count;
    bool read_only, is_memory;
    bool is_another; /* than the guest had before the target restarted, so every request fails */
    uuid_t uuid;
    char serial[VIRTIO_BLK_ID_BYTES];
};

/* One of the guest's requests. A long one is several commands, one after another. */
struct block_request {
    uint16_t head;
    uint32_t type, flags, written_bytes;
    uint8_t *status;
    uint64_t offset, left_bytes;
    uint32_t part_bytes; /* of the command that is under way */
    struct iovec *data;  /* what is left, within `chain` */
    struct chain chain;
};

struct block_disk block_disk_of(const struct namespace_entry *entry, const struct tenant *tenant);
uint64_t block_features(const struct block_disk *disk);
struct virtio_blk_config block_config(const struct block_disk *disk, const struct volume *volume);

/* Takes the header and the status off its chain. False if it lacks one. */
bool block_open(struct block_request *own);
/* Admits or completes `request`, as its next command. */
void block_start(const struct block_disk *disk, struct block_request *own, struct request *request);
/* For data that is not in whole, aligned blocks: copies the next bytes of the present command. */
void block_copy(struct block_request *own, struct iovec staged, bool to_guest);

enum block_outcome { BLOCK_ANSWERED, BLOCK_GOES_ON, BLOCK_DISK_IS_AWAY };
/* Once that command has finished. */
enum block_outcome block_finish(struct block_request *own, const struct request *request);
