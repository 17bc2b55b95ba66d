#include "dpdk_app/control/persistence.h"

#include "dpdk_app/control/operation.h"
#include "dpdk_app/control/removal.h"
#include "dpdk_app/nvme/reservation_file.h"

struct loading {
    struct operation operation;
    struct background_job job;
    struct namespace_entry *entry;
    struct reservation_state state;
};

static void load(struct background_job *job)
{
    struct loading *loading = CONTAINER_OF(job, struct loading, job);
    (void)reservation_file_read(loading->entry->reservations.path, &loading->state,
                                &loading->operation.why);
}

static void loaded(struct background_job *job)
{
    struct loading *loading = CONTAINER_OF(job, struct loading, job);
    struct namespace_entry *entry = loading->entry;
    entry->reservations.is_being_read = false;
    if (!loading->operation.why.code)
        reservations_adopt(entry, &loading->state);
    else if (namespace_of_volume(entry->volume) == entry)
        remove_namespace(entry->subsystem, entry);
    operation_finish(&loading->operation);
}

void persistence_load(struct namespace_entry *entry)
{
    const char *name = entry->volume->name;
    struct loading *loading =
        entry->reservations.is_unknown
            ? operation_begin(sizeof(*loading), NULL, name,
                              "the reservations of volume \"%s\" to be read", name)
            : NULL;
    if (!loading)
        return;
    entry->reservations.is_being_read = true;
    loading->entry = entry;
    loading->job = (struct background_job){load, loaded};
    background_start(&loading->job);
}
