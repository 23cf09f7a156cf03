/*
 * What a Lua state keeps in order to send and to receive values. Only the thread that is running
 * the state touches it.
 */
#ifndef VALUES_TRANSFER_H
#define VALUES_TRANSFER_H

#include "state/context.h"

/* Each table is described by the module that is named beside it. */
#define TRANSFER_TABLE(number, weakness) CONTEXT_TABLE(FIRST_TRANSFER_TABLE + (number), weakness)
enum {
  TABLE_KNOWN = TRANSFER_TABLE(0, WEAK_KEYS),        /* modules.h: a value -> its built-in name */
  TABLE_MODULES = TRANSFER_TABLE(1, STRONG),         /* modules.h */
  TABLE_PENDING = TRANSFER_TABLE(2, STRONG),         /* modules.h */
  TABLE_CLASSES = TRANSFER_TABLE(3, WEAK_KEYS),      /* classes.h */
  TABLE_DEFINITIONS = TRANSFER_TABLE(4, WEAK_KEYS),  /* classes.h */
  TABLE_ORIGINS = TRANSFER_TABLE(5, WEAK_BOTH),      /* classes.h */
  TABLE_ARRIVALS = TRANSFER_TABLE(6, WEAK_KEYS),     /* classes.h */
  TABLE_DEPARTURES = TRANSFER_TABLE(7, WEAK_KEYS),   /* classes.h */
  TABLE_PROTOTYPES = TRANSFER_TABLE(8, WEAK_VALUES), /* code.c */
  TABLE_CELLS = TRANSFER_TABLE(9, STRONG),           /* code.h */
  TABLE_OWNERS = TRANSFER_TABLE(10, WEAK_KEYS),      /* owners.h */
  TABLE_MEMBERS = TRANSFER_TABLE(11, WEAK_VALUES),   /* owners.h */
  TABLE_DETOURS = TRANSFER_TABLE(12, WEAK_KEYS),     /* owners.h */
  TABLE_EXTENSIONS = TRANSFER_TABLE(13, WEAK_KEYS),  /* owners.h */
  TABLE_REGISTRIES = TRANSFER_TABLE(14, WEAK_KEYS),  /* owners.h */
  TABLE_GLOBALS = TRANSFER_TABLE(15, WEAK_KEYS),     /* owners.h */
  TABLE_CLAIMED = TRANSFER_TABLE(16, WEAK_KEYS),     /* name.h */
  TABLE_CLAIMS = TRANSFER_TABLE(17, STRONG),         /* name.h */
  TABLE_RESOLVED = TRANSFER_TABLE(18, WEAK_VALUES),  /* name.c */
  TABLE_SEARCH = TRANSFER_TABLE(19, STRONG),         /* search.c */
  TABLE_STANDARD = TRANSFER_TABLE(20, STRONG),       /* place.h */
  TABLE_BASELINES = TRANSFER_TABLE(21, WEAK_KEYS),   /* baseline.h */
  TABLE_RECENT = TRANSFER_TABLE(22, STRONG),         /* baseline.h */
  TABLE_ALTERED = TRANSFER_TABLE(23, STRONG),        /* baseline.h */
  TABLE_REPLACED = TRANSFER_TABLE(24, STRONG),       /* baseline.h */
  TABLE_LASTING = TRANSFER_TABLE(25, STRONG),        /* overlay.h */
  TABLE_APPLIED = TRANSFER_TABLE(26, STRONG),        /* overlay.h */
  TABLE_KEPT = TRANSFER_TABLE(27, WEAK_KEYS),        /* overlay.h */
  TABLE_NOTICES = TRANSFER_TABLE(28, STRONG),        /* overlay.h */
  TABLE_EARLY = TRANSFER_TABLE(29, STRONG),          /* early.c */
  TABLE_PRELUDE = TRANSFER_TABLE(30, STRONG),        /* prelude.c */
  TABLE_LOCALS = TRANSFER_TABLE(31, STRONG),         /* lua_api/shared_objects.c */
  FIRST_API_TABLE = FIRST_TRANSFER_TABLE + 32
};

/* The code of the Lua functions that a state has sent or received. code.h fills it. */
typedef struct {
  Credit code; /* a Blob */
  int upvalues;
  int factory, bare_closure, uses; /* registry references, or 0 */
  bool uses_nothing;               /* known only with `uses` */
  unsigned char traits;            /* see bytecode.h */
  const void *kept_prototype;      /* which `factory` or `bare_closure` keeps alive, or NULL */
} CodeEntry;

