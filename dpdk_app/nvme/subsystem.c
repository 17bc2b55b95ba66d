#include "dpdk_app/nvme/subsystem.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/nvme/controller.h"

struct list subsystems = {&subsystems, &subsystems};
struct subsystem *discovery_subsystem;
uint64_t discovery_generation;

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

static bool check_nqn(const char *nqn, struct failure *why)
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

static void discovery_changed(void)
{
    discovery_generation++;
    if (discovery_subsystem)
        controllers_notify(discovery_subsystem, 0);
}

struct subsystem *subsystem_by_nqn(const char *nqn)
{
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        if (strcmp(subsystem->nqn, nqn) == 0)
            return subsystem;
    }
    return NULL;
}

bool subsystem_check_new(const char *nqn, const char *serial, const char *model,
                         struct failure *why)
{
    if (subsystem_by_nqn(nqn))
        return FAIL(why, -EEXIST, "subsystem %s already exists", nqn);
    return check_nqn(nqn, why) && check_label("a serial number", serial, SERIAL_BYTES, why) &&
           check_label("a model number", model, MODEL_BYTES, why);
}

struct subsystem *subsystem_create(const char *nqn, const char *serial, const char *model,
                                   struct failure *why)
{
    struct subsystem *subsystem = calloc(1, sizeof(*subsystem));
    if (!subsystem) {
        failure_set(why, -ENOMEM, "no memory for subsystem %s", nqn);
        return NULL;
    }
    memcpy(subsystem->nqn, nqn, strlen(nqn) + 1);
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

void subsystems_destroy(void)
{
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        LIST_EACH (host, &subsystem->hosts, struct allowed_host, link)
            free(host);
        for (uint32_t nsid = 1; nsid <= MAX_NSID; nsid++)
            free(subsystem->namespaces[nsid]);
        free(subsystem);
    }
    list_init(&subsystems);
    discovery_subsystem = NULL;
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
    if (subsystem->namespaces[wanted->nsid])
        return FAIL(why, -EEXIST, "nsid %u already exists in %s", wanted->nsid, subsystem->nqn);
    if (wanted->volume->claimed)
        return FAIL(why, -EBUSY, "volume \"%s\" is a namespace already", wanted->volume->name);
    if (uuid_is_null(wanted->uuid) || uuid_is_null(wanted->nguid))
        return FAIL(why, -EINVAL, "uuid and nguid must not be all zeroes");
    LIST_EACH (other, &subsystems, struct subsystem, link) {
        EACH_NAMESPACE (entry, other) {
            if (!uuid_compare(entry->uuid, wanted->uuid) ||
                !uuid_compare(entry->nguid, wanted->nguid) ||
                (entry->eui64 && entry->eui64 == wanted->eui64))
                return FAIL(why, -EEXIST, "volume \"%s\" has that uuid, nguid or eui64 already",
                            entry->volume->name);
        }
    }
    return true;
}

const struct namespace_entry *subsystem_add_namespace(struct subsystem *subsystem,
                                                      struct namespace_entry wanted,
                                                      struct failure *why)
{
    if (!wanted.nsid) {
        while (subsystem_namespace(subsystem, ++wanted.nsid))
            continue;
    }
    if (!check_namespace(subsystem, &wanted, why))
        return NULL;
    struct namespace_entry *entry = malloc(sizeof(*entry));
    if (!entry) {
        failure_set(why, -ENOMEM, "no memory for a namespace");
        return NULL;
    }
    *entry = wanted;
    entry->volume->claimed = true;
    subsystem->namespaces[entry->nsid] = entry;
    if (entry->nsid > subsystem->highest_nsid)
        subsystem->highest_nsid = entry->nsid;
    controllers_notify(subsystem, entry->nsid);
    return entry;
}

