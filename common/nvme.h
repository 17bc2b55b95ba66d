/*
 * The parts of the NVMe base, NVM command set and Fabrics specifications that both ends use. The
 * eBPF filter includes this too, so it uses nothing of the C library.
 */
#pragma once

#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wire structs are read in place");

#define NVME_PACKED __attribute__((packed, may_alias))
#define NVME_DISCOVERY_NQN "nqn.2014-08.org.nvmexpress.discovery"

enum {
    NVME_NQN_MAX_BYTES = 223,
    NVME_NQN_FIELD_BYTES = 256,
    NVME_HOST_ID_BYTES = 16,
    NVME_PAGE_BYTES = 4096,
    NVME_CNTLID_DYNAMIC = 0xffff,
    NVME_CNTLID_MAX = 0xffef,
    NVME_SQ_HEAD_DISABLED = 0xffff,
};
#define NVME_NSID_ALL UINT32_MAX

enum nvme_opcode {
    NVME_IO_FLUSH = 0x00,
    NVME_IO_WRITE = 0x01,
    NVME_IO_READ = 0x02,
    NVME_IO_COMPARE = 0x05,
    NVME_IO_WRITE_ZEROES = 0x08,
    NVME_IO_DATASET_MANAGEMENT = 0x09,
    NVME_IO_RESERVATION_REGISTER = 0x0d,
    NVME_IO_RESERVATION_REPORT = 0x0e,
    NVME_IO_RESERVATION_ACQUIRE = 0x11,
    NVME_IO_RESERVATION_RELEASE = 0x15,
    NVME_ADMIN_GET_LOG_PAGE = 0x02,
    NVME_ADMIN_IDENTIFY = 0x06,
    NVME_ADMIN_ABORT = 0x08,
    NVME_ADMIN_SET_FEATURES = 0x09,
    NVME_ADMIN_GET_FEATURES = 0x0a,
    NVME_ADMIN_ASYNC_EVENT = 0x0c,
    NVME_ADMIN_KEEP_ALIVE = 0x18,
    NVME_FABRICS = 0x7f,
};

enum nvme_fabrics_type {
    NVME_FABRICS_PROPERTY_SET = 0x00,
    NVME_FABRICS_CONNECT = 0x01,
    NVME_FABRICS_PROPERTY_GET = 0x04,
    NVME_FABRICS_AUTHENTICATION_SEND = 0x05,
    NVME_FABRICS_AUTHENTICATION_RECEIVE = 0x06,
};

/* Status code type << 8 | status code, as Linux spells them. */
enum nvme_status {
    NVME_SUCCESS = 0x000,
    NVME_INVALID_OPCODE = 0x001,
    NVME_INVALID_FIELD = 0x002,
    NVME_COMMAND_ID_CONFLICT = 0x003,
    NVME_INTERNAL_ERROR = 0x006,
    NVME_ABORT_REQUESTED = 0x007,
    NVME_ABORTED_QUEUE_DELETED = 0x008,
    NVME_ABORTED_FAILED_FUSED = 0x009,
    NVME_ABORTED_MISSING_FUSED = 0x00a,
    NVME_INVALID_NAMESPACE = 0x00b,
    NVME_COMMAND_SEQUENCE_ERROR = 0x00c,
    NVME_SGL_LENGTH_INVALID = 0x00f,
    NVME_SGL_TYPE_INVALID = 0x011,
    NVME_ATOMIC_WRITE_UNIT_EXCEEDED = 0x014,
    NVME_SGL_OFFSET_INVALID = 0x016,
    NVME_HOST_ID_INCONSISTENT = 0x018,
    NVME_ABORTED_BY_PREEMPTION = 0x01b,
    NVME_WRITE_PROTECTED = 0x020,
    NVME_TRANSIENT_TRANSPORT_ERROR = 0x022,
    NVME_HOST_ID_NOT_SET = 0x027,
    NVME_LBA_OUT_OF_RANGE = 0x080,
    NVME_CAPACITY_EXCEEDED = 0x081,
    NVME_NAMESPACE_NOT_READY = 0x082,
    NVME_RESERVATION_CONFLICT = 0x083,
    NVME_ASYNC_EVENT_LIMIT = 0x105,
    NVME_INVALID_LOG_PAGE = 0x109,
    NVME_FEATURE_NOT_SAVEABLE = 0x10d,
    NVME_CONNECT_INCOMPATIBLE_FORMAT = 0x180,
    NVME_CONNECT_CONTROLLER_BUSY = 0x181,
    NVME_CONNECT_INVALID_PARAMETERS = 0x182,
    NVME_CONNECT_INVALID_HOST = 0x184,
    NVME_AUTHENTICATION_REQUIRED = 0x191,
    NVME_WRITE_FAULT = 0x280,
    NVME_UNRECOVERED_READ_ERROR = 0x281,
    NVME_COMPARE_FAILURE = 0x285,
    NVME_ACCESS_DENIED = 0x286,
    NVME_PATH_LOST = 0x301,
    NVME_PATH_INACCESSIBLE = 0x302,
    NVME_PATH_CHANGING = 0x303,
    NVME_STATUS_MASK = 0x7ff,
    NVME_DO_NOT_RETRY = 0x4000,
};

