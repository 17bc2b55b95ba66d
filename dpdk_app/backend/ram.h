/* For backends that keep their data as ram_attach does. */
#pragma once

#include "dpdk_app/backend/volume.h"

void ram_transfer(const struct backend_io *io);
void ram_transfer_at(const struct backend_io *io, uint8_t *place);
void ram_close(struct volume *volume);
bool ram_extend(struct volume *volume, uint64_t bytes, struct failure *why);
volume_attach_fn ram_attach;
