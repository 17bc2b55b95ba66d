#include "tests/sim/host.h"

#include <string.h>

struct host_totals host_totals;

static void send_pdu(const struct host *host, const struct host_queue *queue, const void *header,
                     const void *payload, uint32_t payload_bytes)
{
    static struct freight freight;
    struct freight_remainder none = {.end = FREIGHT_MAX_BYTES, .start = FREIGHT_MAX_BYTES};
    freight_load(&freight, host->format, header, payload, payload_bytes);
    if (freight_send(&freight, &none, wire_host_send, queue->wire) != 0)
        violation("the target has stopped reading");
}

static void send_command(const struct host *host, const struct host_queue *queue,
                         struct nvme_command command, const void *data, uint32_t data_bytes)
{
    bool in_capsule = data && data_bytes <= MAX_CAPSULE_DATA_BYTES && random_below(4);
    in_capsule |= data && command.opcode == NVME_FABRICS;
    command.flags = NVME_FLAGS_SGL;
    command.sgl = (struct nvme_sgl){.length = data_bytes,
                                    .type = in_capsule ? NVME_SGL_IN_CAPSULE : NVME_SGL_TRANSPORT};
    send_pdu(host, queue, &(struct pdu_command){{PDU_COMMAND}, command}, data,
             in_capsule ? data_bytes : 0);
}

static void connect_queue(struct host *host, struct host_queue *queue, uint16_t qid)
{
    *queue = (struct host_queue){wire_open(), {.digests = host->format.digests}};
    send_pdu(host, queue,
             &(struct pdu_initialize){{PDU_IC_REQUEST}, .digests = host->format.digests}, NULL, 0);
    struct nvme_connect_data data = {.cntlid = qid ? host->cntlid : NVME_CNTLID_DYNAMIC,
                                     .subsystem_nqn = SIM_NQN};
    (void)snprintf(data.host_nqn, sizeof(data.host_nqn), "nqn.sim:%u", host->index);
    struct nvme_command command = {
        .opcode = NVME_FABRICS,
        .fabrics_type = NVME_FABRICS_CONNECT,
        .connect = {.qid = qid,
                    .last_entry = HOST_DEPTH,
                    .attributes = random_below(2) * NVME_CONNECT_NO_FLOW_CONTROL}};
    send_command(host, queue, command, &data, sizeof(data));
}

void host_connect(struct host *host)
{
    host->phase = HOST_ADMIN_CONNECT;
    host->format.digests = random_below(4);
    host->extension = random_below(2);
    connect_queue(host, &host->admin, 0);
}

static void continue_handshake(struct host *host, const struct nvme_completion *completion)
{
    if (completion->status)
        violation("step %d of connecting got status %#x", host->phase, completion->status >> 1);
    if (host->phase == HOST_ADMIN_CONNECT)
        host->cntlid = completion->result;
    host->phase += host->phase == HOST_ENABLE && !host->extension ? 2 : 1;
    struct nvme_command enable = {
        .opcode = NVME_FABRICS, .property = {.offset = NVME_PROPERTY_CC, .value = NVME_CC_ENABLE}};
    struct nvme_command extend = {
        .opcode = NVME_ADMIN_SET_FEATURES, .cdw10 = EXTENSION_FEATURE, .cdw11 = EXTENSION_VERSION};
    if (host->phase == HOST_IO_CONNECT)
        connect_queue(host, &host->io, 1);
    else if (host->phase != HOST_READY)
        send_command(host, &host->admin, host->phase == HOST_ENABLE ? enable : extend, NULL, 0);
}

static struct host_command *find_command(struct host *host, uint16_t cid)
{
    for (unsigned i = 0; i < HOST_DEPTH; i++) {
        if (host->commands[i].live && host->commands[i].cid == cid)
            return &host->commands[i];
    }
    violation("the target named command %u, which is not outstanding", cid);
}

static void finish(struct host_command *command, uint16_t status)
{
    command->live = false;
    if ((status & NVME_STATUS_MASK) != (command->doomed ? NVME_LBA_OUT_OF_RANGE : 0))
        violation("a command got status %#x", status);
    if (command->doomed) {
        host_totals.failures++;
    } else if (command->write_number) {
        model_end_write(command->write_number, true);
        host_totals.writes++;
    } else {
        if (command->moved_bytes != command->block_count * world.block_bytes)
            violation("a read was reported before its data");
        model_check_read(command->first_block, command->block_count, command->data,
                         &command->floors);
        host_totals.reads++;
    }
}

static void take_response(struct host *host, const struct nvme_completion *completion)
{
    if (host->phase != HOST_READY) {
        continue_handshake(host, completion);
    } else if (completion->result >> 32 != COALESCED_DW1) {
        finish(find_command(host, completion->cid), completion->status >> 1);
    } else {
        for (uint32_t slots = completion->result; slots; slots &= slots - 1) {
            finish(find_command(host, completion->cid + __builtin_ctz(slots)), completion->status);
            host_totals.coalesced++;
        }
    }
}

static void send_data(struct host *host, struct pdu_transfer pdu)
{
    const struct host_command *command = find_command(host, pdu.cid);
    uint32_t end = pdu.offset + pdu.length;
    for (; pdu.offset < end; pdu.offset += pdu.length) {
        pdu.length =
            random_below(2) ? end - pdu.offset : 4 + 4 * random_below((end - pdu.offset) / 4);
        pdu.common =
            (struct pdu_common){PDU_H2C_DATA, pdu.offset + pdu.length == end ? PDU_LAST : 0};
        send_pdu(host, &host->io, &pdu, command->data + pdu.offset, pdu.length);
    }
}

