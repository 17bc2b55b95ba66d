/* What the programs behind `laneway perf`, `cp` and `attach` share. Each takes its job as JSON. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdnoreturn.h>

#include "common/util.h"
#include "laneway.h"

PRINTF_LIKE(1) noreturn void die(const char *format, ...);
void *allocate(size_t count, size_t item_bytes);

void unpack(json_t *object, const char *format, ...);
/* Prints it on one line, and frees it. */
void print_json(json_t *object);

enum laneway_lane lane_named(const char *name);

/* `connection` has url, and may have hostnqn, lane, path, stock, digests and window_size. */
struct laneway *open_session(json_t *connection, unsigned queue_depth, unsigned slice_bytes,
                             struct laneway_info *info);

/* The connection's own settings are added to those options. */
struct laneway *open_session_with(json_t *connection, struct laneway_options options,
                                  struct laneway_info *info);

/* Runs the one request that has been taken. */
void run_request(struct laneway *session);

/* Each ends the program if it finds a filesystem, a partition table or the like. */
void refuse_if_formatted(struct laneway *session, const struct laneway_info *info);
void refuse_if_file_formatted(int fd, const char *name);

/* Only in laneway-load-port. */
void transport_start(json_t *description);
