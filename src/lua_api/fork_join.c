/*
 * The part of forkJoin that decides when calls go to another worker, and which. The rest is in
 * lua/executors/builtin/forkjoin.lua. Pending calls are known only to the frames on the Lua stack,
 * so a call that stays in place costs no record.
 */
#include "lua_api/arguments.h"
#include "lua_api/submit.h"
#include "scheduler/submit.h"
#include "values/decode.h"
#include "values/modules.h"
#include "worker/failure.h"
#include "worker/interrupt.h"
#include "worker/job.h"

/* The locals of forkJoin. */
enum { LOCAL_FUNCTION = 1, LOCAL_LAST = 2 + LUA_HAS_VARARG_LOCAL, LOCAL_CURRENT, LOCAL_HANDED };

/*
 * A hand-over pays if its calls are not needed back for this many times its cost. Time that falls
 * short of that is owed, and a worker that owes more than its allowance hands nothing over.
 */
#define HANDOVER_PAYBACK 8
#define HANDOVER_ALLOWANCE MILLISECOND

/* A join may have to suspend the task, so only the task's own coroutine hands calls over. */
static bool may_hand_over(lua_State *L, const Job *job) {
  return job && job->coroutine == L && lua_isyieldable(L) && pool_steals(job->context->own_pool);
}

static NOINLINE bool wants_handover(lua_State *L, const Context *context, int count) {
  const Job *job = job_in(context);
  if (!may_hand_over(L, job)) return false;
  if (job->state->blueprint->has_checks) return count > 0 && !job->keeps_calls;
  return count != 1 && !job->keeps_calls && !context->own_pool->config.manual &&
         pool_wanted_forks(context->own_pool) > 0 &&
         job->state->handovers_owe - clock_now() < HANDOVER_ALLOWANCE;
}

/*
 * (fn, ...) -> the number of calls; or its complement, if handOver is to be called. The second
 * upvalue points to a number that is zero while no hand-over can be wanted.
 */
static int count_calls(lua_State *L) {
  int count = lua_gettop(L) - 1;
  if (!lua_isfunction(L, 1) && !is_callable(L, 1)) {
    luaL_where(L, 2);
    lua_pushfstring(L,
                    "bad argument #1 to 'forkJoin' (function or callable table expected, got %s)",
                    luaL_typename(L, 1));
    lua_concat(L, 2);
    return lua_error(L);
  }
  const atomic_int *demand = lua_touserdata(L, lua_upvalueindex(2));
  bool is_wanted =
      atomic_load_explicit(demand, memory_order_relaxed) && wants_handover(L, context_of(L), count);
  lua_pushinteger(L, is_wanted ? ~count : count);
  return 1;
}

static int return_true_and_results(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  return lua_gettop(L);
}

/* The task of a hand-over. (fn, ...) -> true, and the first result of each call */
static int run_calls(lua_State *L) {
  int count = lua_gettop(L) - 1;
  lua_pushboolean(L, true);
  if (count > 1) fork_join_push(L, context_of(L));
  lua_rotate(L, 1, 1 + (count > 1));
  lua_callk(L, lua_gettop(L) - 2, count > 1 ? LUA_MULTRET : 1, 0, return_true_and_results);
  return lua_gettop(L);
}

/* A call of forkJoin that has pending calls, from `first` to `last`. */
typedef struct {
  lua_Debug frame;
  int depth, first, last;
} Pending;

static int integer_local(lua_State *L, lua_Debug *frame, int number) {
  lua_getlocal(L, frame, number);
  int value = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return value;
}

/*
 * For the oldest frame of the function at index 1. With `checks`, the running call is pending too.
 */
static bool find_pending(lua_State *L, const Job *job, Pending *pending) {
  lua_Debug frame;
  int level = 1, found = 0;
  lua_getstack(L, 0, &frame);
  for (; layout_step_outwards(&job->context->layout, L, &frame, level); level++) {
    lua_getinfo(L, "f", &frame);
    bool has_checks = job->state->blueprint->has_checks;
    bool is_fork_join = lua_rawequal(L, -1, 1) && (level == 1 || !has_checks);
    lua_pop(L, 1);
    if (!is_fork_join) continue;
    int first = integer_local(L, &frame, LOCAL_CURRENT) + !has_checks;
    int last = integer_local(L, &frame, LOCAL_LAST);
    if (first > last) continue;
    *pending = (Pending){frame, 0, first, last};
    found = level;
  }
  pending->depth = level - 1 - found;
  return found > 0;
}

