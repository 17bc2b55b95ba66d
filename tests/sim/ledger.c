#include "tests/sim/ledger.h"

#include "tests/sim/model.h"
#include <errno.h>

enum { MAX_ENTRIES = 1 << 16 };

static struct ledger_entry entries[MAX_ENTRIES];
static uint32_t entry_count;

static struct ledger_entry *entry_of(const struct backend_io *io)
{
    return &entries[CONTAINER_OF(io, struct request, io)->command.cdw14];
}

static void check_not_over(const struct backend_io *io)
{
    if (entry_of(io)->over)
        violation("a command still ran after its completion, or after a reset had ended");
}

static void note_finished(const struct backend_io *io, int error)
{
    check_not_over(io);
    if (error && error != -EREMOTE)
        entry_of(io)->backend_error = error;
    if (io->operation == IO_FLUSH) {
        if (!error && sabotage != SABOTAGE_NO_FLUSH)
            model_note_durable(0, SIM_BLOCKS);
    } else if (io->operation != IO_READ) {
        uint32_t first_block = io->offset / world.block_bytes;
        uint32_t block_count = io->done_bytes / world.block_bytes;
        model_note_stored(first_block, block_count);
        if (io->durable && sabotage != SABOTAGE_NO_FUA)
            model_note_durable(first_block, block_count);
    }
}

void ledger_open(void)
{
    entry_count = 0;
    disk_observer = (struct disk_observer){check_not_over, note_finished};
}

struct ledger_entry *ledger_add(struct nvme_command *command)
{
    if (entry_count == MAX_ENTRIES)
        violation("the ledger is full");
    command->cdw14 = entry_count;
    entries[entry_count] = (struct ledger_entry){world.now_ns};
    return &entries[entry_count++];
}
