#include "dpdk_app/nvme/reservations.h"

#include <errno.h>
#include <stdlib.h>

#include "dpdk_app/io/gate_check.h"
#include "dpdk_app/nvme/commands.h"
#include "dpdk_app/nvme/events.h"
#include "dpdk_app/nvme/log_view.h"
#include "dpdk_app/nvme/reservation_file.h"
#include "dpdk_app/runtime/log.h"

#define TOUR_INTERVAL_NS NS_PER_MS
enum { CDW11_LONG_HOST_IDS = 1, COMMANDS_PER_STEP = 16 };

struct reservation_change {
    struct namespace_entry *entry;
    struct request *request;
    struct reservation_state state;
    struct reservation_effects effects;

    char *text;
    int error;
    struct background_job job;
    struct backend_io io;

    /* A tour of the data cores aborts the commands of those that were preempted. */
    struct admitted_hosts preempted;
    struct message tour;
    struct list pause_link;
    uint64_t due_ns;
    bool has_toured, is_clear;
};

static const struct reservation_state nobody;
static io_stack arrivals;
static struct list ready = {&ready, &ready};       /* requests */
static struct list pausing = {&pausing, &pausing}; /* changes, between two tours */

static const struct reservation_state *state_of(const struct namespace_entry *entry)
{
    return entry->reservations.state ?: &nobody;
}

bool reservations_are_offered(const struct namespace_entry *entry)
{
    return !entry->volume->sharing || entry->volume->sharing->has_one_owner;
}

/* Data in memory is lost with them. */
bool reservations_can_persist(const struct namespace_entry *entry)
{
    const struct volume *volume = entry->volume;
    return entry->reservations.path || volume->is_shared || !(volume->base ?: volume)->path;
}

/* ---- The gate ---- */

static bool install(struct namespace_entry *entry, const struct reservation_state *state)
{
    struct reservation_state **own = &entry->reservations.state;
    if (!*own && !state->count && !state->generation && !state->persists)
        return true;
    if (!*own && !(*own = malloc(sizeof(**own))))
        return false;
    **own = *state;
    struct admitted_hosts hosts = {0};
    reservation_list_admitted(state, &hosts);
    gate_publish(&entry->volume->gate, &hosts);
    return true;
}

static void read_note(struct namespace_entry *entry, const struct sharing *sharing)
{
    struct reservation_state state;
    struct failure why = {.text = "there is no memory for them"};
    entry->reservations.tenure = sharing->tenure;
    entry->reservations.is_unknown =
        !reservation_from_text(&state, sharing->note ?: "", &why) || !install(entry, &state);
    if (entry->reservations.is_unknown)
        log_vital("volume \"%s\" is not served, as its reservations cannot be read: %s",
                  entry->volume->name, why.text);
}

void reservations_set_gate(struct namespace_entry *entry)
{
    struct volume *volume = entry->volume;
    const struct sharing *sharing = volume->sharing;
    struct reservations *reservations = &entry->reservations;
    if (sharing && sharing->role == ROLE_OWNER && reservations->tenure != sharing->tenure)
        read_note(entry, sharing);
    enum gate_state state = state_of(entry)->type || sharing ? GATE_CHECKED : GATE_OPEN;
    if (reservations->is_unknown || (sharing && sharing->role == ROLE_PAUSED))
        state = volume->is_shared && reservations->is_unknown ? GATE_ELSEWHERE : GATE_WAITS;
    if (volume->is_shared && (!sharing || !volume->available || sharing->role == ROLE_STANDBY))
        state = GATE_ELSEWHERE;
    if (state == GATE_CHECKED)
        volume->tenure = reservations->tenure;
    volume_set_gate(volume, state);
}

void reservations_adopt(struct namespace_entry *entry, const struct reservation_state *state)
{
    if (!entry->volume->is_shared)
        entry->reservations.is_unknown = !install(entry, state);
    reservations_set_gate(entry);
}

void reservations_init(struct namespace_entry *entry)
{
    list_init(&entry->reservations.waiting);
    entry->reservations.is_unknown = entry->reservations.path && !entry->volume->is_shared;
}

void reservations_destroy(struct namespace_entry *entry)
{
    if (entry->reservations.state)
        (void)install(entry, &nobody);
    free(entry->reservations.state);
    free(entry->reservations.path);
}

/* ---- A change ---- */

static void finish(struct reservation_change *change, uint16_t status)
{
    change->entry->reservations.change = NULL;
    struct list *waiting = &change->entry->reservations.waiting;
    while (!list_empty(waiting))
        list_prepend(&ready, waiting->previous);
    request_end_errand(change->request, status);
    free(change->text);
    free(change);
}

