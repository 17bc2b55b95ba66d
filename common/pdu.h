/* NVMe/TCP PDU layouts and digests. */
#pragma once

#include <assert.h>
#include <isa-l/crc.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/nvme.h"

enum pdu_type {
    PDU_IC_REQUEST = 0,
    PDU_IC_RESPONSE = 1,
    PDU_H2C_TERMINATE = 2,
    PDU_C2H_TERMINATE = 3,
    PDU_COMMAND = 4,
    PDU_RESPONSE = 5,
    PDU_H2C_DATA = 6,
    PDU_C2H_DATA = 7,
    PDU_R2T = 9,
};

enum {
    PDU_HEADER_DIGEST = 1, /* the same two bits ask for digests in an ICReq */
    PDU_DATA_DIGEST = 2,
    PDU_DIGESTS = PDU_HEADER_DIGEST | PDU_DATA_DIGEST,
    PDU_LAST = 4,
    PDU_SUCCESS = 8,
    PDU_DIGEST_BYTES = 4,
    PDU_MAX_HEADER_BYTES = 128,
    PDU_MAX_TERMINATE_BYTES = 152,
    PDU_MAX_ALIGNMENT = 31, /* HPDA and CPDA: dwords, less one */
};

/* The fatal error status of a terminate request. */
enum pdu_fault_code {
    PDU_FAULT_HEADER_FIELD = 1,
    PDU_FAULT_SEQUENCE = 2,
    PDU_FAULT_HEADER_DIGEST = 3,
    PDU_FAULT_DATA_RANGE = 4,
    PDU_FAULT_DATA_LIMIT = 5,
    PDU_FAULT_UNSUPPORTED = 6,
};

struct pdu_fault {
    enum pdu_fault_code code;
    uint32_t detail; /* the offending field's offset, or the digest received */
    const char *reason;
};

struct NVME_PACKED pdu_common {
    uint8_t type;
    uint8_t flags;
    uint8_t header_bytes;
    uint8_t data_offset;
    uint32_t total_bytes;
};

/* ICReq and ICResp. */
struct NVME_PACKED pdu_initialize {
    struct pdu_common common;
    uint16_t version;
    uint8_t alignment;
    uint8_t digests;
    uint32_t limit; /* MAXR2T from a host, MAXH2CDATA from a controller */
    uint8_t reserved[112];
};

struct NVME_PACKED pdu_terminate {
    struct pdu_common common;
    uint16_t code;
    uint32_t detail;
    uint8_t reserved[10];
};

struct NVME_PACKED pdu_command {
    struct pdu_common common;
    struct nvme_command command;
};

struct NVME_PACKED pdu_response {
    struct pdu_common common;
    struct nvme_completion completion;
};

/* H2CData, C2HData and R2T. */
struct NVME_PACKED pdu_transfer {
    struct pdu_common common;
    uint16_t cid;
    uint16_t transfer_tag;
    uint32_t offset;
    uint32_t length;
    uint32_t reserved;
};

union pdu_header {
    struct pdu_common common;
    struct pdu_initialize initialize;
    struct pdu_terminate terminate;
    struct pdu_command command;
    struct pdu_response response;
    struct pdu_transfer transfer;
};

/* HLEN for a type, or 0 if there is no such type. */
static inline unsigned pdu_header_bytes(unsigned type)
{
    static const uint8_t bytes[] = {128, 128, 24, 24, 72, 24, 24, 24, 0, 24};
    return type < sizeof(bytes) ? bytes[type] : 0;
}

/* ICReq, ICResp and terminate requests never carry digests. */
static inline bool pdu_takes_digests(unsigned type)
{
    return type >= PDU_COMMAND;
}

/* Extends a CRC32C. Start from 0. */
static inline uint32_t pdu_digest(uint32_t digest, const void *bytes, size_t length)
{
    return ~crc32_iscsi((unsigned char *)bytes, (int)length, ~digest);
}
