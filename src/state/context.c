#include "state/context.h"

#include <stdio.h>
#include <string.h>

#include "platform/memory.h"

/* ---- Pacing ---- */

#define REPORT_BYTES ((ptrdiff_t)64 << 10)
/*
 * If the footprint only rises again after a fall of up to this much, that is messages coming and
 * going, and not growth.
 */
#define TRAFFIC_BYTES ((ptrdiff_t)8 << 20)
#define UNCOLLECTED_BYTES ((size_t)16 << 20)
#define UNCOLLECTED_HEAPS 4
#define PACE_HANDLES 256
#define PACE_BYTES ((size_t)64 << 10)

static int return_nothing(lua_State *L) { return (void)L, 0; }

/*
 * False if the collector is stopped, or could not call a finalizer. Lua drops a finalizer that it
 * has no memory to call, and the handle's object would leak. An empty call leaves behind the frame
 * that the finalizers then use; but a call hook would see that call.
 */
static bool prepare_to_collect(lua_State *L) {
  if (lua_gc(L, LUA_GCISRUNNING) != 1 || !lua_checkstack(L, 2 * LUA_MINSTACK)) return false;
  if (lua_gethookmask(L) & (LUA_MASKCALL | LUA_MASKRET)) return true;
  lua_pushcfunction(L, return_nothing);
  bool has_frame = lua_pcall(L, 0, 0, 0) == LUA_OK;
  if (!has_frame) lua_pop(L, 1);
  return has_frame;
}

/*
 * Steps suffice for the incremental collector. The generational one frees an old handle only in a
 * major collection, which only its own heap's growth brings about, so there one must be forced.
 */
static void report(lua_State *L, Pacing *pacing, size_t bytes) {
  pacing->uncollected += bytes;
  bool collected = compat_collect_step(L, bytes);
  size_t heap = (size_t)lua_gc(L, LUA_GCCOUNT) << 10;
  if (!collected && pacing->uncollected <= UNCOLLECTED_BYTES + UNCOLLECTED_HEAPS * heap) return;
  pacing->uncollected = 0;
  if (!collected) lua_gc(L, LUA_GCCOLLECT);
}

void pacing_report_growth(lua_State *L, Pacing *pacing) {
  ptrdiff_t total = pacing->seen = footprint_total();
  if (pacing->reported > total + TRAFFIC_BYTES) pacing->reported = total + TRAFFIC_BYTES;
  if (total - pacing->reported < REPORT_BYTES || !prepare_to_collect(L)) return;
  report(L, pacing, (size_t)(total - pacing->reported));
  ptrdiff_t left = footprint_total();
  pacing->reported = left < total ? left : total;
}

static size_t bytes_in_use(const Pacing *pacing) {
  return *pacing->used + account_bytes(pacing->account);
}

static bool has_room_for(const Pacing *pacing, size_t bytes) {
  const Account *pool = pacing->account ? pacing->account->outer : NULL;
  return bytes <= pacing->limit && bytes_in_use(pacing) <= pacing->limit - bytes &&
         (!pool || (account_bytes(pool) + bytes) / POOL_ALLOWANCES <= pool->allowance);
}

bool pacing_is_short(const Pacing *pacing, size_t bytes) {
  return pacing->account && pacing->account == memory_account() && !has_room_for(pacing, bytes);
}

/*
 * The collection that Lua makes at the limit runs no finalizers, so it frees no handles. They are
 * collected earlier, when half of the room is used: one cycle finalizes them, and the next frees.
 */
static void keep_within_limit(lua_State *L, Pacing *pacing, size_t wanted) {
  size_t used = bytes_in_use(pacing);
  if (used < pacing->live) pacing->live = used;
  size_t room = pacing->limit > pacing->live ? pacing->limit - pacing->live : 0;
  bool is_short = pacing_is_short(pacing, wanted);
  if ((!is_short && used + wanted - pacing->live < room / 2 + PACE_BYTES) || !prepare_to_collect(L))
    return;
  lua_gc(L, LUA_GCCOLLECT);
  lua_gc(L, LUA_GCCOLLECT);
  pacing->live = bytes_in_use(pacing);
}

void pacing_require_room(lua_State *L, Pacing *pacing, size_t bytes) {
  keep_within_limit(L, pacing, bytes);
  if (!pacing_is_short(pacing, bytes)) return;
  *pacing->has_refused = true;
  raise_no_memory(L);
}

/*
 * Lua counts what it has just finalized as alive when it sets its next pause. Where handles are
 * most of the garbage, each pause is then longer than the last, without end. So each finalized
 * handle makes a new handle weigh more. A program that only gathers futures finalizes none, and
 * pays nothing.
 */
void pacing_before_handle(lua_State *L, Pacing *pacing) {
  pacing_look(L, pacing);
  if (pacing->limit && !*pacing->is_lenient) pacing_require_room(L, pacing, 0);
  if (pacing->finalized_handles < PACE_HANDLES || ++pacing->new_handles < PACE_HANDLES) return;
  pacing->finalized_handles -= PACE_HANDLES;
  pacing->new_handles = 0;
  if (prepare_to_collect(L)) compat_collect_step(L, PACE_BYTES);
}

/* ---- Mistakes ---- */

/* The library's own frames never go deeper than this. */
#define DEEPEST_CALLER 16

