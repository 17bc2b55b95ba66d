/* The spdk backend: opens one of SPDK's bdevs as a volume. */
#include "dpdk_app/backend/spdk/bdev.h"

#include <jansson.h>
#include <pthread.h>
#include <spdk/bdev_module.h>
#include <spdk/json.h>

#include "dpdk_app/backend/plugin.h"
#include "dpdk_app/backend/spdk/framework.h"
#include "dpdk_app/backend/spdk/messages.h"
#include "dpdk_app/backend/spdk/runners.h"
#include "dpdk_app/runtime/log.h"

struct opening {
    struct bdev_state *state;
    struct volume_settings *settings;
    struct failure *why;
};

pthread_mutex_t bdev_lock = PTHREAD_MUTEX_INITIALIZER;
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

static bool is_of(const struct spdk_bdev *bdev, const char *module)
{
    return strcmp(spdk_bdev_get_module_name(bdev), module) == 0;
}

/* Only these modules read a bdev's UUID from its data or its device. Others make one up. */
static bool check_backing(struct bdev_state *state, struct volume_settings *settings,
                          struct failure *why)
{
    bool is_named = is_of(state->bdev, "lvol") || is_of(state->bdev, "nvme");
    if (is_named && uuid_is_null(settings->uuid))
        memcpy(settings->uuid, spdk_bdev_get_uuid(state->bdev), sizeof(uuid_t));
    if (is_named)
        spdk_uuid_fmt_lower(stpcpy(state->backing, "spdk:"), SPDK_UUID_STRING_LEN,
                            spdk_bdev_get_uuid(state->bdev));
    else
        (void)snprintf(state->backing, sizeof(state->backing), "%s",
                       is_of(state->bdev, "malloc") ? "memory" : "spdk");
    return !settings->backing || strcmp(settings->backing, state->backing) == 0 ||
           FAIL(why, -ESTALE, "%s is not the bdev that was served before", settings->path);
}

static int collect_text(void *stream, const void *bytes, size_t count)
{
    return fwrite(bytes, 1, count, stream) == count ? 0 : -1;
}

/* A logical volume names the disk of its store only in its description. */
static struct spdk_bdev *disk_of_store(struct spdk_bdev *bdev)
{
    char text[8 * KIB] = "";
    FILE *stream = fmemopen(text, sizeof(text) - 1, "w");
    struct spdk_json_write_ctx *writer =
        stream ? spdk_json_write_begin(collect_text, stream, 0) : NULL;
    if (writer) {
        spdk_json_write_object_begin(writer);
        spdk_bdev_dump_info_json(bdev, writer);
        spdk_json_write_object_end(writer);
        spdk_json_write_end(writer);
    }
    if (stream)
        (void)fclose(stream);
    json_t *description = json_loads(text, 0, NULL);
    const char *name = NULL;
    (void)json_unpack(description, "{s{ss}}", "lvol", "base_bdev", &name);
    struct spdk_bdev *disk = name ? spdk_bdev_get_by_name(name) : NULL;
    json_decref(description);
    return disk;
}

/* The store has claimed its disk, so only the store's own descriptor may flush that. */
static struct spdk_bdev_desc *descriptor_of_store(struct spdk_bdev *disk)
{
    struct spdk_bdev_module_claim *claim = disk->internal.claim_type > SPDK_BDEV_CLAIM_EXCL_WRITE
                                               ? TAILQ_FIRST(&disk->internal.claim.v2.claims)
                                               : NULL;
    return claim ? claim->desc : NULL;
}

static bool find_flush(struct bdev_state *state, struct failure *why)
{
    struct spdk_bdev *bdev = state->bdev;
    struct spdk_bdev_desc *descriptor = state->descriptor;
    while (is_of(bdev, "lvol")) {
        if (!(bdev = disk_of_store(bdev)) || !(descriptor = descriptor_of_store(bdev)))
            return FAIL(why, -ENOTSUP,
                        "cannot find the disk under that logical volume, to flush it");
    }
    if (!spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH) || is_of(bdev, "malloc") ||
        (is_of(bdev, "nvme") && !spdk_bdev_has_write_cache(bdev)))
        return true;
    state->flushed = descriptor;
    return (state->flush_channel = spdk_bdev_get_io_channel(descriptor)) ||
           FAIL(why, -ENOMEM, "no channel for flushes");
}

