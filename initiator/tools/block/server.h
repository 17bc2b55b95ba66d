/* Carries one ublk device's requests to a liblaneway session. */
#pragma once

#include "initiator/tools/block/ublk.h"

/*
 * Writes a byte to `ready_fd` once the device can be started. Returns NULL when the device has been
 * stopped, or else what has gone wrong.
 */
const char *serve_device(const struct ublk *device, struct laneway *session, int ready_fd);
