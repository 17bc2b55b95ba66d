/*
 * Tells each core and device which latency tenants are attached to it. So they protect the first
 * command after any pause, and not only those that follow others.
 */
#pragma once

void attachments_start(void);
/* Has it look in its next step. It finds every other change by itself, a little later. */
void attachments_changed(void);
