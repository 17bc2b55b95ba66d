#include "dpdk_app/backend/rbd/session.h"
#include "dpdk_app/backend/rbd/succession.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FAIL_CEPH(error, format, ...) \
    FAIL(why, error, "cannot " format ": %s", ##__VA_ARGS__, strerror(-(error)))

#define LOCK_NAME "rbd_lock"
enum { MAX_WATCHERS = 1024, BLOCKLIST_S = 5 * 365 * 24 * 3600 };

/* A take-over is safe only with these, whatever ceph.conf says. */
static const struct {
    const char *name, *value;
} required_options[] = {
    /* A write that was acknowledged must be there for the next owner. */
    {"rbd_cache", "false"},
    {"rbd_blocklist_on_break_lock", "true"},
    /* Nor may the persistent write log keep it on this machine. The mode has had two names. */
    {"rbd_persistent_cache_mode", "disabled"},
    {"rbd_rwl_enabled", "false"},
    /* Ceph 16's monitor refuses the way librbd sends any other value. */
    {"rbd_blocklist_expire_seconds", "0"},
    /* A write that timed out could still land, after a newer one. */
    {"rados_osd_op_timeout", "0"},
    /* A command may be returned to its host while Ceph still has its write. */
    {"rbd_disable_zero_copy_writes", "true"},
    /* The device's depth bounds the I/O. At these limits, a call would block. */
    {"objecter_inflight_ops", "0"},
    {"objecter_inflight_op_bytes", "0"},
};

bool image_address_parse(struct image_address *address, const char *spec, struct failure *why)
{
    const char *first = strchr(spec, '/'), *last = strrchr(spec, '/');
    if (!first || first == spec || !last[1] || strlen(spec) >= CEPH_NAME_BYTES ||
        (first != last && (strchr(first + 1, '/') != last || last == first + 1)))
        return FAIL(why, -EINVAL, "an image is POOL/IMAGE or POOL/NAMESPACE/IMAGE");
    (void)snprintf(address->pool, CEPH_NAME_BYTES, "%.*s", (int)(first - spec), spec);
    (void)snprintf(address->namespace, CEPH_NAME_BYTES, "%.*s", (int)MAX(last - first - 1, 0),
                   first + 1);
    const char *at = strchrnul(last, '@');
    (void)snprintf(address->image, CEPH_NAME_BYTES, "%.*s", (int)(at - last - 1), last + 1);
    (void)snprintf(address->snapshot, CEPH_NAME_BYTES, "%s", at + (*at != '\0'));
    return true;
}

/* Ceph writes it as 192.0.2.1:0/NONCE or [2001:db8::1]:0/NONCE, perhaps after a protocol's name. */
static void find_own_ip(struct session *session)
{
    char *text = NULL, *end;
    if (rados_getaddrs(session->cluster, &text) < 0 || !text)
        return;
    if ((end = strchr(text, '/')) && (end = memrchr(text, ':', end - text))) {
        bool is_v6 = end > text && end[-1] == ']';
        end[-is_v6] = '\0';
        const char *before = strrchr(text, is_v6 ? '[' : ':');
        (void)snprintf(session->ip, sizeof(session->ip), "%s", before ? before + 1 : text);
    }
    free(text);
}

static bool connect_cluster(struct session *session, const struct image_address *address,
                            struct failure *why)
{
    const char *user = address->user[0] ? address->user : "admin";
    const char *path = address->config_path[0] ? address->config_path : NULL;
    int error = rados_create(&session->cluster, user);
    if (error)
        return FAIL_CEPH(error, "make a Ceph client");
    (void)rados_conf_set(session->cluster, "client_mount_timeout", "15");
    if ((error = rados_conf_read_file(session->cluster, path)))
        return FAIL_CEPH(error, "read %.500s", path ?: "Ceph's default configuration file");
    for (size_t i = 0; i < ARRAY_LENGTH(required_options); i++) {
        const char *name = required_options[i].name;
        error = rados_conf_set(session->cluster, name, required_options[i].value);
        if (error && error != -ENOENT) /* this release lacks it */
            return FAIL_CEPH(error, "set Ceph's %s", name);
    }
    char seconds[16];
    (void)snprintf(seconds, sizeof(seconds), "%g", (double)WATCH_RENEWAL_NS / NS_PER_SECOND);
    if ((error = rados_conf_set(session->cluster, "objecter_tick_interval", seconds)))
        return FAIL_CEPH(error, "set Ceph's objecter_tick_interval");
    if ((error = rados_connect(session->cluster)))
        return FAIL(why, error,
                    "cannot connect to Ceph as client.%s: %s; check mon_host and the "
                    "keyring",
                    user, strerror(-error));
    if ((error = rados_ioctx_create(session->cluster, address->pool, &session->pool)))
        return FAIL_CEPH(error, "open pool \"%s\"", address->pool);
    rados_ioctx_set_namespace(session->pool, address->namespace);
    session->id = rados_get_instance_id(session->cluster);
    find_own_ip(session);
    return true;
}

static const rbd_config_option_t *find_override(const rbd_config_option_t *options, int count)
{
    for (const rbd_config_option_t *option = options; option < options + count; option++) {
        for (size_t i = 0; i < ARRAY_LENGTH(required_options); i++) {
            if (option->source != RBD_CONFIG_SOURCE_CONFIG &&
                strcmp(option->name, required_options[i].name) == 0 &&
                strcmp(option->value, required_options[i].value) != 0)
                return option;
        }
    }
    return NULL;
}

/* A pool's or an image's own settings win over a client's. */
static bool check_overrides(rbd_image_t image, struct failure *why)
{
    int count = 0;
    (void)rbd_config_image_list(image, NULL, &count);
    rbd_config_option_t *options = calloc(count + 1, sizeof(*options));
    int error = options ? rbd_config_image_list(image, options, &count) : -ENOMEM;
    if (error < 0) {
        free(options);
        return FAIL_CEPH(error, "read the image's settings");
    }
    const rbd_config_option_t *override = find_override(options, count);
    if (override)
        failure_set(why, -EINVAL,
                    "the image or its pool sets %s, so a take-over could lose writes; remove that "
                    "with `rbd config`",
                    override->name);
    rbd_config_image_list_cleanup(options, count);
    free(options);
    return !override;
}

static bool open_image(struct session *session, const struct image_address *address,
                       struct failure *why)
{
    rbd_image_t image;
    int error = (address->read_only ? rbd_open_read_only : rbd_open)(
        session->pool, address->image, &image, *address->snapshot ? address->snapshot : NULL);
    if (error == -ENOENT)
        return FAIL(why, error, "pool \"%s\" has no image \"%s\"; make it with `rbd create`",
                    address->pool, address->image);
    if (error)
        return FAIL_CEPH(error, "open image \"%s\"", address->image);
    session->image = image;
    uint64_t features = 0;
    if ((error = rbd_get_features(image, &features)))
        return FAIL_CEPH(error, "examine image \"%s\"", address->image);
    char cluster_id[64] = "", image_id[128] = "";
    (void)rados_cluster_fsid(session->cluster, cluster_id, sizeof(cluster_id));
    (void)rbd_get_id(image, image_id, sizeof(image_id));
    (void)snprintf(session->backing, sizeof(session->backing), "rbd:%s:%s", cluster_id, image_id);
    (void)snprintf(session->header, sizeof(session->header), "rbd_header.%s", image_id);
    if (address->read_only)
        return true;
    if (!(features & RBD_FEATURE_EXCLUSIVE_LOCK))
        return FAIL(why, -EINVAL,
                    "image \"%s\" lacks exclusive-lock; add it with `rbd feature enable`",
                    address->image);
    return check_overrides(image, why);
}

bool session_open(struct session *session, const struct image_address *address, struct failure *why)
{
    if (connect_cluster(session, address, why) && open_image(session, address, why))
        return true;
    session_close(session);
    return false;
}

void session_close(struct session *session)
{
    if (session->image)
        (void)rbd_close(session->image);
    if (session->pool)
        rados_ioctx_destroy(session->pool);
    if (session->cluster)
        rados_shutdown(session->cluster);
    *session = (struct session){0};
}

int session_find_locker(struct session *session, struct locker *locker)
{
    char tag[CEPH_NAME_BYTES];
    size_t lengths[] = {sizeof(tag), CEPH_NAME_BYTES, CEPH_NAME_BYTES, CEPH_NAME_BYTES};
    int is_exclusive;
    *locker = (struct locker){0};
    ssize_t count = rados_list_lockers(session->pool, session->header, LOCK_NAME, &is_exclusive,
                                       tag, &lengths[0], locker->client, &lengths[1],
                                       locker->cookie, &lengths[2], locker->address, &lengths[3]);
    if (count > 0)
        locker->id = strtoull(locker->client + strcspn(locker->client, "0123456789"), NULL, 10);
    return (int)MIN(count, 0);
}

int session_check_left(struct session *session, uint64_t id, bool *has_left)
{
    rbd_image_watcher_t watchers[MAX_WATCHERS];
    size_t count = ARRAY_LENGTH(watchers);
    int result = rbd_watchers_list(session->image, watchers, &count);
    if (result < 0)
        return result;
    *has_left = true;
    for (size_t i = 0; i < count; i++)
        *has_left &= (uint64_t)watchers[i].id != id;
    rbd_watchers_list_cleanup(watchers, count);
    return 0;
}

/*
 * librbd does this too, but for an hour, after which an owner that thawed could write again. Ceph
 * keeps the first expiry that it is given.
 */
static int blocklist(rados_t cluster, const char *address)
{
    char command[2 * CEPH_NAME_BYTES];
    (void)snprintf(command, sizeof(command),
                   "{\"prefix\": \"osd blocklist\", \"blocklistop\": \"add\", \"addr\": \"%s\", "
                   "\"expire\": %d.0}",
                   address, BLOCKLIST_S);
    return rados_mon_command(cluster, &(const char *){command}, 1, "", 0, NULL, NULL, NULL, NULL);
}

/* librbd's own call would blocklist it a second time, and wait as long again for the monitors. */
int session_depose(struct session *session, const struct locker *locker)
{
    int error = blocklist(session->cluster, locker->address)
                    ?: rados_wait_for_latest_osdmap(session->cluster);
    error = error
                ?: rados_break_lock(session->pool, session->header, LOCK_NAME, locker->client,
                                    locker->cookie);
    return error == -ENOENT ? 0 : error; /* another standby was quicker */
}

int session_take_lock(struct session *session)
{
    /* An ordinary client would hand the lock over if asked, and lose its disk. */
    struct locker locker;
    int error = session_find_locker(session, &locker) ?: locker.id ? -EBUSY : 0;
    error = error ?: rbd_lock_acquire(session->image, RBD_LOCK_MODE_EXCLUSIVE);
    /* An OSD serves our I/O only once it has our map, and with it the old owner's blocklisting. */
    return error == -EROFS ? -EBUSY : error ?: rados_wait_for_latest_osdmap(session->cluster);
}
