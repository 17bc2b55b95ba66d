#pragma once

/* Who made an object. The agent's come from the configuration file, a pool or a command. */
enum owner { OWNER_RPC, OWNER_AGENT, OWNER_COUNT };

static inline const char *owner_name(enum owner owner)
{
    return owner == OWNER_AGENT ? "agent" : "rpc";
}
