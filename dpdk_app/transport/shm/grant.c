#include "dpdk_app/transport/shm/grant.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/memory.h"
#include "dpdk_app/nvme/access.h"
#include "dpdk_app/nvme/readiness.h"
#include "dpdk_app/transport/shm/client.h"

static struct list grants = {&grants, &grants};
static struct list attended = {&attended, &attended}; /* those that have ended, and VMs' */
static unsigned grant_count;

static bool check_limits(const struct tenant *tenant, uint64_t region_bytes, uint64_t limit_bytes,
                         struct failure *why)
{
    unsigned own_count = 0;
    uint64_t used_bytes = 0;
    LIST_EACH (grant, &grants, struct grant, link) {
        /* One whose client has died but that is not yet freed must not keep its successor out. */
        if (grant->terms.tenant == tenant &&
            poll(&(struct pollfd){.fd = grant->socket_fd}, 1, 0) <= 0) {
            own_count++;
            used_bytes += grant->session.region.bytes;
        }
    }
    if (grant_count == MAX_LOCAL_CLIENTS || own_count == MAX_TENANT_LOCAL_CLIENTS)
        return FAIL(why, -ENOSPC, "a tenant has at most %d local sessions, and a target %d",
                    MAX_TENANT_LOCAL_CLIENTS, MAX_LOCAL_CLIENTS);
    if (used_bytes + region_bytes > limit_bytes)
        return FAIL(why, -EDQUOT,
                    "tenant \"%s\" has %" PRIu64 " MiB of regions, and %" PRIu64
                    " more would pass its local_memory",
                    tenant->name, used_bytes / MIB, region_bytes / MIB);
    return true;
}

/* A client that reconnects brings its region, in which its earlier commands may still run. */
static bool check_vacant(ino_t inode, struct failure *why)
{
    LIST_EACH (grant, &grants, struct grant, link) {
        if (grant->region_inode == inode)
            return FAIL(why, -EBUSY, "that region's earlier session has not ended");
    }
    return true;
}

static bool attend(struct poller *poller, struct core *core);

static void attend_to(struct grant *grant)
{
    static struct poller poller = {.poll = attend};
    list_append(&attended, &grant->attention_link);
    core_add_poller(CONTROL_CORE, &poller);
}

static void end(struct grant *grant)
{
    grant->ended = true;
    list_remove(&grant->session.token_link);
    attend_to(grant);
    if (grant->session.controller)
        controller_cancel(grant->session.controller);
    vm_tell(grant, ECONNRESET);
}

static void socket_closed(struct watcher *watcher, uint32_t events)
{
    (void)events;
    end(CONTAINER_OF(watcher, struct grant, hang_up));
}

static bool take_region(struct grant *grant, const int *descriptors, uint64_t limit_bytes,
                        struct failure *why)
{
    /* A region that could shrink would turn our next touch of it into SIGBUS. */
    int fd = descriptors[GRANT_REGION], seals = fcntl(fd, F_GET_SEALS);
    struct stat facts;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &facts) != 0 ||
        facts.st_size < REGION_DATA_OFFSET)
        return FAIL(why, -EINVAL, "a region is a memfd of 64 KiB or more that cannot shrink");
    if (!check_vacant(facts.st_ino, why) ||
        !check_limits(grant->terms.tenant, facts.st_size, limit_bytes, why))
        return false;
    void *region = mmap(NULL, facts.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (region == MAP_FAILED)
        return FAIL(why, -errno, "cannot map the region: %s", strerror(errno));
    (void)madvise(region, facts.st_size, MADV_DONTDUMP);
    grant->session.region.header = memset(region, 0, sizeof(*grant->session.region.header));
    grant->region_inode = facts.st_ino;
    grant->session.region.bytes = facts.st_size;
    grant->doorbell_fd = fcntl(descriptors[GRANT_DOORBELL], F_DUPFD_CLOEXEC, 0);
    grant->socket_fd = fcntl(descriptors[GRANT_SOCKET], F_DUPFD_CLOEXEC, 0);
    return (grant->doorbell_fd >= 0 &&
            core_watch(CONTROL_CORE, grant->socket_fd, EPOLLET, &grant->hang_up)) ||
           FAIL(why, -EMFILE, "the target has too many open files");
}

static void destroy(struct grant *grant)
{
    grant_count -= list_linked(&grant->link);
    list_remove(&grant->link);
    list_remove(&grant->attention_link);
    memory_release(grant->session.region.header, grant->session.region.bytes);
    if (grant->doorbell_fd >= 0)
        close(grant->doorbell_fd);
    /*
     * The client may take this to mean that nothing touches its buffers any more. That holds for a
     * killed target too: Linux waits for a process's asynchronous I/O before it closes its files.
     */
    if (grant->socket_fd >= 0) {
        core_unwatch(CONTROL_CORE, grant->socket_fd);
        (void)shutdown(grant->socket_fd, SHUT_RDWR);
        close(grant->socket_fd);
    }
    free(grant);
}

