#include "dpdk_app/control/overrides.h"

#include <string.h>

#include "dpdk_app/control/removal.h"
#include "dpdk_app/nvme/access.h"

/* By kind, then name, then key: the value that was replaced. */
static json_t *overrides;

static json_t *child_of(json_t *parent, const char *key)
{
    if (!json_object_get(parent, key))
        json_object_set_new(parent, key, json_object());
    return json_object_get(parent, key);
}

void override_note(enum owner owner, const char *kind, const char *name, const char *key,
                   json_t *before, json_t *after)
{
    json_t *keys = json_object_get(json_object_get(overrides, kind), name);
    json_t *replaced = json_object_get(keys, key) ?: before;
    if (rpc_caller == owner || json_equal(replaced, after))
        json_object_del(keys, key);
    else
        json_object_set(child_of(child_of(overrides = overrides ?: json_object(), kind), name), key,
                        replaced);
    json_decref(before);
    json_decref(after);
}

void override_note_removal(enum owner owner, const char *kind, const char *name)
{
    if (owner == OWNER_RPC)
        return;
    json_object_del(json_object_get(overrides, kind), name);
    override_note(owner, kind, name, OVERRIDE_REMOVED, json_false(), json_true());
}

static void add(json_t *list, const char *kind, const char *name, json_t *key, json_t *replaced)
{
    json_array_append_new(list, json_pack("{ss ss so so}", "kind", kind, "name", name, "key", key,
                                          "replaced", replaced));
}

/* A right that was taken replaced true, and one that was given replaced false. */
static void add_rights(json_t *list, const struct subsystem *subsystem)
{
    const char *nqn = subsystem->nqn;
    bool is_owned = subsystem->owner == OWNER_AGENT;
    LIST_EACH (host, &subsystem->hosts, struct host_entry, link) {
        if (is_owned)
            add(list, "subsystem", nqn,
                json_sprintf(host->kind == HOST_REKEYED ? "the keys of host %s" : "host %s",
                             host->nqn),
                host->kind == HOST_REKEYED ? json_null() : json_boolean(host->kind == HOST_BARRED));
    }
    if (is_owned && subsystem->wants_guests != (subsystem->guest != NULL))
        add(list, "subsystem", nqn, json_string("any host"), json_boolean(subsystem->wants_guests));
    for (unsigned taken = 0; is_owned && taken < 2; taken++) {
        EACH_MEMBER (number, taken ? &subsystem->local_taken : &subsystem->local_given)
            add(list, "subsystem", nqn,
                json_sprintf("the local users of %s", tenant_by_number(number)->name),
                json_boolean(taken));
    }
    for (unsigned i = 0; i < MAX_LISTENERS; i++) {
        enum override override = subsystem->listener_overrides[i];
        if (override == TAKEN || (is_owned && override))
            add(list, "subsystem", nqn,
                json_sprintf("listener %s port %u", listeners[i]->address, listeners[i]->number),
                json_boolean(override == TAKEN));
    }
}

json_t *overrides_describe(void)
{
    json_t *list = json_array(), *names, *keys, *replaced;
    const char *kind, *name, *key;
    json_object_foreach (overrides, kind, names) {
        json_object_foreach (names, name, keys) {
            json_object_foreach (keys, key, replaced)
                add(list, kind, name, json_string(key), json_incref(replaced));
        }
    }
    LIST_EACH (subsystem, &subsystems, struct subsystem, link)
        add_rights(list, subsystem);
    return list;
}

static void restore_rights(struct subsystem *subsystem)
{
    LIST_EACH (host, &subsystem->hosts, struct host_entry, link) {
        if (host->kind == HOST_BARRED)
            subsystem_forget_host(host);
    }
    subsystem->wants_guests &= subsystem->guest != NULL; /* so its owner asks for them again */
    if (subsystem->owner == OWNER_AGENT)
        subsystem->local_taken = (struct tenant_set){0};
    for (unsigned i = 0; i < MAX_LISTENERS; i++)
        subsystem->listener_overrides[i] &= ~TAKEN;
}

void overrides_restore(void)
{
    json_t *names, *keys;
    const char *kind, *name;
    json_object_foreach (overrides, kind, names) {
        json_object_foreach (names, name, keys)
            json_object_del(keys, OVERRIDE_REMOVED);
    }
    LIST_EACH (subsystem, &subsystems, struct subsystem, link)
        restore_rights(subsystem);
    review_access(NULL);
}
