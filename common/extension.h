/* laneway's extension to NVMe/TCP: tags, windows and coalesced completions (docs/wire.md). */
#pragma once

#define EXTENSION_MAGIC "laneway"

enum {
    EXTENSION_VERSION = 1,
    EXTENSION_FEATURE = 0xc0,

    TAG_VALID = 1,
    TAG_LATENCY = 2,
    TAG_WINDOWED = 4,
    TAG_DRAIN = 8,

    WINDOW_COUNT = 32,
    WINDOW_SLOTS = 32,
    FIRST_UNWINDOWED_CID = WINDOW_COUNT * WINDOW_SLOTS,
    COALESCED_DW1 = 1,
};

enum lane { LANE_LATENCY, LANE_THROUGHPUT, LANE_COUNT };
