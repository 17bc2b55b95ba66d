/* The keyring, the keys that hosts must show, and what they may negotiate. */
#include <errno.h>
#include <string.h>

#include "dpdk_app/control/operation.h"
#include "dpdk_app/control/rpc.h"
#include "dpdk_app/nvme/auth/challenger.h"

/* Its file may be on a disk that hangs. */
struct key_reading {
    struct operation operation;
    struct background_job job;
    json_t *params;
    const char *name, *path;
    struct key key;
};

static void read_key(struct background_job *job)
{
    struct key_reading *self = CONTAINER_OF(job, struct key_reading, job);
    (void)key_read(&self->key, self->path, true, &self->operation.why);
}

static void keep_key(struct background_job *job)
{
    struct key_reading *self = CONTAINER_OF(job, struct key_reading, job);
    if (!self->operation.why.code)
        (void)keyring_add(self->name, self->path, &self->key, &self->operation.why);
    explicit_bzero(&self->key, sizeof(self->key));
    json_decref(self->params);
    operation_finish(&self->operation);
}

static json_t *add_key(json_t *params, struct failure *why)
{
    const char *name, *path;
    struct key_reading *reading;
    if (!rpc_unpack(params, why, "{ss ss}", "name", &name, "path", &path) ||
        !keyring_check_new(name, path, why) ||
        !(reading = operation_begin(sizeof(*reading), NULL, NULL, "%s to be read", path)))
        return NULL;
    reading->params = json_incref(params);
    reading->name = name;
    reading->path = path;
    reading->job = (struct background_job){read_key, keep_key};
    background_start(&reading->job);
    return json_true();
}

static void count_in(const struct host_keys *keys)
{
    const struct named_key *used[] = {keys->dhchap, keys->controller, keys->psk};
    for (size_t i = 0; i < ARRAY_LENGTH(used); i++) {
        if (used[i])
            ((struct named_key *)used[i])->use_count++;
    }
}

static void count_uses(void)
{
    if (list_empty(&keyring))
        return;
    LIST_EACH (key, &keyring, struct named_key, link)
        key->use_count = 0;
    LIST_EACH (subsystem, &subsystems, struct subsystem, link) {
        LIST_EACH (host, &subsystem->hosts, struct host_entry, link)
            count_in(&host->keys);
    }
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        const struct members *members = &tenant_members[number];
        for (unsigned i = 0; i < members->host_count; i++) {
            count_in(&members->hosts[i].keys);
            count_in(&members->hosts[i].retiring);
        }
    }
}

json_t *rpc_describe_keys(void)
{
    json_t *by_name = json_object();
    count_uses();
    LIST_EACH (key, &keyring, struct named_key, link)
        json_object_set_new(by_name, key->name, json_boolean(key->use_count));
    return by_name;
}

static json_t *remove_key(json_t *params, struct failure *why)
{
    const char *name;
    struct named_key *key;
    if (!rpc_unpack(params, why, "{ss}", "name", &name) || !(key = keyring_find(name, why)))
        return NULL;
    count_uses();
    if (key->use_count)
        return RPC_ERROR(why, -EBUSY, "a host has key \"%s\"; remove it, or give it another", name);
    keyring_remove(key);
    return json_true();
}

static json_t *get_keys(json_t *params, struct failure *why)
{
    if (!rpc_unpack(params, why, "{}"))
        return NULL;
    json_t *list = json_array();
    count_uses();
    LIST_EACH (key, &keyring, struct named_key, link)
        json_array_append_new(list, json_pack("{ss ss sb sb si ss}", "name", key->name, "module",
                                              "keyring_file", "removed", false, "probed", false,
                                              "refcnt", 1 + key->use_count, "path", key->path));
    return list;
}

