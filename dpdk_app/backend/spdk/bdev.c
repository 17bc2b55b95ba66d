/* The spdk backend: opens one of SPDK's bdevs as a volume. */
#include "dpdk_app/backend/spdk/bdev.h"

#include <spdk/bdev_module.h>

#include "dpdk_app/backend/plugin.h"
#include "dpdk_app/backend/spdk/framework.h"
#include "dpdk_app/backend/spdk/messages.h"
#include "dpdk_app/backend/spdk/runners.h"
#include "dpdk_app/runtime/log.h"

struct opening {
    struct bdev_state *state;
    const struct volume_settings *settings;
    struct failure *why;
    uint64_t bytes;
    char device[128];
};

static struct list open_bdevs = {&open_bdevs, &open_bdevs};

static void bdev_changed(enum spdk_bdev_event_type event, struct spdk_bdev *bdev, void *unused)
{
    (void)unused;
    if (event == SPDK_BDEV_EVENT_REMOVE)
        log_line("bdev %s has gone, so its volume's commands will fail", spdk_bdev_get_name(bdev));
}

/* A logical volume's name is a UUID, and its alias is STORE/NAME. */
static const char *readable_name(const struct spdk_bdev *bdev)
{
    const struct spdk_bdev_alias *alias;
    TAILQ_FOREACH(alias, spdk_bdev_get_aliases(bdev), tailq)
    {
        if (strchr(alias->alias.name, '/'))
            return alias->alias.name;
    }
    return spdk_bdev_get_name(bdev);
}

static bool explain_absence(const char *name, struct failure *why)
{
    char names[400] = "";
    for (struct spdk_bdev *bdev = spdk_bdev_first_leaf(); bdev; bdev = spdk_bdev_next_leaf(bdev)) {
        size_t used = strlen(names);
        (void)snprintf(names + used, sizeof(names) - used, "%s%s", used ? ", " : "",
                       readable_name(bdev));
    }
    return FAIL(why, -ENODEV, "SPDK has no bdev \"%s\"; it has %s", name, *names ? names : "none");
}

static bool check_bdev(const struct spdk_bdev *bdev, const struct volume_settings *settings,
                       struct failure *why)
{
    const char *name = settings->path;
    uint32_t block_bytes = spdk_bdev_get_block_size(bdev);
    LIST_EACH (other, &open_bdevs, struct bdev_state, link) {
        if (other->bdev == bdev)
            return FAIL(why, -EBUSY, "bdev \"%s\" is another volume's; use it once", name);
    }
    if (spdk_bdev_is_zoned(bdev) || spdk_bdev_get_dif_type(bdev) != SPDK_DIF_DISABLE ||
        !powerof2(block_bytes) || block_bytes > 4 * KIB)
        return FAIL(why, -ENOTSUP,
                    "bdev \"%s\" has zones, protection information or blocks of an odd size; "
                    "format it with plain blocks of 512 to 4096 bytes",
                    name);
    if (block_bytes > settings->block_bytes)
        return FAIL(why, -EINVAL, "bdev \"%s\" has larger blocks; set block_size = %u", name,
                    block_bytes);
    if (spdk_bdev_get_num_blocks(bdev) * block_bytes < settings->block_bytes)
        return FAIL(why, -EINVAL, "bdev \"%s\" is smaller than one block", name);
    return settings->read_only ||
           spdk_bdev_io_type_supported((struct spdk_bdev *)bdev, SPDK_BDEV_IO_TYPE_WRITE) ||
           FAIL(why, -EROFS, "bdev \"%s\" cannot be written; set read_only = true", name);
}

/* These modules have no bdev beneath them, and move data by the CPU or the kernel. */
static bool takes_any_memory(const struct spdk_bdev *bdev)
{
    static const char *const modules[] = {"malloc", "null", "aio", "uring"};
    for (size_t i = 0; i < ARRAY_LENGTH(modules); i++) {
        if (strcmp(spdk_bdev_get_module_name(bdev), modules[i]) == 0)
            return true;
    }
    return false;
}

