/* Identify structures and the discovery log. Fields keep the specification's names. */
#pragma once

#include <assert.h>
#include <stddef.h>

#include "common/nvme.h"

struct NVME_PACKED nvme_identify_controller {
    uint16_t vid, ssvid;
    char sn[20], mn[40], fr[8];
    uint8_t rab, ieee[3], cmic, mdts;
    uint16_t cntlid;
    uint32_t ver, rtd3r, rtd3e, oaes, ctratt;
    uint8_t reserved100[11];
    uint8_t cntrltype;
    uint8_t reserved112[144];
    uint16_t oacs;
    uint8_t acl, aerl, frmw, lpa, elpe;
    uint8_t reserved263[57];
    uint16_t kas;
    uint8_t reserved322[20];
    uint8_t anatt, anacap;
    uint32_t anagrpmax, nanagrpid;
    uint8_t reserved352[160];
    uint8_t sqes, cqes;
    uint16_t maxcmd;
    uint32_t nn;
    uint16_t oncs, fuses;
    uint8_t fna, vwc;
    uint8_t reserved526[10];
    uint32_t sgls, mnan;
    uint8_t reserved544[224];
    char subnqn[NVME_NQN_FIELD_BYTES];
    uint8_t reserved1024[768];
    uint32_t ioccsz, iorcsz;
    uint16_t icdoff;
    uint8_t fcatt, msdbd;
    uint8_t reserved1804[1268];
    char extension_magic[8];
    uint8_t extension_version;
    uint8_t extension_lane; /* TAG_LATENCY if that is the tenant's lane now, else 0 */
    uint8_t extension_abilities;
    uint8_t reserved3083[5];
    uint8_t extension_boot_id[16]; /* while it stays, what was written and not flushed is kept */
    uint8_t reserved3104[992];
};
static_assert(sizeof(struct nvme_identify_controller) == NVME_PAGE_BYTES, "Identify Controller");
static_assert(offsetof(struct nvme_identify_controller, sgls) == 536, "SGLS");
static_assert(offsetof(struct nvme_identify_controller, extension_magic) == 3072, "vendor area");

struct NVME_PACKED nvme_identify_namespace {
    uint64_t nsze, ncap, nuse;
    uint8_t nsfeat, nlbaf, flbas, mc, dpc, dps, nmic;
    uint8_t rescap, fpi, dlfeat;
    uint16_t nawun, nawupf, nacwu;
    uint8_t reserved40[24];
    uint16_t npwg, npwa, npdg, npda, nows;
    uint8_t reserved74[18];
    uint32_t anagrpid;
    uint8_t reserved96[3];
    uint8_t nsattr;
    uint8_t reserved100[4];
    uint8_t nguid[16], eui64[8];
    struct NVME_PACKED {
        uint16_t ms;
        uint8_t lbads, rp;
    } lbaf[64];
    uint8_t extension_traits;
    uint8_t reserved385[3711];
};
static_assert(sizeof(struct nvme_identify_namespace) == NVME_PAGE_BYTES, "Identify Namespace");

enum { NVME_DESCRIPTOR_EUI64 = 1, NVME_DESCRIPTOR_NGUID = 2, NVME_DESCRIPTOR_UUID = 3 };

/* The start of Identify CNS 06h for the NVM command set. */
struct NVME_PACKED nvme_identify_limits {
    uint8_t vsl, wzsl, wusl, dmrl;
    uint32_t dmrsl;
    uint64_t dmsl;
};

struct NVME_PACKED nvme_ana_header {
    uint64_t chgcnt;
    uint16_t ngrps;
    uint8_t reserved10[6];
};

/* Its NSIDs follow it. */
struct NVME_PACKED nvme_ana_group {
    uint32_t grpid, nnsids;
    uint64_t chgcnt;
    uint8_t state;
    uint8_t reserved17[15];
};

/* Reservation Report's, for long host identifiers. The registrants follow it. */
struct NVME_PACKED nvme_reservation_status {
    uint32_t gen;
    uint8_t rtype;
    uint16_t regctl;
    uint8_t reserved7[2];
    uint8_t ptpls;
    uint8_t reserved10[54];
};

struct NVME_PACKED nvme_registrant {
    uint16_t cntlid;
    uint8_t rcsts;
    uint8_t reserved3[5];
    uint64_t rkey;
    uint8_t hostid[NVME_HOST_ID_BYTES];
    uint8_t reserved32[32];
};

struct NVME_PACKED nvme_reservation_notice {
    uint64_t lpc;
    uint8_t rnlpt, nalp;
    uint8_t reserved10[2];
    uint32_t nsid;
};

struct NVME_PACKED nvme_discovery_header {
    uint64_t genctr, numrec;
    uint16_t recfmt;
    uint8_t reserved18[1006];
};

struct NVME_PACKED nvme_discovery_entry {
    uint8_t trtype, adrfam, subtype, treq;
    uint16_t portid, cntlid, asqsz, eflags;
    uint8_t reserved12[20];
    char trsvcid[32];
    uint8_t reserved64[192];
    char subnqn[NVME_NQN_FIELD_BYTES];
    char traddr[256];
    uint8_t tsas[256];
};
static_assert(sizeof(struct nvme_discovery_header) == 1024, "discovery header");
static_assert(sizeof(struct nvme_discovery_entry) == 1024, "discovery entry");
