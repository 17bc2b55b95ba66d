/* The rbd backend: serves a Ceph image while it owns it, and otherwise stands by to take over. */
#include "dpdk_app/backend/rbd/image.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/backend/plugin.h"
#include "dpdk_app/runtime/log.h"
#include "ports/eal.h"

#define LOCK_CHECK_INTERVAL_NS NS_PER_SECOND
#define PATIENCE_NS (20 * NS_PER_SECOND)

static void release(struct image *image)
{
    if (--image->references)
        return;
    sem_destroy(&image->wake);
    sem_destroy(&image->opened);
    free(image);
}

/* ---- The keeper ---- */

static bool wait_until(sem_t *semaphore, uint64_t deadline_ns)
{
    struct timespec deadline = timespec_of(deadline_ns);
    return TEMP_FAILURE_RETRY(sem_clockwait(semaphore, CLOCK_MONOTONIC, &deadline)) == 0;
}

static bool try_to_own(struct image *image, struct failure *why)
{
    struct session *session = &image->session;
    if (!session->image && !session_open(session, &image->address, why))
        return false;
    if (!*image->backing)
        memcpy(image->backing, session->backing, sizeof(image->backing));
    if (strcmp(image->backing, session->backing) != 0) {
        session_close(session);
        return FAIL(why, -ESTALE, "%s is not the image that was served before", image->name);
    }
    if (!image->bytes)
        image->bytes = session->bytes - session->bytes % image->block_bytes;
    /* The last owner may have resized it, so only the size under our own lock counts. */
    if (image->address.read_only || session_take_lock(session, why))
        image->owned =
            (image->bytes && session->bytes >= image->bytes) ||
            FAIL(why, -EINVAL, "image %s is too small; grow it with `rbd resize`", image->name);

    /* Any other failure may mean that this client is blocklisted, which a new one will not be. */
    if (!image->owned && why->code != -EBUSY)
        session_close(session);
    return image->owned;
}

/*
 * librbd answers some commands from its own map of the image, without asking Ceph. So none starts
 * unless Ceph has confirmed the lock within the interval: far sooner than anyone could break it.
 */
static void serve(struct image *image)
{
    uint64_t check_due_ns = 0;
    while (!image->closing && !image->fenced) {
        uint64_t now_ns = monotonic_ns();
        if (now_ns >= check_due_ns) {
            if (!image->address.read_only && !session_holds_lock(&image->session))
                return;
            check_due_ns = now_ns + LOCK_CHECK_INTERVAL_NS;
        }
        image_start_queued(image);
        wait_until(&image->wake, check_due_ns);
    }
}

static void stand_by(struct image *image)
{
    struct failure why = {0}, logged = {0};
    while (!image->closing) {
        if (try_to_own(image, &why)) {
            log_line("took over image %s", image->name);
            return;
        }
        if (strcmp(why.text, logged.text) != 0)
            log_line("standing by for image %s: %s", image->name, why.text);
        logged = why;
        uint64_t deadline_ns = monotonic_ns() + LOCK_CHECK_INTERVAL_NS;
        while (wait_until(&image->wake, deadline_ns) && !image->closing)
            continue;
    }
}

static void *keep(void *argument)
{
    struct image *image = argument;
    eal_leave_polling_cpus(); /* Ceph's threads inherit this */
    struct failure why = {0};
    bool usable = try_to_own(image, &why) || why.code == -EBUSY;
    if (!usable)
        image->failure = why;
    sem_post(&image->opened);
    while (usable && !image->closing) {
        if (!image->owned) {
            stand_by(image);
            continue;
        }
        serve(image);
        if (image->closing)
            break;
        image_disown(image);
        log_line("lost image %s; disconnecting its hosts", image->name);
        session_close(&image->session);
        image->fenced = false;
    }
    session_close(&image->session);
    release(image);
    return NULL;
}

/* ---- Opening and closing ---- */

static struct list images = {&images, &images};

