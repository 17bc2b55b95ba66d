#include "dpdk_app/nvme/reservation_state.h"

#define CONFLICT (NVME_RESERVATION_CONFLICT | NVME_DO_NOT_RETRY)
#define INVALID (NVME_INVALID_FIELD | NVME_DO_NOT_RETRY)

enum { REGISTER, UNREGISTER, REPLACE };
enum { ACQUIRE, PREEMPT, PREEMPT_AND_ABORT };
enum { RELEASE, CLEAR };
enum { KEEP_PERSISTENCE, DO_NOT_PERSIST = 2, PERSIST = 3 };
enum { CDW10_ACTION = 7, CDW10_IGNORE_KEY = 1 << 3 };

static bool is_held_by_all(enum reservation_type type)
{
    return type >= WRITE_EXCLUSIVE_ALL_REGISTRANTS;
}

static bool admits_registrants(enum reservation_type type)
{
    return type >= WRITE_EXCLUSIVE_REGISTRANTS_ONLY;
}

static unsigned type_of(const struct reservation_order *order)
{
    return order->cdw10 >> 8 & 0xff;
}

const struct registrant *reservation_find(const struct reservation_state *state,
                                          const uint8_t *host_id)
{
    for (unsigned i = 0; i < state->count; i++) {
        if (memcmp(state->registrants[i].host_id, host_id, NVME_HOST_ID_BYTES) == 0)
            return &state->registrants[i];
    }
    return NULL;
}

static void reserve(struct reservation_state *state, enum reservation_type type,
                    const uint8_t *host_id)
{
    state->type = type;
    const struct registrant *holder = type ? reservation_find(state, host_id) : NULL;
    for (unsigned i = 0; i < state->count; i++)
        state->registrants[i].holds = is_held_by_all(type) || &state->registrants[i] == holder;
}

static void unregister_at(struct reservation_state *state, const struct registrant *registrant)
{
    size_t place = registrant - state->registrants;
    bool was_held = registrant->holds;
    memmove(&state->registrants[place], registrant + 1,
            (--state->count - place) * sizeof(*registrant));
    if (was_held && (!is_held_by_all(state->type) || !state->count))
        state->type = NOT_RESERVED;
}

/* Those with the key, or with 0 all. Returns how many. */
static unsigned unregister_by_key(struct reservation_state *state, uint64_t key,
                                  const uint8_t *spared_id)
{
    unsigned before = state->count;
    for (unsigned i = before; i-- > 0;) {
        const struct registrant *each = &state->registrants[i];
        if ((!key || each->key == key) &&
            !(spared_id && memcmp(each->host_id, spared_id, NVME_HOST_ID_BYTES) == 0))
            unregister_at(state, each);
    }
    return before - state->count;
}

static uint16_t add_registrant(struct reservation_state *state,
                               const struct reservation_order *order)
{
    if (state->count == MAX_REGISTRANTS)
        return NVME_INTERNAL_ERROR | NVME_DO_NOT_RETRY;
    struct registrant *added = &state->registrants[state->count++];
    *added = (struct registrant){.key = order->other_key, .holds = is_held_by_all(state->type)};
    memcpy(added->host_id, order->host_id, NVME_HOST_ID_BYTES);
    return NVME_SUCCESS;
}

static uint16_t apply_register(struct reservation_state *state,
                               const struct reservation_order *order,
                               struct reservation_effects *effects)
{
    const struct registrant *own = reservation_find(state, order->host_id);
    unsigned action = order->cdw10 & CDW10_ACTION, persistence = order->cdw10 >> 30;
    bool ignores_key = order->cdw10 & CDW10_IGNORE_KEY;
    if (action > REPLACE || (action != UNREGISTER && !order->other_key) || persistence == 1 ||
        (persistence == PERSIST && !order->can_persist))
        return INVALID;
    if (persistence != KEEP_PERSISTENCE)
        state->persists = persistence == PERSIST;
    state->generation++;
    /* Hosts that speak SCSI's "register and ignore existing key" send the second of these. */
    if (!own)
        return action == REGISTER || (action == REPLACE && ignores_key)
                   ? add_registrant(state, order)
                   : CONFLICT;
    if (action == REGISTER)
        return own->key == order->other_key ? NVME_SUCCESS : CONFLICT;
    if (!ignores_key && own->key != order->own_key)
        return CONFLICT;
    if (action == REPLACE) {
        state->registrants[own - state->registrants].key = order->other_key;
        return NVME_SUCCESS;
    }
    effects->has_released =
        own->holds && admits_registrants(state->type) && !is_held_by_all(state->type);
    unregister_at(state, own);
    return NVME_SUCCESS;
}

