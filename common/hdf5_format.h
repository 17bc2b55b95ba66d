/* How a volume holds an HDF5 file. Numbers are little-endian; docs/reference/hdf5.md has the
 * reasons. */
#pragma once

#include "common/util.h"

#define HEADER_MAGIC "laneway HDF5\r\n\x1a"
#define CLAIM_MAGIC "laneway writer\n"

enum {
    FORMAT_VERSION = 1,
    SECTOR_BYTES = 512, /* a record fits in one, so that it is never torn */
    PAGE_BYTES = 4 * KIB,
    HEADER_OFFSET = 0,
    LATEST_CLAIM_OFFSET = PAGE_BYTES,
    CLAIMS_OFFSET = 2 * PAGE_BYTES,
    FILE_OFFSET = 256 * KIB,
};

struct header {
    char magic[16];
    uint32_t version;
    uint32_t checksum;   /* CRC-32 of the header with this field 0 */
    uint64_t file_bytes; /* 0: there is no file */
    uint8_t volume_id[16];
};

/* Says that a process writes the file, or wants to. */
struct claim {
    char magic[16];
    uint8_t token[16];
    char boot_id[40];
    uint64_t network_namespace;
    uint64_t pid;
    char host[72];
};

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are stored as they lie");
static_assert(sizeof(struct header) == 48 && sizeof(struct claim) == 160, "the format is fixed");
