/* How tenants share the target's connections. Control core only. docs/reference/limits.md has the
 * rules. */
#pragma once

#include "dpdk_app/nvme/controller.h"

/* A host has this long from its first packet until its Connect has succeeded. */
#define HANDSHAKE_TIMEOUT_NS (30 * NS_PER_SECOND)

/* MAX_CONNECTIONS, or fewer if the limit on open files is low. */
unsigned quota_capacity(void);

/* Whether the tenant may have this queue too. If not, that is logged, and noted in the queue. */
bool quota_admits(const struct tenant *tenant, struct nvme_queue *queue);
/* These two count only a tenant's queues, and of those only the ones that are connections. */
void quota_take(struct tenant *tenant, const struct nvme_queue *queue);
void quota_give_back(struct tenant *tenant, const struct nvme_queue *queue);

/* The I/O queues to allot. They count as taken while the host may be connecting them. */
unsigned quota_promise_queues(struct controller *controller, unsigned asked_count);
