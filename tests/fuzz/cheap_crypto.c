/*
 * In a fuzzer every random byte is the same, so an input replays and a seed can answer a challenge.
 * Diffie-Hellman groups above the smallest fail, as they would take all of its time.
 */
#define OPENSSL_SUPPRESS_DEPRECATED /* the other way is to write a provider */
#include <openssl/rand.h>
#include <string.h>

#include "common/dhchap.h"
#include "tests/fuzz/script.h"

enum { RANDOM_BYTE = 0x5a /* as in dhchap.py */, LARGEST_GROUP = 1 };

WRAPPED(dhchap_make_public);

bool __wrap_dhchap_make_public(struct dhchap *exchange, uint8_t *own_public)
{
    return exchange->group <= LARGEST_GROUP && __real_dhchap_make_public(exchange, own_public);
}

static int fill(unsigned char *bytes, int count)
{
    memset(bytes, RANDOM_BYTE, (size_t)count);
    return 1;
}

__attribute__((constructor)) static void replace_randomness(void)
{
    static const RAND_METHOD method = {.bytes = fill, .pseudorand = fill};
    RAND_set_rand_method(&method);
}
