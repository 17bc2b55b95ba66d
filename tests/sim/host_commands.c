/* The I/O commands that a host chooses, and what it holds each result to. */
#include <errno.h>
#include <string.h>

#include "tests/sim/caps.h"
#include "tests/sim/host.h"

static bool moves_blocks(const struct host_command *command)
{
    return command->opcode == NVME_IO_READ || command->opcode == NVME_IO_WRITE;
}

static uint16_t due_status(const struct host_command *command)
{
    if (command->doomed)
        return NVME_LBA_OUT_OF_RANGE | NVME_DO_NOT_RETRY;
    switch (-command->entry->backend_error) {
    case 0:
        return NVME_SUCCESS;
    case ENOSPC:
    case EDQUOT:
        return NVME_CAPACITY_EXCEEDED | NVME_DO_NOT_RETRY;
    case EROFS:
        return NVME_WRITE_PROTECTED | NVME_DO_NOT_RETRY;
    case ENOMEM:
        return NVME_INTERNAL_ERROR;
    default:
        return command->opcode == NVME_IO_READ ? NVME_UNRECOVERED_READ_ERROR : NVME_WRITE_FAULT;
    }
}

static void check_success(const struct host_command *command)
{
    /* These controls are for the check of reads, which that of durability would forestall. */
    bool checks_durability = sabotage != SABOTAGE_BLIND && sabotage != SABOTAGE_FORGETFUL;
    if (command->opcode == NVME_IO_READ) {
        if (command->moved_bytes != command->block_count * world.block_bytes)
            violation("a read was reported before its data");
        model_check_read(command->first_block, command->block_count, command->data,
                         &command->floors);
        host_totals.reads++;
    } else if (command->opcode == NVME_IO_FLUSH) {
        if (checks_durability)
            model_check_flush(&command->floors);
        host_totals.flushes++;
    } else {
        if (command->fua && checks_durability)
            model_check_fua(command->write_number);
        ++*(command->opcode == NVME_IO_WRITE ? &host_totals.writes : &host_totals.zeroings);
    }
}

void host_finish_command(const struct host *host, struct host_command *command, uint16_t status)
{
    command->live = false;
    command->entry->over = true;
    if (command->write_number)
        model_end_write(command->write_number, !status);
    if (status == NVME_ABORTED_QUEUE_DELETED && host_is_resetting(host))
        return;
    if (status == NVME_PATH_INACCESSIBLE && command->entry->submitted_ns <= world.away_until_ns) {
        host_totals.sent_elsewhere++;
        return;
    }
    if (status != due_status(command))
        violation("a command got status %#x, not %#x", status, due_status(command));
    if (command->doomed) {
        host_totals.refusals++;
        return;
    }
    caps_note_served(host->index, command->entry->submitted_ns,
                     moves_blocks(command) ? command->block_count * world.block_bytes
                                           : DATALESS_COMMAND_BYTES);
    if (status)
        host_totals.backend_errors++;
    else
        check_success(command);
}

void host_abandon_commands(struct host *host, bool settled)
{
    for (unsigned i = 0; i < HOST_DEPTH; i++) {
        struct host_command *command = &host->commands[i];
        if (!command->live)
            continue;
        command->live = false;
        command->entry->over = settled;
        if (command->write_number) {
            model_end_write(command->write_number, false);
            host_totals.abandoned++;
        }
    }
}

/* In two ranges, the later one first. Returns the list's bytes. */
static uint32_t list_ranges(struct host_command *command, struct nvme_command *entry)
{
    uint32_t head_count = random_below(command->block_count + 1);
    struct nvme_dsm_range ranges[] = {
        {0, command->block_count - head_count, entry->first_block + head_count},
        {0, head_count, entry->first_block}};
    memcpy(command->data, ranges, sizeof(ranges));
    entry->cdw10 = ARRAY_LENGTH(ranges) - 1;
    entry->cdw11 = NVME_DSM_DEALLOCATE;
    entry->cdw12 = 0;
    return sizeof(ranges);
}

/* The command's operation and blocks are chosen already. */
static void start(struct host *host, struct host_command *command, uint16_t cid, uint8_t tag)
{
    uint8_t opcode = command->opcode;
    command->live = true;
    command->cid = cid;
    command->moved_bytes = command->write_number = 0;
    command->floors = model_floors;
    if (opcode != NVME_IO_READ && opcode != NVME_IO_FLUSH && !command->doomed)
        command->write_number = model_begin_write(command->first_block, command->block_count,
                                                  opcode == NVME_IO_WRITE ? command->data : NULL);
    struct nvme_command entry = {
        .opcode = opcode,
        .cid = cid,
        .nsid = opcode == NVME_IO_FLUSH && random_below(2) ? NVME_NSID_ALL : 1,
        .tenant = host->index + 1,
        .tag = tag,
        .cdw10 = command->doomed ? SIM_BLOCKS : command->first_block,
        .cdw12 = (command->block_count - 1) | (command->fua ? NVME_CDW12_FUA : 0)};
    command->entry = ledger_add(&entry);
    uint32_t data_bytes = moves_blocks(command) ? command->block_count * world.block_bytes : 0;
    if (opcode == NVME_IO_DATASET_MANAGEMENT)
        data_bytes = list_ranges(command, &entry);
    bool sends = nvme_data_direction(&entry) == NVME_DATA_TO_CONTROLLER;
    host_send_command(host, &host->io, entry, sends ? command->data : NULL, data_bytes);
}

static void choose(struct host_command *command)
{
    static const uint8_t common[] = {NVME_IO_READ, NVME_IO_WRITE};
    static const uint8_t rare[] = {NVME_IO_FLUSH, NVME_IO_WRITE_ZEROES, NVME_IO_DATASET_MANAGEMENT};
    uint8_t opcode = command->opcode = random_below(8) ? common[random_below(ARRAY_LENGTH(common))]
                                                       : rare[random_below(ARRAY_LENGTH(rare))];
    command->fua = (opcode == NVME_IO_WRITE || opcode == NVME_IO_WRITE_ZEROES) && !random_below(6);
    command->block_count = 1 + random_below(random_below(4) ? 3 : MAX_IO_BLOCKS);
    command->first_block = random_below(SIM_BLOCKS - command->block_count + 1);
    command->doomed = opcode != NVME_IO_FLUSH && !random_below(20);
}

void host_read(struct host *host, unsigned count, uint32_t block_count)
{
    for (unsigned i = 0; i < count; i++) {
        struct host_command *command = &host->commands[i];
        command->opcode = NVME_IO_READ;
        command->first_block = 0;
        command->block_count = block_count;
        command->doomed = command->fua = false;
        start(host, command, FIRST_UNWINDOWED_CID + i, 0);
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
        choose(&host->commands[i]);
        start(host, &host->commands[i],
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
