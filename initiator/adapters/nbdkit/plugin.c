/* An nbdkit plug-in. Each NBD connection has a session of its own. */
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL

#include <errno.h>
#include <nbdkit-plugin.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "initiator/adapters/nbdkit/shared_session.h"

enum { PREFERRED_BYTES = 4 * KIB, MAX_TIMEOUT_S = 86400 };

static const char *url;
static int serves_remote_peers;
static struct laneway_options options = {.size = sizeof(options)};
/* For a target without Compare and Write, a write to part of a block excludes all our others. */
static pthread_rwlock_t write_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static int set_timeout(const char *value)
{
    unsigned seconds;
    if (nbdkit_parse_unsigned("timeout", value, &seconds) < 0)
        return -1;
    if (!seconds || seconds > MAX_TIMEOUT_S) {
        nbdkit_error("timeout must be from 1 to %d seconds", MAX_TIMEOUT_S);
        return -1;
    }
    options.timeout_ms = seconds * 1000;
    return 0;
}

static int configure(const char *key, const char *value)
{
    if (!strcasecmp(key, "timeout"))
        return set_timeout(value);
    if (!strcasecmp(key, "remote"))
        return (serves_remote_peers = nbdkit_parse_bool(value)) < 0 ? -1 : 0;
    if (!strcasecmp(key, "url")) {
        url = value;
    } else if (!strcasecmp(key, "hostnqn")) {
        options.hostnqn = value;
    } else if (!strcasecmp(key, "path")) {
        options.path = value;
    } else if (!strcasecmp(key, "lane") && !strcasecmp(value, "latency")) {
        options.lane = LANEWAY_LANE_LATENCY;
    } else if (!strcasecmp(key, "lane") && !strcasecmp(value, "throughput")) {
        options.lane = LANEWAY_LANE_THROUGHPUT;
    } else {
        nbdkit_error(
            "%s=%s is not one of url=, hostnqn=, path=, timeout=, remote=, lane=latency and "
            "lane=throughput",
            key, value);
        return -1;
    }
    return 0;
}

static bool is_loopback(const struct sockaddr_storage *peer)
{
    const struct in6_addr *ipv6 = &((const struct sockaddr_in6 *)peer)->sin6_addr;
    if (peer->ss_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)peer)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
               IN_LOOPBACKNET;
    return peer->ss_family == AF_INET6 &&
           (IN6_IS_ADDR_LOOPBACK(ipv6) ||
            (IN6_IS_ADDR_V4MAPPED(ipv6) && ipv6->s6_addr[12] == IN_LOOPBACKNET));
}

/* nbdkit listens on every address by default, and whoever it admits acts as this host. */
static int check_peer(int read_only)
{
    (void)read_only;
    struct sockaddr_storage peer = {0};
    socklen_t bytes = sizeof(peer);
    if (serves_remote_peers)
        return 0;
    /* With --single on a pipe there is no peer but the caller. */
    if (nbdkit_peer_name((struct sockaddr *)&peer, &bytes) < 0
            ? errno == ENOTSOCK
            : peer.ss_family == AF_UNIX || is_loopback(&peer))
        return 0;
    nbdkit_error("refused a peer that is not on loopback or a Unix socket; to serve other "
                 "machines, add remote=true");
    return -1;
}

static void *open_connection(int read_only)
{
    (void)read_only;
    struct shared_session *shared = malloc(sizeof(*shared));
    if (shared && shared_session_open(shared, url, options) == 0) {
        nbdkit_debug("connected by the %s path", shared->info.path);
        return shared;
    }
    nbdkit_error("%s", shared ? laneway_last_error() : "no memory for a connection");
    free(shared);
    return NULL;
}

static void close_connection(void *handle)
{
    shared_session_close(handle);
    free(handle);
}

/* A mistake is reported now, while nbdkit still has the terminal. */
static int try_connection(void)
{
    if (!url) {
        nbdkit_error("name the volume with url=nvme+tcp://HOST[:4420]/NAME");
        return -1;
    }
    void *handle = open_connection(true);
    if (!handle)
        return -1;
    close_connection(handle);
    return 0;
}

static const struct laneway_info *info_of(void *handle)
{
    return &((struct shared_session *)handle)->info;
}

static int64_t get_size(void *handle)
{
    return (int64_t)info_of(handle)->volume_bytes;
}

