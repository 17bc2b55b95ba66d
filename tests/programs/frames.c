/*
 * Runs the lowered P4 program on what standard input says, a line at a time:
 *     entry TABLE ACTION KEY... [PREFIX_LENGTH] [ARGUMENT]...
 *     meter METER INDEX RATE BURST PEAK_RATE PEAK_BURST
 *     frame PORT HEX                         prints the port and the frame, or "drop"
 */
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/pipeline/pipeline.h"
#include "ports/eal.h"

enum { HEADROOM_BYTES = 128 };

static char *next_word(void)
{
    return strtok(NULL, " \n");
}

static uint64_t next_number(void)
{
    const char *word = next_word();
    return word ? strtoull(word, NULL, 10) : 0;
}

static bool set_entry(struct p4_pipeline *pipeline)
{
    int table = p4_find_table(next_word());
    const struct p4_table_info *info = &p4_program.tables[table];
    struct p4_entry entry = {.action = p4_find_action(table, next_word())};
    for (unsigned i = 0; i < info->keys.count + info->has_prefix; i++)
        entry.key[i] = next_number();
    for (unsigned i = 0; i < P4_MAX_VALUES; i++)
        entry.arguments[i] = next_number();
    return p4_table_set(pipeline, table, &entry);
}

static bool set_meter(struct p4_pipeline *pipeline)
{
    int meter = p4_find_meter(next_word());
    uint64_t values[5];
    for (size_t i = 0; i < ARRAY_LENGTH(values); i++)
        values[i] = next_number();
    return p4_meter_set(pipeline, meter, values[0],
                        (struct p4_rates){values[1], values[2], values[3], values[4]});
}

static void run_frame(struct p4_pipeline *pipeline)
{
    uint8_t bytes[HEADROOM_BYTES + 512];
    struct p4_frame frame = {bytes + HEADROOM_BYTES, bytes + HEADROOM_BYTES};
    uint32_t input_port = next_number();
    for (const char *hex = next_word(); hex && *hex; hex += 2)
        *frame.end++ = strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
    int64_t port = p4_run(pipeline, input_port, &frame);
    if (port == P4_DROP) {
        printf("drop\n");
        return;
    }
    printf("%d ", (int)port);
    for (const uint8_t *next = frame.start; next < frame.end; next++)
        printf("%02x", *next);
    printf("\n");
}

int main(void)
{
    struct failure why;
    struct p4_pipeline *pipeline =
        eal_start(&(struct eal_options){0}, &why) ? p4_pipeline_create(NULL) : NULL;
    char line[1024];
    bool healthy = pipeline != NULL;
    while (healthy && fgets(line, sizeof(line), stdin)) {
        const char *kind = strtok(line, " \n");
        if (strcmp(kind, "entry") == 0)
            healthy = set_entry(pipeline);
        else if (strcmp(kind, "meter") == 0)
            healthy = set_meter(pipeline);
        else
            run_frame(pipeline);
    }
    p4_pipeline_destroy(pipeline);
    return !healthy;
}
