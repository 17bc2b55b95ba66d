/* One session, used by many threads that each wait for a transfer of their own. */
#pragma once

#include <pthread.h>

#include "initiator/adapters/transfer.h"

enum { SHARED_SESSION_DEPTH = 128 };

struct shared_session {
    struct laneway *session;
    struct laneway_info info;
    int ready_fd;
    pthread_mutex_t lock;
    pthread_cond_t has_room;
    bool has_reaper; /* one waiting thread reaps for all */
    struct waiter {
        pthread_cond_t wake;
        bool taken, done;
        int result;
    } waiters[SHARED_SESSION_DEPTH];
};

int shared_session_open(struct shared_session *shared, const char *url,
                        struct laneway_options options);
void shared_session_close(struct shared_session *shared);

/* A transfer_runner. */
int shared_session_run(void *context, const struct transfer *transfer);