static void visit(struct message *message, struct core *core)
{
    struct reservation_change *change = CONTAINER_OF(message, struct reservation_change, tour);
    if (core != CONTROL_CORE) {
        change->is_clear &= io_queues_preempt(dispatchers[core->index], change->entry->volume,
                                              &change->preempted, !change->has_toured);
        core_post(cores[(core->index + 1) % core_count], message);
    } else if (change->is_clear) {
        finish(change, NVME_SUCCESS);
    } else {
        change->has_toured = true;
        change->due_ns = core->now_ns + TOUR_INTERVAL_NS;
        list_append(&pausing, &change->pause_link);
    }
}

static void begin_tour(struct reservation_change *change)
{
    list_remove(&change->pause_link);
    change->is_clear = true;
    change->tour.deliver = visit;
    core_post(cores[1], &change->tour);
}

static void tell_others(struct reservation_change *change, const struct reservation_state *before)
{
    const struct controller *issuer = controller_of(change->request);
    const struct reservation_effects *effects = &change->effects;
    LIST_EACH (controller, &issuer->subsystem->controllers, struct controller, link) {
        if (!reservation_find(before, controller->host_id) ||
            memcmp(controller->host_id, issuer->host_id, NVME_HOST_ID_BYTES) == 0)
            continue;
        if (!reservation_find(&change->state, controller->host_id))
            controller_add_notice(controller, change->entry->nsid,
                                  effects->has_cleared ? NOTICE_CLEARED : NOTICE_UNREGISTERED);
        else if (effects->has_released)
            controller_add_notice(controller, change->entry->nsid, NOTICE_RELEASED);
    }
    struct admitted_hosts *preempted = &change->preempted;
    for (unsigned i = 0; effects->aborts && i < before->count; i++) {
        if (!reservation_find(&change->state, before->registrants[i].host_id))
            memcpy(preempted->ids[preempted->count++], before->registrants[i].host_id,
                   NVME_HOST_ID_BYTES);
    }
}

static void take_effect(struct reservation_change *change)
{
    struct namespace_entry *entry = change->entry;
    if (change->error && change->error != -EREMOTE)
        log_line("cannot store the reservations of volume \"%s\": %s", entry->volume->name,
                 strerror(-change->error));
    if (change->error) {
        finish(change, change->error == -EREMOTE ? NVME_PATH_INACCESSIBLE : NVME_INTERNAL_ERROR);
        return;
    }
    tell_others(change, state_of(entry));
    bool is_installed = install(entry, &change->state);
    reservations_set_gate(entry);
    if (is_installed && change->preempted.count)
        begin_tour(change);
    else
        finish(change, is_installed ? NVME_SUCCESS : NVME_INTERNAL_ERROR);
}

static void note_kept(struct backend_io *io, int error)
{
    struct reservation_change *change = CONTAINER_OF(io, struct reservation_change, io);
    struct sharing *sharing = io->volume->sharing;
    /* A later tenure has read the note for itself. */
    change->error = error ?: sharing->tenure == io->tenure ? 0 : -EREMOTE;
    if (!change->error) {
        free(sharing->note);
        sharing->note = change->text;
        change->text = NULL;
    }
    take_effect(change);
}

static void write_file(struct background_job *job)
{
    struct reservation_change *change = CONTAINER_OF(job, struct reservation_change, job);
    change->error = reservation_file_write(change->entry->reservations.path, change->text);
}

static void file_written(struct background_job *job)
{
    take_effect(CONTAINER_OF(job, struct reservation_change, job));
}

static void store(struct reservation_change *change)
{
    struct namespace_entry *entry = change->entry;
    const struct sharing *sharing = entry->volume->sharing;
    char *before = reservation_to_text(state_of(entry));
    change->text = reservation_to_text(&change->state);
    change->error = before && change->text ? 0 : -ENOMEM;
    bool is_due = !change->error && strcmp(before, change->text) != 0;
    free(before);
    if (is_due && sharing) {
        change->io = (struct backend_io){IO_WRITE,
                                         .volume = entry->volume,
                                         .bytes = strlen(change->text),
                                         .tenure = entry->reservations.tenure,
                                         .buffer = (uint8_t *)change->text,
                                         .done = note_kept};
        sharing->ops->keep_note(&change->io, backend_cores[0]);
    } else if (is_due && entry->reservations.path) {
        change->job = (struct background_job){write_file, file_written};
        background_start(&change->job);
    } else {
        take_effect(change);
    }
}

