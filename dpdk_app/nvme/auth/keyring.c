#include "dpdk_app/nvme/auth/keyring.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/hmac.h"

struct list keyring = {&keyring, &keyring};
static struct name_index by_name;

struct named_key *keyring_find(const char *name, struct failure *why)
{
    struct named_key *key = NAME_INDEX_FIND(&by_name, name, struct named_key, indexed);
    if (key)
        return key;
    if (key_check_not_inline(name, why))
        failure_set(why, -ENOKEY, "there is no key \"%s\"; add it with keyring_file_add_key", name);
    return NULL;
}

bool keyring_check_new(const char *name, const char *path, struct failure *why)
{
    if (!key_check_not_inline(name, why) || !key_check_not_inline(path, why))
        return false;
    if (!*name || *path != '/')
        return FAIL(why, -EINVAL, "a key needs a name, and an absolute path");
    return !keyring_find(name, &(struct failure){0}) ||
           FAIL(why, -EEXIST, "key \"%s\" already exists", name);
}

bool keyring_add(const char *name, const char *path, const struct key *secret, struct failure *why)
{
    if (!keyring_check_new(name, path, why))
        return false;
    struct named_key *key = calloc(1, sizeof(*key));
    if (!key)
        return FAIL(why, -ENOMEM, "no memory for a key");
    list_append(&keyring, &key->link);
    key->name = strdup(name);
    key->path = strdup(path);
    key->key = *secret;
    uint64_t digest[MAX_HASH_BYTES / sizeof(uint64_t)];
    if (!key->name || !key->path || !name_index_add(&by_name, &key->indexed, key->name) ||
        !hmac(HASH_SHA256, secret->secret, secret->secret_bytes, &secret->transform,
              sizeof(secret->transform), (uint8_t *)digest)) {
        keyring_remove(key);
        return FAIL(why, -ENOMEM, "no memory for a key");
    }
    key->fingerprint = digest[0] | 1;
    return true;
}

void keyring_remove(struct named_key *key)
{
    list_remove(&key->link);
    name_index_remove(&by_name, &key->indexed);
    free(key->name);
    free(key->path);
    explicit_bzero(key, sizeof(*key));
    free(key);
}

void keyring_destroy(void)
{
    LIST_EACH (key, &keyring, struct named_key, link)
        keyring_remove(key);
}
