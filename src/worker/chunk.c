#include "worker/chunk.h"

#include "state/handle.h"
#include "values/decode.h"
#include "values/overlay.h"
#include "values/prelude.h"
#include "values/search.h"
#include "worker/checks.h"
#include "worker/failure.h"
#include "worker/interrupt.h"

/* The stack of the calls. The items of a chunk that is not itemized turn into its results. */
enum {
  CALLS_FUNCTION = 1,
  CALLS_REDUCE,
  CALLS_BASE,
  CALLS_RESEED,    /* math.randomseed, or nil */
  CALLS_END_WATCH, /* see lostwork.lua; or nil */
  CALLS_COMBINED,  /* what `reduce` has made of the results so far */
  CALLS_ITEMS
};

/* A userdata, which outlasts yields and caught errors. */
typedef struct {
  Job *volatile job;
  Chunk *chunk;
  const CallRules *rules;
  ChunkAttempt *attempt; /* a box on the stack has it */
  /* Copied from the chunk, which lies beside what the caller writes for each item. */
  Spool *items;
  size_t most;
  lua_Integer index;

  Roots result_roots;
  SpoolCursor next_item;
  size_t known_items; /* how many the chunk's spool had at the last look */
  size_t begun;
  Nanos began, stops_at;
  size_t least_room; /* under a memoryLimit, no call begins with less room than this; else 0 */
  enum { AWAITS_NOTHING, AWAITS_RESULT, AWAITS_COMBINED } awaits;
  bool catches; /* the errors of its calls; a task that may be retried does not */
  bool is_watch_due, is_over;
} Calls;

size_t chunk_seal(Chunk *chunk) {
  if (!chunk->captures->rules.is_itemized) return chunk->most;
  size_t count = spool_seal(chunk_items(chunk)) - chunk->start.position;
  return count < chunk->most ? count : chunk->most;
}

/* ---- Kept captures ---- */

/*
 * State.kept_captures leads from the Lifetime of some captures to a list with the fields below. A
 * chunk takes the list out while it runs, so chunks that take turns on one worker share nothing. It
 * puts the list back only if it succeeds, since a stopped call may have left the copy half changed.
 */
enum { KEPT_CHANGES = CALLS_BASE + 1, KEPT_ARRIVING, KEPT_BOX };

void chunk_drop_kept_captures(lua_State *L, State *state, const Chunk *next) {
  bool is_empty = true;
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->kept_captures);
  for (lua_pushnil(L); lua_next(L, -2);) {
    const Lifetime *lifetime = lua_touserdata(L, -2);
    bool is_needed_now = next && next->captures->lifetime == lifetime;
    bool stays = is_needed_now || (!lifetime->is_over && !state->blueprint->memory_limit);
    is_empty &= !stays;
    lua_pop(L, 1);
    if (stays) continue;
    lua_pushnil(L);
    lua_rawsetp(L, -3, lifetime);
  }
  lua_pop(L, 1);
  if (!is_empty) return;
  luaL_unref(L, LUA_REGISTRYINDEX, state->kept_captures);
  state->kept_captures = 0;
}

/* Pushes the list and returns true, or pushes nothing. */
static bool take_kept_captures(lua_State *L, const State *state, const Lifetime *lifetime) {
  if (!state || !state->kept_captures) return false;
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->kept_captures);
  bool is_kept = lua_rawgetp(L, -1, lifetime) != LUA_TNIL;
  lua_pushnil(L);
  lua_rawsetp(L, -3, lifetime);
  lua_replace(L, -2);
  lua_pop(L, !is_kept);
  return is_kept;
}

/* With the list on top: gives the job what the last job had of the same arrival. */
static void resume_arrival(lua_State *L, Job *job) {
  lua_rawgeti(L, -1, KEPT_ARRIVING);
  job->arriving = *(const Arriving *)lua_touserdata(L, -1);
  job->arriving.changes = 0;
  lua_pop(L, 1);
  if (lua_rawgeti(L, -1, KEPT_CHANGES) == LUA_TNIL) {
    lua_pop(L, 1);
    return;
  }
  job->arriving.changes = luaL_ref(L, LUA_REGISTRYINDEX);
  if (!overlay_switch(job->context)) raise_no_memory(L);
}

static void adopt_attachments(lua_State *L, const Job *job, const Message *message) {
  if (message->object_count == 0) return;
  search_adopt_from(L, job->context, message);
  if (job->state) prelude_adopt_from(L, job->context, message);
}