struct allowed_host *subsystem_find_host(const struct subsystem *subsystem, const char *host_nqn)
{
    LIST_EACH (host, &subsystem->hosts, struct allowed_host, link) {
        if (strcmp(host->nqn, host_nqn) == 0)
            return host;
    }
    return NULL;
}

bool subsystem_check_new_host(const struct subsystem *subsystem, const char *host_nqn,
                              struct failure *why)
{
    const struct allowed_host *host = subsystem_find_host(subsystem, host_nqn);
    if (host)
        return FAIL(why, -EEXIST, "%s already admits %s as tenant \"%s\"", subsystem->nqn, host_nqn,
                    host->tenant->name);
    return check_nqn(host_nqn, why);
}

bool subsystem_add_host(struct subsystem *subsystem, const char *host_nqn, struct tenant *tenant,
                        struct failure *why)
{
    struct allowed_host *host = calloc(1, sizeof(*host));
    if (!host)
        return FAIL(why, -ENOMEM, "no memory for a host");
    memcpy(host->nqn, host_nqn, strlen(host_nqn) + 1);
    host->tenant = tenant;
    list_append(&subsystem->hosts, &host->link);
    discovery_changed();
    return true;
}

void subsystem_set_guest(struct subsystem *subsystem, struct tenant *guest)
{
    if (subsystem->guest == guest)
        return;
    subsystem->guest = guest;
    discovery_changed();
}

void subsystem_add_port(struct subsystem *subsystem, const struct port *port)
{
    if (subsystem->ports[port->index])
        return;
    subsystem->ports[port->index] = port;
    discovery_changed();
}

struct tenant *subsystem_admits(const struct subsystem *subsystem, const char *host_nqn)
{
    const struct allowed_host *host = subsystem_find_host(subsystem, host_nqn);
    return host ? host->tenant : subsystem->guest;
}

const struct named_key *subsystem_find_psk(const char *nqn, const char *host_nqn)
{
    bool anywhere = strcmp(nqn, NVME_DISCOVERY_NQN) == 0;
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        const struct allowed_host *host = anywhere || strcmp(subsystem->nqn, nqn) == 0
                                              ? subsystem_find_host(subsystem, host_nqn)
                                              : NULL;
        if (host && host->keys.psk)
            return host->keys.psk;
    }
    return NULL;
}

bool subsystem_needs_tls(const struct subsystem *subsystem, const struct port *port,
                         const char *host_nqn)
{
    const struct allowed_host *host = subsystem_find_host(subsystem, host_nqn);
    return subsystem->tls_only[port->index] || (host && host->keys.psk);
}

void subsystem_set_keys(struct allowed_host *host, struct host_keys keys)
{
    bool changes_log = !host->keys.psk != !keys.psk;
    host->keys = keys;
    if (changes_log)
        discovery_changed();
}

void subsystem_drop_host(struct allowed_host *host)
{
    list_remove(&host->link);
    free(host);
    discovery_changed();
}

void subsystem_drop_port(struct subsystem *subsystem, const struct port *port)
{
    subsystem->ports[port->index] = NULL;
    subsystem->tls_only[port->index] = false;
    discovery_changed();
}

bool subsystem_has_tenant(const struct subsystem *subsystem, const struct tenant *tenant)
{
    LIST_EACH (host, &subsystem->hosts, struct allowed_host, link) {
        if (host->tenant == tenant)
            return true;
    }
    return subsystem->guest == tenant || subsystem->local_tenants[tenant->number];
}

const struct subsystem *subsystem_admitting(const struct tenant *tenant)
{
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        if (subsystem_has_tenant(subsystem, tenant))
            return subsystem;
    }
    return NULL;
}

struct namespace_entry *namespace_of_volume(const struct volume *volume,
                                            struct subsystem **subsystem)
{
    LIST_EACH (each, &subsystems, struct subsystem, link) {
        EACH_NAMESPACE (entry, each) {
            if (entry->volume == volume) {
                *subsystem = each;
                return entry;
            }
        }
    }
    return NULL;
}
