/* Linux's ublk driver: its control device, and the names of what it makes. */
#pragma once

#include <liburing.h>
#include <linux/ublk_cmd.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>

#include "laneway.h"

enum { UBLK_DEPTH = 64, UBLK_BUFFER_BYTES = 512 << 10, SECTOR_SHIFT = 9, UBLK_PATH_BYTES = 80 };

struct ublk {
    int control_fd;
    uint32_t id;
    uint64_t tag; /* kept with the device, to know it again by: half of its volume's UUID */
};

/* Each returns 0 or a negative errno. */
int ublk_open(struct ublk *device);
/* Sets its `id`. It has no disk until it has been started. */
int ublk_add(struct ublk *device, const struct laneway_info *volume);
/* -ENODEV too if the device of that number is another's. */
int ublk_get_info(const struct ublk *device, struct ublksrv_ctrl_dev_info *info);
/* For those that take no buffer, such as UBLK_CMD_START_DEV. */
int ublk_command(const struct ublk *device, unsigned command, uint64_t argument);