static void push_new_captures(lua_State *L, Job *job, const Captures *captures) {
  lua_createtable(L, KEPT_BOX, 0);
  int list = lua_gettop(L);
  decode_task(L, job->context, captures->values, &job->arriving, VALUES_BASE);
  lua_rawseti(L, list, CALLS_BASE);
  lua_settop(L, list + CALLS_REDUCE);
  lua_rawseti(L, list, CALLS_REDUCE);
  lua_rawseti(L, list, CALLS_FUNCTION);
  lua_newuserdatauv(L, sizeof(Arriving), 0);
  lua_rawseti(L, list, KEPT_ARRIVING);
  handle_push_box(L, job->context, captures->lifetime);
  lua_rawseti(L, list, KEPT_BOX);
}

/* Pushes the list. A retry gets a fresh copy. */
static void push_captures(lua_State *L, Job *job, Chunk *chunk) {
  const Captures *captures = chunk->captures;
  mutex_lock(&chunk->lock, LOCK_LEAF);
  bool is_retry = chunk->attempt != NULL;
  mutex_unlock(&chunk->lock);
  bool is_kept = take_kept_captures(L, job->state, captures->lifetime);
  if (is_kept && is_retry) lua_pop(L, 1);
  if (is_kept && !is_retry) resume_arrival(L, job);
  adopt_attachments(L, job, captures->values);
  if (!is_kept || is_retry) push_new_captures(L, job, captures);
  if (job->arriving.loader) loading_end_if_failed(L, job->context, L);
}

/* An idle worker must not hold a promise that nobody else will settle. */
static void keep_captures(lua_State *L, const Job *job, const Lifetime *lifetime, int list) {
  State *state = job->state;
  if (!state || job->stopped_by || job->context->open_promises) return;
  lua_rawgeti(L, list, KEPT_ARRIVING);
  *(Arriving *)lua_touserdata(L, -1) = job->arriving;
  if (job->arriving.changes) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, job->arriving.changes);
    lua_rawseti(L, list, KEPT_CHANGES);
  }
  if (!state->kept_captures) {
    lua_newtable(L);
    state->kept_captures = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->kept_captures);
  lua_pushvalue(L, list);
  lua_rawsetp(L, -2, lifetime);
}

/* ---- Items and results ---- */

static int push_next_items(lua_State *L, Calls *calls) {
  Job *job = calls->job;
  const Message *message = spool_read(calls->items, &calls->next_item);
  job->phase = PHASE_CROSSING;
  adopt_attachments(L, job, message);
  int count = decode_extension(L, job->context, message, &job->arriving, CALLS_BASE);
  if (job->arriving.loader) loading_end_if_failed(L, job->context, L);
  job->phase = PHASE_RUNNING;
  return count;
}

static bool append_outcome(const Calls *calls, const Draft *draft) {
  Account *account = job_charge_for_results(calls->job);
  SpoolVerdict verdict = spool_append(&calls->attempt->results, draft);
  memory_charge_to(account);
  return verdict == SPOOL_ADDED;
}

static void send_values(lua_State *L, const Calls *calls, int first, int count) {
  Job *job = calls->job;
  Encoder encoder;

  job->phase = PHASE_CROSSING;
  Draft draft = encode(&encoder, L, job->context, first, count, &calls->result_roots);
  bool is_sent = append_outcome(calls, &draft);
  encoder_free(&encoder);
  if (!is_sent) raise_no_memory(L);
  job->phase = PHASE_RUNNING;
}

/* Pops the error of the last call, and sends a failed future in place of that call's result. */
static void send_failure(lua_State *L, const Calls *calls, int status) {
  Job *job = calls->job;
  failure_record(L, job, status);
  Outcome outcome = job->outcome;
  job->outcome = (Outcome){.status = STATUS_NO_MEMORY};
  job->is_echo = false;
  Account *account = job_charge_for_results(job);
  Future *failed = future_new_plain(&task_pool(job->task)->object);
  if (failed) {
    failure_attach_hidden(job, failed);
    future_complete(failed, outcome.status, outcome.result);
    task_set_keep_failures(calls->chunk->captures->batch, failed);
  } else {
    message_release(outcome.result);
  }
  memory_charge_to(account);
  Object *object = (Object *)failed;
  if (!failed || !append_outcome(calls, &(Draft){.objects = &object, .object_count = 1}))
    raise_no_memory(L);
}

