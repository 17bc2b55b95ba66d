#include "dpdk_app/nvme/auth/keyring.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct list keyring = {&keyring, &keyring};

struct named_key *keyring_find(const char *name, struct failure *why)
{
    LIST_EACH (key, &keyring, struct named_key, link) {
        if (strcmp(key->name, name) == 0)
            return key;
    }
    if (key_check_not_inline(name, why))
        failure_set(why, -ENOKEY, "there is no key \"%s\"; add it with keyring_file_add_key", name);
    return NULL;
}

bool keyring_add(const char *name, const char *path, struct failure *why)
{
    static uint64_t last_serial;
    if (!key_check_not_inline(name, why) || !key_check_not_inline(path, why))
        return false;
    if (!*name || *path != '/')
        return FAIL(why, -EINVAL, "a key needs a name, and an absolute path");
    if (keyring_find(name, why))
        return FAIL(why, -EEXIST, "key \"%s\" already exists", name);
    struct named_key *key = calloc(1, sizeof(*key));
    if (!key)
        return FAIL(why, -ENOMEM, "no memory for a key");
    key->serial = ++last_serial;
    list_append(&keyring, &key->link);
    key->name = strdup(name);
    key->path = strdup(path);
    if (key->name && key->path ? key_read(&key->key, path, true, why)
                               : FAIL(why, -ENOMEM, "no memory for a key"))
        return true;
    keyring_remove(key);
    return false;
}

void keyring_remove(struct named_key *key)
{
    list_remove(&key->link);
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
