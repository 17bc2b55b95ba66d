#include "initiator/adapters/hdf5/cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "initiator/adapters/hdf5/copy_past_cache.h"

#define ALL_PAGES (~(page_set)0)
enum {
    NO_SEGMENT = SEGMENT_COUNT,
    SIGNATURE,
    /* Shared memory has no round trip to hide, and fewer segments stay in the CPU's cache. */
    LOCAL_DEPTH = 4,
    NETWORK_DEPTH = 32,
    NETWORK_BURST_SEGMENTS = 16,
    READ_AHEAD_BYTES = 4 * SEGMENT_BYTES,
    MAX_STRIDE_BYTES = 64 * KIB,
    /* A socket takes the caller's buffer as it is, but then the call must wait for the target. */
    MIN_UNCOPIED_BYTES = 4 * MIB,
    MIN_UNCACHED_BYTES = 8 * MIB,
};

/* The part of a range that lies in one segment. */
struct piece {
    uint64_t number;
    size_t start, bytes;
};

static struct piece piece_at(uint64_t offset, uint64_t end)
{
    size_t start = offset % SEGMENT_BYTES;
    return (struct piece){offset / SEGMENT_BYTES, start, MIN(end - offset, SEGMENT_BYTES - start)};
}

static page_set pages_below(uint64_t count)
{
    return count >= SEGMENT_PAGES ? ALL_PAGES : ((page_set)1 << count) - 1;
}

/* Of a segment's pages, those among the file's first `count`. */
static page_set pages_among_first(uint64_t count, uint64_t number)
{
    return pages_below(count - MIN(count, number * SEGMENT_PAGES));
}

static page_set pages_touched(struct piece piece)
{
    return pages_below(howmany(piece.start + piece.bytes, PAGE_BYTES)) &
           ~pages_below(piece.start / PAGE_BYTES);
}

static page_set pages_covered(struct piece piece)
{
    return pages_below((piece.start + piece.bytes) / PAGE_BYTES) &
           ~pages_below(howmany(piece.start, PAGE_BYTES));
}

/* Removes the first run of neighbours from a set that is not empty. */
static struct piece take_run(page_set *pages, uint64_t number)
{
    page_set rest = *pages & (*pages + (*pages & -*pages)), run = *pages ^ rest;
    *pages = rest;
    return (struct piece){number, (size_t)__builtin_ctzll(run) * PAGE_BYTES,
                          (size_t)__builtin_popcountll(run) * PAGE_BYTES};
}

static page_set stored_pages(const struct cache *cache, uint64_t number)
{
    return pages_among_first(cache->inherited_pages, number) |
           (number < cache->stored_count ? cache->stored[number] : 0);
}

static void fail(struct cache *cache, int error, const char *text)
{
    if (!cache->failed)
        failure_set(&cache->volume->why, error, "%s", text);
    cache->failed = true;
}

static void mark_stored(struct cache *cache, uint64_t number, page_set pages)
{
    if (number >= cache->stored_count) {
        uint64_t count = 2 * (number + 1);
        page_set *stored = reallocarray(cache->stored, count, sizeof(*stored));
        if (!stored) {
            fail(cache, -ENOMEM, "no memory to track the file's pages");
            return;
        }
        memset(stored + cache->stored_count, 0, (count - cache->stored_count) * sizeof(*stored));
        cache->stored = stored;
        cache->stored_count = count;
    }
    cache->stored[number] |= pages;
}

static unsigned depth(const struct cache *cache)
{
    return cache->local ? LOCAL_DEPTH : NETWORK_DEPTH;
}

