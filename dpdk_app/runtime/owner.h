#pragma once

/* Who made an object, and so who may take it away in the course of a reload. */
enum owner { OWNER_RPC, OWNER_FILE, OWNER_COUNT };

static inline const char *owner_name(enum owner owner)
{
    return owner == OWNER_FILE ? "file" : "rpc";
}
