#include "dpdk_app/nvme/local_session.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <string.h>
#include <sys/random.h>

#include "dpdk_app/runtime/mechanisms.h"

static struct list unspent = {&unspent, &unspent};

bool local_session_issue_token(struct local_session *session, struct failure *why)
{
    if (getrandom(session->token, sizeof(session->token), 0) != sizeof(session->token))
        return FAIL(why, -errno, "cannot make a token: %s", strerror(errno));
    memcpy(session->region.header->session.token, session->token, sizeof(session->token));
    list_append(&unspent, &session->token_link);
    return true;
}

struct local_session *local_session_by_token(const struct subsystem *subsystem,
                                             const uint8_t *token)
{
    LIST_EACH (session, &unspent, struct local_session, token_link) {
        if (session->subsystem == subsystem &&
            !CRYPTO_memcmp(session->token, token, REGION_TOKEN_BYTES))
            return session;
    }
    return NULL;
}

void local_session_occupy(struct local_session *session, struct controller *controller,
                          enum local_path path)
{
    struct region_header *header = session->region.header;
    list_remove(&session->token_link);
    memset(header->session.token, 0, REGION_TOKEN_BYTES);
    /* A client that kept the lock would spin a core, so only a benchmark's target takes it. */
    session->region.locked = header->session.locked && !mechanism_is_on(MECHANISM_LOCK_FREE_SLOTS);
    session->controller = controller;
    controller->session = session;
    controller->path = local_path_name(path);
}
