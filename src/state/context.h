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

/* ---- Pacing ---- */

/* Makes a state's collector keep pace with what its handles hold outside Lua. */

typedef struct {
  ptrdiff_t reported; /* the footprint that the collector has been told of */
  ptrdiff_t seen;     /* the footprint at the last look */
  size_t uncollected; /* what it has been told of since its last full cycle */
  size_t finalized_handles, new_handles;
  const size_t *used; /* the allocator's count of bytes, in a state with a memory limit */
  size_t limit;
  Account *account;       /* in a confined state with a limit: what else counts against the limit */
  const bool *is_lenient; /* the allocator's flag */
  bool *has_refused;      /* the allocator's flag, which tells that limit from a lack of memory */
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

/* Before a handle is made. May collect, or raise as pacing_require_room does. */
INTERNAL void pacing_before_handle(lua_State *L, Pacing *pacing);

/*
 * A confined state's account is inside its pool's, which also counts the pages of the pool's
 * states, replaced states included. The pool's allowance is the limit times the number of workers.
 * Nothing is made outside a state once the pool has used this many allowances; the states get one
 * more.
 */
#define POOL_ALLOWANCES 2

/*
 * Whether the thread is charging to this state's account, and that many more bytes would be too
 * many.
 */
INTERNAL bool pacing_is_short(const Pacing *pacing, size_t bytes);

/* Raises a memory error if that is still so after a collection. */
INTERNAL void pacing_require_room(lua_State *L, Pacing *pacing, size_t bytes);

/* ---- Context ---- */

/*
 * What the library keeps for one lua_State and its coroutines, be it a host's or a worker's. Only
 * the thread that is running that state touches it.
 */

#define MODULE_NAME "executors"
#define INTERNAL_MODULE_NAME "executors.internal"
#define BUILTIN_CHUNK_PREFIX "@" BUILTIN_FOLDER
#define BUILTIN_FOLDER "executors/builtin/"

/* Pushes the innermost place in the user's code, such as "job.lua:12"; or returns false. */
INTERNAL bool push_callers_place(lua_State *L);

/* luaL_error, with that place, for an error that may come through a built-in script or a pcall. */
INTERNAL _Noreturn int raise_mistake(lua_State *L, const char *format, ...);

typedef struct Context Context;

/*
 * Each layer above this has its own part of a Lua state, in a struct that begins with the part of
 * the layer below: Transfer (values/transfer.h), Execution (worker/job.h) and Api
 * (lua_api/arguments.h). A Library is what the topmost layer tells the others about itself.
 */
typedef struct {
  size_t size;                                                    /* of the topmost struct */
  lua_CFunction close;                                            /* that struct's finalizer */
  lua_CFunction open;                                             /* returns the module */
  void (*add_methods)(lua_State *L, Context *context, Kind kind); /* to the metatable on top */
  void (*push_script)(lua_State *L, const char *name);            /* what a built-in returns */
  /*
   * os.exit can close the state from a callback, and the library's calls beneath that callback then
   * never return. If that has happened, this ends what those calls had begun.
   */
  void (*abandon_calls)(Context *context, lua_State *waiting);
} Library;

/* The callbacks of a C host. Immutable, and shared by all states that descend from the host's. */
typedef struct {
  Object object;
  void *argument;
  lua_State *(*new_state)(lua_Alloc allocator, void *allocator_argument, void *argument);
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

#define RECENT_TEXTS 16

/*
 * Names one of a state's Lua tables, and says which of the table's references are weak. Each layer
 * numbers its own tables, after those of the layer below.
 */
typedef int ContextTable;
typedef enum { STRONG, WEAK_KEYS, WEAK_VALUES, WEAK_BOTH, WEAKNESS_COUNT } Weakness;
#define CONTEXT_TABLE(number, weakness) ((number)*WEAKNESS_COUNT + (weakness))
#define MOST_CONTEXT_TABLES 40

enum {
  TABLE_HANDLES = CONTEXT_TABLE(0, WEAK_VALUES),   /* an object's address -> its handle */
  TABLE_FUTURES = CONTEXT_TABLE(1, WEAK_VALUES),   /* a future's handle_slot -> its first handle */
  TABLE_ERRORS = CONTEXT_TABLE(2, WEAK_BOTH),      /* an error that has crossed <-> its identity */
  TABLE_PROXIES = CONTEXT_TABLE(3, WEAK_VALUES),   /* a frozen table's address -> its proxy */
  TABLE_LINGERING = CONTEXT_TABLE(4, WEAK_VALUES), /* an address -> a lingering handle */
  TABLE_LINGERERS = CONTEXT_TABLE(5, WEAK_KEYS),   /* every lingering handle -> true */
  FIRST_TRANSFER_TABLE = 6
};

struct Context {
  const Library *library;
  PoolGroup *group;     /* retained; a host state makes it when it needs it */
  Embedding *embedding; /* retained, or NULL */
  Pool *own_pool;       /* the pool whose worker runs this state; its handle here is no lease */
  TaskSet *completions; /* retained: what `poll` takes from, or NULL */
  bool is_host, is_closed;
  bool is_confined;  /* see worker/libraries.h */
  size_t deliveries; /* how many interrupts have been raised in this state */

  lua_State *main_thread;
  const void *globals;
  /* Registry references. */
  int loaded; /* package.loaded */
  int tables[MOST_CONTEXT_TABLES], empty_table;

  /* handle.c */
  int metatables[KIND_COUNT]; /* registry references, or 0 */
  const void *metatable_addresses[KIND_COUNT];
  uint32_t future_cursor, future_capacity, live_futures;
  size_t open_promises; /* that this state has got and not settled since its last task ended */
  Map lingering_counts; /* an object -> how many lingering handles refer to the object */

  /* error.c */
  int error_metatable;
  const void *error_metatable_address;

  /* proxy.c */
  uint64_t recent_texts[RECENT_TEXTS], texts_sent;
  Object *externals; /* or NULL */

  Pacing pacing;
  Layout layout; /* unknown in a host's state */
};

/* Raises if the context has been finalized, as it is late in lua_close. */
static inline void context_check_open(lua_State *L, const Context *context) {
  if (context->is_closed) raise_mistake(L, "executors cannot be used: this Lua state is closing");
}

/* Raises in a confined state. `action` is such as "make a pool". */
static inline void context_check_unconfined(lua_State *L, const Context *context,
                                            const char *action) {
  if (context->is_confined) raise_mistake(L, "a task of a confined pool cannot %s", action);
}

/* The state's context, or NULL. */
INTERNAL Context *context_find(lua_State *L);

/* For context_new: makes the tables of this layer. */
INTERNAL void context_prepare(lua_State *L, Context *context);

/*
 * Pops the userdata of a new context, once every layer has set its part up, and makes it the
 * state's.
 */
INTERNAL void context_install(lua_State *L);

/* Raises if the state is closing. In a forked child it starts afresh. */
INTERNAL PoolGroup *context_group(lua_State *L, Context *context);

/* NULL unless this is a host's state that has made a pool. */
static inline Mailbox *context_mailbox(const Context *context) {
  const PoolGroup *group = context->is_host ? context->group : NULL;
  return group && !object_is_stale(group) ? group->mailbox : NULL;
}

/* The table's registry reference. */
static inline int *context_reference(const Context *context, ContextTable table) {
  return (int *)&context->tables[table / WEAKNESS_COUNT];
}

/* For reading. Most states never write to most tables, which all start as one empty table. */
static inline void context_push(lua_State *L, const Context *context, ContextTable table) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, *context_reference(context, table));
}

INTERNAL void context_push_writable(lua_State *L, Context *context, ContextTable table);

/* Makes those tables now, so that context_push serves for writing to them too. */
INTERNAL void context_make_tables(lua_State *L, Context *context, const ContextTable *tables,
                                  int count);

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

/*
 * lua_pcall for the user's code; true if the call succeeded. A lack of memory, an interrupt and
 * Ctrl-C are not that code's failures, and are raised again.
 */
INTERNAL bool context_try(lua_State *L, const Context *context, int arguments, int results);

/*
 * Whether the error on top is one of those three. `deliveries` is Context.deliveries from before
 * the call.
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
