#include <errno.h>
#include <string.h>

#include "common/nvme_pages.h"
#include "initiator/lib/controller.h"

enum { ENTRIES_PER_READ = 4, MAX_ENTRIES = 65536, MAX_ATTEMPTS = 10 };

struct search {
    const char *name;
    char found[NVME_NQN_FIELD_BYTES];
    char other[NVME_NQN_FIELD_BYTES]; /* a second match */
    struct places *places;            /* if set, the name is an NQN, and these get its addresses */
};

static bool read_log(struct controller *controller, size_t offset, void *data, uint32_t bytes)
{
    struct nvme_command entry = {.opcode = NVME_ADMIN_GET_LOG_PAGE,
                                 .cdw10 = (bytes / 4 - 1) << 16 | NVME_LOG_DISCOVERY,
                                 .cdw12 = offset};
    return controller_admin(controller, "the discovery log", entry, data, bytes, NULL);
}

/* The field is at least as long, and is padded with spaces. */
static void copy_field(char *text, size_t capacity, const char *field)
{
    (void)snprintf(text, capacity, "%.*s", (int)capacity - 1, field);
    text[strcspn(text, " ")] = '\0';
}

static void consider(struct search *search, struct nvme_discovery_entry *entry)
{
    entry->subnqn[NVME_NQN_MAX_BYTES] = '\0';
    if (search->places && entry->trtype == NVME_TRANSPORT_TCP &&
        strcmp(entry->subnqn, search->name) == 0) {
        struct place place;
        copy_field(place.host, sizeof(place.host), entry->traddr);
        copy_field(place.service, sizeof(place.service), entry->trsvcid);
        places_add(search->places, &place);
    }
    const char *colon = strrchr(entry->subnqn, ':');
    /* A subsystem has an entry for each of its listeners. */
    if (entry->subtype == NVME_SUBTYPE_NVM && colon && strcmp(colon + 1, search->name) == 0 &&
        strcmp(entry->subnqn, search->found) != 0)
        memcpy(search->found[0] ? search->other : search->found, entry->subnqn,
               strlen(entry->subnqn) + 1);
}

static bool search_log(struct controller *controller, struct search *search)
{
    struct nvme_discovery_header before, after;
    struct nvme_discovery_entry entries[ENTRIES_PER_READ];
    for (unsigned attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        search->found[0] = search->other[0] = '\0';
        if (!read_log(controller, 0, &before, sizeof(before)))
            return false;
        size_t total = MIN(before.numrec, MAX_ENTRIES);
        for (size_t first = 0; first < total; first += ENTRIES_PER_READ) {
            size_t count = MIN(ENTRIES_PER_READ, total - first);
            if (!read_log(controller, sizeof(before) + first * sizeof(*entries), entries,
                          count * sizeof(*entries)))
                return false;
            for (size_t i = 0; i < count; i++)
                consider(search, &entries[i]);
        }
        if (!read_log(controller, 0, &after, sizeof(after)))
            return false;
        if (after.genctr == before.genctr)
            return true;
    }
    return FAIL(controller->settings.why, -EAGAIN, "the discovery log keeps changing");
}

bool discovery_resolve(const struct queue_settings *settings, char nqn[NVME_NQN_FIELD_BYTES])
{
    const struct address *address = settings->address;
    struct controller controller = {.settings = *settings};
    /* Discovery shows no snapshots. One's NQN is its volume's, with the part from "@" on. */
    char name[NVME_NQN_FIELD_BYTES];
    const char *snapshot = strchrnul(address->name, '@');
    (void)snprintf(name, sizeof(name), "%.*s", (int)(snapshot - address->name), address->name);
    struct search search = {.name = address->name};
    bool searched =
        controller_open(&controller, NVME_DISCOVERY_NQN, false) && search_log(&controller, &search);
    if (searched && !search.found[0] && *snapshot) {
        search.name = name;
        searched = search_log(&controller, &search);
        if (search.found[0])
            strncat(search.found, snapshot, NVME_NQN_MAX_BYTES - strlen(search.found));
    }
    controller_close(&controller, false);
    if (!searched)
        return false;
    if (!search.found[0])
        return FAIL(settings->why, -ENOENT,
                    "the target shows host %s no volume named \"%s\"; check the name, that the "
                    "volume lists a tenant with this host NQN, and that the host has its proof: a "
                    "key such as psk_file, an address or a user",
                    address->host_nqn, address->name);
    if (search.other[0])
        return FAIL(settings->why, -EINVAL, "\"%s\" matches both %s and %s; use the whole NQN",
                    address->name, search.found, search.other);
    memcpy(nqn, search.found, NVME_NQN_FIELD_BYTES);
    return true;
}

void discovery_add_places(const struct queue_settings *settings, const char *nqn,
                          struct places *places)
{
    struct failure ignored;
    struct controller controller = {.settings = *settings};
    controller.settings.why = &ignored;
    if (controller_open(&controller, NVME_DISCOVERY_NQN, false))
        (void)search_log(&controller, &(struct search){nqn, .places = places});
    controller_close(&controller, false);
}