/* Waits for a request. A session that ends fails each of them, so this cannot hang. */
static void reap(struct cache *cache)
{
    const struct laneway_completion *completions[VOLUME_QUEUE_DEPTH];
    int count = laneway_reap(cache->volume->session, completions, VOLUME_QUEUE_DEPTH, -1);
    assert(count > 0);
    for (int i = 0; i < count; i++) {
        if (completions[i]->result < 0)
            fail(cache, completions[i]->result, laneway_last_error());
        uint64_t index = completions[i]->user_data;
        if (index == SIGNATURE)
            cache->is_verifying = false;
        else
            cache->has_unverified = true;
        if (index < NO_SEGMENT && !--cache->segments[index].request_count)
            cache->segments[index].arriving = 0;
        cache->request_count--;
    }
}

static void await_segment(struct cache *cache, const struct segment *segment)
{
    while (segment->request_count)
        reap(cache);
}

static void await_fewer_than(struct cache *cache, unsigned request_count)
{
    while (cache->request_count >= request_count)
        reap(cache);
}

bool cache_settle(struct cache *cache)
{
    await_fewer_than(cache, 1);
    return !cache->failed;
}

bool cache_verify(struct cache *cache)
{
    struct volume *volume = cache->volume;
    if (volume->claim_offset || !cache->has_unverified)
        return !cache->failed;
    await_fewer_than(cache, VOLUME_QUEUE_DEPTH);
    struct transfer transfer = {TRANSFER_READ, volume->front + LATEST_CLAIM_OFFSET,
                                volume->info.block_bytes, LATEST_CLAIM_OFFSET,
                                volume->metadata_lane};
    transfer_prepare(volume->session, &transfer, SIGNATURE);
    laneway_submit(volume->session);
    cache->request_count++;
    for (cache->has_unverified = false, cache->is_verifying = true; cache->is_verifying;)
        reap(cache);
    cache->failed = cache->failed || !lock_check_unsigned(volume);
    return !cache->failed;
}

/* `segment` is NULL if the buffer is not a segment's. */
static void start(struct cache *cache, struct segment *segment, enum transfer_kind kind,
                  const void *buffer, struct piece piece, bool metadata)
{
    struct volume *volume = cache->volume;
    struct transfer transfer = {kind, (void *)buffer, piece.bytes,
                                FILE_OFFSET + piece.number * SEGMENT_BYTES + piece.start,
                                metadata ? volume->metadata_lane : volume->data_lane};
    await_fewer_than(cache, VOLUME_QUEUE_DEPTH);
    if (cache->failed)
        return;
    transfer_prepare(volume->session, &transfer, segment ? segment - cache->segments : NO_SEGMENT);
    laneway_submit(volume->session);
    cache->request_count++;
    if (segment) {
        segment->request_count++;
        segment->arriving |= kind == TRANSFER_READ ? pages_touched(piece) : 0;
    }
}

static void start_runs(struct cache *cache, struct segment *segment, enum transfer_kind kind,
                       page_set pages, bool metadata)
{
    while (pages) {
        struct piece run = take_run(&pages, segment->number);
        start(cache, segment, kind, segment->bytes + run.start, run, metadata);
    }
}

static void fetch(struct cache *cache, struct segment *segment, page_set pages, bool metadata)
{
    page_set missing = pages & ~segment->valid, stored = stored_pages(cache, segment->number);
    for (page_set holes = missing & ~stored; holes;) {
        struct piece run = take_run(&holes, segment->number);
        memset(segment->bytes + run.start, 0, run.bytes);
    }
    start_runs(cache, segment, TRANSFER_READ, missing & stored, metadata);
    segment->valid |= missing;
}

static void write_back(struct cache *cache, struct segment *segment)
{
    page_set data = segment->dirty & ~segment->metadata;
    if (data && cache->coalescing) {
        /* One command spans the gaps of a strided write, where their bytes are known. */
        page_set span = ~pages_below(__builtin_ctzll(data)) & ALL_PAGES >> __builtin_clzll(data);
        fetch(cache, segment, span & ~stored_pages(cache, segment->number), false);
        data = span & segment->valid & ~segment->arriving & ~segment->metadata;
    }
    start_runs(cache, segment, TRANSFER_WRITE, segment->metadata, true);
    start_runs(cache, segment, TRANSFER_WRITE, data, false);
    if (segment->dirty)
        mark_stored(cache, segment->number, data | segment->metadata);
    segment->dirty = segment->metadata = 0;
    cache->filled_count -= segment->filled;
    segment->filled = false;
}

