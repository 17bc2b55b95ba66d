/* For backends that keep their data as ram_open does. */
#pragma once

#include "dpdk_app/backend/volume.h"

void ram_transfer(const struct backend_io *io);
void ram_transfer_at(const struct backend_io *io, uint8_t *place);
void ram_close(struct volume *volume);
bool ram_make_room(struct volume *volume, uint64_t bytes, struct failure *why);
