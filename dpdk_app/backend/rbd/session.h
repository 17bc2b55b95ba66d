/*
 * One Ceph client with one image open. Ceph blocklists a whole client, so images share none. Every
 * call here blocks for as long as the cluster takes.
 */
#pragma once

#include <limits.h>
#include <rbd/librbd.h>

#include "common/failure.h"

enum { CEPH_NAME_BYTES = 256 };

struct image_address {
    char pool[CEPH_NAME_BYTES], namespace[CEPH_NAME_BYTES], image[CEPH_NAME_BYTES];
    char config_path[PATH_MAX], user[CEPH_NAME_BYTES]; /* empty for Ceph's defaults */
    bool read_only;
};

struct session {
    rados_t cluster;
    rados_ioctx_t pool;
    rbd_image_t image;             /* NULL while it is closed */
    uint64_t bytes;                /* when it opened, or last took the lock */
    char backing[CEPH_NAME_BYTES]; /* the cluster's and the image's own ids */
};

/* `spec` is POOL/IMAGE or POOL/NAMESPACE/IMAGE. */
bool image_address_parse(struct image_address *address, const char *spec, struct failure *why);

bool session_open(struct session *session, const struct image_address *address,
                  struct failure *why);
/* Waits for its I/O, and gives up the lock. */
void session_close(struct session *session);

/*
 * Takes the exclusive lock if it is free, or from an owner that Ceph has lost touch with, which is
 * first blocklisted. Fails with -EBUSY while there is a live one.
 */
bool session_take_lock(struct session *session, struct failure *why);
/* Asks the cluster, which a client that was stopped for a while has not yet heard from. */
bool session_holds_lock(struct session *session);