static bool open_descriptor(struct opening *opening)
{
    struct bdev_state *state = opening->state;
    struct volume_settings *settings = opening->settings;
    struct spdk_bdev *bdev = state->bdev = spdk_bdev_get_by_name(settings->path);
    if (!bdev)
        return explain_absence(settings->path, opening->why);
    settings->block_bytes = settings->block_bytes ?: spdk_bdev_get_block_size(bdev);
    if (!check_bdev(bdev, settings, opening->why))
        return false;
    int error = spdk_bdev_open_ext(settings->path, !settings->read_only, bdev_changed, NULL,
                                   &state->descriptor);
    if (error)
        return FAIL(opening->why, error, "cannot open bdev \"%s\": %s", settings->path,
                    error == -EPERM ? "another bdev is built on it; name that one"
                                    : strerror(-error));
    state->needs_own_memory = !takes_any_memory(bdev);
    state->reads_nothing = is_of(bdev, "null");
    state->alignment_mask = spdk_bdev_get_buf_align(bdev) - 1;
    state->can_discard = spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_UNMAP);
    uint64_t bytes = spdk_bdev_get_num_blocks(bdev) * spdk_bdev_get_block_size(bdev);
    settings->bytes = bytes - bytes % settings->block_bytes;
    /* The logical volumes of one store share its disk. */
    const char *name = readable_name(bdev);
    (void)snprintf(state->device, sizeof(state->device), "spdk:%.*s", (int)strcspn(name, "/"),
                   name);
    return check_backing(state, settings, opening->why) &&
           (settings->read_only || find_flush(state, opening->why));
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
    if (errand_runner() == STEWARD && state->flush_channel)
        spdk_put_io_channel(state->flush_channel);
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

static void close_volume(struct volume *volume)
{
    pthread_mutex_lock(&bdev_lock);
    bdev_return_memory(volume->state);
    release(volume->state);
    pthread_mutex_unlock(&bdev_lock);
}

static bool open_bdev(struct volume_settings *settings, struct failure *why)
{
    struct bdev_state *state = settings->loaded = calloc(1, sizeof(*state));
    if (!state)
        return FAIL(why, -ENOMEM, "no memory for the volume");
    messages_forget_errors();
    if (errand_run(STEWARD, open_on_steward, &(struct opening){state, settings, why}) != 0 ||
        (errand_run_everywhere(take_channel, state) != 0 &&
         !FAIL(why, -ENOMEM, "bdev \"%s\" has no channel for each core: %s", settings->path,
               messages_errors()))) {
        release(state);
        return false;
    }
    if (!settings->device)
        (void)bdev_borrow_memory(state);
    list_append(&open_bdevs, &state->link);
    return true;
}

static bool load(struct volume_settings *settings, struct failure *why)
{
    pthread_mutex_lock(&bdev_lock);
    bool opened = framework_start(settings->config_path, why) && open_bdev(settings, why);
    pthread_mutex_unlock(&bdev_lock);
    return opened;
}

static bool attach(struct volume *volume, const struct volume_settings *settings,
                   struct failure *why)
{
    (void)why;
    static const struct backend backend = {"spdk",       bdev_submit, NULL,
                                           close_volume, bdev_extend, .examine = bdev_examine};
    static const struct backend in_memory = {"spdk", bdev_memory_submit, bdev_memory_locate,
                                             close_volume};
    struct bdev_state *state = volume->state = settings->loaded;
    volume->backend = state->loan ? &in_memory : &backend;
    volume->device = state->loan ? NULL : device_by_name(settings->device ?: state->device);
    volume->traits.physical_bytes = spdk_bdev_get_physical_block_size(state->bdev);
    memcpy(volume->traits.backing, state->backing, sizeof(state->backing));
    return true;
}

const struct plugin laneway_plugin = {{attach, load}, framework_stop};
