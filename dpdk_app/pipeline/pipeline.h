/* An instance of the lowered P4 program: its tables and registers. One core uses each. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { P4_MAX_VALUES = 8, P4_DROP = -1 };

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
    unsigned action_count;
    const struct p4_action_info *actions;
};

/* Registers and counters are both arrays. */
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
} p4_program;

/* Unused values are zero. */
struct p4_entry {
    uint64_t key[P4_MAX_VALUES];
    unsigned action;
    uint64_t arguments[P4_MAX_VALUES];
};

struct p4_pipeline {
    struct p4_table *tables;
    uint64_t *arrays[];
};

/* Rewritten in place. A program that adds headers needs room for them before `start`. */
struct p4_frame {
    uint8_t *start, *end;
};

struct p4_pipeline *p4_pipeline_create(void);
void p4_pipeline_destroy(struct p4_pipeline *pipeline);

/* Returns the output port, or P4_DROP. A frame that ends inside a header is dropped. */
int64_t p4_run(struct p4_pipeline *pipeline, uint32_t input_port, struct p4_frame *frame);

/* Each gives a position in p4_program, or -1. */
int p4_find_table(const char *name);
int p4_find_action(unsigned table, const char *name);
int p4_find_array(const char *name);

/* Adds or replaces an entry. False if the table is full. */
bool p4_table_set(struct p4_pipeline *pipeline, unsigned table, const struct p4_entry *entry);
/* False if there was no such entry. */
bool p4_table_delete(struct p4_pipeline *pipeline, unsigned table, const uint64_t *key);
/* Start `cursor` at 0. NULL after the last entry. */
const struct p4_entry *p4_table_next(const struct p4_pipeline *pipeline, unsigned table,
                                     uint32_t *cursor);
