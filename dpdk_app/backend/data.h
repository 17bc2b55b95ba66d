/* A command's data in memory: a list of pieces, each a whole number of blocks. */
#pragma once

#include <stdint.h>
#include <sys/uio.h>

enum { MAX_DATA_PIECES = 258 }; /* room for a megabyte of pages, and a virtio request's two ends */

struct io_data {
    struct iovec first; /* its base is NULL while there is no data */
    const struct iovec *rest;
    unsigned rest_count;
};

static inline struct io_data io_data_whole(const void *bytes, size_t count)
{
    return (struct io_data){{(void *)bytes, count}};
}

/* From an offset within the data to the end of the piece that holds it. */
static inline struct iovec io_data_from(const struct io_data *data, size_t offset)
{
    struct iovec piece = data->first;
    for (unsigned i = 0; i < data->rest_count && offset >= piece.iov_len; i++) {
        offset -= piece.iov_len;
        piece = data->rest[i];
    }
    return (struct iovec){(uint8_t *)piece.iov_base + offset, piece.iov_len - offset};
}
