/*
 * What RPC has changed of another owner's objects. The owner's reconciler compares what it wants
 * with the values that were replaced, so an override lasts until the owner changes that value
 * itself.
 */
#pragma once

#include "dpdk_app/control/rpc.h"

/* The key under which an object's removal is kept. */
#define OVERRIDE_REMOVED "removed"

/* The caller has changed that key, which was `before`. This takes the references of both values. */
void override_note(enum owner owner, const char *kind, const char *name, const char *key,
                   json_t *before, json_t *after);
/* The caller has removed the object. */
void override_note_removal(enum owner owner, const char *kind, const char *name);
/* Each as {kind, name, key, replaced}, with those of subsystems' access. */
json_t *overrides_describe(void);
/* Forgets every removal, of objects and of rights. */
void overrides_restore(void);
