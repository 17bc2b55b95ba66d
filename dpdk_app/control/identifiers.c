#include "dpdk_app/control/identifiers.h"

#include <string.h>

enum { DIGIT_COUNT = 32 };

bool identifier_parse(const char *key, const char *text, uuid_t value, struct failure *why)
{
    char hyphenated[UUID_STR_LEN];
    if (text && strlen(text) == DIGIT_COUNT) {
        (void)snprintf(hyphenated, sizeof(hyphenated), "%.8s-%.4s-%.4s-%.4s-%.12s", text, text + 8,
                       text + 12, text + 16, text + 20);
        text = hyphenated;
    }
    return !text || uuid_parse(text, value) == 0 ||
           FAIL(why, RPC_INVALID_PARAMS, "%s must be 32 hexadecimal digits", key);
}

json_t *uuid_to_json(const uuid_t value)
{
    char text[UUID_STR_LEN];
    uuid_unparse_lower(value, text);
    return json_string(text);
}

json_t *nguid_to_json(const uuid_t value)
{
    char text[DIGIT_COUNT + 1];
    for (size_t i = 0; i < sizeof(uuid_t); i++)
        (void)snprintf(text + 2 * i, 3, "%02X", value[i]);
    return json_string(text);
}
