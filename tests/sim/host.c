/* A host's connections: their handshakes, resets and ends, and the PDUs on them. */
#include "tests/sim/host.h"

#include <string.h>

#include "tests/sim/caps.h"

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

void host_send_command(const struct host *host, const struct host_queue *queue,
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
    host_send_command(host, queue, command, &data, sizeof(data));
}

static void enter_phase(struct host *host, enum host_phase phase)
{
    struct nvme_command command = {.opcode = NVME_FABRICS, .property.offset = NVME_PROPERTY_CC};
    switch (host->phase = phase) {
    case HOST_ADMIN_CONNECT:
        connect_queue(host, &host->admin, 0);
        return;
    case HOST_IO_CONNECT:
        connect_queue(host, &host->io, 1);
        return;
    case HOST_READY:
        return;
    case HOST_ENABLE:
        command.property.value = NVME_CC_ENABLE;
        break;
    case HOST_EXTENSION:
        command = (struct nvme_command){.opcode = NVME_ADMIN_SET_FEATURES,
                                        .cdw10 = EXTENSION_FEATURE,
                                        .cdw11 = EXTENSION_VERSION};
        break;
    case HOST_DISABLE:
        break;
    case HOST_AWAIT_RESET:
        command.fabrics_type = NVME_FABRICS_PROPERTY_GET;
        command.property.offset = NVME_PROPERTY_CSTS;
        break;
    }
    host_send_command(host, &host->admin, command, NULL, 0);
}

void host_connect(struct host *host)
{
    host->format.digests = random_below(4);
    host->extension = random_below(2);
    caps_note_connect(host->index);
    enter_phase(host, HOST_ADMIN_CONNECT);
}

void host_reset_controller(struct host *host)
{
    if (host->phase == HOST_READY)
        enter_phase(host, HOST_DISABLE);
}

static void let_go(struct wire *wire)
{
    bool abortive = !random_below(3);
    (abortive ? wire_reset : wire_close)(wire);
    host_totals.connection_resets += abortive;
}

static void finish_reset(struct host *host)
{
    host_abandon_commands(host, true);
    let_go(host->io.wire);
    host->io.wire = NULL;
    host->extension = random_below(2);
    host_totals.controller_resets++;
    enter_phase(host, HOST_ENABLE);
}

static void continue_handshake(struct host *host, const struct nvme_completion *completion)
{
    if (completion->status)
        violation("step %d of connecting got status %#x", host->phase, completion->status >> 1);
    if (host->phase == HOST_ADMIN_CONNECT)
        host->cntlid = completion->result;
    if (host->phase != HOST_AWAIT_RESET)
        enter_phase(host, host->phase + (host->phase == HOST_ENABLE && !host->extension ? 2 : 1));
    else if ((completion->result & NVME_CSTS_READY) && sabotage != SABOTAGE_HASTY)
        enter_phase(host, HOST_AWAIT_RESET);
    else
        finish_reset(host);
}

static struct host_command *find_command(struct host *host, uint16_t cid)
{
    for (unsigned i = 0; i < HOST_DEPTH; i++) {
        if (host->commands[i].live && host->commands[i].cid == cid)
            return &host->commands[i];
    }
    violation("the target named command %u, which is not outstanding", cid);
}

static void take_response(struct host *host, const struct host_queue *queue)
{
    const struct nvme_completion *completion = &queue->reader.header.response.completion;
    if (queue == &host->admin || host->phase == HOST_IO_CONNECT) {
        continue_handshake(host, completion);
    } else if (completion->result >> 32 != COALESCED_DW1) {
        host_finish_command(host, find_command(host, completion->cid), completion->status >> 1);
    } else {
        for (uint32_t slots = completion->result; slots; slots &= slots - 1) {
            host_finish_command(host, find_command(host, completion->cid + __builtin_ctz(slots)),
                                completion->status);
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

static void begin_pdu(struct host *host, struct host_queue *queue)
{
    struct pdu_reader *reader = &queue->reader;
    const union pdu_header *header = &reader->header;
    if (header->common.type == PDU_RESPONSE) {
        take_response(host, queue);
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
    if (queue->wire->target_closed && !(queue == &host->io && host_is_resetting(host)))
        violation("the target closed a healthy connection");
    struct pdu_reader *reader = &queue->reader;
    struct pdu_input input = wire_host_receive(queue->wire);
    enum pdu_event event;
    while ((event = pdu_reader_step(reader, &input)) != PDU_NEEDS_BYTES) {
        if (event == PDU_MALFORMED)
            violation("%s", reader->fault.reason);
        if (event == PDU_HEADER_READ) {
            begin_pdu(host, queue);
        } else if (reader->header.common.type == PDU_C2H_DATA) {
            if (reader->payload_damaged)
                violation("data is torn from its digest");
            host->arriving->moved_bytes += reader->payload_bytes;
            if (reader->header.common.flags & PDU_SUCCESS)
                host_finish_command(host, host->arriving, NVME_SUCCESS);
        }
    }
}

void host_receive(struct host *host)
{
    receive_on(host, &host->admin);
    receive_on(host, &host->io);
}

void host_disconnect(struct host *host, bool partly)
{
    if (host->left_open)
        let_go(host->left_open);
    struct wire *wires[] = {host->admin.wire, host->io.wire, NULL};
    host->left_open = wires[partly && host->io.wire ? random_below(ARRAY_LENGTH(wires)) : 2];
    for (unsigned i = 0; i < 2; i++) {
        if (wires[i] && wires[i] != host->left_open)
            let_go(wires[i]);
    }
    host->admin.wire = host->io.wire = NULL;
    host_abandon_commands(host, false);
}
