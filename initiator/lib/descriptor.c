/*
 * The descriptor to wait on: an epoll set of the queues' sockets, and a timer for work that no
 * socket announces. It is made on first use, so callers who poll pay nothing for it.
 */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "initiator/lib/session.h"

#define AT_ONCE_NS UINT64_C(1)

static bool watch(const struct laneway *session, int operation, int fd, bool output)
{
    struct epoll_event event = {.events = EPOLLIN | (output ? EPOLLOUT : 0)};
    return epoll_ctl(session->epoll_fd, operation, fd, &event) == 0;
}

static int socket_of(const struct laneway *session, enum lane lane)
{
    return session_descriptor(session, lane, (struct lane_wait){.for_input = true}).fd;
}

static uint64_t next_timer_ns(struct laneway *session)
{
    if (!list_empty(&session->done) || session->error || !session_expect(session))
        return AT_ONCE_NS;
    uint64_t now_ns = monotonic_ns(), interval_ns = session_poll_interval_ns(session);
    if (interval_ns)
        return session_busy(session) ? now_ns + interval_ns : 0;
    /* An early wake-up is harmless, so a timer that is still to come is left alone. */
    if (session->timer_ns > now_ns)
        return session->timer_ns;
    return session_busy(session) ? session_deadline_ns(session, now_ns) : 0;
}

void descriptor_update(struct laneway *session)
{
    if (session->epoll_fd < 0)
        return;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        struct channel *channel = &session->channels[lane];
        struct lane_wait wait = {true, channel_wait(channel).for_output};
        struct pollfd wanted = session_descriptor(session, lane, wait);
        bool output = wanted.events & POLLOUT;
        if (channel->watching_output != output && watch(session, EPOLL_CTL_MOD, wanted.fd, output))
            channel->watching_output = output;
    }
    uint64_t timer_ns = next_timer_ns(session);
    if (timer_ns == session->timer_ns)
        return;
    session->timer_ns = timer_ns;
    struct itimerspec when = {.it_value = timespec_of(timer_ns)};
    (void)timerfd_settime(session->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

bool descriptor_watch_link(struct laneway *session)
{
    for (unsigned lane = 0; session->epoll_fd >= 0 && lane < LANE_COUNT; lane++) {
        int fd = socket_of(session, lane);
        if (fd >= 0 && !watch(session, EPOLL_CTL_ADD, fd, false))
            return false;
    }
    return true;
}

void descriptor_forget(struct laneway *session)
{
    /* Closing is not enough if a forked child still has the socket. */
    for (unsigned lane = 0; session->epoll_fd >= 0 && lane < LANE_COUNT; lane++)
        (void)watch(session, EPOLL_CTL_DEL, socket_of(session, lane), false);
}

void descriptor_close(struct laneway *session)
{
    if (session->epoll_fd >= 0)
        close(session->epoll_fd);
    if (session->timer_fd >= 0)
        close(session->timer_fd);
    session->epoll_fd = session->timer_fd = -1;
}

int laneway_fd(struct laneway *session)
{
    if (session->epoll_fd >= 0)
        return session->epoll_fd;
    session->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    session->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (!watch(session, EPOLL_CTL_ADD, session->timer_fd, false) ||
        !descriptor_watch_link(session)) {
        descriptor_close(session);
        return REPORT(-EMFILE, "cannot make a descriptor: too many files are open");
    }
    descriptor_update(session);
    return session->epoll_fd;
}