/* Takes the context, then the task's function and arguments. Returns the future. */
static int fork_calls(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  Job *job = job_in(context);
  TaskSet *calls = job->handovers->calls = batch_new(STOP_NEVER);
  if (!calls) return raise_no_memory(L);
  Request request = {{context->own_pool, NULL}, .batch = calls, .first = 2, .calls_argument = true};
  TaskOptions options = {.scope = task_options(job->task)->scope, .is_handover = true};
  Task *task = submit_make_future(L, context, &request, &options);
  if (submit_send(&request, task, worker_current()) == VERDICT_ACCEPTED) return 1;
  future_settle(&task->future, STATUS_CANCELLED);
  return 0;
}

/* The task, retained; or NULL if the calls cannot cross, or the pool takes no more forks. */
static Task *try_forking(lua_State *L, Context *context, Pending *pending) {
  int top = lua_gettop(L), count = pending->last - pending->first + 1;
  if (!lua_checkstack(L, count + LUA_MINSTACK)) return NULL;
  lua_pushcfunction(L, fork_calls);
  lua_pushlightuserdata(L, context);
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_getlocal(L, &pending->frame, LOCAL_FUNCTION);
  for (int i = pending->first; i <= pending->last; i++) lua_getlocal(L, &pending->frame, -i);
  Task *task =
      context_try(L, context, count + 3, 1) ? handle_test(L, context, -1, KIND_FUTURE) : NULL;
  object_retain(task);
  lua_settop(L, top);
  return task;
}

/* Calls that cannot cross are set aside all the same, so that the next hand-over tries others. */
static Handover *set_aside(lua_State *L, Job *job, Pending *pending) {
  Handover *handover = memory_alloc(sizeof *handover);
  if (!handover) raise_no_memory(L);
  lua_getlocal(L, &pending->frame, LOCAL_HANDED);
  *handover = (Handover){job->handovers, lua_touserdata(L, -1), NULL,  NULL,
                         pending->last,  pending->depth,        false, 0};
  lua_pop(L, 1);
  lua_pushlightuserdata(L, job->handovers = handover);
  lua_setlocal(L, &pending->frame, LOCAL_HANDED);
  lua_pushinteger(L, pending->first - 1);
  lua_setlocal(L, &pending->frame, LOCAL_LAST);
  return handover;
}

static void owe_until(State *state, Nanos pays_at) {
  Nanos now = clock_now();
  if (pays_at > now) state->handovers_owe = nanos_max(state->handovers_owe, now) + (pays_at - now);
}

/* (forkJoin): gives each idle worker half of the oldest pending calls; with `checks`, each call */
static int hand_over(lua_State *L) {
  Context *context = context_of(L);
  Job *job = job_in(context);
  bool has_checks = job->state->blueprint->has_checks;
  Pending pending;
  for (int wanted = pool_wanted_forks(context->own_pool); has_checks || wanted > 0; wanted--) {
    Nanos began = clock_now();
    if (!find_pending(L, job, &pending)) break;
    pending.first = has_checks ? pending.last : pending.first + (pending.last - pending.first) / 2;
    Handover *handover = set_aside(L, job, &pending);
    handover->task = try_forking(L, context, &pending);
    Nanos now = clock_now();
    handover->pays_at = now + HANDOVER_PAYBACK * (now - began);
    if (handover->task || has_checks) continue;
    owe_until(job->state, handover->pays_at);
    break;
  }
  switch_point(L, context);
  return 0;
}

/*
 * (handed) -> the hand-over's last call, the forkJoin's hand-over before it or nil, and the future;
 * but no future if the calls are to run in place. Newer hand-overs have been left by errors.
 */
