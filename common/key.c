#include "common/key.h"

#include <errno.h>
#include <fcntl.h>
#include <isa-l/crc.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BOM "\xef\xbb\xbf"
#define BLANKS " \t\r\n"
enum { MAX_FILE_BYTES = 512, CRC_BYTES = 4 };

static const struct format {
    const char *prefix, *maker;
    enum key_hash largest_hash;
} formats[] = {[KEY_DHCHAP] = {"DHHC-1:", "nvme gen-dhchap-key", HASH_SHA512},
               [KEY_PSK] = {"NVMeTLSkey-1:", "nvme gen-tls-key", HASH_SHA384}};

bool key_check_not_inline(const char *text, struct failure *why)
{
    return !(strcasestr(text, formats[KEY_DHCHAP].prefix) ||
             strcasestr(text, formats[KEY_PSK].prefix)) ||
           FAIL(why, -EINVAL,
                "a key was given in place of a name; put it in a file, and name that");
}

bool key_check_kind(const struct key *key, enum key_kind kind, const char *use, struct failure *why)
{
    return key->kind == kind || FAIL(why, -EINVAL, "%s needs a key that starts \"%s\", from `%s`",
                                     use, formats[kind].prefix, formats[kind].maker);
}

/* Takes "HH:BASE64:", where the bytes are a secret and its CRC-32. */
static bool decode(struct key *key, const char *text)
{
    enum key_hash largest = formats[key->kind].largest_hash;
    if (text[0] != '0' || text[1] < '0' || text[1] > '0' + (int)largest || text[2] != ':')
        return false;
    key->transform = text[1] - '0';
    text += 3;
    size_t length = strcspn(text, ":");
    const char *rest = text + length + (text[length] == ':');
    if (length < 4 || text[length] != ':' || rest[strspn(rest, BLANKS)])
        return false;

    uint8_t raw[MAX_FILE_BYTES] = {0};
    int raw_bytes = EVP_DecodeBlock(raw, (const uint8_t *)text, (int)length) -
                    (text[length - 1] == '=') - (text[length - 2] == '=');
    for (enum key_hash size = HASH_SHA256; size <= largest; size++) {
        uint32_t crc = crc32_gzip_refl(0, raw, hash_bytes(size));
        if (raw_bytes == (int)(hash_bytes(size) + CRC_BYTES) &&
            memcmp(&crc, raw + hash_bytes(size), CRC_BYTES) == 0 &&
            (key->kind == KEY_DHCHAP || !key->transform || key->transform == size))
            memcpy(key->secret, raw, key->secret_bytes = hash_bytes(size));
    }
    explicit_bzero(raw, sizeof(raw));
    return key->secret_bytes != 0;
}

static bool parse(struct key *key, const char *text, size_t bytes, const char *path,
                  struct failure *why)
{
    bool is_text = strlen(text) == bytes;
    text += strncmp(text, BOM, strlen(BOM)) == 0 ? strlen(BOM) : 0;
    text += strspn(text, BLANKS);
    for (key->kind = KEY_DHCHAP; key->kind <= KEY_PSK; key->kind++) {
        const struct format *format = &formats[key->kind];
        if (strncasecmp(text, format->prefix, strlen(format->prefix)) == 0)
            return (is_text && decode(key, text + strlen(format->prefix))) ||
                   FAIL(why, -EINVAL,
                        "the key in %s is damaged, or not alone there; copy it again, or make "
                        "another with `%s`",
                        path, format->maker);
    }
    return FAIL(why, -EINVAL, "%s holds no key; write one there, as UTF-8, with `%s` or `%s`", path,
                formats[KEY_DHCHAP].maker, formats[KEY_PSK].maker);
}

static bool check_file(int fd, const char *path, bool guarded, struct failure *why)
{
    struct stat facts;
    if (fstat(fd, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size > MAX_FILE_BYTES)
        return FAIL(why, -EINVAL, "%s is not a key file, which is one short line", path);
    if (guarded && facts.st_uid && facts.st_uid != geteuid())
        return FAIL(why, -EPERM, "key file %s is another user's; give it to the target's", path);
    return !guarded || !(facts.st_mode & (S_IRWXG | S_IRWXO)) ||
           FAIL(why, -EPERM, "key file %s is open to other users; run chmod 600 on it", path);
}

bool key_read(struct key *key, const char *path, bool guarded, struct failure *why)
{
    /* A thread may still be using OpenSSL when its program exits. */
    (void)OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    *key = (struct key){0};
    if (!key_check_not_inline(path, why))
        return false;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return FAIL(why, -errno, "cannot open key file %s: %s", path, strerror(errno));
    char text[MAX_FILE_BYTES + 1] = "";
    bool valid = check_file(fd, path, guarded, why);
    if (valid) {
        ssize_t bytes = read(fd, text, MAX_FILE_BYTES);
        valid = bytes >= 0
                    ? parse(key, text, bytes, path, why)
                    : FAIL(why, -errno, "cannot read key file %s: %s", path, strerror(errno));
    }
    explicit_bzero(text, sizeof(text));
    close(fd);
    return valid;
}
