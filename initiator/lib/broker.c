/* Asks this machine's agents whether a URL is theirs, and for a region. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "initiator/lib/region.h"

#define DEFAULT_BUFFER_BYTES ((uint64_t)48 * MIB)
/* With TCP to fall back on, an agent that is stuck is not worth a long wait. */
enum { AUTO_TIMEOUT_MS = 3000, ASK_AGAIN_US = 20000 };

/* Where /tmp is shared, anyone could have made that folder first. */
static int dial(const char *parent, const char *folder, bool must_be_ours, uint32_t timeout_ms)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!parent || !*parent ||
        snprintf(address.sun_path, sizeof(address.sun_path), "%s%s/public/agent.sock", parent,
                 folder) >= (int)sizeof(address.sun_path))
        return -1;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    struct timeval limit = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    (void)setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
    struct ucred peer;
    socklen_t length = sizeof(peer);
    if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))) == 0 &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
        (!must_be_ours || peer.uid == geteuid()))
        return fd;
    close(fd);
    return -1;
}

static void list_addresses(const struct address *address, char *text, size_t capacity)
{
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM};
    if (getaddrinfo(address->place.host, NULL, &hints, &found) != 0)
        return;
    char number[NI_MAXHOST];
    size_t used = 0;
    for (const struct addrinfo *next = found; next; next = next->ai_next) {
        if (getnameinfo(next->ai_addr, next->ai_addrlen, number, sizeof(number), NULL, 0,
                        NI_NUMERICHOST) == 0 &&
            used + strlen(number) + 1 < capacity)
            used += (size_t)snprintf(text + used, capacity - used, "%s ", number);
    }
    freeaddrinfo(found);
}

static ssize_t send_request(int fd, const struct broker_request *request, int memory_fd)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)request, sizeof(*request)},
                             .msg_iovlen = 1};
    if (memory_fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof(control);
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &memory_fd, sizeof(int));
    }
    return TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL));
}

/* True with the descriptors. If not, the reply says why. */
static bool exchange(int fd, const struct broker_request *request, int memory_fd,
                     struct broker_reply *reply, int descriptors[GRANT_DESCRIPTORS])
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(GRANT_DESCRIPTORS * sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){reply, sizeof(*reply)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    ssize_t received = -1;
    if (send_request(fd, request, memory_fd) >= 0)
        received = TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC));
    const struct cmsghdr *rights = received > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    size_t count =
        rights ? MIN((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int), GRANT_DESCRIPTORS) : 0;
    if (count)
        memcpy(descriptors, CMSG_DATA(rights), count * sizeof(int));
    bool whole = received == sizeof(*reply),
         dropped = !received || (received < 0 && errno != EAGAIN);
    reply->text[sizeof(reply->text) - 1] = '\0';
    if (whole && !reply->error && count == GRANT_DESCRIPTORS && reply->block_shift <= 12)
        return true;
    while (count)
        close(descriptors[--count]);
    if (dropped)
        return REFUSAL(reply, -ECONNRESET, "the agent hung up without an answer");
    return (!whole || reply->error >= 0) &&
           REFUSAL(reply, -EIO, "the agent gave no usable answer in time");
}

static bool ask_agents(const struct broker_request *request, const struct region_request *wanted,
                       struct broker_reply *reply, int descriptors[GRANT_DESCRIPTORS])
{
    char own_folder[32];
    (void)snprintf(own_folder, sizeof(own_folder), "/laneway-%u", geteuid());
    const char *const places[][2] = {{secure_getenv("LANEWAY_RUN_DIR"), ""},
                                     {secure_getenv("XDG_RUNTIME_DIR"), "/laneway"},
                                     {"/run", "/laneway"},
                                     {secure_getenv("TMPDIR") ?: "/tmp", own_folder}};
    *reply = (struct broker_reply){-ENOENT, true,
                                   .text = "no agent answers on this machine; set LANEWAY_RUN_DIR "
                                           "to the folder that holds its public/"};
    size_t place_count = places[0][0] && *places[0][0] ? 1 : ARRAY_LENGTH(places);
    for (size_t i = 0; i < place_count && reply->not_here; i++) {
        int fd = dial(places[i][0], places[i][1], places[i][1] == own_folder, wanted->timeout_ms);
        if (fd < 0)
            continue;
        bool granted = exchange(fd, request, wanted->memory_fd, reply, descriptors);
        close(fd);
        if (granted)
            return true;
    }
    return false;
}

static bool open_region(struct region *region, const int descriptors[GRANT_DESCRIPTORS],
                        size_t size, struct broker_reply *reply)
{
    if (!region_map(region, descriptors[GRANT_REGION], size)) {
        for (unsigned i = 0; i < GRANT_DESCRIPTORS; i++)
            close(descriptors[i]);
        return REFUSAL(reply, -ENOMEM, "no room to map a region of %zu bytes", size);
    }
    region->memory_fd = descriptors[GRANT_REGION];
    region->doorbell_fd = descriptors[GRANT_DOORBELL];
    region->socket_fd = descriptors[GRANT_SOCKET];
    region->path = MIN(header_of(region)->session.path, LOCAL_SHARED);
    return true;
}

bool broker_attach(const struct region_request *wanted, struct region *region,
                   struct broker_reply *reply)
{
    const struct address *address = wanted->address;
    uint64_t buffer_bytes = MIN(wanted->buffer_bytes ?: DEFAULT_BUFFER_BYTES, SIZE_MAX / 2);
    struct broker_request request = {
        .version = REGION_VERSION,
        .path_named = address->path != PATH_AUTO,
        .port = (uint32_t)strtoul(address->place.service, NULL, 10),
        .nsid = address->nsid,
        .region_bytes = roundup(REGION_BUFFERS_OFFSET + buffer_bytes, (uint64_t)MIB)};
    (void)snprintf(request.path, sizeof(request.path), "%s", path_name(address->path));
    memcpy(request.name, address->name, sizeof(address->name));
    memcpy(request.host_nqn, address->host_nqn, sizeof(address->host_nqn));
    list_addresses(address, request.addresses, sizeof(request.addresses));
    struct region_request bounded = *wanted;
    if (!request.path_named)
        bounded.timeout_ms = MIN(wanted->timeout_ms, AUTO_TIMEOUT_MS);
    uint64_t deadline_ns = monotonic_ns() + bounded.timeout_ms * NS_PER_MS;
    int descriptors[GRANT_DESCRIPTORS];
    while (!ask_agents(&request, &bounded, reply, descriptors)) {
        /* An agent that dies takes its callers' requests with it, and another soon follows. */
        if (reply->error != -ECONNRESET || monotonic_ns() > deadline_ns)
            return reply->not_here && vm_attach(&request, &bounded, region, reply);
        usleep(ASK_AGAIN_US);
    }
    return open_region(region, descriptors, request.region_bytes, reply);
}
