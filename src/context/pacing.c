#include "context/pacing.h"

#define REPORT_BYTES ((ptrdiff_t)64 << 10)
/* A rise that only makes up for a fall of this much is the traffic of messages, and not growth. */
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
  return bytes <= pacing->limit && bytes_in_use(pacing) <= pacing->limit - bytes;
}

/*
 * The collection that Lua makes at the limit runs no finalizers, so it frees no handles. They are
 * collected earlier, when half of the room is used: one cycle finalizes them, and the next frees.
 */
static void keep_within_limit(lua_State *L, Pacing *pacing, size_t wanted) {
  size_t used = bytes_in_use(pacing);
  if (used < pacing->live) pacing->live = used;
  size_t room = pacing->limit > pacing->live ? pacing->limit - pacing->live : 0;
  bool is_short = wanted > 0 && !has_room_for(pacing, wanted);
  if ((!is_short && used + wanted - pacing->live < room / 2 + PACE_BYTES) || !prepare_to_collect(L))
    return;
  lua_gc(L, LUA_GCCOLLECT);
  lua_gc(L, LUA_GCCOLLECT);
  pacing->live = bytes_in_use(pacing);
}

Object *pacing_charge(lua_State *L, Pacing *pacing, size_t bytes) {
  keep_within_limit(L, pacing, bytes);
  if (has_room_for(pacing, bytes)) return account_charge(pacing->account, bytes);
  *pacing->has_refused = true;
  return NULL;
}

/*
 * Lua counts what it has just finalized as alive when it sets its next pause. Where handles are
 * most of the garbage, each pause is then longer than the last, without end. So for each handle
 * finalized, a new handle weighs more; a program that only gathers futures pays nothing.
 */
void pacing_before_handle(lua_State *L, Pacing *pacing) {
  pacing_look(L, pacing);
  if (pacing->limit) keep_within_limit(L, pacing, 0);
  if (pacing->finalized_handles < PACE_HANDLES || ++pacing->new_handles < PACE_HANDLES) return;
  pacing->finalized_handles -= PACE_HANDLES;
  pacing->new_handles = 0;
  if (prepare_to_collect(L)) compat_collect_step(L, PACE_BYTES);
}
