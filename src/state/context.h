/* The library's part of a Lua state. */
#ifndef STATE_CONTEXT_H
#define STATE_CONTEXT_H

#include "base/footprint.h"
#include "base/map.h"
#include "base/object.h"
#include "driver/group.h"
#include "executors.h"
#include "futures/task_set.h"
#include "lua_compat.h"
#include "state/lua_internals.h"

/* ---- Code cache ---- */

/* The code of the Lua functions that a state has sent or received. values/code.h fills it. */

typedef struct {
  Credit code; /* a Blob */
  int upvalues;
  int factory, bare_closure, uses; /* registry references, or 0 */
  bool uses_nothing;               /* known only with `uses` */
  unsigned char traits;            /* see values/bytecode.h */
  const void *kept_prototype;      /* which `factory` or `bare_closure` keeps alive, or NULL */
} CodeEntry;

typedef struct {
  CodeEntry *entries;
  size_t count, capacity, bytes;
  size_t kept_bytes;                     /* of the code that Lua uses in place; see factory.c */
  Map by_address, by_prototype, by_hash; /* to 1 + the entry's index */
  char *dump;
  size_t dump_size, dump_capacity;
} CodeCache;

INTERNAL void code_cache_release_entries(CodeCache *cache);
INTERNAL void code_cache_free(CodeCache *cache);

/* ---- Pacing ---- */

/* Makes a state's collector keep pace with what its handles hold outside Lua. */

typedef struct {
  ptrdiff_t reported; /* the footprint that the collector has been told of */
  ptrdiff_t seen;     /* the footprint at the last look */
  size_t uncollected; /* what it has been told of since its last full cycle */
  size_t finalized_handles, new_handles;
  const size_t *used; /* the allocator's count of bytes, in a state with a memory limit */
  size_t limit;
  Account *account;  /* in a confined state with a limit: what else counts against the limit */
  bool *has_refused; /* the allocator's flag, which tells that limit from a want of memory */
  size_t live; /* `used` after the last collection that the limit forced, or its lowest since */
} Pacing;

static inline Pacing pacing_new(void) {
  return (Pacing){.reported = footprint_total(), .seen = footprint_total()};
}

INTERNAL void pacing_report_growth(lua_State *L, Pacing *pacing);

/* Tells the collector if the footprint has grown. May collect. */
static inline void pacing_look(lua_State *L, Pacing *pacing) {
  if (footprint_total() != pacing->seen) pacing_report_growth(L, pacing);
}

/* Before a handle is made. May collect. */
INTERNAL void pacing_before_handle(lua_State *L, Pacing *pacing);

/* With an account: a charge on it; or NULL if the bytes do not fit the limit. May collect. */
INTERNAL Object *pacing_charge(lua_State *L, Pacing *pacing, size_t bytes);

/* ---- Context ---- */

/*
 * What the library keeps for one lua_State and its coroutines, be it a host's or a worker's. Only
 * the thread that is running that state touches it.
 */

#define MODULE_NAME "executors"
#define INTERNAL_MODULE_NAME "executors.internal"
#define BUILTIN_CHUNK_PREFIX "@executors/builtin/"

typedef struct Context Context;

/* What the lower layers need from the binding, which lies above them. */
typedef struct {
  lua_CFunction open;
  void (*add_methods)(lua_State *L, Context *context, Kind kind); /* to the metatable on top */
  void (*push_script)(lua_State *L, const char *name);            /* what a built-in returns */
  Object *(*search_settings)(lua_State *L, Context *context, bool may_raise); /* search_current */
  Object *(*prelude)(lua_State *L, Context *context, bool may_raise);         /* prelude_current */
  void (*close_pools)(const Context *context); /* script_end_close_pools */
  /*
   * os.exit can close the state from a callback, and the calls of the library below that callback
   * then never return. This ends what they had begun. With a coroutine, only if that has happened.
   */
  void (*abandon_calls)(Context *context, lua_State *waiting);
  void (*switch_point)(lua_State *L, Context *context); /* see context_switch_point */
} Library;

