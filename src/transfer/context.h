/*
 * What the library keeps for one lua_State and its coroutines, be it a host's or a worker's. Only
 * the thread that is running that state touches it.
 */
#ifndef TRANSFER_CONTEXT_H
#define TRANSFER_CONTEXT_H

#include "core/mailbox.h"
#include "core/realm.h"
#include "lua_compat.h"
#include "transfer/map.h"

#define MODULE_NAME "executors"
#define INTERNAL_MODULE_NAME "executors.internal"
#define BUILTIN_CHUNK_PREFIX "@executors/builtin/"

typedef struct Context Context;

/* What the lower layers need from the binding, which lies above them. */
typedef struct {
  lua_CFunction open;
  void (*add_methods)(lua_State *L, Context *context, Kind kind); /* to the metatable on top */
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
} Embedding;

typedef struct {
  Blob *code;
  unsigned credit; /* references to it that this state holds; at least one */
  int upvalues;
  int factory, bare_closure; /* registry references, or 0 */
  const void *last_closure;
} CodeEntry;

typedef struct {
  CodeEntry *entries;
  size_t count, capacity, bytes;
  unsigned epoch;          /* rises when it starts again */
  Map by_address, by_hash; /* to 1 + the entry's index */
  char *dump;
  size_t dump_size, dump_capacity;
} CodeCache;

/* A closure that something keeps alive, so that its address leads to its code. */
typedef struct {
  const void *address;
  unsigned entry, epoch;
} PinnedClosure;

/* The context's Lua tables. */
typedef enum {
  TABLE_KNOWN,   /* weak: a function or table -> its name in a module, or its code's entry */
  TABLE_MODULES, /* a list of the modules that those names were gathered from */
  TABLE_CLASSES, /* a registered name, and weakly a metatable -> the registration */
  TABLE_HANDLES, /* weak: an object's address -> its handle */
  TABLE_FUTURES, /* weak: a future's handle_slot -> the handle that submit returned */
  TABLE_ERRORS,  /* weak: an error that has crossed <-> its identity */
  TABLE_COUNT
} ContextTable;

struct Context {
  const Library *library;
  Realm *realm;         /* retained; a host state makes it when it needs it */
  Embedding *embedding; /* retained, or NULL */
  Pool *own_pool;       /* the pool whose worker runs this state; its handle here is no lease */
  bool is_host, is_closed;
  bool saw_ctrl_c; /* its last wait ended in the interpreter's own interrupt */
  bool sends_code; /* so it is worth remembering the code of closures that arrive */
  bool has_classes, has_definitions;
  bool names_methods; /* those of handles, which are many and seldom sent */

  struct Job *volatile job; /* the runtime's: what runs now, or NULL; read by a signal handler */
  size_t strikes;           /* the runtime's: how many interrupts have been raised in this state */
  struct Rejecting *rejecting;        /* the binding's: the innermost running rejection handler */
  const PinnedClosure *task_function; /* that job's, which a recursive task sends on; or NULL */
  Mailbox *completions;               /* retained: what `poll` takes from, or NULL */

  int tables[TABLE_COUNT];    /* registry references */
  int metatables[KIND_COUNT]; /* likewise, or 0 */
  const void *metatable_addresses[KIND_COUNT];
  int error_metatable;
  const void *error_metatable_address;
  lua_State *main_thread;
  const void *globals;
  int loaded; /* registry reference to package.loaded */

  uint64_t modules_fingerprint;
  uint64_t named_tables[16]; /* a Bloom filter of the tables in TABLE_KNOWN */
  uint32_t future_cursor, future_capacity, live_futures;
  size_t finalized_handles, paced_handles; /* see keep_pace in handle.c */
  size_t unreported_bytes, uncollected_bytes;
  CodeCache codes;
};

/* Whether any state in the process has a context. Any thread. */
bool context_any_is_open(void);

/* Raises if the context has been finalized, as it is late in lua_close. */
static inline void context_check_open(lua_State *L, const Context *context) {
  if (context->is_closed) luaL_error(L, "executors cannot be used: this Lua state is closing");
}

/* The state's context, or NULL. */
Context *context_find(lua_State *L);

/* Closing a host's context closes its pools. It is finalized after every handle of the state. */
Context *context_new(lua_State *L, const Library *library, bool is_host);

/* Raises if the state is closing. In a forked child it starts afresh. */
Realm *context_realm(lua_State *L, Context *context);

static inline void context_push(lua_State *L, const Context *context, ContextTable table) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->tables[table]);
}

/* Replaces the table with an empty one. */
void context_reset(lua_State *L, Context *context, ContextTable table);

/* Tells the collector of memory outside Lua that the state's handles keep alive. May collect. */
void context_account(lua_State *L, Context *context, size_t bytes);

/* Raises Lua's own memory error. */
_Noreturn int raise_no_memory(lua_State *L);

#endif
