/*
 * Runs the lowered P4 program on what standard input says, a line at a time:
 *     entry TABLE KEY ACTION [ARGUMENT]...
 *     frame HEX                              prints the port and the frame, or "drop"
 */
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/core/eal.h"
#include "dpdk_app/pipeline/pipeline.h"

static char *next_word(void)
{
    return strtok(NULL, " \n");
}

static bool set_entry(struct p4_pipeline *pipeline)
{
    int table = p4_find_table(next_word());
    struct p4_entry entry = {.key = {strtoull(next_word(), NULL, 10)}};
    entry.action = p4_find_action(table, next_word());
    const char *word;
    for (unsigned i = 0; (word = next_word()); i++)
        entry.arguments[i] = strtoull(word, NULL, 10);
    return p4_table_set(pipeline, table, &entry);
}

static void run_frame(struct p4_pipeline *pipeline)
{
    uint8_t bytes[512];
    struct p4_frame frame = {bytes, bytes};
    for (const char *hex = next_word(); hex && *hex; hex += 2)
        *frame.end++ = strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
    int64_t port = p4_run(pipeline, 0, &frame);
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
    struct p4_pipeline *pipeline = eal_start(NULL, 0, &why) ? p4_pipeline_create() : NULL;
    char line[1024];
    bool healthy = pipeline != NULL;
    while (healthy && fgets(line, sizeof(line), stdin)) {
        if (strcmp(strtok(line, " \n"), "entry") == 0)
            healthy = set_entry(pipeline);
        else
            run_frame(pipeline);
    }
    p4_pipeline_destroy(pipeline);
    return !healthy;
}