static void begin_pdu(struct host *host, struct pdu_reader *reader)
{
    const union pdu_header *header = &reader->header;
    if (header->common.type == PDU_RESPONSE) {
        take_response(host, &header->response.completion);
    } else if (header->common.type == PDU_R2T) {
        send_data(host, header->transfer);
    } else if (header->common.type == PDU_C2H_DATA) {
        struct host_command *command = host->arriving = find_command(host, header->transfer.cid);
        if (header->transfer.offset != command->moved_bytes)
            violation("data came out of order");
        reader->sink = command->data + command->moved_bytes;
    } else if (header->common.type != PDU_IC_RESPONSE) {
        violation("the target sent a PDU of type %u", header->common.type);
    }
}

static void receive_on(struct host *host, struct host_queue *queue)
{
    if (!queue->wire)
        return;
    if (queue->wire->target_closed)
        violation("the target closed a healthy connection");
    struct pdu_reader *reader = &queue->reader;
    struct pdu_input input = wire_host_receive(queue->wire);
    enum pdu_event event;
    while ((event = pdu_reader_step(reader, &input)) != PDU_NEEDS_BYTES) {
        if (event == PDU_MALFORMED)
            violation("%s", reader->fault.reason);
        if (event == PDU_HEADER_READ) {
            begin_pdu(host, reader);
        } else if (reader->header.common.type == PDU_C2H_DATA) {
            if (reader->payload_damaged)
                violation("data is torn from its digest");
            host->arriving->moved_bytes += reader->payload_bytes;
            if (reader->header.common.flags & PDU_SUCCESS)
                finish(host->arriving, NVME_SUCCESS);
        }
    }
}

void host_receive(struct host *host)
{
    receive_on(host, &host->admin);
    receive_on(host, &host->io);
}

/* The command's blocks are chosen already. */
static void start(struct host *host, struct host_command *command, bool writing, uint16_t cid,
                  uint8_t tag)
{
    command->live = true;
    command->cid = cid;
    command->moved_bytes = 0;
    command->floors = model_floors;
    command->write_number =
        writing && !command->doomed
            ? model_begin_write(command->first_block, command->block_count, command->data)
            : 0;
    struct nvme_command entry = {.opcode = writing ? NVME_IO_WRITE : NVME_IO_READ,
                                 .cid = cid,
                                 .nsid = 1,
                                 .tenant = host->index + 1,
                                 .tag = tag,
                                 .cdw10 = command->doomed ? SIM_BLOCKS : command->first_block,
                                 .cdw12 = command->block_count - 1};
    send_command(host, &host->io, entry, writing ? command->data : NULL,
                 command->block_count * world.block_bytes);
}

static void submit_one(struct host *host, struct host_command *command, uint16_t cid, uint8_t tag)
{
    command->block_count = 1 + random_below(random_below(4) ? 3 : MAX_IO_BLOCKS);
    command->first_block = random_below(SIM_BLOCKS - command->block_count + 1);
    command->doomed = !random_below(20);
    start(host, command, random_below(2), cid, tag);
}

void host_read(struct host *host, unsigned count, uint32_t block_count)
{
    for (unsigned i = 0; i < count; i++) {
        host->commands[i].first_block = 0;
        host->commands[i].block_count = block_count;
        host->commands[i].doomed = false;
        start(host, &host->commands[i], false, FIRST_UNWINDOWED_CID + i, 0);
    }
}

static bool window_is_free(const struct host *host, unsigned window)
{
    for (unsigned i = 0; i < HOST_DEPTH; i++) {
        if (host->commands[i].live && host->commands[i].cid / WINDOW_SLOTS == window)
            return false;
    }
    return true;
}

void host_submit(struct host *host)
{
    unsigned window = random_below(WINDOW_COUNT), size = 1 + random_below(6), slot = 0;
    bool windowed = host->extension && window_is_free(host, window) && random_below(4);
    /* A window may lack its drain: by whim, or because the queue fills first. */
    bool drains = random_below(8);
    for (unsigned i = 0; host->phase == HOST_READY && i < HOST_DEPTH && slot < size; i++) {
        if (host->commands[i].live)
            continue;
        uint8_t tag = TAG_VALID | random_below(2) * TAG_LATENCY;
        if (windowed)
            tag |= TAG_WINDOWED | (drains && slot == size - 1 ? TAG_DRAIN : 0);
        submit_one(host, &host->commands[i],
                   windowed ? window * WINDOW_SLOTS + slot : FIRST_UNWINDOWED_CID + i, tag);
        slot++;
    }
}

bool host_idle(const struct host *host)
{
    for (unsigned i = 0; i < HOST_DEPTH; i++) {
        if (host->commands[i].live)
            return false;
    }
    return host->phase == HOST_READY;
}

void host_disconnect(struct host *host, bool partly)
{
    if (host->left_open)
        wire_close(host->left_open);
    struct wire *wires[] = {host->admin.wire, host->io.wire, NULL};
    host->left_open = wires[partly && host->io.wire ? random_below(ARRAY_LENGTH(wires)) : 2];
    for (unsigned i = 0; i < 2; i++) {
        if (wires[i] && wires[i] != host->left_open)
            wire_close(wires[i]);
    }
    host->admin.wire = host->io.wire = NULL;
    for (unsigned i = 0; i < HOST_DEPTH; i++) {
        struct host_command *command = &host->commands[i];
        if (command->live && command->write_number) {
            model_end_write(command->write_number, false);
            host_totals.abandoned++;
        }
        command->live = false;
    }
}