typedef struct {
  CodeEntry *entries;
  size_t count, capacity, bytes;
  size_t kept_bytes;                     /* of the code that Lua uses in place; see bytecode.c */
  Map by_address, by_prototype, by_hash; /* to 1 + the entry's index */
  char *dump;
  size_t dump_size, dump_capacity;
} CodeCache;

INTERNAL void code_cache_release_entries(CodeCache *cache);

/* What a worker's state keeps of a task's arrival while the task runs. */
typedef struct {
  uint64_t serial;         /* tells the task's copies from those of other tasks; see classes.h */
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
  const char *module, *field; /* `module` is NULL for a method of files */
} StandIn;

#define MOST_STAND_INS 32
typedef struct {
  Context context;
  Arriving *arriving; /* of the task or hook that runs now, or NULL */
  bool is_setting_up; /* `open_state` or `init` is running */
  CodeCache codes;
  StandIn stand_ins[MOST_STAND_INS];
  Map named_addresses; /* of each value that has a name, or had one until it was collected */

  /* modules.c and owners.c */
  bool has_new_modules; /* TABLE_PENDING has entries */
  bool has_scanned;     /* the modules that were loaded before they could be followed are known */
  bool is_indexing;     /* a finalizer that runs meanwhile must not start the index again */
  bool has_registries;  /* TABLE_REGISTRIES has had an entry */
  const void *loaded_watcher; /* the metatable that tells of new entries in package.loaded */
  unsigned modules_epoch;     /* rises when a module has been indexed */

  /* name.c */
  Object *claims;                          /* or NULL */
  unsigned claims_epoch;                   /* the modules_epoch that the claims are right for */
  unsigned resolved_epoch, resolved_count; /* of TABLE_RESOLVED */

  /* classes.c */
  bool has_classes;
  bool has_copies;           /* TABLE_ARRIVALS has had an entry */
  uint64_t last_origin;      /* the last identifier that was given to an original here */
  uint64_t last_task_serial; /* likewise for Arriving.serial */

  /* search.c */
  Credit search, adopted_search; /* this state's settings, and the last that it has received */
  bool has_new_settings; /* `search` may be out of date in a way that comparing would not show */
  const char *sought_module; /* what `require` seeks, while an inherited searcher is decoded */

  /* Globals and settings. */
  Credit prelude; /* a host's own, or the last that a worker has received; see prelude.h */
  uint64_t last_comparison;              /* see Roots.comparison */
  bool has_marked_places;                /* see standard_mark */
  bool has_lasting_changes, has_notices; /* TABLE_LASTING and TABLE_NOTICES have entries */
  bool has_early_aside;                  /* see early_set_aside */
  bool is_matching_early;                /* early.c is loading modules in the middle of its work */
  int overlay;                           /* the Arriving.changes that are applied, or 0 */
  lua_State *overlay_thread;             /* see overlay.c; or NULL */
} Transfer;

static inline Transfer *transfer_of(const Context *context) { return (Transfer *)context; }

/* context_new, for the layers from this one up. */
INTERNAL Context *transfer_new_context(lua_State *L, const Library *library, bool is_host);

INTERNAL void transfer_close(Context *context);

/* Whether this state applies the globals and settings that come with a message. */
static inline bool transfer_takes_changes(const Context *context) {
  return transfer_of(context)->arriving && !context->is_confined;
}

/* False for almost every value that has no name, at less cost than looking the value up. */
static inline bool transfer_may_name(const Context *context, const void *address) {
  return map_get(&transfer_of(context)->named_addresses, (uintptr_t)address) != 0;
}

/* For the value at the index, which is getting a name. */
INTERNAL void transfer_note_name(lua_State *L, Context *context, int index);

/* ---- Thread locals ---- */

/*
 * Each state's value of a thread local lies in an entry. While other states may have the thread
 * local, the entry is pinned in TABLE_LOCALS, and so outlasts this state's handle. Otherwise only
 * the handle holds the entry, so that the collector frees a value which refers to its own thread
 * local.
 */

typedef struct {
  Object object;
  Lifetime *lifetime; /* immutable and retained; the states that have an entry hold it too */
  /* Retained; set by the state that made it, before it first crosses. */
  _Atomic(BoxedMessage *) supplier;
  atomic_bool is_unpinned; /* its only holder is a handle, which has the entry */
} ThreadLocal;

/* For the handle on top, which is about to cross: pins its entry, if it has one. */
INTERNAL void local_pin(lua_State *L, Context *context);

#endif
