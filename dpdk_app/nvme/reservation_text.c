/*
 * Reservations as JSON. This is a stored format. It has the keys of SPDK's ptpl_file, so that one
 * of those opens too. A key is text, because few readers take numbers of 64 bits.
 */
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <uuid/uuid.h>

#include "dpdk_app/nvme/reservation_state.h"

enum { FORMAT_VERSION = 1 };

char *reservation_to_text(const struct reservation_state *state)
{
    char id[UUID_STR_LEN], holder[UUID_STR_LEN] = "";
    json_t *registrants = json_array();
    for (const struct registrant *each = state->registrants;
         each < state->registrants + state->count; each++) {
        uuid_unparse_lower(each->host_id, id);
        if (each->holds)
            memcpy(holder, id, sizeof(id));
        json_array_append_new(
            registrants,
            json_pack("{so ss}", "rkey", json_sprintf("%#" PRIx64, each->key), "host_uuid", id));
    }
    bool is_whole = json_array_size(registrants) == state->count;
    json_t *record = json_pack("{si sI sb si ss so}", "version", FORMAT_VERSION, "generation",
                               (json_int_t)state->generation, "ptpl", state->persists, "rtype",
                               state->type, "holder_uuid", holder, "registrants", registrants);
    char *text = is_whole ? json_dumps(record, JSON_COMPACT) : NULL;
    json_decref(record);
    return text;
}

static bool read_registrant(json_t *given, const char *holder, struct reservation_state *state)
{
    struct registrant registrant = {0};
    json_t *key;
    const char *id;
    if (json_unpack(given, "{so ss}", "rkey", &key, "host_uuid", &id) != 0 ||
        uuid_parse(id, registrant.host_id) != 0 || uuid_is_null(registrant.host_id) ||
        reservation_find(state, registrant.host_id))
        return false;
    registrant.key = json_is_string(key) ? strtoull(json_string_value(key), NULL, 16)
                                         : (uint64_t)json_integer_value(key);
    registrant.holds = state->type >= WRITE_EXCLUSIVE_ALL_REGISTRANTS ||
                       (state->type && strcasecmp(id, holder) == 0);
    state->registrants[state->count++] = registrant;
    return registrant.key != 0;
}

static bool read_record(json_t *record, struct reservation_state *state)
{
    json_t *registrants = NULL;
    json_int_t generation = 0, type = NOT_RESERVED;
    int persists;
    const char *holder = "";
    if (json_unpack(record, "{sb s?I s?I s?s s?o}", "ptpl", &persists, "generation", &generation,
                    "rtype", &type, "holder_uuid", &holder, "registrants", &registrants) != 0 ||
        type < NOT_RESERVED || type > EXCLUSIVE_ACCESS_ALL_REGISTRANTS ||
        json_array_size(registrants) > MAX_REGISTRANTS)
        return false;
    *state = (struct reservation_state){generation, type, persists};
    bool is_held = false;
    for (size_t i = 0; i < json_array_size(registrants); i++) {
        if (!read_registrant(json_array_get(registrants, i), holder, state))
            return false;
        is_held |= state->registrants[i].holds;
    }
    return is_held == (type != NOT_RESERVED);
}

bool reservation_from_text(struct reservation_state *state, const char *text, struct failure *why)
{
    *state = (struct reservation_state){0};
    if (!*text) /* SPDK leaves its file so, while nothing is to persist */
        return true;
    json_error_t error;
    json_t *record = json_loads(text, 0, &error);
    bool is_later = json_integer_value(json_object_get(record, "version")) > FORMAT_VERSION;
    bool is_read = !is_later && read_record(record, state);
    if (!is_read)
        failure_set(why, -EINVAL, "%s",
                    is_later ? "they are from a later release of laneway"
                    : record ? "they make no sense"
                             : error.text);
    json_decref(record);
    return is_read;
}
