/*
 * Taking things from a running target. Each is out of every host's reach on return, and its name
 * free; a retirement frees it once the commands that name it have ended. Control core only.
 */
#pragma once

#include "dpdk_app/nvme/subsystem.h"

void remove_namespace(struct subsystem *subsystem, struct namespace_entry *entry);
void remove_subsystem(struct subsystem *subsystem);
/* With its namespace, or the volume that is stacked on it. */
void remove_volume(struct volume *volume);
/* No subsystem may admit it. */
void remove_tenant(struct tenant *tenant);

/* These disconnect whoever came in that way. */
void remove_host(struct subsystem *subsystem, struct allowed_host *host);
void remove_guests(struct subsystem *subsystem);
void remove_listener(struct subsystem *subsystem, const struct port *port);
/* Disconnects hosts that came without a kind of proof that they need now. */
void remove_unproven(struct subsystem *subsystem);
/* Begins a retirement that lasts while a host that the subsystem has dropped still has I/O. */
void await_dropped_hosts(const struct subsystem *subsystem);