/* The callbacks of a C host. Immutable, and shared by all states that descend from the host's. */
typedef struct {
  Object object;
  void *argument;
  void (*open_state)(lua_State *L, void *argument);
  void (*thread_start)(const char *name, void *argument);
  void (*thread_stop)(const char *name, void *argument);
  void (*print)(const char *line, size_t length, void *argument);
  void (*report)(const char *text, void *argument);
  void (*task_event)(executors_event event, const char *name, const void *id, void *argument);
} Embedding;

static inline bool embedding_sets_up_workers(const Embedding *embedding) {
  return embedding && (embedding->open_state || embedding->thread_start);
}

/* Gives the text to the host's `error` callback, or else to stderr. `embedding` may be NULL. */
INTERNAL void embedding_report(const Embedding *embedding, const char *text);

/* What a worker's state keeps of a task's arrival while the task runs. */
typedef struct {
  uint64_t serial;         /* tells the task's copies from those of other tasks; see origin.h */
  int changes;             /* a registry reference to its changes by name, or 0; see overlay.h */
  bool has_prelude;        /* see prelude.h */
  const lua_State *loader; /* the coroutine of its outermost `require`, or NULL; only compared */
  /* What has been copied for it; see worker/checks.h. */
  bool has_tables, may_assign, may_store;
  uint64_t code_digest;
} Arriving;

/* A function that a worker has in place of a standard one. */
typedef struct {
  lua_CFunction function;
  const char *module, *field; /* the former is NULL for a method of files */
} StandIn;

#define MOST_STAND_INS 32
#define RECENT_TEXTS 16

/* The context's Lua tables. Each is described by the module that is named beside it. */
typedef enum {
  TABLE_KNOWN,       /* weak: a value -> its built-in name (builtin.h) */
  TABLE_CLASSES,     /* a registered name, and weakly a metatable -> the registration */
  TABLE_HANDLES,     /* weak: an object's address -> its handle */
  TABLE_FUTURES,     /* weak: a future's handle_slot -> the handle that submit returned */
  TABLE_ERRORS,      /* weak: an error that has crossed <-> its identity */
  TABLE_PROTOTYPES,  /* weak: a prototype's address -> one of its closures (code.c) */
  TABLE_MODULES,     /* modules.h */
  TABLE_PENDING,     /* modules.h */
  TABLE_OWNERS,      /* owners.h */
  TABLE_MEMBERS,     /* owners.h */
  TABLE_DETOURS,     /* owners.h */
  TABLE_EXTENSIONS,  /* owners.h */
  TABLE_REGISTRIES,  /* owners.h */
  TABLE_GLOBALS,     /* owners.h */
  TABLE_CELLS,       /* cells.h */
  TABLE_CLAIMED,     /* claim.h */
  TABLE_CLAIMS,      /* claim.h */
  TABLE_RESOLVED,    /* name.c */
  TABLE_ORIGINS,     /* origin.h */
  TABLE_ARRIVALS,    /* origin.h */
  TABLE_DEPARTURES,  /* origin.h */
  TABLE_SEARCH,      /* search.c */
  TABLE_STANDARD,    /* standard.h */
  TABLE_BASELINES,   /* baseline.h */
  TABLE_RECENT,      /* baseline.h */
  TABLE_ALTERED,     /* baseline.h */
  TABLE_REPLACED,    /* baseline.h */
  TABLE_LASTING,     /* overlay.h */
  TABLE_APPLIED,     /* overlay.h */
  TABLE_KEPT,        /* overlay.h */
  TABLE_NOTICES,     /* overlay.h */
  TABLE_EARLY,       /* early.c */
  TABLE_PRELUDE,     /* prelude.c */
  TABLE_LOCALS,      /* lua_api/shared_objects.c */
  TABLE_DEFINITIONS, /* class.h */
  TABLE_PROXIES,     /* weak: a frozen table's address -> its proxy (proxy.h) */
  TABLE_LINGERING,   /* weak: an address -> a lingering handle (handle.h) */
  TABLE_LINGERERS,   /* weak: every lingering handle -> true */
  TABLE_WATCHES,     /* lua_api/internal.c */
  TABLE_COUNT
} ContextTable;

