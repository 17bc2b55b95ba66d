/*
 * Authentication Send and Receive. Until a queue passes, its Connect is only put by: it has no
 * controller, no core and no place in any list, so a stranger can hold nothing of a tenant's.
 */
#pragma once

#include "dpdk_app/nvme/controller.h"

/* Keeps the request's Connect, to be made as controller `cntlid`. False without memory. */
bool authentication_begin(const struct request *connect, uint16_t cntlid);
/* Whether the queue has proved that it has this key. */
bool authentication_proved(const struct nvme_queue *queue, const struct named_key *key);
uint16_t authentication_parse(struct request *request);
/* For a closed queue. */
void authentication_end(struct nvme_queue *queue);
