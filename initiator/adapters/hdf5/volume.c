#include "initiator/adapters/hdf5/volume.h"

#include <errno.h>
#include <inttypes.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uuid/uuid.h>

/* Filesystems, partition tables and RAID members are all marked this near to one end. */
#define BLANK_SPAN_BYTES ((uint64_t)5 * MIB)

static const uint8_t zeroes[SECTOR_BYTES];

bool volume_connect(struct volume *volume, const char *url, uint32_t timeout_ms)
{
    struct laneway_options options = {
        .size = sizeof(options), .queue_depth = VOLUME_QUEUE_DEPTH, .timeout_ms = timeout_ms};
    *volume = (struct volume){.info.size = sizeof(volume->info), .alive_fd = -1};
    if (!strcasestr(url, "?lane=") && !strcasestr(url, "&lane=")) {
        volume->metadata_lane = LANEWAY_LANE_LATENCY;
        volume->data_lane = LANEWAY_LANE_THROUGHPUT;
    }
    int result = laneway_connect(url, &options, &volume->session);
    if (result < 0)
        return FAIL(&volume->why, result, "%s", laneway_last_error());
    laneway_get_info(volume->session, &volume->info);
    if (volume->info.block_bytes > PAGE_BYTES)
        return FAIL(&volume->why, -EINVAL, "the volume's blocks are over %d bytes", PAGE_BYTES);
    if (volume->info.volume_bytes < FILE_OFFSET + PAGE_BYTES)
        return FAIL(&volume->why, -ENOSPC, "the volume is too small to hold an HDF5 file");
    volume->front = laneway_alloc(volume->session, FILE_OFFSET);
    return volume->front || FAIL(&volume->why, -ENOMEM, "%s", laneway_last_error());
}

void volume_close(struct volume *volume)
{
    if (volume->alive_fd >= 0)
        close(volume->alive_fd);
    laneway_free(volume->session, volume->front);
    laneway_close(volume->session);
}

bool volume_run(struct volume *volume, struct transfer transfer)
{
    transfer.lane = volume->metadata_lane;
    int result = transfer_run_alone(volume->session, &transfer);
    return result == 0 || FAIL(&volume->why, result, "%s", laneway_last_error());
}

bool volume_read_front(struct volume *volume)
{
    return volume_run(volume, (struct transfer){TRANSFER_READ, volume->front, FILE_OFFSET, 0});
}

bool volume_put(struct volume *volume, uint64_t offset, const void *record, size_t bytes)
{
    uint8_t block[PAGE_BYTES] = {0};
    memcpy(block, record, bytes);
    return volume_run(volume, (struct transfer){TRANSFER_WRITE, block, volume->info.block_bytes,
                                                offset, .fua = true});
}

static uint32_t checksum_of(struct header header)
{
    header.checksum = 0;
    return crc32_gzip_refl(0, (const uint8_t *)&header, sizeof(header));
}

static bool refuse_contents(struct volume *volume)
{
    return FAIL(&volume->why, -EMEDIUMTYPE,
                "the volume holds something other than laneway's HDF5 format; "
                "`laneway hdf5 erase --force URL` would destroy that");
}

/* Claims do not count: a writer makes one before the first header. */
static bool check_blank(struct volume *volume, const uint8_t *bytes, size_t count)
{
    for (size_t at = 0; at < count; at += SECTOR_BYTES) {
        if (memcmp(bytes + at, zeroes, SECTOR_BYTES) != 0 &&
            memcmp(bytes + at, CLAIM_MAGIC, sizeof(CLAIM_MAGIC)) != 0)
            return refuse_contents(volume);
    }
    return true;
}

bool volume_load(struct volume *volume)
{
    struct header *header = &volume->header;
    if (!volume_read_front(volume))
        return false;
    memcpy(header, volume->front + HEADER_OFFSET, sizeof(*header));
    if (memcmp(header->magic, HEADER_MAGIC, sizeof(header->magic)) != 0) {
        *header = (struct header){0};
        return check_blank(volume, volume->front, FILE_OFFSET);
    }
    if (header->version != FORMAT_VERSION)
        return FAIL(&volume->why, -EMEDIUMTYPE,
                    "the volume has format version %u, and this laneway knows only %d",
                    header->version, FORMAT_VERSION);
    if (header->checksum != checksum_of(*header))
        return FAIL(&volume->why, -EBADMSG, "the volume's header is damaged");
    if (header->file_bytes > volume_capacity_bytes(volume))
        return FAIL(&volume->why, -EBADMSG,
                    "the volume is too short for its file of %" PRIu64 " bytes",
                    header->file_bytes);
    /* A partition table or a RAID label can be written around a header that it leaves whole. */
    if (memcmp(volume->front + sizeof(*header), zeroes, SECTOR_BYTES - sizeof(*header)) != 0)
        return refuse_contents(volume);
    return check_blank(volume, volume->front + SECTOR_BYTES, FILE_OFFSET - SECTOR_BYTES);
}

static uint64_t span_bytes(const struct volume *volume)
{
    return MIN(BLANK_SPAN_BYTES, volume->info.volume_bytes);
}

static bool check_ends_blank(struct volume *volume)
{
    uint64_t bytes = span_bytes(volume), offsets[] = {0, volume->info.volume_bytes - bytes};
    uint8_t *buffer = malloc(bytes);
    bool blank = buffer || FAIL(&volume->why, -ENOMEM, "no memory to look at the volume");
    for (size_t i = 0; blank && i < ARRAY_LENGTH(offsets); i++)
        blank = volume_run(volume, (struct transfer){TRANSFER_READ, buffer, bytes, offsets[i]}) &&
                check_blank(volume, buffer, bytes);
    free(buffer);
    return blank;
}

static bool put_header(struct volume *volume, uint64_t file_bytes)
{
    struct header header = volume->header;
    if (!header.version) {
        header = (struct header){HEADER_MAGIC, FORMAT_VERSION};
        uuid_generate_random(header.volume_id);
    }
    header.file_bytes = file_bytes;
    header.checksum = checksum_of(header);
    if (!volume_put(volume, HEADER_OFFSET, &header, sizeof(header)))
        return false;
    volume->header = header;
    return true;
}

bool volume_begin_writing(struct volume *volume)
{
    return lock_check_free(volume) && (volume->header.version || check_ends_blank(volume)) &&
           lock_take(volume) && volume_load(volume) &&
           (volume->header.version || put_header(volume, 0));
}

bool volume_commit(struct volume *volume, uint64_t file_bytes)
{
    return volume_run(volume, (struct transfer){TRANSFER_FLUSH}) && lock_check_held(volume) &&
           (file_bytes == volume->header.file_bytes || put_header(volume, file_bytes));
}

bool volume_erase(struct volume *volume)
{
    uint64_t bytes = span_bytes(volume), last_offset = volume->info.volume_bytes - bytes;
    return volume_run(volume, (struct transfer){TRANSFER_ZERO, NULL, bytes, 0}) &&
           volume_run(volume, (struct transfer){TRANSFER_ZERO, NULL, bytes, last_offset}) &&
           volume_run(volume, (struct transfer){TRANSFER_FLUSH});
}