static uint16_t work_out(struct reservation_change *change)
{
    const struct request *request = change->request;
    const struct nvme_command *command = &request->command;
    bool can_persist = reservations_can_persist(change->entry);
    if (!request->queue->host_id) { /* Set Features */
        change->state.persists = command->cdw11 & 1;
        return can_persist || !change->state.persists ? NVME_SUCCESS : REFUSE(NVME_INVALID_FIELD);
    }
    uint64_t keys[2] = {0};
    memcpy(keys, request_data(request), request->data_bytes);
    struct reservation_order order = {
        request->queue->host_id, command->opcode, command->cdw10, keys[0], keys[1], can_persist};
    return reservation_apply(&change->state, &order, &change->effects);
}

static void begin_change(struct namespace_entry *entry, struct request *request)
{
    struct reservation_change *change = calloc(1, sizeof(*change));
    if (!change) {
        request_end_errand(request, NVME_INTERNAL_ERROR);
        return;
    }
    change->entry = entry;
    change->request = request;
    change->state = *state_of(entry);
    entry->reservations.change = change;
    uint16_t status = work_out(change);
    if (status)
        finish(change, status);
    else
        store(change);
}

/* ---- Commands ---- */

static uint16_t report(const struct reservation_state *state, const struct request *request)
{
    if (!(request->command.cdw11 & CDW11_LONG_HOST_IDS))
        return REFUSE(NVME_HOST_ID_INCONSISTENT);
    static uint8_t page[MAX_REPORT_BYTES];
    struct view view = {memset(page, 0, request->data_bytes), 0, request->data_bytes};
    struct nvme_reservation_status header = {state->generation, state->type, state->count,
                                             .ptpls = state->persists};
    view_put(&view, 0, &header, sizeof(header));
    for (unsigned i = 0; i < state->count; i++) {
        const struct registrant *each = &state->registrants[i];
        struct nvme_registrant told = {NVME_CNTLID_DYNAMIC, each->holds, .rkey = each->key};
        memcpy(told.hostid, each->host_id, NVME_HOST_ID_BYTES);
        view_put(&view, sizeof(header) + i * sizeof(told), &told, sizeof(told));
    }
    for (size_t done = 0; done < view.bytes;) {
        struct iovec piece = io_data_from(&request->data, done);
        memcpy(piece.iov_base, page + done, piece.iov_len);
        done += piece.iov_len;
    }
    return NVME_SUCCESS;
}

static uint16_t refusal_of(const struct request *request, const struct namespace_entry *entry)
{
    if (!entry)
        return REFUSE(NVME_INVALID_NAMESPACE);
    if (request->queue->cancelled)
        return NVME_ABORTED_QUEUE_DELETED;
    enum gate_state state = entry->volume->gate_state;
    if (state >= GATE_WAITS)
        return entry->volume->is_shared ? NVME_PATH_INACCESSIBLE : NVME_NAMESPACE_NOT_READY;
    return reservations_are_offered(entry) ? NVME_SUCCESS : REFUSE(NVME_INVALID_OPCODE);
}

static void run(struct request *request)
{
    struct namespace_entry *entry = namespace_of_volume(request->io.volume);
    uint16_t status = refusal_of(request, entry);
    if (status)
        request_end_errand(request, status);
    else if (request->kind->direction == NVME_DATA_TO_HOST)
        request_end_errand(request, report(state_of(entry), request));
    else if (entry->reservations.change)
        list_append(&entry->reservations.waiting, &request->link);
    else
        begin_change(entry, request);
}

int reservation_execute(struct request *request)
{
    request_begin_errand(request);
    io_stack_push(&arrivals, &request->io);
    core_wake(CONTROL_CORE);
    return EXECUTION_WAITS;
}

static bool attend(struct poller *poller, struct core *core)
{
    (void)poller;
    for (struct backend_io *io = arrivals ? io_stack_take(&arrivals) : NULL; io; io = io->next)
        list_append(&ready, &CONTAINER_OF(io, struct request, io)->link);
    LIST_EACH (change, &pausing, struct reservation_change, pause_link) {
        if (core->now_ns >= change->due_ns)
            begin_tour(change);
    }
    unsigned count = 0;
    for (struct request *request;
         count < COMMANDS_PER_STEP && (request = LIST_FRONT(&ready, struct request, link));
         count++) {
        list_remove(&request->link);
        run(request);
    }
    return count > 0;
}

static enum rest rest(struct poller *poller, const struct core *core)
{
    (void)poller;
    (void)core;
    return arrivals || !list_empty(&ready) ? REST_NOT
           : list_empty(&pausing)          ? REST_FREELY
                                           : REST_BRIEFLY;
}

void reservations_start(void)
{
    static struct poller poller = {.poll = attend, .rest = rest};
    core_add_poller(CONTROL_CORE, &poller);
}
