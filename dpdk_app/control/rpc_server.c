/* The RPC socket. Requests come back to back with no framing; replies end in a newline. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/memory.h"
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/runtime/core.h"
#include "dpdk_app/runtime/descriptors.h"
#include "dpdk_app/runtime/log.h"

enum { MAX_REQUEST_BYTES = 1 * MIB, MAX_CLIENTS = 64, MAX_DESCRIPTORS = 4 };

struct client {
    struct list link;
    struct watcher watcher;
    int fd;
    int descriptors[MAX_DESCRIPTORS];
    unsigned descriptor_count;
    bool lost_descriptors; /* the kernel had no number for one */
    struct rpc_job job;
    bool last_reply;
    char *reply;
    size_t reply_bytes, sent_bytes;

    size_t input_bytes, scanned_bytes, request_start;
    unsigned depth;
    bool in_string, escaped;
    char input[MAX_REQUEST_BYTES];
};

static struct {
    struct watcher watcher;
    struct poller poller; /* linked while a job waits */
    int fd;
    struct sockaddr_un address;
    struct list clients;
    unsigned client_count;
    const struct client *asking;
} server = {.fd = -1, .clients = {&server.clients, &server.clients}};

const int *rpc_server_descriptors(unsigned count)
{
    return server.asking->descriptor_count == count ? server.asking->descriptors : NULL;
}

bool rpc_server_lost_descriptors(void)
{
    return server.asking && server.asking->lost_descriptors;
}

static void close_descriptors(struct client *client)
{
    client->lost_descriptors = false;
    while (client->descriptor_count)
        close(client->descriptors[--client->descriptor_count]);
}

