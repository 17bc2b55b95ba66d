/* The rbd backend, as the control core sees it: opening, closing, and news from the keeper. */
#include "dpdk_app/backend/rbd/image.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/backend/plugin.h"

#define PATIENCE_NS (20 * NS_PER_SECOND)

void image_release(struct image *image)
{
    if (--image->references)
        return;
    json_decref(image->news.peers);
    json_decref(image->news.tells);
    json_decref(image->sharing.peers);
    free(image->news.note);
    free(image->sharing.note);
    free(image);
}

/* ---- Sharing ---- */

static struct image *image_of(struct sharing *sharing)
{
    return CONTAINER_OF(sharing, struct image, sharing);
}

static bool hear(struct sharing *sharing)
{
    struct image *image = image_of(sharing);
    struct news *news = &image->news;
    const struct succession *succession = &image->succession;
    if (!image->has_news || !atomic_exchange(&image->has_news, false))
        return false;
    pthread_mutex_lock(&image->news_lock);
    json_decref(sharing->peers);
    sharing->peers = json_deep_copy(news->peers);
    sharing->seat = news->seat;
    sharing->bytes = news->bytes;
    if (sharing->tenure != news->noted_tenure) {
        free(sharing->note);
        sharing->note = news->note;
        sharing->tenure = news->noted_tenure;
        news->note = NULL;
    }
    if (sharing->tenure && sharing->tenure == image->tenure)
        sharing->role = ROLE_OWNER;
    else
        sharing->role =
            json_array_size(news->peers) || news->sees_holder ? ROLE_STANDBY : ROLE_PAUSED;
    pthread_mutex_unlock(&image->news_lock);
    if (succession->answered_count == succession->asked_count)
        sharing->handover = succession->handover_error;
    return true;
}

static void tell(struct sharing *sharing, const json_t *description)
{
    struct image *image = image_of(sharing);
    struct news *news = &image->news;
    pthread_mutex_lock(&image->news_lock);
    if (!json_equal(description, news->tells)) {
        json_decref(news->tells);
        news->tells = json_deep_copy(description);
        news->has_more_to_tell = true;
        sem_post(&image->keeper_wake);
    }
    pthread_mutex_unlock(&image->news_lock);
}

static void hand_over(struct sharing *sharing, bool for_good)
{
    struct image *image = image_of(sharing);
    image->succession.is_leaving |= for_good;
    if (sharing->role != ROLE_OWNER) {
        image->succession.declines = true;
        sharing->handover = 0;
        return;
    }
    sharing->handover = HANDOVER_UNDER_WAY;
    image->succession.asked_count++;
    sem_post(&image->keeper_wake);
}

/* ---- Opening and closing ---- */

/* A keeper that is still waiting for the cluster by then cleans up alone. */
static void dismiss_keeper(struct image *image, uint64_t deadline_ns)
{
    image->closing = true;
    sem_post(&image->keeper_wake);
    struct timespec deadline = timespec_of(deadline_ns);
    if (pthread_clockjoin_np(image->keeper, NULL, CLOCK_MONOTONIC, &deadline) != 0)
        pthread_detach(image->keeper);
    image_release(image);
}

static void close_volume(struct volume *volume)
{
    dismiss_keeper(volume->state, monotonic_ns() + PATIENCE_NS);
}

static bool start_keeper(struct image *image, const struct volume_settings *settings,
                         struct failure *why)
{
    struct image_address *address = &image->address;
    if (!image_address_parse(address, settings->path, why))
        return false;
    address->read_only = settings->read_only && !settings->is_locked;
    if (*address->snapshot && !address->read_only)
        return FAIL(why, -EROFS, "a snapshot cannot be written; set readonly");
    (void)snprintf(address->config_path, PATH_MAX, "%s", settings->config_path ?: "");
    (void)snprintf(address->user, CEPH_NAME_BYTES, "%s", settings->user ?: "");
    (void)snprintf(image->name, CEPH_NAME_BYTES, "%s", settings->path);
    (void)snprintf(image->backing, sizeof(image->backing), "%s", settings->backing ?: "");
    uuid_copy(image->uuid, settings->uuid);
    image->block_bytes = settings->block_bytes ?: 512;
    image->references = 2;
    list_init(&image->flights);
    sem_init(&image->keeper_wake, 0, 0);
    sem_init(&image->porter_wake, 0, 0);
    sem_init(&image->opened, 0, 0);
    pthread_mutex_init(&image->porter_lock, NULL);
    pthread_mutex_init(&image->flights_lock, NULL);
    pthread_mutex_init(&image->news_lock, NULL);
    int error = pthread_create(&image->keeper, NULL, keeper_run, image);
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
    bool answered = await_until(&image->opened, deadline_ns);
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
    pthread_mutex_lock(&image->news_lock);
    settings->bytes = image->news.bytes;
    pthread_mutex_unlock(&image->news_lock);
    settings->loaded = image;
    settings->write_cache = false;
    uuid_copy(settings->uuid, image->uuid);
    return true;
}

static bool attach(struct volume *volume, const struct volume_settings *settings,
                   struct failure *why)
{
    (void)why;
    static const struct backend backend = {"rbd", image_submit, NULL, close_volume};
    static const struct sharing_ops ops = {hear, tell, hand_over, image_keep_note};
    struct image *image = settings->loaded;
    char device[CEPH_NAME_BYTES + sizeof("rbd:")];
    (void)snprintf(device, sizeof(device), "rbd:%s", image->name);
    volume->device = device_by_name(settings->device ?: device);
    (void)snprintf(volume->traits.backing, BACKING_BYTES, "%s", image->backing);
    volume->state = image;
    volume->backend = &backend;
    volume->writable = !image->address.read_only;
    image->sharing = (struct sharing){&ops, .volume = volume, .has_one_owner = volume->writable};
    volume->sharing = &image->sharing;
    image->has_news = true;
    hear(volume->sharing);
    return true;
}

const struct plugin laneway_plugin = {{attach, load}};
