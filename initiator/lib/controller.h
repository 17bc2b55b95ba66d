/* Brings a controller up, finds the namespace, and opens I/O queues. All of it blocks. */
#pragma once

#include "initiator/lib/queue.h"

struct controller {
    struct queue_settings settings;
    const uint8_t *token; /* on the shared path, it stands for the host */
    const uint8_t *session_id;
    uint32_t keep_alive_ms; /* asked for, and then as the target keeps it */
    bool fences;            /* it has ended its session's earlier controllers */
    bool has_write_cache, fuses, reports_ana;
    bool is_laneway;
    uint32_t ana_group_count;
    uint8_t boot_id[16]; /* of the target's machine, or zeroes */
    struct queue *admin;
    char subsystem_nqn[NVME_NQN_FIELD_BYTES];
    uint16_t cntlid;
    uint32_t max_queue_entries;
    uint32_t max_transfer_bytes, capsule_data_bytes;
    uint16_t optional_commands; /* ONCS */
    uint8_t tenant;             /* 0 while the extension is off */
    enum lane tenant_lane;
};

struct namespace_info {
    uint32_t nsid;
    unsigned block_shift;
    uint64_t block_count;
    bool read_only;
    bool is_uncached, has_one_owner; /* as laneway says */
    uint32_t ana_group;
    uint8_t uuid[16], nguid[16]; /* zeroes if unknown */
};

/* `settings` must be set. Close the controller whether or not this succeeds. */
bool controller_open(struct controller *controller, const char *subsystem_nqn, bool use_extension);
/* Asks for a shutdown, which flushes, unless the target has failed. */
void controller_close(struct controller *controller, bool orderly);

bool controller_authenticate(const struct controller *controller, struct queue *queue);

/* Runs an admin command. `what` names it in a failure. */
bool controller_admin(struct controller *controller, const char *what, struct nvme_command entry,
                      void *data, uint32_t data_bytes, uint64_t *result);

/* An `nsid` of 0 means the only one. */
bool controller_find_namespace(struct controller *controller, uint32_t nsid,
                               struct namespace_info *info);

/* Fails with -EREMOTE if the controller says that it cannot reach the namespace. */
bool controller_check_path(struct controller *controller, const struct namespace_info *info);

/* Returns how many were allotted, or 0 on failure. */
unsigned controller_ask_for_queues(struct controller *controller, unsigned count);
struct queue *controller_open_queue(struct controller *controller, uint16_t qid, unsigned depth);

/* Finds the one NQN in the discovery log that ends in ":NAME". */
bool discovery_resolve(const struct queue_settings *settings, char nqn[NVME_NQN_FIELD_BYTES]);
/* Adds the addresses that the discovery log gives for a subsystem, as far as it can be read. */
void discovery_add_places(const struct queue_settings *settings, const char *nqn,
                          struct places *places);