/* The runtime's; see ctrl_c.h. */
typedef struct {
  bool is_watched;
  unsigned raised_in_waits;
  unsigned handled;               /* the count when the script was last seen to go on */
  lua_CFunction standard_execute; /* see caller_execute.h; NULL until it is needed */
} CtrlC;

struct Context {
  const Library *library;
  PoolGroup *group;     /* retained; a host state makes it when it needs it */
  Embedding *embedding; /* retained, or NULL */
  Pool *own_pool;       /* the pool whose worker runs this state; its handle here is no lease */
  bool is_host, is_closed;
  bool is_confined;     /* see worker/libraries.h */
  size_t open_promises; /* that this state has got and not settled since its last task ended */
  bool has_classes;
  bool has_copies;       /* TABLE_ARRIVALS has had an entry */
  bool has_registries;   /* likewise TABLE_REGISTRIES */
  bool has_new_modules;  /* TABLE_PENDING has entries */
  bool has_scanned;      /* the modules that were loaded before they could be followed are known */
  bool is_indexing;      /* a finalizer that runs meanwhile must not start the index again */
  bool has_new_settings; /* `search` may be out of date in a way that comparing would not show */

  struct State *state;      /* the runtime's: NULL in a host's state */
  struct Job *volatile job; /* the runtime's: what runs now, or NULL; read by a signal handler */
  size_t deliveries;        /* the runtime's: how many interrupts have been raised in this state */
  CtrlC ctrl_c;
  lua_State *pulling;            /* the coroutine in which imap is calling its iterator, or NULL */
  bool pull_may_wait;            /* if not, that coroutine's waits yield instead of sleeping */
  struct Rejecting *rejecting;   /* the binding's: the innermost running rejection handler */
  struct Simulating *simulating; /* the binding's: the running call of `simulate`, or NULL */
  Arriving *arriving;            /* that of `job`, or NULL */
  TaskSet *completions;          /* retained: what `poll` takes from, or NULL */

  int tables[TABLE_COUNT];    /* registry references */
  int empty_table;            /* likewise */
  int metatables[KIND_COUNT]; /* likewise, or 0 */
  const void *metatable_addresses[KIND_COUNT];
  int error_metatable;
  const void *error_metatable_address;
  lua_State *main_thread;
  const void *globals;
  int loaded; /* registry reference to package.loaded */

  const void *loaded_watcher; /* the metatable that tells of new entries in package.loaded */
  unsigned modules_epoch;     /* rises when a module has been indexed */
  unsigned claims_epoch;      /* the modules_epoch that the claims are right for */
  const char *sought_module;  /* what `require` seeks, while an inherited searcher is decoded */
  unsigned resolved_epoch, resolved_count; /* of TABLE_RESOLVED */
  uint64_t last_origin;                    /* the last identifier that origin.c gave out here */
  uint64_t last_task_serial;               /* likewise for Arriving.serial */
  uint64_t recent_texts[RECENT_TEXTS], texts_sent; /* see proxy.c */
  Object *externals;                               /* see proxy.c; or NULL */
  Object *claims;                                  /* see claim.c; or NULL */
  Credit search, adopted_search; /* this state's settings, and the last received; see search.h */
  Credit prelude; /* a host's own, or the last that a worker has received; see prelude.h */
  uint64_t last_comparison;              /* see Roots.comparison */
  bool has_marked_places;                /* see standard_mark */
  bool has_lasting_changes, has_notices; /* TABLE_LASTING and TABLE_NOTICES have entries */
  bool has_early_aside;                  /* see early_set_aside */
  bool is_matching_early;                /* early.c is loading modules in the middle of its work */
  bool is_setting_up;                    /* `open_state` or `init` is running */
  int overlay;                           /* the Arriving.changes that are applied, or 0 */
  lua_State *overlay_thread;             /* see overlay.c; or NULL */
  StandIn stand_ins[MOST_STAND_INS];

  uint32_t future_cursor, future_capacity, live_futures;
  Pacing pacing;
  Layout layout; /* unknown in a host's state */
  CodeCache codes;
  Map lingering_counts; /* an object -> how many lingering handles refer to the object */
  Map harmless_calls;   /* see worker/checks.c */
  Map named_addresses;  /* of each value that has a name, or had one until it was collected */
};

