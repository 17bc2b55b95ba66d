/*
 * Authentication Send and Receive. Until a queue passes, its Connect is only put by: it has no
 * controller, no core and no place in any list, so it can hold nothing of a tenant's.
 */
#pragma once

#include "dpdk_app/nvme/controller.h"

/* Keeps the request's Connect, to be made as controller `cntlid`. False without memory. */
bool authentication_begin(const struct request *connect, uint16_t cntlid);
/* The fingerprint of the key that the queue proved, before it connected; or 0. */
uint64_t authentication_proof(const struct nvme_queue *queue);
/* For a closed queue. */
void authentication_end(struct nvme_queue *queue);

/* Makes a Connect, which may be one that was put by. Returns its status. */
int connect_queue(struct request *request);