bool push_callers_place(lua_State *L) {
  lua_Debug frame;
  luaL_checkstack(L, 3, NULL);
  for (int level = 1; level <= DEEPEST_CALLER && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "Sl", &frame);
    if (frame.currentline <= 0 ||
        strncmp(frame.source, BUILTIN_CHUNK_PREFIX, strlen(BUILTIN_CHUNK_PREFIX)) == 0)
      continue;
    lua_pushfstring(L, "%s:%d", frame.short_src, frame.currentline);
    return true;
  }
  return false;
}

int raise_mistake(lua_State *L, const char *format, ...) {
  va_list arguments;
  bool has_place = push_callers_place(L);
  if (has_place) lua_pushliteral(L, ": ");
  va_start(arguments, format);
  lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  lua_concat(L, has_place ? 3 : 1);
  lua_error(L);
  UNREACHABLE();
}

/* ---- Context ---- */

static AddressKey CONTEXT_KEY;

static AddressKey WEAK_METATABLE_KEYS[WEAKNESS_COUNT];
static const char *const MODES[WEAKNESS_COUNT] = {NULL, "k", "v", "kv"};

void embedding_report(const Embedding *embedding, const char *text) {
  if (embedding && embedding->report)
    embedding->report(text, embedding->argument);
  else
    fprintf(stderr, "%s\n", text);
}

Context *context_find(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &CONTEXT_KEY);
  Context *context = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return context;
}

static void push_with_weakness(lua_State *L, Weakness weakness) {
  const AddressKey *key = &WEAK_METATABLE_KEYS[weakness];
  lua_newtable(L);
  if (!MODES[weakness]) return;
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, key) == LUA_TNIL) {
    lua_createtable(L, 0, 1);
    lua_replace(L, -2);
    lua_pushstring(L, MODES[weakness]);
    lua_setfield(L, -2, "__mode");
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, key);
  }
  lua_setmetatable(L, -2);
}

static void push_context_table(lua_State *L, ContextTable table) {
  push_with_weakness(L, table % WEAKNESS_COUNT);
}

int context_new_weak_table(lua_State *L) {
  push_with_weakness(L, WEAK_KEYS);
  return luaL_ref(L, LUA_REGISTRYINDEX);
}

void context_push_writable(lua_State *L, Context *context, ContextTable table) {
  if (*context_reference(context, table) == context->empty_table) {
    push_context_table(L, table);
    if (*context_reference(context, table) ==
        context->empty_table) /* unless a finalizer has just made it */
      *context_reference(context, table) = luaL_ref(L, LUA_REGISTRYINDEX);
    else
      lua_pop(L, 1);
  }
  context_push(L, context, table);
}

void context_set(lua_State *L, Context *context, ContextTable table, int key) {
  key = lua_absindex(L, key);
  context_push_writable(L, context, table);
  lua_pushvalue(L, key);
  lua_pushvalue(L, -3);
  lua_rawset(L, -3);
  lua_pop(L, 2);
}

void context_file_at(lua_State *L, Context *context, ContextTable table, const void *address) {
  context_push_writable(L, context, table);
  lua_pushvalue(L, -2);
  lua_rawsetp(L, -2, address);
  lua_pop(L, 1);
}

/* The stock interpreter's answer to Ctrl-C is an error that ends in these words. */
static bool is_ctrl_c(lua_State *L) {
  static const char WORDS[] = "interrupted!";
  size_t length = 0;
  const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, &length) : "";
  return length >= sizeof WORDS - 1 && strcmp(text + length - (sizeof WORDS - 1), WORDS) == 0;
}

bool context_must_raise(lua_State *L, const Context *context, int status, size_t deliveries) {
  return status == LUA_ERRMEM || context->deliveries != deliveries ||
         (context->is_host && is_ctrl_c(L));
}

bool context_try(lua_State *L, const Context *context, int arguments, int results) {
  size_t deliveries = context->deliveries;
  int status = compat_pcall(L, arguments, results, 0);
  if (status != LUA_OK && context_must_raise(L, context, status, deliveries)) lua_error(L);
  return status == LUA_OK;
}

void context_push_modules(lua_State *L, const Context *context) {
  lua_newtable(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  for (lua_pushnil(L); lua_next(L, -2); lua_rawset(L, -5)) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
  }
  lua_pop(L, 1);
}

void context_reset(lua_State *L, Context *context, ContextTable table) {
  if (*context_reference(context, table) == context->empty_table) return;
  push_context_table(L, table);
  lua_rawseti(L, LUA_REGISTRYINDEX, *context_reference(context, table));
}

void context_make_tables(lua_State *L, Context *context, const ContextTable *tables, int count) {
  for (int i = 0; i < count; i++, lua_pop(L, 1)) context_push_writable(L, context, tables[i]);
}

void context_prepare(lua_State *L, Context *context) {
  lua_newtable(L);
  context->empty_table = luaL_ref(L, LUA_REGISTRYINDEX);
  for (int i = 0; i < MOST_CONTEXT_TABLES; i++) context->tables[i] = context->empty_table;
  context_make_tables(L, context,
                      (const ContextTable[]){TABLE_HANDLES, TABLE_FUTURES, TABLE_ERRORS}, 3);

  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  context->loaded = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  context->main_thread = lua_tothread(L, -1);
  lua_pushglobaltable(L);
  context->globals = lua_topointer(L, -1);
  lua_pop(L, 2);
}

void context_install(lua_State *L) { lua_rawsetp(L, LUA_REGISTRYINDEX, &CONTEXT_KEY); }

PoolGroup *context_group(lua_State *L, Context *context) {
  context_check_open(L, context);
  if (!context->group || object_is_stale(context->group)) context->group = group_new();
  if (!context->group) raise_no_memory(L);
  return context->group;
}
