/*
 * The command core. Parsing looks only at the submission entry: it sets `data_bytes` and either a
 * handler or backend I/O, or returns the status to fail with. The work runs once the data is in.
 */
#pragma once

#include "dpdk_app/nvme/controller.h"

uint16_t command_parse(struct request *request);

static inline uint16_t status_before_connect(const struct nvme_queue *queue)
{
    return REFUSE(queue->authentication ? NVME_AUTHENTICATION_REQUIRED
                                        : NVME_COMMAND_SEQUENCE_ERROR);
}

uint16_t fabrics_parse(struct request *request);
/* A Connect's handler. It runs again when the queue has authenticated. */
int fabrics_connect(struct request *request);
uint16_t admin_parse(struct request *request);

/* Admin handlers. `data` is `data_bytes` long, and theirs to fill whole. */
int identify_execute(struct request *request);
int log_page_execute(struct request *request);
int features_set(struct request *request);
int features_get(struct request *request);

bool admin_supports(uint8_t opcode);
