/* A bdev that grows while it is served. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/backend/spdk/bdev.h"
#include "dpdk_app/backend/spdk/runners.h"

/* SPDK installs no header for its modules' own calls, and may be built without these two. */
struct spdk_lvol;
int bdev_aio_rescan(const char *name) __attribute__((weak));
int bdev_uring_rescan(const char *name) __attribute__((weak));
struct spdk_lvol *vbdev_lvol_get_from_bdev(struct spdk_bdev *bdev);
void vbdev_lvol_resize(struct spdk_lvol *lvol, uint64_t bytes, void (*done)(void *, int),
                       void *argument);

struct growth {
    struct spdk_bdev *bdev;
    uint64_t bytes;
};

static uint64_t bytes_of(const struct spdk_bdev *bdev)
{
    return spdk_bdev_get_num_blocks(bdev) * spdk_bdev_get_block_size(bdev);
}

static void resized(void *unused, int error)
{
    (void)unused;
    errand_finish(error);
}

/* An SSD announces a new size by itself. */
static void measure(void *argument)
{
    const struct growth *growth = argument;
    const char *module = spdk_bdev_get_module_name(growth->bdev),
               *name = spdk_bdev_get_name(growth->bdev);
    if (strcmp(module, "lvol") == 0 && growth->bytes > bytes_of(growth->bdev))
        vbdev_lvol_resize(vbdev_lvol_get_from_bdev(growth->bdev), growth->bytes, resized, NULL);
    else if (strcmp(module, "aio") == 0 && bdev_aio_rescan)
        errand_finish(bdev_aio_rescan(name));
    else if (strcmp(module, "uring") == 0 && bdev_uring_rescan)
        errand_finish(bdev_uring_rescan(name));
    else
        errand_finish(0);
}

static int grow_to(const struct volume *volume, uint64_t bytes)
{
    const struct bdev_state *state = volume->state;
    pthread_mutex_lock(&bdev_lock);
    int error = errand_run(STEWARD, measure, &(struct growth){state->bdev, bytes});
    pthread_mutex_unlock(&bdev_lock);
    return error;
}

void bdev_examine(const struct volume *volume, struct findings *findings)
{
    (void)grow_to(volume, 0);
    findings->present_bytes = bytes_of(((const struct bdev_state *)volume->state)->bdev);
}

bool bdev_extend(struct volume *volume, uint64_t bytes, struct failure *why)
{
    int error = grow_to(volume, bytes);
    if (error)
        return FAIL(why, error, "cannot grow bdev \"%s\": %s", volume->path, strerror(-error));
    return bytes_of(((const struct bdev_state *)volume->state)->bdev) >= bytes ||
           FAIL(why, -ENOTSUP,
                "bdev \"%s\" is no logical volume; grow what lies under it, and reload",
                volume->path);
}