static int reclaim(lua_State *L) {
  Context *context = context_of(L);
  Job *job = job_in(context);
  while (job->handovers && job->handovers != lua_touserdata(L, 1)) handovers_drop(job);
  Handover *handover = job->handovers;
  if (!handover) return raise_mistake(L, "a local of forkJoin has been changed");
  Task *task = handover->task;
  lua_pushinteger(L, handover->last);
  handover->sibling ? lua_pushlightuserdata(L, handover->sibling) : lua_pushnil(L);
  if (task) owe_until(job->state, handover->pays_at);
  bool is_back =
      !task || (!job->state->blueprint->has_checks && task_status(task) == STATUS_PENDING &&
                pool_remove(context->own_pool, &task->future));
  is_back ? handovers_drop(job) : handle_push(L, context, task);
  return 3 - is_back;
}

/* Pushes the error of a hand-over's calls, as they have raised it, and returns true; or nothing. */
static bool push_handovers_error(lua_State *L, Context *context, Future *future) {
  if (!(future->state & STATE_HAS_FAILURES)) return false;
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  Failure *failure = box->object = future_failure(future, 0);
  if (!failure) return raise_no_memory(L);
  decode_error(L, context, failure->status, failure->result);
  if (failure->status == STATUS_FAILED) lua_getfield(L, -1, "cause");

  job_in(context)->has_joined_full_worker |= failure->status == STATUS_MEMORY_LIMIT;
  failure_dismiss(failure);
  for (size_t i = 1; (failure = future_failure(future, i)); i++)
    failure_show_beside(L, context, -1, failure);
  return true;
}

/*
 * (whether its calls have returned): drops the newest hand-over once its future is done, and raises
 * the error of its calls. Until then the hand-over stays, so that an interrupt can stop its task.
 */
static int end_handover(lua_State *L) {
  Job *job = job_in(context_of(L));
  bool has_returned = lua_toboolean(L, 1);
  bool has_raised =
      !has_returned && push_handovers_error(L, job->context, &job->handovers->task->future);
  job->keeps_calls |= !has_returned && !has_raised;
  handovers_drop(job);
  return has_raised ? lua_error(L) : 0;
}

/* table.unpack(list, 1, count), for a worker whose `libs` may leave that out. */
static int spread(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  int count = (int)luaL_checkinteger(L, 2);
  luaL_checkstack(L, count, "too many results");
  for (int i = 1; i <= count; i++) lua_rawgeti(L, 1, i);
  return count;
}

/* (list, first, ...): puts the values into the list, from list[first] on */
static int gather(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_Integer first = luaL_checkinteger(L, 2);
  for (int top = lua_gettop(L); top > 2; top--) lua_rawseti(L, 1, first + top - 3);
  return 0;
}

static const atomic_int *demand_in(const Context *context) {
  static const atomic_int NONE = 0, ALWAYS = 1;
  Pool *pool = context->own_pool;
  if (!pool || !pool_steals(pool)) return &NONE;
  return blueprint_of(pool)->has_checks ? &ALWAYS : pool_spare_workers(pool);
}

void fork_join_add_internals(lua_State *L, Context *context) {
  static const luaL_Reg INTERNALS[] = {
      {"runCalls", run_calls}, {"reclaim", reclaim}, {"endHandover", end_handover},
      {"spread", spread},      {"gather", gather},   {0}};
  bind_functions(L, context, INTERNALS);
  lua_pushlightuserdata(L, context);
  lua_pushlightuserdata(L, (void *)demand_in(context));
  lua_pushcclosure(L, count_calls, 2);
  lua_setfield(L, -2, "countCalls");
  lua_pushlightuserdata(L, context);
  lua_getfield(L, -2, "runCalls");
  lua_pushcclosure(L, hand_over, 2);
  lua_setfield(L, -2, "handOver");
}

/* It crosses by name, so that every state's frames are those of its own function. */
void fork_join_push(lua_State *L, Context *context) {
  static const char NAME[] = MODULE_NAME "\0forkJoin";
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, NAME) != LUA_TNIL) return;
  lua_pop(L, 1);
  script_load(L, "forkjoin");
  lua_getfield(L, LUA_REGISTRYINDEX, INTERNAL_MODULE_NAME);
  lua_call(L, 1, 1);
  builtin_name(L, context, NAME, sizeof NAME - 1);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, NAME);
}
