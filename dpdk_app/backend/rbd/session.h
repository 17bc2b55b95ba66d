/*
 * One Ceph client with one image open. Ceph blocklists a whole client, so images share none. Every
 * call here blocks for as long as the cluster takes.
 */
#pragma once

#include <limits.h>
#include <netinet/in.h>
#include <rbd/librbd.h>

#include "common/failure.h"

enum { CEPH_NAME_BYTES = 512 };

struct image_address {
    char pool[CEPH_NAME_BYTES], namespace[CEPH_NAME_BYTES], image[CEPH_NAME_BYTES];
    char snapshot[CEPH_NAME_BYTES];                    /* or empty */
    char config_path[PATH_MAX], user[CEPH_NAME_BYTES]; /* empty for Ceph's defaults */
    bool read_only;
};

struct session {
    rados_t cluster;
    rados_ioctx_t pool;
    rbd_image_t image;             /* NULL while it is closed */
    uint64_t id;                   /* the client's, which Ceph never gives again */
    char ip[INET6_ADDRSTRLEN];     /* from which it reaches Ceph */
    char header[CEPH_NAME_BYTES];  /* the object that has the image's lock */
    char backing[CEPH_NAME_BYTES]; /* the cluster's and the image's own ids */
};

/* `spec` is POOL/IMAGE or POOL/NAMESPACE/IMAGE, and may end in @SNAPSHOT. */
bool image_address_parse(struct image_address *address, const char *spec, struct failure *why);

bool session_open(struct session *session, const struct image_address *address,
                  struct failure *why);
/* Waits for its I/O, and gives up the lock. */
void session_close(struct session *session);

struct locker {
    uint64_t id; /* 0 for none */
    char client[CEPH_NAME_BYTES], cookie[CEPH_NAME_BYTES], address[CEPH_NAME_BYTES];
};

/* These return 0 or a negative errno. */
int session_find_locker(struct session *session, struct locker *locker);
/* Whether that client no longer watches the image itself, as every client that has it open does. */
int session_check_left(struct session *session, uint64_t id, bool *has_left);
/* Blocklists it, and breaks its lock. */
int session_depose(struct session *session, const struct locker *locker);
/* -EBUSY unless the lock is free. */
int session_take_lock(struct session *session);
