/* SPDK's log. It may write on a polling core, so its lines wait here for a thread that can log. */
#pragma once

void messages_capture(void);
/* The steward's: logs what waits. */
void messages_pass_on(void);

/* The errors since they were last forgotten, as a line. For the thread that runs errands. */
const char *messages_errors(void);
void messages_forget_errors(void);
