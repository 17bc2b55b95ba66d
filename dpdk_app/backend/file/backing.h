/*
 * A backing is a name for the data that a path leads to, which outlasts reboots, moves and new
 * device numbers, and which no later file or disk gets. These names are stored, so they may not
 * change.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

enum { ZFS_MAGIC = 0x2fc12fc1 }; /* not in the kernel's own list */

/* For a regular file or a block device, which `path` opened. It may sleep. */
void backing_describe(int fd, const char *path, char *name, size_t name_bytes);

/* Makes a new file's name as durable as the writes that it will hold. */
bool backing_sync_folder(const char *path);

/* One line of what sysfs says of a block device. False, and empty, if it says nothing. */
bool backing_read_attribute(dev_t disk, const char *attribute, char *text, size_t text_bytes);
