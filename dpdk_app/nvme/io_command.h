/* The NVM command set. A command is one operation over a series of extents. */
#pragma once

#include "dpdk_app/io/request.h"

uint16_t io_command_parse(struct request *request);
bool io_command_supported(uint8_t opcode);

/* Turns a request into a flush of every namespace of its controller. */
void io_command_flush_all(struct request *request);

/* Checks extents that came as data, all before any is acted on. */
uint16_t io_command_check_extents(const struct request *request);

/* Loads the next extent; false when there is none. */
bool io_command_next_extent(struct request *request);

/* The status for a backend's negative errno. */
uint16_t io_command_status(const struct backend_io *io, int error);