/* Raises if the context has been finalized, as it is late in lua_close. */
static inline void context_check_open(lua_State *L, const Context *context) {
  if (context->is_closed) luaL_error(L, "executors cannot be used: this Lua state is closing");
}

/* Raises in a confined state. `action` is such as "make a pool". */
static inline void context_check_unconfined(lua_State *L, const Context *context,
                                            const char *action) {
  if (context->is_confined) luaL_error(L, "a task of a confined pool cannot %s", action);
}

/* Whether this state applies the globals and settings that come with a message. */
static inline bool context_takes_changes(const Context *context) {
  return context->arriving && !context->is_confined;
}

/* In a simulation, lets the seed choose another thread to go on first. */
static inline void context_switch_point(lua_State *L, const Context *context) {
  if (virtual_current()) context->library->switch_point(L, (Context *)context);
}

/* The state's context, or NULL. */
INTERNAL Context *context_find(lua_State *L);

/* Pops the userdata of a new context, makes its tables, and makes it the state's. */
INTERNAL void context_install(lua_State *L, Context *context);

/* Raises if the state is closing. In a forked child it starts afresh. */
INTERNAL PoolGroup *context_group(lua_State *L, Context *context);

/* NULL unless this is a host's state that has made a pool. */
static inline Mailbox *context_mailbox(const Context *context) {
  const PoolGroup *group = context->is_host ? context->group : NULL;
  return group && !object_is_stale(group) ? group->mailbox : NULL;
}

/* For reading. Most states never write to the tables from TABLE_MODULES on, which start as one. */
static inline void context_push(lua_State *L, const Context *context, ContextTable table) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->tables[table]);
}

INTERNAL void context_push_writable(lua_State *L, Context *context, ContextTable table);

/* Pushes what the table has for the value at the index, and returns its type. Never raises. */
static inline int context_get(lua_State *L, const Context *context, ContextTable table, int key) {
  context_push(L, context, table);
  lua_pushvalue(L, key < 0 ? key - 1 : key);
  int type = lua_rawget(L, -2);
  lua_replace(L, -2);
  return type;
}

/* The same for an address as the key. */
static inline int context_get_at(lua_State *L, const Context *context, ContextTable table,
                                 const void *address) {
  context_push(L, context, table);
  int type = lua_rawgetp(L, -1, address);
  lua_copy(L, -1, -2);
  lua_pop(L, 1);
  return type;
}

/* Stores the value on top, which stays there, in the table under the address. */
INTERNAL void context_file_at(lua_State *L, Context *context, ContextTable table,
                              const void *address);

/* Pops a value, and stores it in the table under the value at the index. */
INTERNAL void context_set(lua_State *L, Context *context, ContextTable table, int key);

/* False for almost every value that has no name, at less cost than looking the value up. */
static inline bool context_may_name(const Context *context, const void *address) {
  return map_get(&context->named_addresses, (uintptr_t)address) != 0;
}

/* For the value at the index, which is getting a name. */
INTERNAL void context_note_name(lua_State *L, Context *context, int index);

/*
 * lua_pcall for the user's code, and true if the call succeeded. Want of memory, an interrupt and
 * Ctrl-C are not that code's failures, and are raised again.
 */
INTERNAL bool context_try(lua_State *L, const Context *context, int arguments, int results);

/*
 * Whether the error on top is of those kinds. `deliveries` is the context's from before the call.
 */
INTERNAL bool context_must_raise(lua_State *L, const Context *context, int status,
                                 size_t deliveries);

/*
 * Pushes a copy of package.loaded, for a traversal that allocates: a finalizer may load a module,
 * and `next` may then miss entries of the table itself.
 */
INTERNAL void context_push_modules(lua_State *L, const Context *context);

/* A registry reference to a new table with weak keys. */
INTERNAL int context_new_weak_table(lua_State *L);

/* Replaces the table with an empty one. */
INTERNAL void context_reset(lua_State *L, Context *context, ContextTable table);

#endif