enum {
    NVME_FLAGS_FUSED_FIRST = 0x01,
    NVME_FLAGS_FUSED_SECOND = 0x02,
    NVME_FLAGS_FUSED_MASK = 0x03,
    NVME_FLAGS_SGL = 0x40,
    NVME_FLAGS_PSDT_MASK = 0xc0,
    NVME_SGL_IN_CAPSULE = 0x01,
    NVME_SGL_TRANSPORT = 0x5a,
    NVME_DATA_TO_CONTROLLER = 1, /* bits 1:0 of an opcode */
    NVME_DATA_TO_HOST = 2,
    NVME_CDW12_DEALLOCATE = 1 << 25,
    NVME_CDW12_FUA = 1 << 30,
    NVME_DSM_DEALLOCATE = 1 << 2,
    NVME_CONNECT_NO_FLOW_CONTROL = 1 << 2,
    NVME_CONNECT_AUTHENTICATE = 1 << 17, /* in its result */
    NVME_CONNECT_AUTHENTICATE_FOR_TLS = 1 << 18,
};

enum nvme_property {
    NVME_PROPERTY_CAP = 0x00,
    NVME_PROPERTY_VS = 0x08,
    NVME_PROPERTY_CC = 0x14,
    NVME_PROPERTY_CSTS = 0x1c,
};

enum {
    NVME_CC_ENABLE = 1,
    NVME_CC_SHUTDOWN_MASK = 3 << 14,
    NVME_CC_ENTRY_SIZES = 6 << 16 | 4 << 20,
    NVME_CSTS_READY = 1,
    NVME_CSTS_FATAL = 2,
    NVME_CSTS_SHUTTING_DOWN = 1 << 2,
    NVME_CSTS_SHUT_DOWN = 2 << 2,
};

enum nvme_identify_kind {
    NVME_CNS_NAMESPACE = 0x00,
    NVME_CNS_CONTROLLER = 0x01,
    NVME_CNS_ACTIVE_NAMESPACES = 0x02,
    NVME_CNS_DESCRIPTORS = 0x03,
    NVME_CNS_COMMAND_SET_NAMESPACE = 0x05,
    NVME_CNS_COMMAND_SET_CONTROLLER = 0x06,
};

enum nvme_log_page {
    NVME_LOG_ERRORS = 0x01,
    NVME_LOG_HEALTH = 0x02,
    NVME_LOG_FIRMWARE = 0x03,
    NVME_LOG_CHANGED_NAMESPACES = 0x04,
    NVME_LOG_COMMAND_EFFECTS = 0x05,
    NVME_LOG_ANA = 0x0c,
    NVME_LOG_DISCOVERY = 0x70,
    NVME_LOG_RESERVATIONS = 0x80,
};

/* Asymmetric Namespace Access: how well a controller reaches a group of namespaces. */
enum nvme_ana_state {
    NVME_ANA_OPTIMIZED = 0x1,
    NVME_ANA_NON_OPTIMIZED = 0x2,
    NVME_ANA_INACCESSIBLE = 0x3,
};