static bool poll_images(struct poller *poller, struct core *core)
{
    (void)poller;
    (void)core;
    bool worked = false;
    LIST_EACH (image, &images, struct image, link)
        worked |= image_turn_away(image);
    return worked;
}

/* One for all, which stays: a volume is closed from within another poller. */
static struct poller images_poller = {.poll = poll_images};

/* A keeper that is still waiting for the cluster by then cleans up alone. */
static void dismiss_keeper(struct image *image, uint64_t deadline_ns)
{
    image->closing = true;
    sem_post(&image->wake);
    struct timespec deadline = timespec_of(deadline_ns);
    if (pthread_clockjoin_np(image->keeper, NULL, CLOCK_MONOTONIC, &deadline) != 0)
        pthread_detach(image->keeper);
    release(image);
}

static void detach(struct volume *volume)
{
    list_remove(&((struct image *)volume->state)->link);
}

static void close_volume(struct volume *volume)
{
    dismiss_keeper(volume->state, monotonic_ns() + PATIENCE_NS);
}

static bool is_standby(const struct volume *volume)
{
    const struct image *image = volume->state;
    return !image->owned || image->fenced;
}

static bool start_keeper(struct image *image, const struct volume_settings *settings,
                         struct failure *why)
{
    struct image_address *address = &image->address;
    if (!image_address_parse(address, settings->path, why))
        return false;
    (void)snprintf(address->config_path, PATH_MAX, "%s", settings->config_path ?: "");
    (void)snprintf(address->user, CEPH_NAME_BYTES, "%s", settings->user ?: "");
    (void)snprintf(image->name, CEPH_NAME_BYTES, "%s", settings->path);
    (void)snprintf(image->backing, sizeof(image->backing), "%s", settings->backing ?: "");
    address->read_only = settings->read_only;
    image->block_bytes = settings->block_bytes ?: 512;
    image->references = 2;
    sem_init(&image->wake, 0, 0);
    sem_init(&image->opened, 0, 0);
    int error = pthread_create(&image->keeper, NULL, keep, image);
    return !error || FAIL(why, -error, "cannot start a thread: %s", strerror(error));
}

static bool load(struct volume_settings *settings, struct failure *why)
{

    struct image *image = calloc(1, sizeof(*image));
    if (!image)
        return FAIL(why, -ENOMEM, "no memory for the volume");
    if (!start_keeper(image, settings, why)) {
        free(image);
        return false;
    }
    uint64_t deadline_ns = monotonic_ns() + PATIENCE_NS;
    bool answered = wait_until(&image->opened, deadline_ns);
    if (!answered || image->failure.code) {
        if (answered)
            *why = image->failure;
        else
            failure_set(why, -ETIMEDOUT,
                        "Ceph did not open %s in time; check `ceph status`, and try again",
                        image->name);
        dismiss_keeper(image, deadline_ns);
        return false;
    }
    settings->bytes = image->bytes;
    settings->loaded = image;
    if (uuid_is_null(settings->uuid))
        uuid_generate_sha1(settings->uuid, *uuid_get_template("oid"), image->backing,
                           strlen(image->backing));
    return true;
}

static bool attach(struct volume *volume, const struct volume_settings *settings,
                   struct failure *why)
{
    (void)why;
    static const struct backend backend = {
        "rbd", image_submit, NULL, close_volume, .detach = detach, .is_standby = is_standby};
    struct image *image = settings->loaded;
    char device[CEPH_NAME_BYTES + sizeof("rbd:")];
    (void)snprintf(device, sizeof(device), "rbd:%s", image->name);
    volume->device = device_by_name(settings->device ?: device);
    (void)snprintf(volume->traits.backing, BACKING_BYTES, "%s", image->backing);
    volume->state = image;
    volume->backend = &backend;
    image->volume = volume;
    list_append(&images, &image->link);
    core_add_poller(CONTROL_CORE, &images_poller);
    return true;
}

const struct plugin laneway_plugin = {{attach, load}};
