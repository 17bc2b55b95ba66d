/* The keys that both ends are given. No seed knows the last. */
#pragma once

#include "common/key.h"

#define HOST_KEY                          \
    {                                     \
        KEY_DHCHAP, HASH_NONE, 32, "host" \
    }
#define CONTROLLER_KEY                            \
    {                                             \
        KEY_DHCHAP, HASH_SHA384, 48, "controller" \
    }
#define SHORT_PSK                       \
    {                                   \
        KEY_PSK, HASH_NONE, 32, "short" \
    }
#define LONG_PSK                         \
    {                                    \
        KEY_PSK, HASH_SHA384, 48, "long" \
    }
#define UNTOLD_KEY                            \
    {                                         \
        KEY_DHCHAP, HASH_SHA512, 64, "untold" \
    }