static bool check_right(const struct grant_terms *terms, struct failure *why)
{
    const struct tenant *tenant = terms->tenant;
    if (tenant->mediated_only && terms->paths != 1U << LOCAL_MEDIATED)
        return FAIL(why, -EPERM, "tenant \"%s\" has a policy, so it may use only the mediated path",
                    tenant->name);
    if (terms->by_membership &&
        !access_admits_local_host(terms->subsystem, tenant, terms->host_nqn, terms->uid))
        return FAIL(
            why, -EACCES,
            "that volume is for named hosts only; give the hostnqn of one. "
            "One that has a key must use TCP, unless it runs as root or as the target's user");
    return !terms->by_membership ||
           (members_have_user(tenant, terms->uid) &&
            access_admits_locally(terms->subsystem, tenant) &&
            !(terms->paths & ~tenant_members[tenant->number].local_paths)) ||
           FAIL(why, -EACCES, "uid %u may not reach that volume, by that path, as \"%s\"",
                terms->uid, tenant->name);
}

static void vacated(struct local_session *session)
{
    struct grant *grant = CONTAINER_OF(session, struct grant, session);
    session->controller = NULL;
    if (grant->terms.for_vm)
        vm_tell(grant, ECONNRESET);
    else
        end(grant);
}

bool grant_open_session(struct grant *grant, enum local_path path, struct failure *why)
{
    if (!readiness_admits_locally(grant->terms.subsystem, why))
        return false;
    grant->session.region.header->session.path = path;
    if (path != LOCAL_SHARED)
        return local_client_start(grant, path, why);
    return local_session_issue_token(&grant->session, why);
}

bool grant_create(struct grant_terms terms, const char *peer, const int *descriptors,
                  uint64_t limit_bytes, struct failure *why)
{
    if (!check_right(&terms, why))
        return false;
    struct grant *grant = malloc(sizeof(*grant));
    if (!grant)
        return FAIL(why, -ENOMEM, "no memory for a local client");
    *grant = (struct grant){terms,
                            {terms.subsystem, terms.tenant, .vacated = vacated},
                            .doorbell_fd = -1,
                            .socket_fd = -1,
                            .hang_up = {socket_closed}};
    (void)snprintf(grant->session.peer, sizeof(grant->session.peer), "%s", peer);
    if (!take_region(grant, descriptors, limit_bytes, why) ||
        !(terms.for_vm || grant_open_session(grant, __builtin_ctz(terms.paths), why))) {
        destroy(grant);
        return false;
    }
    list_append(&grants, &grant->link);
    grant_count++;
    if (terms.for_vm)
        attend_to(grant);
    return true;
}

unsigned grants_end(const struct tenant *tenant, unsigned kept_paths)
{
    unsigned count = 0;
    LIST_EACH (grant, &grants, struct grant, link) {
        if ((!tenant || grant->terms.tenant == tenant) && (grant->terms.paths & ~kept_paths)) {
            end(grant);
            count++;
        }
    }
    return count;
}

unsigned grants_end_matching(struct grant_terms wanted)
{
    unsigned count = 0;
    LIST_EACH (grant, &grants, struct grant, link) {
        const struct grant_terms *terms = &grant->terms;
        if ((wanted.subsystem && wanted.subsystem != terms->subsystem) ||
            (wanted.tenant && wanted.tenant != terms->tenant) ||
            (wanted.namespace && wanted.namespace != terms->namespace))
            continue;
        if (!grant->ended)
            end(grant);
        count++;
    }
    return count;
}

unsigned grants_count(void)
{
    return grant_count;
}

void grants_review(const struct subsystem *subsystem)
{
    LIST_EACH (grant, &grants, struct grant, link) {
        if (!grant->ended && (!subsystem || grant->terms.subsystem == subsystem) &&
            !check_right(&grant->terms, &(struct failure){0}))
            end(grant);
    }
}

/* Freeing waits for this, because a batch of events may still name a grant that has ended. */
static bool attend(struct poller *poller, struct core *core)
{
    LIST_EACH (grant, &attended, struct grant, attention_link) {
        if (!grant->ended)
            vm_attend(grant, core->now_ns);
        else if (!grant->session.controller)
            destroy(grant);
    }
    if (list_empty(&attended))
        list_remove(&poller->link);
    return false;
}