/* ---- The calls ---- */

/* The bytes that the job's state may still take; 0 if it has no memoryLimit. */
static size_t room_left(const Job *job) {
  const State *state = job->state;
  if (!state || !state->blueprint->memory_limit) return 0;
  size_t used = state->memory.used + account_bytes(state->memory.account);
  return used < state->memory.limit ? state->memory.limit - used : 0;
}

/*
 * The caller may still be reading items. A worker that has caught up with the caller spins for the
 * next item as it would for the next task, since each item would otherwise become a task.
 */
static bool has_next_item(Calls *calls) {
  Spool *items = calls->items;
  size_t position = calls->next_item.position;
  if (position < calls->known_items) return true;
  Spin spin = {0};
  while (spool_count(items) == position && !spool_is_sealed(items) &&
         task_pool(calls->job->task)->config.spin && spin_again(&spin))
    continue;
  calls->known_items = spool_count(items) > position ? spool_count(items) : spool_seal(items);
  return position < calls->known_items;
}

/* If not, the caller shares out the rest of the chunk again. */
static bool has_time_and_room(const Calls *calls) {
  size_t most_bytes = calls->rules->most_bytes;
  return (calls->stops_at == NEVER || clock_coarse() < calls->stops_at) &&
         (!most_bytes || calls->attempt->results.weight < most_bytes) &&
         (!calls->least_room || room_left(calls->job) >= calls->least_room);
}

static void publish_attempt(const Calls *calls) {
  Chunk *chunk = calls->chunk;
  calls->attempt->progress = 2;
  mutex_lock(&chunk->lock, LOCK_LEAF);
  ChunkAttempt *earlier = chunk->attempt;
  chunk->attempt = object_retain(calls->attempt);
  bool is_watched = chunk->is_watched;
  mutex_unlock(&chunk->lock);
  object_release(earlier);
  if (is_watched) task_set_post(chunk->captures->batch, -chunk->tag);
}

/* A function that is written in C runs no instruction at which an interrupt could come. */
static bool claim_call(lua_State *L, Calls *calls) {
  Job *job = calls->job;
  size_t progress = 2 * calls->begun;
  if (calls->begun == 0) {
    publish_attempt(calls);
  } else {
    if (job->run && job_interruption(job)) interrupt_check(L, job);
    if (calls->is_over || calls->begun == calls->most || job->stopped_by ||
        task_is_done(job->task) || !has_time_and_room(calls) ||
        (calls->rules->is_itemized && !has_next_item(calls)) ||
        !atomic_compare_exchange_strong(&calls->attempt->progress, &progress, progress + 2))
      return false;
  }
  calls->begun++;
  return true;
}

/*
 * Two seeds that differ little give Lua's generator states that differ little, so they are mixed.
 */
static void reseed(lua_State *L, lua_Integer seed, lua_Integer index) {
  uint64_t mixed = digest_mix(digest_mix(0, (uint64_t)seed), (uint64_t)index);
  lua_pushvalue(L, CALLS_RESEED);
  lua_pushinteger(L, (lua_Integer)mixed);
  lua_pushinteger(L, (lua_Integer)digest_mix(mixed, (uint64_t)seed));
  lua_call(L, 2, 0);
}

/* With the function and its `count` arguments on top. A watch wraps the function from here on. */
static void watch_for_lost_work(lua_State *L, Calls *calls, int count) {
  Job *job = calls->job;
  int function = lua_gettop(L) - count;
  bool is_discarded = calls->rules->width && !calls->rules->reduces;
  calls->is_watch_due = false;
  if (!lost_work_is_possible(&job->arriving) ||
      !lost_work_push_watch(L, job->context, &job->arriving, count + 1, is_discarded))
    return;
  luaL_checkstack(L, count + LUA_MINSTACK, "too many arguments");
  lua_getfield(L, -1, "wrap");
  lua_insert(L, -2);
  lua_pushboolean(L, is_discarded);
  for (int i = 0; i <= count; i++) lua_pushvalue(L, function + i);
  lua_call(L, count + 3, 2);
  lua_replace(L, CALLS_END_WATCH);
  lua_copy(L, -1, CALLS_FUNCTION);
  lua_replace(L, function);
}

