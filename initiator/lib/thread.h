#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* The application's signals are not for the library's threads. */
static inline bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        (void)pthread_setname_np(*thread, name);
    return started;
}
