/* What each opcode means. commands.c has the tables; these are their entries' parts. */
#pragma once

#include "dpdk_app/nvme/controller.h"

/* Gives a request its kind, and parses it. Returns a status. */
uint16_t command_parse(struct request *request);
/* The same, where only the NVM command set can come. */
uint16_t command_parse_io(struct request *request);

/* By opcode. An entry without `parse` is not supported. */
extern const struct command_kind io_commands[UINT8_MAX + 1], admin_commands[UINT8_MAX + 1];

static inline uint16_t status_before_connect(const struct nvme_queue *queue)
{
    return REFUSE(queue->authentication ? NVME_AUTHENTICATION_REQUIRED
                                        : NVME_COMMAND_SEQUENCE_ERROR);
}

typedef uint16_t command_parse_fn(struct request *request);
typedef int command_execute_fn(struct request *request);

/* io_command.c */
command_parse_fn parse_flush, parse_block_range, parse_dataset_management, parse_reservation;
uint16_t check_discarded_ranges(const struct request *request);
bool next_discarded_range(struct request *request);
bool next_flushed_namespace(struct request *request);

/* reservations.c */
command_execute_fn reservation_execute;

/* connect.c, properties.c and authentication.c */
command_parse_fn parse_connect, parse_property, parse_authentication;
command_execute_fn connect_execute, property_get, property_set, authentication_send,
    authentication_receive;

/* admin.c, and a file for each of the larger ones */
command_parse_fn parse_admin;
command_execute_fn keep_alive_execute, event_request_execute, abort_execute, identify_execute,
    log_page_execute, features_set, features_get;
