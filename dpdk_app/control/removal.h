/*
 * Taking things from a running target. Each is out of every host's reach on return, and its name
 * free; an operation frees it once the commands that name it have ended. Control core only.
 */
#pragma once

#include "dpdk_app/nvme/subsystem.h"

void remove_namespace(struct subsystem *subsystem, struct namespace_entry *entry);
void remove_subsystem(struct subsystem *subsystem);
/* With its namespace, or the volume that is stacked on it. */
void remove_volume(struct volume *volume);
/* Lets go of its storage, but keeps it for hosts, as unavailable for that reason. */
void close_volume(struct volume *volume, const char *reason);
/* No subsystem may admit it. */
void remove_tenant(struct tenant *tenant);
/* Closes it, unless the file or a subsystem still wants it. */
void remove_listener_if_unused(struct listener *listener);

/* After any change in who may attach to a subsystem, or with NULL to any: disconnects the rest. */
void review_access(struct subsystem *subsystem);