static bool is_holders_key(const struct reservation_state *state, uint64_t key)
{
    if (is_held_by_all(state->type))
        return !key;
    for (unsigned i = 0; i < state->count; i++) {
        if (state->registrants[i].holds)
            return state->registrants[i].key == key;
    }
    return false;
}

static uint16_t preempt(struct reservation_state *state, const struct reservation_order *order,
                        struct reservation_effects *effects)
{
    enum reservation_type before = state->type;
    uint64_t key = order->other_key;
    state->generation++;
    if (is_holders_key(state, key)) {
        unregister_by_key(state, key, order->host_id);
        reserve(state, type_of(order), order->host_id);
        effects->has_released = state->type != before;
        return NVME_SUCCESS;
    }
    if (!key)
        return before ? INVALID : NVME_SUCCESS;
    return unregister_by_key(state, key, NULL) || !is_held_by_all(before) ? NVME_SUCCESS : CONFLICT;
}

static uint16_t apply_acquire(struct reservation_state *state, const struct registrant *own,
                              const struct reservation_order *order,
                              struct reservation_effects *effects)
{
    unsigned action = order->cdw10 & CDW10_ACTION, type = type_of(order);
    if (action > PREEMPT_AND_ABORT || !type || type > EXCLUSIVE_ACCESS_ALL_REGISTRANTS)
        return INVALID;
    effects->aborts = action == PREEMPT_AND_ABORT;
    if (action != ACQUIRE)
        return preempt(state, order, effects);
    if (state->type)
        return own->holds && state->type == type ? NVME_SUCCESS : CONFLICT;
    reserve(state, type, order->host_id);
    return NVME_SUCCESS;
}

static uint16_t apply_release(struct reservation_state *state, const struct registrant *own,
                              const struct reservation_order *order,
                              struct reservation_effects *effects)
{
    unsigned action = order->cdw10 & CDW10_ACTION;
    if (action == CLEAR) {
        effects->has_cleared = true;
        state->generation++;
        unregister_by_key(state, 0, NULL);
        return NVME_SUCCESS;
    }
    if (action != RELEASE || (own->holds && state->type != type_of(order)))
        return INVALID;
    if (own->holds) {
        effects->has_released = admits_registrants(state->type);
        reserve(state, NOT_RESERVED, NULL);
    }
    return NVME_SUCCESS;
}

uint16_t reservation_apply(struct reservation_state *state, const struct reservation_order *order,
                           struct reservation_effects *effects)
{
    if (memcmp(order->host_id, (uint8_t[NVME_HOST_ID_BYTES]){0}, NVME_HOST_ID_BYTES) == 0)
        return NVME_HOST_ID_NOT_SET | NVME_DO_NOT_RETRY;
    if (order->opcode == NVME_IO_RESERVATION_REGISTER)
        return apply_register(state, order, effects);
    if (order->cdw10 & CDW10_IGNORE_KEY)
        return INVALID;
    const struct registrant *own = reservation_find(state, order->host_id);
    if (!own || own->key != order->own_key)
        return CONFLICT;
    return order->opcode == NVME_IO_RESERVATION_ACQUIRE ? apply_acquire(state, own, order, effects)
                                                        : apply_release(state, own, order, effects);
}

void reservation_list_admitted(const struct reservation_state *state, struct admitted_hosts *hosts)
{
    hosts->bars_writes = state->type != NOT_RESERVED;
    hosts->bars_reads = state->type == EXCLUSIVE_ACCESS ||
                        state->type == EXCLUSIVE_ACCESS_REGISTRANTS_ONLY ||
                        state->type == EXCLUSIVE_ACCESS_ALL_REGISTRANTS;
    hosts->count = 0;
    for (unsigned i = 0; i < state->count; i++) {
        if (state->registrants[i].holds || admits_registrants(state->type))
            memcpy(hosts->ids[hosts->count++], state->registrants[i].host_id, NVME_HOST_ID_BYTES);
    }
}
