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
enum { AUTO_TIMEOUT_MS = 3000 };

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

static void list_addresses(const struct address *address, char *text, size_t room)
{
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM};
    if (getaddrinfo(address->host, NULL, &hints, &found) != 0)
        return;
    char number[NI_MAXHOST];
    size_t used = 0;
    for (const struct addrinfo *next = found; next; next = next->ai_next) {
        if (getnameinfo(next->ai_addr, next->ai_addrlen, number, sizeof(number), NULL, 0,
                        NI_NUMERICHOST) == 0 &&
            used + strlen(number) + 1 < room)
            used += (size_t)snprintf(text + used, room - used, "%s ", number);
    }
    freeaddrinfo(found);
}

/* True with the descriptors. If not, the reply says why. */
static bool exchange(int fd, const struct broker_request *request, struct broker_reply *reply,
                     int descriptors[GRANT_DESCRIPTORS])
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(GRANT_DESCRIPTORS * sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){reply, sizeof(*reply)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    ssize_t received = -1;
    if (TEMP_FAILURE_RETRY(send(fd, request, sizeof(*request), MSG_NOSIGNAL)) >= 0)
        received = TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC));
    const struct cmsghdr *rights = received > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    size_t count =
        rights ? MIN((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int), GRANT_DESCRIPTORS) : 0;
    if (count)
        memcpy(descriptors, CMSG_DATA(rights), count * sizeof(int));
    bool whole = received == sizeof(*reply);
    reply->text[sizeof(reply->text) - 1] = '\0';
    if (whole && !reply->error && count == GRANT_DESCRIPTORS && reply->block_shift <= 12)
        return true;
    while (count)
        close(descriptors[--count]);
    if (!whole || reply->error >= 0)
        *reply = (struct broker_reply){-EIO, .text = "the agent gave no usable answer in time"};
    return false;
}

static bool ask_agents(const struct address *address, uint32_t timeout_ms,
                       struct broker_request *request, struct broker_reply *reply,
                       int descriptors[GRANT_DESCRIPTORS])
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
    for (size_t i = 0; i < ARRAY_LENGTH(places) && reply->not_here; i++) {
        int fd = dial(places[i][0], places[i][1], places[i][1] == own_folder, timeout_ms);
        if (fd < 0)
            continue;
        if (!request->addresses[0])
            list_addresses(address, request->addresses, sizeof(request->addresses));
        bool granted = exchange(fd, request, reply, descriptors);
        close(fd);
        if (granted)
            return true;
    }
    return false;
}

bool broker_attach(const struct address *address, const struct laneway_options *options,
                   struct region *region, struct controller *controller,
                   struct namespace_info *volume, struct failure *why)
{
    uint64_t buffer_bytes = MIN(options->buffer_bytes ?: DEFAULT_BUFFER_BYTES, SIZE_MAX / 2);
    struct broker_request request = {
        .version = REGION_VERSION,
        .path_named = address->path == PATH_DIRECT,
        .port = (uint32_t)strtoul(address->service, NULL, 10),
        .nsid = address->nsid,
        .region_bytes = roundup(REGION_BUFFERS_OFFSET + buffer_bytes, (uint64_t)MIB),
        .path = "direct"};
    memcpy(request.name, address->name, sizeof(address->name));
    memcpy(request.host_nqn, address->host_nqn, sizeof(address->host_nqn));
    uint32_t timeout_ms =
        request.path_named ? options->timeout_ms : MIN(options->timeout_ms, AUTO_TIMEOUT_MS);
    struct broker_reply reply;
    int descriptors[GRANT_DESCRIPTORS];
    if (!ask_agents(address, timeout_ms, &request, &reply, descriptors))
        return FAIL(why, reply.error, "no direct path: %s", reply.text);
    if (!region_open(region, descriptors, request.region_bytes, why))
        return false;
    region->block_bytes = 1U << reply.block_shift;
    *volume =
        (struct namespace_info){reply.nsid, reply.block_shift, reply.block_count, reply.read_only};
    /* The target lowers the latency ring to the tenant's lane, so it is the default's place. */
    *controller = (struct controller){.max_queue_entries = RING_ENTRIES,
                                      .max_transfer_bytes = MAX_RING_TRANSFER_BYTES,
                                      .optional_commands =
                                          NVME_ONCS_WRITE_ZEROES | NVME_ONCS_DATASET_MANAGEMENT,
                                      .tenant = reply.tenant,
                                      .tenant_lane = LANE_LATENCY};
    memcpy(controller->subsystem_nqn, reply.text, NVME_NQN_MAX_BYTES);
    return true;
}
