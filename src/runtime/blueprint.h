/*
 * How a pool's worker states are made. Immutable from the pool's start until it terminates, but for
 * what a lock guards.
 */
#ifndef RUNTIME_BLUEPRINT_H
#define RUNTIME_BLUEPRINT_H

#include "context/context.h"
#include "platform/sync.h"

/* They cross as one message, so that they may share upvalues. */
typedef enum { HOOK_INIT, HOOK_FINALIZE, HOOK_BEFORE, HOOK_AFTER, HOOK_ERROR, HOOK_COUNT } Hook;

#define ALL_LIBRARIES (~0U)

typedef struct {
  Object object;
  const Library *library;
  Embedding *embedding; /* may be NULL */
  unsigned libraries;   /* a bit for each of LIBRARY_NAMES */
  size_t memory_limit;  /* 0 for none */
  uint64_t max_tasks;   /* 0 for none */
  bool has_checks;
  bool warns;                             /* warnings were on in the state that made the pool */
  Object *search;                         /* how the pool's maker found modules */
  Message *hooks, *terminated, *priority; /* each may be NULL */
  Mutex places_lock;                      /* nests in no other lock */
  Map reported_places;                    /* guarded by places_lock: see checks.h */
} Blueprint;

/* Pushes a box with a blueprint that inherits this state's package settings. */
INTERNAL Blueprint *blueprint_new(lua_State *L, Context *context, bool warns);

/* Gives a new state those settings. */
INTERNAL void blueprint_apply(lua_State *L, Context *context, const Blueprint *blueprint);

/* For a pool that is ending: hooks may hold its futures, which hold the pool. */
INTERNAL void blueprint_drop_hooks(Blueprint *blueprint);

#endif