static int block_size(void *handle, uint32_t *least, uint32_t *preferred, uint32_t *most)
{
    *least = 1;
    *preferred = MAX(info_of(handle)->block_bytes, PREFERRED_BYTES);
    *most = UINT32_MAX;
    return 0;
}

static int can_write(void *handle)
{
    return !info_of(handle)->read_only;
}

static int can_fua(void *handle)
{
    (void)handle;
    return NBDKIT_FUA_NATIVE;
}

/* Nothing is cached here, and a flush covers the whole volume. */
static int can_multi_conn(void *handle)
{
    (void)handle;
    return true;
}

static int run(void *handle, struct transfer transfer, uint32_t flags)
{
    uint32_t block_bytes = info_of(handle)->block_bytes;
    bool aligned = transfer_is_aligned(&transfer, block_bytes);
    bool changes = transfer.kind != TRANSFER_READ && transfer.kind != TRANSFER_FLUSH;
    transfer.fua = flags & NBDKIT_FLAG_FUA;
    if (changes)
        (aligned ? pthread_rwlock_rdlock : pthread_rwlock_wrlock)(&write_lock);
    int result = aligned
                     ? shared_session_run(handle, &transfer)
                     : transfer_run_unaligned(&transfer, block_bytes, shared_session_run, handle);
    if (changes)
        pthread_rwlock_unlock(&write_lock);
    /* NVMe's discard has no FUA bit. */
    if (transfer.kind == TRANSFER_DISCARD && transfer.fua && result == 0)
        result = shared_session_run(handle, &(struct transfer){TRANSFER_FLUSH});
    if (result == 0 || (result == -EOPNOTSUPP && transfer.kind == TRANSFER_DISCARD))
        return 0;
    nbdkit_error("the volume failed a request: %s", strerror(-result));
    /* NBD has few errors, and nbdkit would send the others as EINVAL. */
    bool known = result == -ENOSPC || result == -EROFS || result == -EOPNOTSUPP;
    nbdkit_set_error(known ? -result : result == -EACCES || result == -EBADE ? EPERM : EIO);
    return -1;
}

static int read_bytes(void *handle, void *buffer, uint32_t bytes, uint64_t offset, uint32_t flags)
{
    return run(handle, (struct transfer){TRANSFER_READ, buffer, bytes, offset}, flags);
}

static int write_bytes(void *handle, const void *buffer, uint32_t bytes, uint64_t offset,
                       uint32_t flags)
{
    return run(handle, (struct transfer){TRANSFER_WRITE, (void *)buffer, bytes, offset}, flags);
}

static int zero_bytes(void *handle, uint32_t bytes, uint64_t offset, uint32_t flags)
{
    return run(handle, (struct transfer){TRANSFER_ZERO, NULL, bytes, offset}, flags);
}

static int trim_bytes(void *handle, uint32_t bytes, uint64_t offset, uint32_t flags)
{
    return run(handle, (struct transfer){TRANSFER_DISCARD, NULL, bytes, offset}, flags);
}

static int flush(void *handle, uint32_t flags)
{
    return run(handle, (struct transfer){TRANSFER_FLUSH}, flags);
}

static struct nbdkit_plugin plugin = {
    .name = "laneway",
    .version = LANEWAY_VERSION,
    .description = "Serves an NVMe/TCP volume through liblaneway",
    .config = configure,
    .config_help = "url=nvme+tcp://HOST[:4420]/NAME  (required) The volume.\n"
                   "hostnqn=NQN                      The host NQN to connect as.\n"
                   "lane=latency|throughput          Default: the tenant's.\n"
                   "path=auto|tcp|shared|mediated|direct\n"
                   "remote=true                      Serve other machines, as this host.\n"
                   "timeout=SECONDS                  A wait that fails requests: 30.",
    .magic_config_key = "url",
    .get_ready = try_connection,
    .preconnect = check_peer,
    .open = open_connection,
    .close = close_connection,
    .get_size = get_size,
    .block_size = block_size,
    .can_write = can_write,
    .can_fua = can_fua,
    .can_multi_conn = can_multi_conn,
    .pread = read_bytes,
    .pwrite = write_bytes,
    .zero = zero_bytes,
    .trim = trim_bytes,
    .flush = flush,
};

NBDKIT_REGISTER_PLUGIN(plugin)
