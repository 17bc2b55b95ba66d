/* Fuzzes what hosts send, from the stream to the backend. */
#include <stdlib.h>

#include "tests/fuzz/hosts.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    struct script script = {bytes, bytes + length};
    stage_open(&script);
    hosts_admit();
    for (struct step step; script_next(&script, &step);) {
        hosts_play(step);
        hosts_check_keys();
    }
    if (getenv("FUZZ_SHOW_OUTCOME") && stage_moved_data())
        (void)puts("moved data");
    hosts_leave();
    stage_settle();
    world_destroy();
    return 0;
}