/* Pushes the function and the arguments of the call that has begun, and returns how many. */
static int push_call(lua_State *L, Calls *calls) {
  const CallRules *rules = calls->rules;
  lua_Integer index = calls->index + (lua_Integer)calls->begun - 1;
  int count = 1;
  lua_pushvalue(L, CALLS_FUNCTION);
  if (rules->width) {
    index = rules->first + (index - 1) * rules->width;
    lua_pushinteger(L, index);
    lua_pushinteger(L, rules->last - index < rules->width ? rules->last : index + rules->width - 1);
    count = 2;
  } else if (rules->is_itemized) {
    count = push_next_items(L, calls);
  } else {
    lua_pushvalue(L, CALLS_ITEMS + (int)calls->begun - 1);
  }
  if (calls->is_watch_due) watch_for_lost_work(L, calls, count);
  if (calls->job->generator) reseed(L, rules->seed, index);
  return count;
}

/* Pops a call's result; or, if it returns true, leaves a call of `reduce` on top. */
static bool take_result(lua_State *L, const Calls *calls) {
  const CallRules *rules = calls->rules;
  int result = lua_gettop(L);
  if (rules->is_itemized) send_values(L, calls, result, 1);
  if (rules->reduces && !lua_isnil(L, result) && !lua_isnil(L, CALLS_COMBINED)) {
    lua_pushvalue(L, CALLS_REDUCE);
    lua_pushvalue(L, CALLS_COMBINED);
    lua_rotate(L, result, 2);
    return true;
  }
  if (rules->reduces && !lua_isnil(L, result))
    lua_copy(L, result, CALLS_COMBINED);
  else if (!rules->reduces && !rules->is_itemized && !rules->width)
    lua_copy(L, result, CALLS_ITEMS + (int)calls->begun - 1);
  lua_pop(L, 1);
  return false;
}

/* Pushes what is to be called next, and returns the number of its arguments; or 0 at the end. */
static int push_next_call(lua_State *L, Calls *calls) {
  if (calls->awaits == AWAITS_COMBINED) lua_replace(L, CALLS_COMBINED);
  if (calls->awaits == AWAITS_RESULT && take_result(L, calls)) {
    calls->awaits = AWAITS_COMBINED;
    return 2;
  }
  calls->awaits = claim_call(L, calls) ? AWAITS_RESULT : AWAITS_NOTHING;
  return calls->awaits == AWAITS_RESULT ? push_call(L, calls) : 0;
}

static int go_on_calling(lua_State *L, int status, lua_KContext pointer) {
  Calls *calls = (Calls *)pointer; /* NOLINT(performance-no-int-to-ptr): a lua_KContext */
  const CallRules *rules = calls->rules;
  (void)status;
  for (int count; (count = push_next_call(L, calls));)
    lua_callk(L, count, 1, pointer, go_on_calling);
  if (!lua_isnil(L, CALLS_END_WATCH) && !calls->job->stopped_by) {
    lua_pushvalue(L, CALLS_END_WATCH);
    lua_call(L, 0, 0);
  }
  if (rules->reduces)
    send_values(L, calls, CALLS_COMBINED, 1);
  else if (!rules->is_itemized)
    send_values(L, calls, CALLS_ITEMS, rules->width ? 0 : (int)calls->begun);
  return 0;
}

/* Takes the values up to CALLS_RESEED, and the Calls. The results may take half of the room. */
static int make_calls(lua_State *L) {
  Calls *calls = lua_touserdata(L, -1);
  lua_pop(L, 1);
  lua_settop(L, CALLS_COMBINED);
  if (!calls->rules->is_itemized && !calls->rules->width) push_next_items(L, calls);
  if (!calls->rules->is_itemized) calls->least_room = room_left(calls->job) / 2;
  calls->awaits = AWAITS_NOTHING;
  calls->is_watch_due = true;
  return go_on_calling(L, LUA_OK, (lua_KContext)calls);
}

/* ---- The job ---- */

/* The stack of the job's body. */
enum { BODY_CALLS = 1, BODY_ATTEMPT, BODY_CAPTURES, BODY_RESEED };

static void push_standard(lua_State *L, const Job *job, Standard library, const char *name) {
  if (standard_push_shadow(L, job->context, library) == LUA_TNIL) return;
  lua_getfield(L, -1, name);
  lua_replace(L, -2);
}

