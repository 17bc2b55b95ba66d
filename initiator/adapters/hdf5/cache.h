/*
 * A file's bytes on a volume. Writes gather in segments and leave as large commands, and reads that
 * follow each other are fetched ahead. After any failure every call fails, with `volume->why`.
 *
 * On TCP, no call leaves anything in flight. The program may not call again for hours, and data
 * that is half sent would hold buffers in the target that the tenant's other processes need.
 */
#pragma once

#include "initiator/adapters/hdf5/volume.h"

enum { SEGMENT_PAGES = 64, SEGMENT_BYTES = SEGMENT_PAGES * PAGE_BYTES };
enum { SEGMENT_COUNT = 64, STREAM_COUNT = 16 };

typedef uint64_t page_set; /* of one segment */

struct segment {
    uint64_t number; /* its place in the file */
    uint8_t *bytes;
    page_set valid, arriving, dirty, metadata; /* `arriving` is part of `valid` */
    unsigned request_count;
    bool filled;       /* written to its end, and waiting for its burst */
    uint64_t last_use; /* 0 once a stream has passed through it */
};

struct cache {
    struct volume *volume;
    bool coalescing, local, failed;
    bool has_unverified, is_verifying; /* see cache_verify */
    bool changed;                      /* since the last commit */
    uint64_t file_bytes;

    /* Other pages read as zeroes, whatever an earlier file left there. */
    uint64_t inherited_pages;
    page_set *stored; /* by segment */
    uint64_t stored_count;

    struct segment segments[SEGMENT_COUNT], *recent;
    unsigned segment_count, request_count, filled_count;
    uint64_t use_count;
    uint64_t stream_ends[STREAM_COUNT];
    unsigned next_stream;
};

void cache_init(struct cache *cache, struct volume *volume, bool coalescing);
/* Waits for what is in flight, and drops the rest. */
void cache_close(struct cache *cache);

/* Ranges must lie within the volume's capacity. */
bool cache_read(struct cache *cache, void *buffer, uint64_t bytes, uint64_t offset, bool metadata);
bool cache_write(struct cache *cache, const void *buffer, uint64_t bytes, uint64_t offset,
                 bool metadata);
bool cache_resize(struct cache *cache, uint64_t file_bytes);
/* Without the lock: fails if a writer may have touched what has been read so far. */
bool cache_verify(struct cache *cache);
/* Leaves nothing in flight. */
bool cache_settle(struct cache *cache);
/* Makes the file durable as it is now. */
bool cache_commit(struct cache *cache);