static void write_filled_back(struct cache *cache)
{
    for (struct segment *each = cache->segments; cache->filled_count; each++) {
        if (each->filled) {
            write_back(cache, each);
            each->last_use = 0;
        }
    }
    await_fewer_than(cache, depth(cache) + 1);
}

static void write_all_back(struct cache *cache)
{
    for (unsigned i = 0; i < cache->segment_count; i++)
        write_back(cache, &cache->segments[i]);
}

static struct segment *find_segment(struct cache *cache, uint64_t number)
{
    if (cache->recent && cache->recent->number == number)
        return cache->recent;
    for (unsigned i = 0; i < cache->segment_count; i++) {
        if (cache->segments[i].number == number)
            return cache->recent = &cache->segments[i];
    }
    return NULL;
}

/* One that a stream has finished with, else a new one, else the one that was used longest ago. */
static struct segment *spare_segment(struct cache *cache)
{
    struct segment *oldest = cache->segments;
    for (struct segment *each = oldest; each < cache->segments + cache->segment_count; each++) {
        if (!each->last_use && !each->request_count && !each->dirty)
            return each;
        if (each->last_use < oldest->last_use)
            oldest = each;
    }
    if (cache->segment_count < SEGMENT_COUNT) {
        struct segment *segment = &cache->segments[cache->segment_count];
        segment->bytes = laneway_alloc(cache->volume->session, SEGMENT_BYTES);
        if (!segment->bytes) {
            fail(cache, -ENOMEM, laneway_last_error());
            return NULL;
        }
        cache->segment_count++;
        return segment;
    }
    if (oldest->dirty)
        write_all_back(cache);
    await_segment(cache, oldest);
    return oldest;
}

/* NULL if the cache has failed. */
static struct segment *use_segment(struct cache *cache, uint64_t number)
{
    struct segment *segment = find_segment(cache, number);
    if (!segment && (segment = spare_segment(cache)))
        *segment = (struct segment){number, segment->bytes};
    if (segment)
        segment->last_use = ++cache->use_count;
    return cache->failed ? NULL : segment;
}

/* Whether a range begins where a recent one ended, or a short stride later. */
static bool continues_stream(struct cache *cache, uint64_t offset, uint64_t end)
{
    for (unsigned i = 0; i < STREAM_COUNT; i++) {
        if (cache->stream_ends[i] && offset - cache->stream_ends[i] <= MAX_STRIDE_BYTES) {
            cache->stream_ends[i] = end;
            return cache->coalescing;
        }
    }
    cache->stream_ends[cache->next_stream++ % STREAM_COUNT] = end;
    return false;
}

static void fetch_range(struct cache *cache, uint64_t offset, uint64_t end, bool metadata)
{
    for (struct piece piece; offset < end; offset += piece.bytes) {
        piece = piece_at(offset, end);
        page_set pages = pages_touched(piece) & stored_pages(cache, piece.number);
        struct segment *segment = pages ? use_segment(cache, piece.number) : NULL;
        if (segment)
            fetch(cache, segment, pages, metadata);
    }
}

static bool goes_uncopied(struct cache *cache, uint64_t call_bytes)
{
    return !cache->local && call_bytes >= MIN_UNCOPIED_BYTES;
}

static bool end_call(struct cache *cache)
{
    return cache->local && cache->coalescing ? !cache->failed : cache_settle(cache);
}

/* A call on TCP waits for what it reads ahead, so it does that seldom, and all at once. */
static bool should_read_ahead(struct cache *cache, uint64_t end)
{
    struct piece last = piece_at(end - 1, end);
    const struct segment *segment = find_segment(cache, last.number);
    return cache->local || !segment || !(segment->valid & pages_touched(last));
}