/* Pushes math.randomseed, or nil. The job then has a state of the generator to itself. */
static void push_reseed(lua_State *L, Job *job) {
  push_standard(L, job, STANDARD_MATH, "randomseed");
  if (lua_isnil(L, -1)) return;
  if (!lua_iscfunction(L, -1) || !lua_getupvalue(L, -1, 1) ||
      lua_rawlen(L, -1) != sizeof job->other_generator)
    raise_mistake(L, "the option 'seed' needs the standard math.random, which this Lua lacks");
  job->generator = lua_touserdata(L, -1);
  memcpy(job->other_generator, job->generator, sizeof job->other_generator);
  lua_pop(L, 1);
}

/* The worker's own xpcall passes an interrupt on, and ends what an error has left unfinished. */
static void push_calling(lua_State *L, Calls *calls) {
  if (calls->catches) push_standard(L, calls->job, STANDARD_GLOBALS, "xpcall");
  lua_pushcfunction(L, make_calls);
  if (calls->catches) failure_push_handler(L, &calls->job);
  for (int field = CALLS_FUNCTION; field <= CALLS_BASE; field++)
    lua_rawgeti(L, BODY_CAPTURES, field);
  lua_pushvalue(L, BODY_RESEED);
  lua_pushlightuserdata(L, calls);
}

/*
 * With the results of push_calling's function on top: whether the calls go on after a failed call.
 * A state that has run out of memory is about to be replaced, so the calls go on in another.
 */
static bool survives_failure(lua_State *L, Calls *calls) {
  if (!calls->catches || lua_toboolean(L, BODY_RESEED + 1)) return false;
  if (calls->awaits == AWAITS_NOTHING || calls->job->stopped_by) lua_error(L);
  bool is_memory_error = compat_is_memory_error(L, -1);
  send_failure(L, calls, is_memory_error ? LUA_ERRMEM : LUA_ERRRUN);
  calls->is_over = is_memory_error;
  return true;
}

static int go_on_with_chunk(lua_State *L, int status, lua_KContext is_first) {
  Calls *calls = lua_touserdata(L, BODY_CALLS);
  (void)status;
  for (; is_first || survives_failure(L, calls); is_first = false) {
    lua_settop(L, BODY_RESEED);
    push_calling(L, calls);
    lua_callk(L, lua_gettop(L) - BODY_RESEED - 1, LUA_MULTRET, false, go_on_with_chunk);
  }
  chunk_seal(calls->chunk);
  calls->attempt->work = clock_now() - calls->began;
  keep_captures(L, calls->job, calls->chunk->captures->lifetime, BODY_CAPTURES);
  calls->job->outcome.status = STATUS_OK;
  return 0;
}

static void attempt_clear(Object *object) { spool_free(&((ChunkAttempt *)object)->results); }

static ChunkAttempt *push_attempt(lua_State *L, const Job *job) {
  static const ObjectType ATTEMPT = {KIND_OPAQUE, .clear = attempt_clear};
  Handle *box = handle_new(L, job->context, KIND_OPAQUE);
  lua_toclose(L, -1);
  return handle_fill(L, box, object_new(&ATTEMPT, sizeof(ChunkAttempt)));
}

int chunk_run(lua_State *L, Job *job, Chunk *chunk) {
  const Captures *captures = chunk->captures;
  Nanos began = clock_now();
  Calls *calls = lua_newuserdatauv(L, sizeof *calls, 0);
  *calls = (Calls){job,
                   chunk,
                   &captures->rules,
                   push_attempt(L, job),
                   chunk_items(chunk),
                   chunk->most,
                   chunk->index,
                   {.noun = RESULT_ROOTS.noun, .is_uncharged = job_gives_results_away(job)},
                   chunk->start,
                   .catches = captures->rules.continues_on_error && !task_may_retry(job->task)};
  push_captures(L, job, chunk);
  if (job->state && job->state->blueprint->has_checks) {
    lua_rawgeti(L, BODY_CAPTURES, CALLS_FUNCTION);
    checks_begin(L, job, captures->values, 1);
    lua_pop(L, 1);
  }
  job->phase = PHASE_RUNNING;
  job->has_been_called = true;
  captures->rules.has_seed ? push_reseed(L, job) : lua_pushnil(L);
  calls->began = clock_now();
  calls->attempt->arrival = calls->began - began;
  calls->stops_at = nanos_add(calls->began, chunk->budget);
  return go_on_with_chunk(L, LUA_OK, true);
}
