#include "dpdk_app/backend/rbd/meeting.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    FORMAT_VERSION = 1,
    MAX_RECORD_BYTES = 4 * KIB,
    MAX_NOTE_BYTES = 32 * KIB,
    ROLL_TIMEOUT_MS = 1000
};

/* ---- Roll calls ---- */

static void hear_call(void *argument, uint64_t notify_id, uint64_t watch, uint64_t caller_id,
                      void *data, size_t bytes)
{
    struct meeting *meeting = argument;
    bool is_own = caller_id == meeting->session->id;
    json_t *call = is_own ? NULL : json_loadb(data, bytes, 0, NULL);
    json_t *answer = is_own ? NULL : meeting->answer(meeting, call);
    char *text = json_dumps(answer, JSON_COMPACT);
    (void)rados_notify_ack(meeting->session->pool, meeting->object, notify_id, watch, text,
                           text ? (int)strlen(text) : 0);
    free(text);
    json_decref(answer);
    json_decref(call);
}

static void hear_of_loss(void *argument, uint64_t watch, int error)
{
    (void)watch;
    (void)error;
    struct meeting *meeting = argument;
    meeting->lost(meeting);
}

int meeting_watch(struct meeting *meeting)
{
    rados_ioctx_t pool = meeting->session->pool;
    int error = rados_append(pool, meeting->object, "", 0); /* which makes it, if need be */
    error = error
                ?: rados_watch3(pool, meeting->object, &meeting->watch, hear_call, hear_of_loss,
                                WATCH_TIMEOUT_S, meeting);
    meeting->watch = error ? 0 : meeting->watch;
    return error;
}

void meeting_unwatch(struct meeting *meeting)
{
    if (!meeting->watch)
        return;
    (void)rados_unwatch2(meeting->session->pool, meeting->watch);
    (void)rados_watch_flush(meeting->session->cluster);
    meeting->watch = 0;
}

static void add_answer(const struct meeting *meeting, json_t *answers, uint64_t id, json_t *answer)
{
    if (!json_is_object(answer)) {
        json_decref(answer);
        answer = json_object();
    }
    json_object_set_new(answer, "id", json_integer((json_int_t)id));
    if (id != meeting->session->id)
        json_array_append(answers, answer);
    json_decref(answer);
}

int meeting_call_roll(struct meeting *meeting, const json_t *call, json_t **answers)
{
    char *text = json_dumps(call, JSON_COMPACT), *reply = NULL;
    size_t reply_bytes = 0, ack_count = 0, silent_count = 0;
    struct notify_ack_t *acks = NULL;
    struct notify_timeout_t *silent = NULL;
    int error = text ? rados_notify2(meeting->session->pool, meeting->object, text,
                                     (int)strlen(text), ROLL_TIMEOUT_MS, &reply, &reply_bytes)
                     : -ENOMEM;
    free(text);
    if (reply_bytes && (!error || error == -ETIMEDOUT))
        error = rados_decode_notify_response(reply, reply_bytes, &acks, &ack_count, &silent,
                                             &silent_count);
    rados_buffer_free(reply);
    if (error)
        return error;
    *answers = json_array();
    for (size_t i = 0; i < ack_count; i++)
        add_answer(meeting, *answers, acks[i].notifier_id,
                   json_loadb(acks[i].payload, acks[i].payload_len, 0, NULL));
    for (size_t i = 0; i < silent_count; i++)
        add_answer(meeting, *answers, silent[i].notifier_id, NULL);
    rados_free_notify_response(acks, ack_count, silent);
    return *answers ? 0 : -ENOMEM;
}

/* ---- Seats ---- */

struct seating {
    uint64_t version; /* of the object */
    unsigned
        next; /* seats are given in turn, as a host may remember a dead target's controller IDs */
    struct seat {
        json_int_t id;
        int is_accused;
    } seats[MAX_SHARING_TARGETS];
};

static int read_seating(struct meeting *meeting, struct seating *seating)
{
    char text[MAX_RECORD_BYTES];
    int bytes = rados_read(meeting->session->pool, meeting->object, text, sizeof(text), 0);
    *seating = (struct seating){rados_get_last_version(meeting->session->pool)};
    if (bytes <= 0)
        return bytes;
    json_t *record = json_loadb(text, bytes, 0, NULL), *seats;
    int version = 0, next = 0;
    bool is_read = json_unpack(record, "{si si so}", "version", &version, "next", &next, "seats",
                               &seats) == 0 &&
                   version == FORMAT_VERSION;
    for (unsigned i = 0; is_read && i < MAX_SHARING_TARGETS; i++)
        is_read = json_unpack(json_array_get(seats, i), "{sI sb}", "id", &seating->seats[i].id,
                              "accused", &seating->seats[i].is_accused) == 0;
    seating->next = next;
    json_decref(record);
    return is_read ? 0 : -EPROTO;
}

