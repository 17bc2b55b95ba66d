#include "dpdk_app/nvme/subsystem.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/nvme/controller.h"
#include "dpdk_app/nvme/events.h"
#include "dpdk_app/nvme/sharing.h"

struct list subsystems = {&subsystems, &subsystems};
struct subsystem *discovery_subsystem;
uint64_t discovery_generation;
struct listener *listeners[MAX_LISTENERS];

static struct list namespaces = {&namespaces, &namespaces};
static struct name_index by_nqn, by_volume;

bool nqn_valid(const char *nqn)
{
    size_t length = strnlen(nqn, NVME_NQN_MAX_BYTES + 1);
    if (length > NVME_NQN_MAX_BYTES || length <= 4 || strncmp(nqn, "nqn.", 4) != 0)
        return false;
    for (size_t i = 0; i < length; i++) {
        if (iscntrl((unsigned char)nqn[i]))
            return false;
    }
    json_t *as_utf8 = json_string(nqn);
    bool valid = as_utf8 != NULL;
    json_decref(as_utf8);
    return valid;
}

bool nqn_check(const char *nqn, struct failure *why)
{
    return nqn_valid(nqn) ||
           FAIL(why, -EINVAL, "an NQN starts with \"nqn.\" and has at most %d printable bytes",
                NVME_NQN_MAX_BYTES);
}

static bool check_label(const char *what, const char *text, size_t max_bytes, struct failure *why)
{
    bool valid = strlen(text) <= max_bytes;
    for (; *text; text++)
        valid &= isprint((unsigned char)*text) != 0;
    return valid || FAIL(why, -EINVAL, "%s is at most %zu ASCII characters", what, max_bytes);
}

void discovery_changed(void)
{
    discovery_generation++;
    if (discovery_subsystem)
        controllers_notify(discovery_subsystem, 0);
}

struct subsystem *subsystem_by_nqn(const char *nqn)
{
    return NAME_INDEX_FIND(&by_nqn, nqn, struct subsystem, indexed);
}

bool subsystem_check_new(const char *nqn, const char *serial, const char *model,
                         struct failure *why)
{
    if (subsystem_by_nqn(nqn))
        return FAIL(why, -EEXIST, "subsystem %s already exists", nqn);
    return nqn_check(nqn, why) && check_label("a serial number", serial, SERIAL_BYTES, why) &&
           check_label("a model number", model, MODEL_BYTES, why);
}

struct subsystem *subsystem_create(const char *nqn, const char *serial, const char *model,
                                   struct failure *why)
{
    struct subsystem *subsystem = calloc(1, sizeof(*subsystem));
    if (!subsystem || !name_index_add(&by_nqn, &subsystem->indexed,
                                      memcpy(subsystem->nqn, nqn, strlen(nqn) + 1))) {
        free(subsystem);
        failure_set(why, -ENOMEM, "no memory for subsystem %s", nqn);
        return NULL;
    }
    memcpy(subsystem->serial, serial, strlen(serial) + 1);
    memcpy(subsystem->model, model, strlen(model) + 1);
    subsystem->max_nsid = MAX_NSID;
    subsystem->min_cntlid = 1;
    subsystem->max_cntlid = NVME_CNTLID_MAX;
    list_init(&subsystem->hosts);
    list_init(&subsystem->controllers);
    list_append(&subsystems, &subsystem->link);
    if (strcmp(nqn, NVME_DISCOVERY_NQN) == 0)
        discovery_subsystem = subsystem;
    return subsystem;
}

void subsystem_withdraw(struct subsystem *subsystem)
{
    list_remove(&subsystem->link);
    name_index_remove(&by_nqn, &subsystem->indexed);
}

void subsystem_destroy(struct subsystem *subsystem)
{
    subsystem_withdraw(subsystem);
    json_decref(subsystem->only_hosts);
    for (unsigned i = 0; i < MAX_LISTENERS; i++)
        free((void *)subsystem->ana_states[i]);
    free(subsystem);
}

void subsystems_destroy(void)
{
    LIST_EACH (entry, &namespaces, struct namespace_entry, link) {
        namespace_withdraw(entry);
        namespace_destroy(entry);
    }
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        LIST_EACH (host, &subsystem->hosts, struct host_entry, link)
            free(host);
        subsystem_destroy(subsystem);
    }
    discovery_subsystem = NULL;
    for (unsigned number = 1; number <= MAX_TENANTS; number++)
        members_clear(&tenant_members[number]);
}

struct namespace_entry *subsystem_namespace_after(const struct subsystem *subsystem, uint32_t nsid)
{
    while (nsid < subsystem->highest_nsid) {
        struct namespace_entry *entry = subsystem->namespaces[++nsid];
        if (entry)
            return entry;
    }
    return NULL;
}