static void read_piece(struct cache *cache, uint8_t *buffer, struct piece piece, bool metadata,
                       uint64_t call_bytes)
{
    struct segment *segment = use_segment(cache, piece.number);
    if (!segment)
        return;
    fetch(cache, segment, pages_touched(piece), metadata);
    if (segment->arriving & pages_touched(piece))
        await_segment(cache, segment);
    if (call_bytes >= MIN_UNCACHED_BYTES)
        copy_past_cache(buffer, segment->bytes + piece.start, piece.bytes);
    else
        memcpy(buffer, segment->bytes + piece.start, piece.bytes);
}

bool cache_read(struct cache *cache, void *buffer, uint64_t bytes, uint64_t offset, bool metadata)
{
    uint64_t end = offset + bytes, fetched_end = offset;
    bool uncopied = goes_uncopied(cache, bytes);
    bool streaming = !metadata && continues_stream(cache, offset, end);
    bool ahead = streaming && should_read_ahead(cache, end);
    uint64_t wanted_end = ahead ? roundup(end, SEGMENT_BYTES) + READ_AHEAD_BYTES : end;
    for (struct piece piece; offset < end && !cache->failed; offset += piece.bytes) {
        piece = piece_at(offset, end);
        if (!uncopied) {
            uint64_t reach = MIN(wanted_end, (piece.number + 1 + depth(cache)) * SEGMENT_BYTES);
            fetch_range(cache, fetched_end, reach, metadata);
            fetched_end = reach;
        }
        if (uncopied && piece.bytes == SEGMENT_BYTES && !find_segment(cache, piece.number) &&
            stored_pages(cache, piece.number) == ALL_PAGES) {
            await_fewer_than(cache, depth(cache));
            start(cache, NULL, TRANSFER_READ, buffer, piece, metadata);
        } else if (!find_segment(cache, piece.number) && !stored_pages(cache, piece.number)) {
            memset(buffer, 0, piece.bytes);
        } else {
            read_piece(cache, buffer, piece, metadata, bytes);
            bool passed = piece.bytes == SEGMENT_BYTES ||
                          (streaming && piece.start + piece.bytes == SEGMENT_BYTES);
            struct segment *segment = passed ? find_segment(cache, piece.number) : NULL;
            if (segment)
                segment->last_use = 0;
        }
        buffer = (uint8_t *)buffer + piece.bytes;
    }
    return end_call(cache);
}

static void write_piece(struct cache *cache, const void *buffer, struct piece piece, bool metadata)
{
    struct segment *segment = use_segment(cache, piece.number);
    if (!segment)
        return;
    page_set pages = pages_touched(piece), partial = pages & ~pages_covered(piece);
    /* Small writes over old data would each wait for a page. The second fetches for the rest. */
    if (partial & ~segment->valid & stored_pages(cache, piece.number) && segment->dirty &&
        cache->coalescing && !metadata)
        partial = stored_pages(cache, piece.number) | partial;
    fetch(cache, segment, partial, metadata);
    await_segment(cache, segment);
    memcpy(segment->bytes + piece.start, buffer, piece.bytes);
    segment->valid |= pages;
    segment->dirty |= pages;
    segment->metadata |= metadata ? pages : 0;
    if (segment->dirty == ALL_PAGES && piece.start + piece.bytes == SEGMENT_BYTES) {
        cache->filled_count += !segment->filled;
        segment->filled = true;
        if (cache->local || !cache->coalescing || cache->filled_count >= NETWORK_BURST_SEGMENTS)
            write_filled_back(cache);
    } else if (!cache->coalescing) {
        write_back(cache, segment);
    }
}