/* Leaves `key` alone if the parameter is not there. */
static bool take_key(const json_t *params, const char *parameter, enum key_kind kind,
                     const struct named_key **key, struct failure *why)
{
    const json_t *name = json_object_get(params, parameter);
    if (json_is_null(name))
        *key = NULL;
    if (!name || json_is_null(name))
        return true;
    if (!json_is_string(name))
        return FAIL(why, RPC_INVALID_PARAMS, "%s must be a key's name", parameter);
    return (*key = keyring_find(json_string_value(name), why)) &&
           key_check_kind(&(*key)->key, kind, parameter, why);
}

bool rpc_take_keys(const json_t *params, struct host_keys *keys, struct failure *why)
{
    return take_key(params, "dhchap_key", KEY_DHCHAP, &keys->dhchap, why) &&
           take_key(params, "dhchap_ctrlr_key", KEY_DHCHAP, &keys->controller, why) &&
           take_key(params, "psk", KEY_PSK, &keys->psk, why) &&
           (keys->dhchap || !keys->controller ||
            FAIL(why, RPC_INVALID_PARAMS, "dhchap_ctrlr_key needs dhchap_key"));
}

static const char *name_of(const struct named_key *key)
{
    return key ? key->name : NULL;
}

json_t *rpc_with_keys(json_t *description, const struct host_keys *keys)
{
    json_object_update_new(description,
                           json_pack("{ss* ss* ss*}", "dhchap_key", name_of(keys->dhchap),
                                     "dhchap_ctrlr_key", name_of(keys->controller), "psk",
                                     name_of(keys->psk)));
    return description;
}

static const char *name_of_hash(unsigned hash)
{
    return hash_name(hash);
}

static json_t *list_names(unsigned bitmap, const char *(*name)(unsigned))
{
    json_t *list = json_array();
    for (; bitmap; bitmap &= bitmap - 1)
        json_array_append_new(list, json_string(name(__builtin_ctz(bitmap))));
    return list;
}

/* Narrows a bitmap to those that the list names, if there is a list. */
static bool choose(const json_t *list, unsigned *bitmap, const char *(*name)(unsigned))
{
    unsigned chosen = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i)) ?: "";
        unsigned rest = *bitmap;
        while (rest && strcasecmp(text, name(__builtin_ctz(rest))) != 0)
            rest &= rest - 1;
        if (!rest)
            return false;
        chosen |= 1U << __builtin_ctz(rest);
    }
    *bitmap = list ? chosen : *bitmap;
    return *bitmap != 0;
}

static json_t *set_config(json_t *params, struct failure *why)
{
    json_t *hashes = NULL, *groups = NULL;
    struct dhchap_choices choices = DHCHAP_ALL_CHOICES;
    if (!rpc_unpack(params, why, "{s?o s?o}", "dhchap_digests", &hashes, "dhchap_dhgroups",
                    &groups))
        return NULL;
    if (!choose(hashes, &choices.hashes, name_of_hash))
        return RPC_ERROR(why, RPC_INVALID_PARAMS,
                         "dhchap_digests must list some of sha256, sha384 and sha512");
    if (!choose(groups, &choices.groups, dhchap_group_name))
        return RPC_ERROR(why, RPC_INVALID_PARAMS,
                         "dhchap_dhgroups must list some of null, and ffdhe2048 to ffdhe8192");
    dhchap_allowed = choices;
    return json_true();
}

json_t *rpc_describe_dhchap_choices(void)
{
    if (memcmp(&dhchap_allowed, &DHCHAP_ALL_CHOICES, sizeof(dhchap_allowed)) == 0)
        return NULL;
    return json_pack("{so so}", "dhchap_digests", list_names(dhchap_allowed.hashes, name_of_hash),
                     "dhchap_dhgroups", list_names(dhchap_allowed.groups, dhchap_group_name));
}

const struct rpc_method rpc_key_methods[] = {
    {"keyring_file_add_key", add_key},
    {"keyring_file_remove_key", remove_key},
    {"keyring_get_keys", get_keys},
    {"nvmf_set_config", set_config},
    {0},
};