/* -ERANGE if it has changed since it was read. */
static int write_seating(struct meeting *meeting, const struct seating *seating)
{
    json_t *seats = json_array();
    for (const struct seat *seat = seating->seats; seat < seating->seats + MAX_SHARING_TARGETS;
         seat++)
        json_array_append_new(seats,
                              json_pack("{sI sb}", "id", seat->id, "accused", seat->is_accused));
    bool is_whole = json_array_size(seats) == MAX_SHARING_TARGETS;
    json_t *record =
        json_pack("{si si so}", "version", FORMAT_VERSION, "next", seating->next, "seats", seats);
    char *text = is_whole ? json_dumps(record, JSON_COMPACT) : NULL;
    json_decref(record);
    if (!text)
        return -ENOMEM;
    rados_write_op_t change = rados_create_write_op();
    rados_write_op_assert_version(change, seating->version);
    rados_write_op_write_full(change, text, strlen(text));
    int error = rados_write_op_operate(change, meeting->session->pool, meeting->object, NULL, 0);
    rados_release_write_op(change);
    free(text);
    return error == -EOVERFLOW ? -ERANGE : error;
}

static struct seat *seat_of(struct seating *seating, uint64_t id)
{
    for (unsigned i = 0; id && i < MAX_SHARING_TARGETS; i++) {
        if ((uint64_t)seating->seats[i].id == id)
            return &seating->seats[i];
    }
    return NULL;
}

static bool is_present(const json_t *answers, json_int_t id)
{
    for (size_t i = 0; i < json_array_size(answers); i++) {
        if (json_integer_value(json_object_get(json_array_get(answers, i), "id")) == id)
            return true;
    }
    return false;
}

/* The lock's holder keeps its seat, which is how the others know that it is a target. */
static int find_free_seat(struct meeting *meeting, struct seating *seating, uint64_t holder_id,
                          struct seat **seat)
{
    json_t *call = json_object(), *answers = NULL;
    int error = meeting_call_roll(meeting, call, &answers);
    for (unsigned tried = 0; !error && !*seat && tried < MAX_SHARING_TARGETS; tried++) {
        struct seat *next = &seating->seats[seating->next % MAX_SHARING_TARGETS];
        seating->next = (seating->next + 1) % MAX_SHARING_TARGETS;
        if (!next->id || ((uint64_t)next->id != holder_id && !is_present(answers, next->id)))
            *seat = next;
    }
    json_decref(call);
    json_decref(answers);
    return error ?: *seat ? 0 : -EUSERS;
}

static int try_to_sit(struct meeting *meeting, uint64_t holder_id)
{
    struct seating seating;
    int error = read_seating(meeting, &seating);
    struct seat *seat = seat_of(&seating, meeting->seated_id);
    if (error || meeting->seated_id == meeting->session->id)
        return error ?: seat && !seat->is_accused ? 0 : -ESTALE;
    /* Its hosts have controller IDs of that seat, so a target's next client takes the same. */
    if (seat && meeting->seated_id == holder_id)
        seat = NULL;
    if (!seat && (error = find_free_seat(meeting, &seating, holder_id, &seat)))
        return error;
    *seat = (struct seat){(json_int_t)meeting->session->id};
    if ((error = write_seating(meeting, &seating)))
        return error;
    meeting->seated_id = meeting->session->id;
    meeting->seat = seat - seating.seats;
    return 0;
}

int meeting_take_seat(struct meeting *meeting, uint64_t holder_id)
{
    int error;
    while ((error = try_to_sit(meeting, holder_id)) == -ERANGE)
        continue;
    return error;
}

int meeting_has_seat(struct meeting *meeting, uint64_t id, bool *has_seat)
{
    struct seating seating;
    int error = read_seating(meeting, &seating);
    *has_seat = seat_of(&seating, id) != NULL;
    return error;
}

int meeting_accuse(struct meeting *meeting, uint64_t id)
{
    int error;
    do {
        struct seating seating;
        error = read_seating(meeting, &seating);
        struct seat *seat = seat_of(&seating, id);
        if (error || !seat || seat->is_accused)
            return error;
        seat->is_accused = true;
        error = write_seating(meeting, &seating);
    } while (error == -ERANGE);
    return error;
}

int meeting_read_note(struct meeting *meeting, char **note)
{
    char text[MAX_NOTE_BYTES];
    int bytes =
        rados_getxattr(meeting->session->pool, meeting->object, NOTE_ATTRIBUTE, text, sizeof(text));
    if (bytes < 0 && bytes != -ENODATA)
        return bytes;
    return (*note = strndup(text, MAX(bytes, 0))) ? 0 : -ENOMEM;
}