bool cache_write(struct cache *cache, const void *buffer, uint64_t bytes, uint64_t offset,
                 bool metadata)
{
    uint64_t end = offset + bytes;
    bool uncopied = goes_uncopied(cache, bytes);
    cache->changed = true;
    cache->file_bytes = MAX(cache->file_bytes, end);
    for (struct piece piece; offset < end && !cache->failed; offset += piece.bytes) {
        piece = piece_at(offset, end);
        if (uncopied && piece.bytes == SEGMENT_BYTES && !find_segment(cache, piece.number)) {
            await_fewer_than(cache, depth(cache));
            start(cache, NULL, TRANSFER_WRITE, buffer, piece, metadata);
            mark_stored(cache, piece.number, ALL_PAGES);
        } else {
            write_piece(cache, buffer, piece, metadata);
        }
        buffer = (const uint8_t *)buffer + piece.bytes;
    }
    return end_call(cache);
}

/* What is cut off must read as zeroes if the file grows again. */
static void cut(struct cache *cache, uint64_t file_bytes)
{
    static const uint8_t zeroes[PAGE_BYTES];
    uint64_t page_count = howmany(file_bytes, PAGE_BYTES);
    (void)cache_write(cache, zeroes, page_count * PAGE_BYTES - file_bytes, file_bytes, true);
    write_filled_back(cache);
    (void)cache_settle(cache);
    cache->inherited_pages = MIN(cache->inherited_pages, page_count);
    for (uint64_t number = page_count / SEGMENT_PAGES; number < cache->stored_count; number++)
        cache->stored[number] &= pages_among_first(page_count, number);
    for (struct segment *each = cache->segments; each < cache->segments + cache->segment_count;
         each++) {
        page_set kept = pages_among_first(page_count, each->number);
        each->valid &= kept;
        each->dirty &= kept;
        each->metadata &= kept;
    }
}

bool cache_resize(struct cache *cache, uint64_t file_bytes)
{
    cache->changed |= file_bytes != cache->file_bytes;
    if (file_bytes < cache->file_bytes)
        cut(cache, file_bytes);
    cache->file_bytes = file_bytes;
    return !cache->failed;
}

static void zero_holes(struct cache *cache)
{
    uint64_t page_count = howmany(cache->file_bytes, PAGE_BYTES);
    struct piece hole = {0}; /* it may reach through many segments */
    for (uint64_t number = cache->inherited_pages / SEGMENT_PAGES;
         number * SEGMENT_PAGES < page_count; number++) {
        page_set holes = pages_among_first(page_count, number) & ~stored_pages(cache, number);
        while (holes) {
            struct piece run = take_run(&holes, number);
            if ((number - hole.number) * SEGMENT_BYTES + run.start == hole.start + hole.bytes) {
                hole.bytes += run.bytes;
                continue;
            }
            if (hole.bytes)
                start(cache, NULL, TRANSFER_ZERO, NULL, hole, false);
            hole = run;
        }
    }
    if (hole.bytes)
        start(cache, NULL, TRANSFER_ZERO, NULL, hole, false);
    cache->inherited_pages = page_count;
}

bool cache_commit(struct cache *cache)
{
    if (cache->changed) {
        /* Nothing more may land on a file that someone else has been let into. */
        cache->failed = !cache_settle(cache) || !lock_check_held(cache->volume);
        write_all_back(cache);
        zero_holes(cache);
        cache->failed = !cache_settle(cache) || !volume_commit(cache->volume, cache->file_bytes);
    }
    cache->changed = false;
    return !cache->failed;
}

void cache_init(struct cache *cache, struct volume *volume, bool coalescing)
{
    uint64_t file_bytes = volume->header.file_bytes;
    *cache = (struct cache){.volume = volume,
                            .coalescing = coalescing,
                            .local = strcmp(volume->info.path, "tcp") != 0,
                            .file_bytes = file_bytes,
                            .inherited_pages = howmany(file_bytes, PAGE_BYTES)};
}

void cache_close(struct cache *cache)
{
    (void)cache_settle(cache);
    for (unsigned i = 0; i < cache->segment_count; i++)
        laneway_free(cache->volume->session, cache->segments[i].bytes);
    free(cache->stored);
    *cache = (struct cache){0};
}
