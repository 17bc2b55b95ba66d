#include "initiator/tools/block/ublk.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

enum { MAX_CLEARED_SECTORS = 1 << (30 - SECTOR_SHIFT), PAGE_SHIFT = 12 };

int ublk_open(struct ublk *device)
{
    device->control_fd = open("/dev/ublk-control", O_RDWR | O_CLOEXEC);
    return device->control_fd < 0 ? -errno : 0;
}

/* With a ring of its own, as both sides of a fork send commands. */
static int run(const struct ublk *device, unsigned command, void *buffer, uint16_t bytes,
               uint64_t argument)
{
    struct io_uring ring;
    int result = io_uring_queue_init(1, &ring, IORING_SETUP_SQE128);
    if (result < 0)
        return result;
    struct ublksrv_ctrl_cmd body = {.dev_id = device->id,
                                    .queue_id = UINT16_MAX,
                                    .len = bytes,
                                    .addr = (uintptr_t)buffer,
                                    .data = {argument}};
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring);
    io_uring_prep_rw(IORING_OP_URING_CMD, entry, device->control_fd, NULL, 0, 0);
    entry->cmd_op =
        command == UBLK_CMD_GET_DEV_INFO ? _IOR('u', command, body) : _IOWR('u', command, body);
    memcpy(entry->cmd, &body, sizeof(body));
    struct io_uring_cqe *completion;
    if ((result = io_uring_submit(&ring)) >= 0) {
        while ((result = io_uring_wait_cqe(&ring, &completion)) == -EINTR)
            continue;
        result = result ?: completion->res;
    }
    io_uring_queue_exit(&ring);
    return result;
}

int ublk_command(const struct ublk *device, unsigned command, uint64_t argument)
{
    return run(device, command, NULL, 0, argument);
}

int ublk_get_info(const struct ublk *device, struct ublksrv_ctrl_dev_info *info)
{
    *info = (struct ublksrv_ctrl_dev_info){0};
    return run(device, UBLK_CMD_GET_DEV_INFO, info, sizeof(*info), 0)
               ?: info->ublksrv_flags == device->tag ? 0
                                                     : -ENODEV;
}

int ublk_add(struct ublk *device, const struct laneway_info *volume)
{
    /* While it has no server, the kernel keeps its requests, and gives them all to the next. */
    struct ublksrv_ctrl_dev_info info = {.nr_hw_queues = 1,
                                         .queue_depth = UBLK_DEPTH,
                                         .max_io_buf_bytes = UBLK_BUFFER_BYTES,
                                         .dev_id = device->id = UINT32_MAX,
                                         .flags =
                                             UBLK_F_USER_RECOVERY | UBLK_F_USER_RECOVERY_REISSUE,
                                         .ublksrv_flags = device->tag};
    int error = run(device, UBLK_CMD_ADD_DEV, &info, sizeof(info), 0);
    if (error)
        return error;
    device->id = info.dev_id;
    uint8_t shift = __builtin_ctz(volume->block_bytes);
    struct ublk_params params = {.len = sizeof(params),
                                 .types = UBLK_PARAM_TYPE_BASIC | UBLK_PARAM_TYPE_DISCARD,
                                 .basic = {.attrs = UBLK_ATTR_VOLATILE_CACHE | UBLK_ATTR_FUA |
                                                    (volume->read_only ? UBLK_ATTR_READ_ONLY : 0),
                                           .logical_bs_shift = shift,
                                           .physical_bs_shift = shift,
                                           .io_opt_shift = PAGE_SHIFT,
                                           .io_min_shift = shift,
                                           .max_sectors = UBLK_BUFFER_BYTES >> SECTOR_SHIFT,
                                           .dev_sectors = volume->volume_bytes >> SECTOR_SHIFT},
                                 .discard = {.discard_granularity = volume->block_bytes,
                                             .max_discard_sectors = MAX_CLEARED_SECTORS,
                                             .max_write_zeroes_sectors = MAX_CLEARED_SECTORS,
                                             .max_discard_segments = 1}};
    if ((error = run(device, UBLK_CMD_SET_PARAMS, &params, sizeof(params), 0)))
        (void)ublk_command(device, UBLK_CMD_DEL_DEV, 0);
    return error;
}
