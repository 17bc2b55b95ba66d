/* An instance of the lowered P4 program: its tables, registers and meters, for one core. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { P4_MAX_VALUES = 8, P4_MAX_BITS = 64, P4_DROP = -1 };

struct p4_fields {
    unsigned count;
    struct {
        const char *name;
        unsigned bits;
    } items[P4_MAX_VALUES];
};

struct p4_action_info {
    const char *name;
    bool in_entries; /* or only as the default */
    struct p4_fields parameters;
};

struct p4_table_info {
    const char *name;
    uint32_t size;
    struct p4_fields keys;
    bool has_prefix; /* the last key is one, and its length follows it in an entry's key */
    unsigned action_count;
    const struct p4_action_info *actions;
};

/* Registers, counters and meters come in arrays. */
struct p4_array_info {
    const char *name;
    uint32_t size;
    uint64_t first_value;
};

extern const struct p4_program {
    unsigned table_count;
    const struct p4_table_info *tables;
    unsigned array_count;
    const struct p4_array_info *arrays;
    unsigned meter_count;
    const struct p4_array_info *meters;
} p4_program;

/* Each value fits its field, and unused ones are zero. */
struct p4_entry {
    uint64_t key[P4_MAX_VALUES];
    unsigned action;
    uint64_t arguments[P4_MAX_VALUES];
    int64_t cookie; /* the controller's, to know its own entries by */
};

/* RFC 2698's two rates and bursts, in the meter's unit. */
struct p4_rates {
    uint64_t committed_per_s, committed_burst, peak_per_s, peak_burst;
};

struct p4_pipeline {
    struct p4_table *tables;
    struct p4_meter **meters;
    bool owns_meters;
    uint64_t *arrays[];
};

/* Rewritten in place. A program that adds headers needs room for them before `start`. */
struct p4_frame {
    uint8_t *start, *end;
    unsigned queue; /* the priority that the program gave it: higher goes first */
};

/* It shares the meters of `meter_lender`, if that is not NULL, which must outlast its last frame.
 */
struct p4_pipeline *p4_pipeline_create(const struct p4_pipeline *meter_lender);
void p4_pipeline_destroy(struct p4_pipeline *pipeline);

/* Returns the output port, or P4_DROP. A frame that ends inside a header is dropped. */
int64_t p4_run(struct p4_pipeline *pipeline, uint32_t input_port, struct p4_frame *frame);

/* Each gives a position in p4_program, or -1. */
int p4_find_table(const char *name);
int p4_find_action(unsigned table, const char *name);
int p4_find_array(const char *name);
int p4_find_meter(const char *name);

/* Adds or replaces an entry. False if the table is full. */
bool p4_table_set(struct p4_pipeline *pipeline, unsigned table, const struct p4_entry *entry);
/* False if there was no such entry. */
bool p4_table_delete(struct p4_pipeline *pipeline, unsigned table, const uint64_t *key);
/* Start `cursor` at 0. NULL after the last entry. */
const struct p4_entry *p4_table_next(const struct p4_pipeline *pipeline, unsigned table,
                                     uint32_t *cursor);

/* Fills the buckets. Rates of zero take the limit away. False if the rates are not usable. */
bool p4_meter_set(struct p4_pipeline *pipeline, unsigned meter, uint32_t index,
                  struct p4_rates rates);
struct p4_rates p4_meter_rates(const struct p4_pipeline *pipeline, unsigned meter, uint32_t index);
