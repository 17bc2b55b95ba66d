/*
 * The writer's lock, from plain reads and writes. A writer puts its claim in a block of its own
 * and then looks for others, so of two writers at least one sees the other. In case both picked
 * the same block, each first signs a common one, and wins only if it was the last to sign.
 *
 * Readers take no lock. They look at the common block after reading, and fail if it has changed.
 *
 * A claim never expires: a writer that is merely slow would come back and write. It is void only
 * if its process is known to be dead, because an abstract socket that it bound is gone.
 */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "initiator/adapters/hdf5/volume.h"

enum fate { DEAD, ALIVE, UNKNOWN };

static struct claim describe_process(void)
{
    struct claim claim = {CLAIM_MAGIC, .pid = (uint64_t)getpid()};
    struct stat namespace;
    FILE *boot = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (boot && fgets(claim.boot_id, sizeof(claim.boot_id), boot) &&
        stat("/proc/thread-self/ns/net", &namespace) == 0)
        claim.network_namespace = namespace.st_ino;
    if (boot)
        (void)fclose(boot);
    (void)gethostname(claim.host, sizeof(claim.host) - 1);
    return claim;
}

/* Returns the socket, or a negative errno. */
static int bind_token(const struct claim *claim)
{
    struct sockaddr_un address = {AF_UNIX, "\0laneway-hdf5-"};
    uuid_unparse_lower(claim->token, strchr(address.sun_path + 1, '\0'));
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    int error = errno;
    if (fd >= 0)
        close(fd);
    return -error;
}

static enum fate fate_of(const struct claim *claim)
{
    struct claim own = describe_process();
    if (!own.network_namespace || own.network_namespace != claim->network_namespace ||
        memcmp(own.boot_id, claim->boot_id, sizeof(own.boot_id)) != 0)
        return UNKNOWN;
    int fd = bind_token(claim);
    if (fd < 0)
        return fd == -EADDRINUSE ? ALIVE : UNKNOWN;
    close(fd);
    return DEAD;
}

static bool claim_at(const struct volume *volume, uint64_t offset, struct claim *claim)
{
    memcpy(claim, volume->front + offset, sizeof(*claim));
    return memcmp(claim->magic, CLAIM_MAGIC, sizeof(claim->magic)) == 0;
}

static bool is_own(const struct volume *volume, uint64_t offset)
{
    return memcmp(volume->front + offset, &volume->claim, sizeof(volume->claim)) == 0;
}

static bool refuse(struct volume *volume, struct claim claim, enum fate fate)
{
    claim.host[sizeof(claim.host) - 1] = '\0';
    for (char *each = claim.host; *each; each++)
        *each = isgraph((unsigned char)*each) ? *each : '?';
    return FAIL(&volume->why, -EAGAIN, "process %" PRIu64 " on %s has the file open for writing%s",
                claim.pid, claim.host,
                fate == ALIVE ? "" : "; if it has died, run `laneway hdf5 unlock URL`");
}

static bool check_claims(struct volume *volume, bool trust_unknown)
{
    struct claim claim;
    for (uint64_t offset = CLAIMS_OFFSET; offset < FILE_OFFSET; offset += SECTOR_BYTES) {
        if (!claim_at(volume, offset, &claim) || is_own(volume, offset))
            continue;
        enum fate fate = fate_of(&claim);
        if (fate == ALIVE || (fate == UNKNOWN && trust_unknown))
            return refuse(volume, claim, fate);
    }
    return true;
}

bool lock_check_free(struct volume *volume)
{
    return check_claims(volume, true);
}

static bool clear_block(struct volume *volume, uint64_t offset)
{
    return volume_put(volume, offset - offset % volume->info.block_bytes, "", 1);
}

static bool clear_other_claims(struct volume *volume)
{
    struct claim claim;
    for (uint64_t offset = CLAIMS_OFFSET; offset < FILE_OFFSET; offset += SECTOR_BYTES) {
        if (claim_at(volume, offset, &claim) && !is_own(volume, offset) &&
            !clear_block(volume, offset))
            return false;
    }
    return true;
}

/* A reader may have looked between our signature and our claim. This tells it. */
static bool sign_as_winner(struct volume *volume)
{
    struct claim signature = volume->claim;
    uuid_generate_random(signature.token);
    return volume_put(volume, LATEST_CLAIM_OFFSET, &signature, sizeof(signature));
}

bool lock_check_unsigned(struct volume *volume)
{
    return memcmp(volume->front + LATEST_CLAIM_OFFSET, &volume->first_signature,
                  sizeof(volume->first_signature)) == 0 ||
           FAIL(&volume->why, -ESTALE,
                "another process has opened the file for writing since this one opened it; open it "
                "again");
}

bool lock_take(struct volume *volume)
{
    struct claim *claim = &volume->claim;
    *claim = describe_process();
    uuid_generate_random(claim->token);
    volume->alive_fd = bind_token(claim);
    if (volume->alive_fd < 0)
        claim->network_namespace = 0; /* so nobody takes the missing socket for our death */
    if (!volume_put(volume, LATEST_CLAIM_OFFSET, claim, sizeof(*claim)) ||
        !volume_read_front(volume) || !lock_check_free(volume))
        return false;

    uint32_t random, block_bytes = volume->info.block_bytes;
    memcpy(&random, claim->token, sizeof(random));
    volume->claim_offset =
        CLAIMS_OFFSET + random % ((FILE_OFFSET - CLAIMS_OFFSET) / block_bytes) * block_bytes;
    if (volume_put(volume, volume->claim_offset, claim, sizeof(*claim)) &&
        volume_read_front(volume) && lock_check_free(volume) &&
        ((is_own(volume, LATEST_CLAIM_OFFSET) && is_own(volume, volume->claim_offset)) ||
         FAIL(&volume->why, -EAGAIN, "another process is opening the file for writing")) &&
        clear_other_claims(volume) && sign_as_winner(volume))
        return true;
    struct failure why = volume->why;
    (void)lock_release(volume);
    volume->why = why;
    return false;
}

bool lock_check_held(struct volume *volume)
{
    uint64_t offset = volume->claim_offset;
    return volume_run(volume, (struct transfer){TRANSFER_READ, volume->front + offset,
                                                volume->info.block_bytes, offset}) &&
           (is_own(volume, offset) ||
            FAIL(&volume->why, -ENOLCK, "the file was unlocked while this process had it open"));
}

bool lock_release(struct volume *volume)
{
    bool released = !volume->claim_offset ||
                    (lock_check_held(volume) && clear_block(volume, volume->claim_offset));
    volume->claim_offset = 0;
    return released;
}

bool lock_break(struct volume *volume)
{
    return check_claims(volume, false) && clear_other_claims(volume);
}