static ssize_t receive(struct client *client)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(client->descriptors))];
    struct iovec space = {client->input + client->input_bytes,
                          MAX_REQUEST_BYTES - client->input_bytes};
    struct msghdr message = {.msg_iov = &space,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    ssize_t received = recvmsg(client->fd, &message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = received > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (rights && rights->cmsg_type == SCM_RIGHTS) {
        close_descriptors(client);
        client->descriptor_count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(client->descriptors, CMSG_DATA(rights), client->descriptor_count * sizeof(int));
    }
    if (received > 0 && (message.msg_flags & MSG_CTRUNC))
        client->lost_descriptors = client->descriptor_count < MAX_DESCRIPTORS;
    return received;
}

static void drop(struct client *client)
{
    close_descriptors(client);
    json_decref(rpc_job_end(&client->job));
    list_remove(&client->link);
    server.client_count--;
    close(client->fd);
    free(client->reply);
    memory_release(client, sizeof(*client));
}

/* Finds where a request ends, looking at each byte once. The parser judges the rest. */
static bool scan_request(struct client *client)
{
    while (client->scanned_bytes < client->input_bytes) {
        char next = client->input[client->scanned_bytes++];
        if (client->in_string) {
            client->in_string = client->escaped || next != '"';
            client->escaped = !client->escaped && next == '\\';
        } else if (next == '{' || next == '[') {
            client->depth++;
        } else if (!client->depth && !isspace((unsigned char)next)) {
            client->last_reply = true; /* there is no telling where the next one begins */
            return true;
        } else if (next == '"') {
            client->in_string = true;
        } else if ((next == '}' || next == ']') && !--client->depth) {
            return true;
        }
    }
    return false;
}

static void set_reply(struct client *client, json_t *reply)
{
    client->reply = reply ? json_dumps(reply, JSON_COMPACT) : NULL;
    json_decref(reply);
    client->sent_bytes = client->reply_bytes = 0;
    if (client->reply) {
        client->reply_bytes = strlen(client->reply) + 1;
        client->reply[client->reply_bytes - 1] = '\n';
    }
}

/* Takes one step. Returns 0 to go on, EAGAIN to wait, or another errno when the client is over. */
static int advance(struct client *client)
{
    if (client->sent_bytes < client->reply_bytes) {
        ssize_t sent = send(client->fd, client->reply + client->sent_bytes,
                            client->reply_bytes - client->sent_bytes, MSG_NOSIGNAL);
        client->sent_bytes += MAX(sent, 0);
        return sent < 0 ? errno : 0;
    }
    if (client->job.requests) {
        server.asking = client;
        if (!rpc_job_advance(&client->job)) {
            list_append(&CONTROL_CORE->pollers, &server.poller.link);
            return EAGAIN;
        }
        set_reply(client, rpc_job_end(&client->job));
        close_descriptors(client);
        return 0;
    }
    if (client->last_reply)
        return EPIPE;
    free(client->reply);
    client->reply = NULL;
    if (scan_request(client)) {
        rpc_job_begin(&client->job, client->input + client->request_start,
                      client->scanned_bytes - client->request_start);
        client->request_start = client->scanned_bytes;
        return 0;
    }

    client->scanned_bytes = client->input_bytes -= client->request_start;
    memmove(client->input, client->input + client->request_start, client->input_bytes);
    client->request_start = 0;
    if (client->input_bytes == MAX_REQUEST_BYTES) {
        set_reply(client, rpc_error_reply(NULL, RPC_INVALID_REQUEST, "a request is at most 1 MiB"));
        client->last_reply = true;
        return 0;
    }
    ssize_t received = receive(client);
    if (received < 0)
        return errno;
    client->input_bytes += (size_t)received;
    client->last_reply = received == 0;
    if (client->last_reply && client->depth)
        set_reply(client, rpc_error_reply(NULL, RPC_PARSE_ERROR, "the request was cut short"));
    return 0;
}

/* Has the socket reported again, after hosts' admin commands have had a turn. */
static int watch_anew(struct client *client)
{
    core_unwatch(CONTROL_CORE, client->fd);
    return core_watch(CONTROL_CORE, client->fd, EPOLLIN | EPOLLOUT | EPOLLET, &client->watcher)
               ? EAGAIN
               : errno;
}

static void client_ready(struct watcher *watcher, uint32_t events)
{
    (void)events;
    enum { STEPS_PER_TURN = 24 };
    struct client *client = CONTAINER_OF(watcher, struct client, watcher);
    int outcome = 0;
    for (unsigned step = 0; step < STEPS_PER_TURN && !outcome; step++)
        outcome = advance(client);
    if ((outcome ?: watch_anew(client)) != EAGAIN)
        drop(client);
}

/* No call runs from here, because one could change the list of pollers. */
static bool poll_jobs(struct poller *poller, struct core *core)
{
    (void)core;
    bool waiting = false;
    LIST_EACH (client, &server.clients, struct client, link) {
        const struct rpc_job *job = &client->job;
        if (rpc_job_waits(job))
            waiting = true;
        else if (job->requests && watch_anew(client) != EAGAIN)
            drop(client);
    }
    if (!waiting)
        list_remove(&poller->link);
    return false;
}

/* A whole reply, which takes no memory to make. */
#define REFUSAL(message) \
    "{\"jsonrpc\":\"2.0\",\"id\":null,\"error\":{\"code\":-32603,\"message\":\"" message "\"}}\n"
#define NO_DESCRIPTOR "the target has too many open files; raise its limit"
#define NO_PLACE "the target has at most 64 RPC clients; close one"
static_assert(MAX_CLIENTS == 64 && RPC_INTERNAL_ERROR == -32603, "the refusals spell these out");

static void accept_client(struct watcher *watcher, uint32_t events)
{
    (void)watcher;
    (void)events;
    int fd = accept4(server.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (descriptors_ran_out(errno)) {
            log_line("refused an RPC client: " NO_DESCRIPTOR);
            descriptors_turn_away(server.fd, REFUSAL(NO_DESCRIPTOR));
        }
        return;
    }
    if (server.client_count == MAX_CLIENTS) {
        log_line("refused an RPC client: " NO_PLACE);
        (void)send(fd, REFUSAL(NO_PLACE), strlen(REFUSAL(NO_PLACE)), MSG_NOSIGNAL);
        close(fd);
        return;
    }
    struct client *client = memory_reserve(sizeof(*client));
    if (!client) {
        close(fd);
        return;
    }
    client->fd = fd;
    client->watcher.ready = client_ready;
    list_append(&server.clients, &client->link);
    server.client_count++;
    if (!core_watch(CONTROL_CORE, fd, EPOLLIN | EPOLLOUT | EPOLLET, &client->watcher))
        drop(client);
}

/* A socket that refuses connections was left by a target that died. */
static void remove_if_stale(const struct sockaddr_un *address)
{
    struct stat facts;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return;
    if (lstat(address->sun_path, &facts) == 0 && S_ISSOCK(facts.st_mode) &&
        connect(probe, (const struct sockaddr *)address, sizeof(*address)) != 0 &&
        errno == ECONNREFUSED)
        (void)unlink(address->sun_path);
    close(probe);
}

bool rpc_server_open(const char *path, struct failure *why)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof(address.sun_path))
        return FAIL(why, -ENAMETOOLONG, "%s is too long for a socket's path", path);
    memcpy(address.sun_path, path, strlen(path));
    remove_if_stale(&address);

    server.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* The socket's file takes this mode, so it is never open to others. */
    if (server.fd < 0 || fchmod(server.fd, 0600) != 0 ||
        bind(server.fd, (struct sockaddr *)&address, sizeof(address)) != 0)
        return FAIL(why, -errno, "cannot make the RPC socket %s: %s", path, strerror(errno));
    server.address = address;
    server.watcher.ready = accept_client;
    server.poller = (struct poller){.poll = poll_jobs, .expecting = true};
    if (listen(server.fd, MAX_CLIENTS) != 0 ||
        !core_watch(CONTROL_CORE, server.fd, EPOLLIN, &server.watcher))
        return FAIL(why, -errno, "cannot listen on %s: %s", path, strerror(errno));
    return true;
}

void rpc_server_close(void)
{
    LIST_EACH (client, &server.clients, struct client, link)
        drop(client);
    if (server.address.sun_path[0])
        (void)unlink(server.address.sun_path);
    if (server.fd >= 0)
        close(server.fd);
}