static bool check_namespace(const struct subsystem *subsystem, const struct namespace_entry *wanted,
                            struct failure *why)
{
    if (wanted->nsid > subsystem->max_nsid)
        return FAIL(why, -EINVAL, "nsid is at most %u", subsystem->max_nsid);
    if (wanted->ana_group > subsystem->max_nsid)
        return FAIL(why, -EINVAL, "anagrpid is at most %u", subsystem->max_nsid);
    if (subsystem->namespaces[wanted->nsid])
        return FAIL(why, -EEXIST, "nsid %u already exists in %s", wanted->nsid, subsystem->nqn);
    if (wanted->volume->claimed)
        return FAIL(why, -EBUSY, "volume \"%s\" is a namespace already", wanted->volume->name);
    if (uuid_is_null(wanted->uuid) || uuid_is_null(wanted->nguid))
        return FAIL(why, -EINVAL, "uuid and nguid must not be all zeroes");
    const char *path = wanted->reservations.path;
    LIST_EACH (entry, &namespaces, struct namespace_entry, link) {
        if (!memcmp(entry->uuid, wanted->uuid, sizeof(uuid_t)) ||
            !memcmp(entry->nguid, wanted->nguid, sizeof(uuid_t)) ||
            (entry->eui64 && entry->eui64 == wanted->eui64))
            return FAIL(why, -EEXIST, "volume \"%s\" has that uuid, nguid or eui64 already",
                        entry->volume->name);
        if (path && entry->reservations.path && strcmp(path, entry->reservations.path) == 0)
            return FAIL(why, -EEXIST, "volume \"%s\" has that ptpl_file already",
                        entry->volume->name);
    }
    return true;
}

struct namespace_entry *subsystem_add_namespace(struct subsystem *subsystem,
                                                struct namespace_entry wanted, struct failure *why)
{
    if (!wanted.nsid) {
        while (subsystem_namespace(subsystem, ++wanted.nsid))
            continue;
    }
    if (!check_namespace(subsystem, &wanted, why))
        return NULL;
    struct namespace_entry *entry = malloc(sizeof(*entry));
    if (entry)
        *entry = wanted;
    if (!entry || !name_index_add(&by_volume, &entry->indexed, wanted.volume->name)) {
        free(entry);
        failure_set(why, -ENOMEM, "no memory for a namespace");
        return NULL;
    }
    entry->subsystem = subsystem;
    list_append(&namespaces, &entry->link);
    entry->volume->claimed = true;
    entry->ana_group = entry->ana_group ?: entry->nsid;
    reservations_init(entry);
    sharing_follow(entry);
    subsystem->namespaces[entry->nsid] = entry;
    if (entry->nsid > subsystem->highest_nsid)
        subsystem->highest_nsid = entry->nsid;
    controllers_notify(subsystem, entry->nsid);
    return entry;
}

struct host_entry *subsystem_find_host(const struct subsystem *subsystem, const char *host_nqn)
{
    LIST_EACH (host, &subsystem->hosts, struct host_entry, link) {
        if (strcmp(host->nqn, host_nqn) == 0)
            return host;
    }
    return NULL;
}

struct host_entry *subsystem_note_host(struct subsystem *subsystem, const char *host_nqn,
                                       struct failure *why)
{
    struct host_entry *host = subsystem_find_host(subsystem, host_nqn);
    if (host || !nqn_check(host_nqn, why))
        return host;
    if (!(host = calloc(1, sizeof(*host)))) {
        failure_set(why, -ENOMEM, "no memory for a host");
        return NULL;
    }
    memcpy(host->nqn, host_nqn, strlen(host_nqn) + 1);
    list_append(&subsystem->hosts, &host->link);
    return host;
}

void subsystem_forget_host(struct host_entry *host)
{
    list_remove(&host->link);
    free(host);
}

const struct listener *subsystem_listener(const struct subsystem *subsystem, unsigned index)
{
    const struct listener *listener = listeners[index];
    if (!listener || subsystem->listener_overrides[index] != AS_OWNED)
        return subsystem->listener_overrides[index] == GIVEN ? listener : NULL;
    bool of_agent = subsystem->owner == OWNER_AGENT || subsystem == discovery_subsystem;
    return of_agent && listener->owner == OWNER_AGENT ? listener : NULL;
}

void namespace_withdraw(struct namespace_entry *entry)
{
    entry->subsystem->namespaces[entry->nsid] = NULL;
    list_remove(&entry->link);
    name_index_remove(&by_volume, &entry->indexed);
}

void namespace_destroy(struct namespace_entry *entry)
{
    entry->volume->claimed = false;
    reservations_destroy(entry);
    free(entry);
}

struct namespace_entry *namespace_of_volume(const struct volume *volume)
{
    struct namespace_entry *entry =
        NAME_INDEX_FIND(&by_volume, volume->name, struct namespace_entry, indexed);
    return entry && entry->volume == volume ? entry : NULL;
}