static bool open_descriptor(struct opening *opening)
{
    struct bdev_state *state = opening->state;
    const struct volume_settings *settings = opening->settings;
    struct spdk_bdev *bdev = state->bdev = spdk_bdev_get_by_name(settings->path);
    if (!bdev)
        return explain_absence(settings->path, opening->why);
    if (!check_bdev(bdev, settings, opening->why))
        return false;
    int error = spdk_bdev_open_ext(settings->path, !settings->read_only, bdev_changed, NULL,
                                   &state->descriptor);
    if (error)
        return FAIL(opening->why, error, "cannot open bdev \"%s\": %s", settings->path,
                    error == -EPERM ? "another bdev is built on it; name that one"
                                    : strerror(-error));
    state->needs_own_memory = !takes_any_memory(bdev);
    state->alignment_mask = spdk_bdev_get_buf_align(bdev) - 1;
    state->can_flush =
        !settings->read_only && spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH);
    state->can_discard = spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_UNMAP);
    uint64_t bytes = spdk_bdev_get_num_blocks(bdev) * spdk_bdev_get_block_size(bdev);
    opening->bytes = bytes - bytes % settings->block_bytes;
    /* The logical volumes of one store share its disk. */
    const char *name = readable_name(bdev);
    (void)snprintf(opening->device, sizeof(opening->device), "spdk:%.*s", (int)strcspn(name, "/"),
                   name);
    return true;
}

static void open_on_steward(void *opening)
{
    errand_finish(open_descriptor(opening) ? 0 : -EINVAL);
}

static void take_channel(void *argument)
{
    struct bdev_state *state = argument;
    struct spdk_io_channel *channel = spdk_bdev_get_io_channel(state->descriptor);
    state->channels[errand_runner() - runners] = channel;
    errand_finish(channel ? 0 : -ENOMEM);
}

static void let_go(void *argument)
{
    struct bdev_state *state = argument;
    struct spdk_io_channel *channel = state->channels[errand_runner() - runners];
    if (channel)
        spdk_put_io_channel(channel);
    if (errand_runner() == STEWARD && state->descriptor)
        spdk_bdev_close(state->descriptor);
    errand_finish(0);
}

static void release(struct bdev_state *state)
{
    errand_run_everywhere(let_go, state);
    list_remove(&state->link);
    free(state);
}

void bdev_finish_errand(struct spdk_bdev_io *request, bool succeeded, void *unused)
{
    (void)unused;
    spdk_bdev_free_io(request);
    errand_finish(succeeded ? 0 : -EIO);
}

static void flush(void *state)
{
    int error = bdev_flush(state, bdev_finish_errand, NULL);
    if (error)
        errand_finish(error);
}

static void close_volume(struct volume *volume)
{
    struct bdev_state *state = volume->state;
    bdev_return_memory(state);
    if (state->can_flush && errand_run(STEWARD, flush, state) != 0)
        log_line("cannot flush bdev %s", volume->path);
    release(state);
}

static bool attach(struct volume *volume, struct opening *opening)
{
    const struct volume_settings *settings = opening->settings;
    if (errand_run(STEWARD, open_on_steward, opening) != 0)
        return false;
    messages_forget_errors();
    if (errand_run_everywhere(take_channel, opening->state) != 0)
        return FAIL(opening->why, -ENOMEM, "bdev \"%s\" has no channel for each core: %s",
                    settings->path, messages_errors());
    volume->bytes = opening->bytes;
    if (settings->device || !bdev_borrow_memory(opening->state))
        volume->device = device_by_name(settings->device ?: opening->device);
    return true;
}

static bool open_volume(struct volume *volume, const struct volume_settings *settings,
                        struct failure *why)
{
    static const struct backend backend = {"spdk", bdev_submit, NULL, close_volume};
    static const struct backend in_memory = {"spdk", bdev_memory_submit, bdev_memory_locate,
                                             close_volume};
    if (!framework_start(plugin_settings_of(settings)->config_path, why))
        return false;
    struct bdev_state *state = calloc(1, sizeof(*state));
    if (!state)
        return FAIL(why, -ENOMEM, "no memory for the volume");
    if (!attach(volume, &(struct opening){state, settings, why})) {
        release(state);
        return false;
    }
    list_append(&open_bdevs, &state->link);
    volume->state = state;
    volume->backend = state->loan ? &in_memory : &backend;
    return true;
}

const struct plugin laneway_plugin = {open_volume, framework_stop};
