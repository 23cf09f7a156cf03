/* What a pool's workers are made from. */
#ifndef WORKER_BLUEPRINT_H
#define WORKER_BLUEPRINT_H

#include <stdatomic.h>

#include "lua_compat.h"
#include "platform/process.h"
#include "platform/sync.h"
#include "state/context.h"
#include "values/transfer.h"

/* ---- Catcher ---- */

/*
 * C cannot catch a C++ exception, but a Lua that is built as C++ does so in each protected call. So
 * in a process that may throw, the host's C functions are called through a bare Lua state. It has
 * no library, and no code of the host's ever sees it.
 */

#define CATCHER_SPARES 4

/*
 * Keeps bare states from call to call: several, since calls nest and threads may share a catcher.
 * Zeroed to begin with.
 */
typedef struct {
  _Atomic(lua_State *) spares[CATCHER_SPARES]; /* whoever exchanges a state out owns the state */
} Catcher;

/* False if an exception has escaped `function`. `catcher` may be NULL. */
INTERNAL bool catcher_protect(Catcher *catcher, void (*function)(void *), void *argument);

/* The same, but in a process that cannot throw it only calls the function. */
static inline bool catcher_call(Catcher *catcher, void (*function)(void *), void *argument) {
  if (process_may_throw()) return catcher_protect(catcher, function, argument);
  function(argument);
  return true;
}

INTERNAL void catcher_free(Catcher *catcher);

/* ---- Blueprint ---- */

/*
 * How a pool's worker states are made. Immutable from the pool's start until it terminates, but for
 * what a lock guards.
 */

/* The hooks cross as one message, so that they may share upvalues. */
typedef enum { HOOK_INIT, HOOK_FINALIZE, HOOK_BEFORE, HOOK_AFTER, HOOK_ERROR, HOOK_COUNT } Hook;

#define ALL_LIBRARIES (~0U)

typedef struct {
  Object object;
  const Library *library;
  Embedding *embedding; /* may be NULL */
  unsigned libraries;   /* a bit for each of LIBRARY_NAMES */
  unsigned seed;        /* the maker's, since a host may share compiled code between states */
  size_t memory_limit;  /* 0 for none */
  Account *account;     /* its own, in a confined pool with a limit: see state/context.h */
  uint64_t max_tasks;   /* 0 for none */
  bool has_checks, is_confined;
  bool has_hooks;    /* in `hooks`, so even a C task needs a Lua state */
  bool has_on_error; /* among them */
  bool only_reports; /* its pool has terminated, so `init` and `finalize` must not run again */
  atomic_bool expects_lua; /* a Lua task has come, so a new worker opens its state at once */
  bool warns;              /* warnings were on in the state that made the pool */
  Object *search;          /* how the pool's maker found modules */
  Message *hooks, *terminated, *priority; /* each may be NULL */
  Mutex lock;          /* nests in no other lock; it guards the next two, and the end of `hooks` */
  Map reported_places; /* see checks.h */
  Pool *reporter;      /* retained, or NULL: see reports.h */
  Catcher catcher;     /* for threads that are not workers; guards itself */
} Blueprint;

static inline Blueprint *blueprint_of(const Pool *pool) {
  return (Blueprint *)pool->config.blueprint;
}

static inline void blueprint_expect_lua(Blueprint *blueprint) {
  if (!blueprint->expects_lua) blueprint->expects_lua = true;
}

/* Tells the host's profiler, if there is one. `name` may be NULL. */
static inline void blueprint_announce(const Pool *pool, executors_event event, const Blob *name,
                                      const void *id) {
  const Embedding *embedding = blueprint_of(pool)->embedding;
  if (embedding && embedding->task_event)
    embedding->task_event(event, name ? name->bytes : pool->config.name, id, embedding->argument);
}

/* Pushes a box with a blueprint that inherits this state's package settings. */
INTERNAL Blueprint *blueprint_new(lua_State *L, Context *context, bool warns);

/* Gives a new state those settings. */
INTERNAL void blueprint_apply(lua_State *L, Context *context, const Blueprint *blueprint);

/* Any thread: `hooks` with a reference; or NULL if the pool has ended. */
INTERNAL Message *blueprint_share_hooks(Blueprint *blueprint);

/* A blueprint for the same states, with those hooks, which it retains. NULL when out of memory. */
INTERNAL Blueprint *blueprint_copy(const Blueprint *blueprint, const Message *hooks);

/* For a pool that is ending: hooks may hold its futures, which hold the pool. */
INTERNAL void blueprint_drop_hooks(Blueprint *blueprint);

#endif