enum nvme_feature {
    NVME_FEATURE_ARBITRATION = 0x01,
    NVME_FEATURE_POWER = 0x02,
    NVME_FEATURE_TEMPERATURE = 0x04,
    NVME_FEATURE_ERROR_RECOVERY = 0x05,
    NVME_FEATURE_WRITE_CACHE = 0x06,
    NVME_FEATURE_QUEUE_COUNT = 0x07,
    NVME_FEATURE_WRITE_ATOMICITY = 0x0a,
    NVME_FEATURE_ASYNC_EVENTS = 0x0b,
    NVME_FEATURE_KEEP_ALIVE = 0x0f,
    NVME_FEATURE_HOST_ID = 0x81,
    NVME_FEATURE_RESERVATION_MASK = 0x82,
    NVME_FEATURE_RESERVATION_PERSISTENCE = 0x83,
};

enum {
    NVME_CMIC_ANA = 1 << 3,
    NVME_FUSES_COMPARE_AND_WRITE = 1,
    NVME_ONCS_COMPARE = 1,
    NVME_ONCS_DATASET_MANAGEMENT = 1 << 2,
    NVME_ONCS_WRITE_ZEROES = 1 << 3,
    NVME_ONCS_FEATURE_SELECT = 1 << 4,
    NVME_ONCS_RESERVATIONS = 1 << 5,
    NVME_NAMESPACE_WRITE_PROTECTED = 1,
    NVME_SUBTYPE_NVM = 2,
    NVME_SUBTYPE_THIS_DISCOVERY = 3,
    NVME_VWC_PRESENT = 1,
    NVME_TRANSPORT_TCP = 3,
};

struct NVME_PACKED nvme_sgl {
    uint64_t address;
    uint32_t length;
    uint8_t reserved[3];
    uint8_t type;
};

struct NVME_PACKED nvme_command {
    uint8_t opcode;
    uint8_t flags;
    uint16_t cid;
    union NVME_PACKED {
        uint32_t nsid;
        uint8_t fabrics_type;
    };
    uint16_t storage_tag;
    uint8_t tenant; /* this byte and the next: see extension.h */
    uint8_t tag;
    uint32_t cdw3;
    uint64_t metadata;
    struct nvme_sgl sgl;
    union NVME_PACKED {
        struct NVME_PACKED {
            uint32_t cdw10, cdw11, cdw12, cdw13, cdw14, cdw15;
        };
        uint64_t first_block;
        struct NVME_PACKED {
            uint16_t format;
            uint16_t qid;
            uint16_t last_entry; /* SQSIZE */
            uint8_t attributes;
            uint8_t reserved;
            uint32_t keep_alive_ms;
        } connect;
        struct NVME_PACKED {
            uint8_t wide; /* 1 for eight bytes, 0 for four */
            uint8_t reserved[3];
            uint32_t offset;
            uint64_t value;
        } property;
    };
};
_Static_assert(sizeof(struct nvme_command) == 64, "submission entry");

/* NVME_DATA_TO_CONTROLLER, NVME_DATA_TO_HOST or 0. */
static inline unsigned nvme_data_direction(const struct nvme_command *command)
{
    return (command->opcode == NVME_FABRICS ? command->fabrics_type : command->opcode) & 3;
}

struct NVME_PACKED nvme_completion {
    uint64_t result; /* DW0 and DW1 */
    uint16_t sq_head;
    uint16_t sq_id;
    uint16_t cid;
    uint16_t status; /* enum nvme_status << 1 */
};
_Static_assert(sizeof(struct nvme_completion) == 16, "completion entry");

struct NVME_PACKED nvme_dsm_range {
    uint32_t attributes;
    uint32_t block_count;
    uint64_t first_block;
};

struct NVME_PACKED nvme_connect_data {
    uint8_t host_id[NVME_HOST_ID_BYTES];
    uint16_t cntlid;
    uint8_t reserved18[238];
    char subsystem_nqn[NVME_NQN_FIELD_BYTES];
    char host_nqn[NVME_NQN_FIELD_BYTES];
    uint8_t reserved768[256];
};
_Static_assert(sizeof(struct nvme_connect_data) == 1024, "Connect data");
