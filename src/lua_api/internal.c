/* The private functions on which the built-in scripts and the lab are written. */
#include <limits.h>
#include <math.h>
#include <string.h>

#include "driver/manual.h"
#include "driver/simulation.h"
#include "lua_api/arguments.h"
#include "lua_api/plan.h"
#include "lua_api/submit.h"
#include "platform/process.h"
#include "platform/stream.h"
#include "platform/thread.h"
#include "scheduler/inspect.h"
#include "values/bytecode.h"
#include "values/classes.h"
#include "values/code.h"
#include "values/encode.h"
#include "values/modules.h"
#include "values/overlay.h"
#include "values/owners.h"
#include "worker/blocking.h"
#include "worker/checks.h"
#include "worker/failure.h"
#include "worker/job.h"
#include "worker/task.h"

/* ---- Completions ---- */

/*
 * The task sets of the built-in scripts: the state's own, which `poll` takes from, and those of
 * bulk calls.
 */

TaskSet *completions_of(lua_State *L, Context *context) {
  context_check_open(L, context);
  if (context->completions && !object_is_stale(context->completions)) return context->completions;
  context_reset(L, context, TABLE_WATCHES);
  TaskSet *set = task_set_new(STOP_NEVER, NULL);
  if (!set) raise_no_memory(L);
  if (context->completions) task_set_inherit_doorbell(set, context->completions);
  return context->completions = set;
}

static bool is_the_states_own(lua_State *L) { return lua_isnoneornil(L, 1); }

static TaskSet *check_completions(lua_State *L) {
  Context *context = context_of(L);
  return is_the_states_own(L) ? completions_of(L, context)
                              : handle_check(L, context, 1, KIND_TASK_SET);
}

/* () -> a plain set; (stop rule) -> a batch */
static int new_task_set(lua_State *L) {
  static const char *const RULES[] = {"never", "success", "otherEnd", NULL};
  bool is_batch = !lua_isnoneornil(L, 1);
  StopRule rule = (StopRule)luaL_checkoption(L, 1, "never", RULES);
  Handle *handle = handle_new(L, context_of(L), KIND_TASK_SET);
  handle_fill(L, handle, is_batch ? batch_new(rule) : task_set_new(rule, NULL));
  return 1;
}

enum { BATCH_SET = 1, BATCH_ERROR, BATCH_FAILURES };

/* With an error, or with "report", all failures are shown. Errors of cleanup always are. */
static int show_batch_failures(lua_State *L) {
  enum { REPORT, KEEP, DISMISS };
  static const char *const CHOICES[] = {"report", "keep", "dismiss", NULL};
  int choice =
      lua_isnil(L, BATCH_ERROR) ? luaL_checkoption(L, BATCH_FAILURES, "report", CHOICES) : REPORT;
  for (Failure *failure; (failure = task_set_take_failure(handle_object(L, BATCH_SET)));) {
    bool is_shown = choice == REPORT || failure->role == AS_CLEANUP;
    if (!is_shown && choice == DISMISS) failure_dismiss(failure);
    if (is_shown)
      failure_show_beside(L, context_of(L), BATCH_ERROR, failure);
    else
      object_release(failure);
  }
  return 0;
}

static int raise_after_batch(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  show_batch_failures(L);
  lua_pushvalue(L, BATCH_ERROR);
  return lua_error(L);
}

/* After an interrupt or Ctrl-C it waits once more. A wait that cannot end is given up. */
static int finish_after_wait(lua_State *L, int status, lua_KContext deliveries) {
  if (status == LUA_OK || status == LUA_YIELD ||
      !context_must_raise(L, context_of(L), LUA_ERRRUN, (size_t)deliveries))
    return show_batch_failures(L);
  failure_replace_error(L, context_of(L), BATCH_ERROR);
  blocking_push_members_wait(L, context_of(L), handle_object(L, BATCH_SET));
  return raise_after_batch(L, lua_pcallk(L, 2, 0, 0, 0, raise_after_batch), 0);
}

/*
 * (batch, the error that ends its call or nil, what else becomes of its tasks' failures): stops the
 * tasks, and waits for their ends. A forked child, or a state that is closing, has nothing to stop.
 */
static int finish_batch(lua_State *L) {
  Context *context = context_of(L);
  const Handle *handle = lua_touserdata(L, BATCH_SET);
  if (handle_kind(L, context, BATCH_SET) != KIND_TASK_SET || !handle->object ||
      object_is_stale(handle->object))
    return 0;
  lua_settop(L, BATCH_FAILURES);
  task_set_stop(handle->object, CAUSE_BULK_CALL);
  if (((Object *)handle->object)->system != virtual_id()) return 0;
  lua_KContext deliveries = (lua_KContext)context->deliveries;
  blocking_push_members_wait(L, context, handle->object);
  return finish_after_wait(L, lua_pcallk(L, 2, 0, 0, deliveries, finish_after_wait), deliveries);
}

/*
 * TABLE_WATCHES leads from each tag that the state's own set is yet to deliver to its Membership.
 */
static int watch_future(lua_State *L) {
  Future *future = handle_check(L, context_of(L), 2, KIND_FUTURE);
  lua_Integer tag = luaL_checkinteger(L, 3);
  luaL_argcheck(L, tag != TAG_NONE, 3, "a tag cannot be 0");
  TaskSet *queue = check_completions(L);
  if (is_the_states_own(L))
    context_push_writable(L, context_of(L), TABLE_WATCHES); /* may collect */
  Membership *entry = task_set_watch(queue, future, tag);
  if (!entry) return raise_no_memory(L);
  if (!is_the_states_own(L)) return 0;
  lua_pushlightuserdata(L, entry);
  lua_rawseti(L, -2, tag);
  return 0;
}

/* Takes the tag's entry out of TABLE_WATCHES, or returns NULL. Allocates nothing. */
static Membership *forget_watch(lua_State *L, lua_Integer tag) {
  context_push(L, context_of(L), TABLE_WATCHES);
  lua_rawgeti(L, -1, tag);
  Membership *entry = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (entry) {
    lua_pushnil(L);
    lua_rawseti(L, -2, tag);
  }
  lua_pop(L, 1);
  return entry;
}

/* (tag): the state's own task set will not deliver the tag. */
static int withdraw_watch(lua_State *L) {
  Context *context = context_of(L);
  if (context->is_closed) return 0;
  TaskSet *queue = completions_of(L, context);
  Membership *entry = forget_watch(L, luaL_checkinteger(L, 1));
  if (entry) task_set_withdraw(queue, entry);
  return 0;
}

static int take(lua_State *L) {
  int64_t tag = task_set_take(check_completions(L));
  if (tag == TAG_NONE) return 0;
  if (is_the_states_own(L)) forget_watch(L, tag);
  lua_pushinteger(L, tag);
  return 1;
}

static int gate(lua_State *L) {
  TaskSet *queue = check_completions(L);
  Handle *handle = handle_new(L, context_of(L), KIND_FUTURE);
  handle_fill(L, handle, task_set_gate(queue));
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg COMPLETION_FUNCTIONS[] = {{"newTaskSet", new_task_set},
                                                           {"finish", finish_batch},
                                                           {"watch", watch_future},
                                                           {"withdraw", withdraw_watch},
                                                           {"take", take},
                                                           {"gate", gate},
                                                           {0}};

/* ---- Inspection ---- */

/* What the built-in scripts `explain`, `checks` and `lostwork` need to see of values. Private. */

static int explain(lua_State *L) {
  explain_push(L, context_of(L), 1);
  return 1;
}

/* (function, number) -> the upvalue's name, its value, and what identifies its variable */
static int upvalue(lua_State *L) {
  int number = (int)luaL_checkinteger(L, 2);
  const char *name = shape_is_lua_function(L, 1) ? lua_getupvalue(L, 1, number) : NULL;
  if (!name) return 0;
  lua_pushstring(L, name);
  lua_insert(L, -2);
  lua_pushlightuserdata(L, lua_upvalueid(L, 1, number));
  return 3;
}

/* (function, number) -> the parameter's name, or nil */
static int parameter(lua_State *L) {
  int number = (int)luaL_checkinteger(L, 2);
  lua_settop(L, 1);
  lua_pushstring(L, lua_isfunction(L, 1) ? lua_getlocal(L, NULL, number) : NULL);
  return 1;
}

static int where(lua_State *L) {
  lua_Debug info;
  if (!shape_is_lua_function(L, 1)) return 0;
  lua_settop(L, 1);
  lua_getinfo(L, ">S", &info);
  lua_pushfstring(L, "%s:%d", info.short_src, info.linedefined);
  return 1;
}

static int prototype_of(lua_State *L) {
  luaL_argcheck(L, shape_is_lua_function(L, 1), 1, "not a Lua function");
  lua_settop(L, 1);
  const char *code = code_push_dump(L, context_of(L));
  bytecode_push_prototype(L, code, lua_rawlen(L, -1) - 1);
  return 1;
}

static bool is_copy_on_top(lua_State *L, const Context *context) {
  return (lua_istable(L, -1) || shape_is_lua_function(L, -1)) && !shape_weakness(L, -1) &&
         !owners_has(L, context, -1) && origin_is_part_of_copy(L, context);
}

static int is_copy(lua_State *L) {
  lua_settop(L, 1);
  lua_pushboolean(L, is_copy_on_top(L, context_of(L)));
  return 1;
}

static int metatable_of(lua_State *L) { return lua_getmetatable(L, 1); }

/* (table) -> a digest of its entries, and its metatable */
static int contents(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_pushinteger(L, (lua_Integer)digest_contents(L, 1));
  return 1 + lua_getmetatable(L, 1);
}

static int digest(lua_State *L) {
  lua_settop(L, 1);
  lua_pushinteger(L, (lua_Integer)digest_value(L, 1));
  return 1;
}

typedef struct {
  const Context *context;
  uint64_t digest;
} CopiesWalk;

static WalkStep digest_copied_table(lua_State *L, void *argument) {
  CopiesWalk *walk = argument;
  if (!lua_istable(L, -1) || !is_copy_on_top(L, walk->context)) return WALK_PAST;
  walk->digest += digest_contents(L, -1) * (digest_value(L, -1) | 1);
  return WALK_INTO;
}

/* (value) -> a digest of the value, and of the copied tables that it leads to through tables */
static int digest_copies(lua_State *L) {
  lua_settop(L, 1);
  CopiesWalk walk = {context_of(L), digest_value(L, 1)};
  if (lua_istable(L, 1)) graph_walk(L, digest_copied_table, &walk);
  lua_pushinteger(L, (lua_Integer)walk.digest);
  return 1;
}

static WalkStep stop_at_shared(lua_State *L, void *context) {
  if (lua_isfunction(L, -1)) return WALK_PAST;
  bool is_proxy = luaL_getmetafield(L, -1, "__newindex") != LUA_TNIL;
  lua_pop(L, (int)is_proxy);
  if (is_copy_on_top(L, context)) return is_proxy ? WALK_STOP : WALK_INTO;
  return lua_istable(L, -1) && shape_is_class(L, -1) ? WALK_PAST : WALK_STOP;
}

/* (table) -> whether a write into it, or into a table inside it, may have an effect elsewhere */
static int holds_shared(lua_State *L) {
  lua_settop(L, 1);
  lua_pushboolean(L, !graph_walk(L, stop_at_shared, context_of(L)));
  return 1;
}

/* The set is at index 1. */
static WalkStep add_to_reached(lua_State *L, void *context) {
  int value = lua_gettop(L);
  place_push(L, 1, value);
  bool is_known = lua_toboolean(L, -1);
  lua_pop(L, 1);
  if (is_known || !is_copy_on_top(L, context)) return WALK_PAST;
  lua_pushboolean(L, true);
  place_set(L, 1, value);
  for (int i = 1; lua_isfunction(L, value) && lua_upvalueid(L, value, i); i++) {
    lua_pushboolean(L, true);
    lua_rawsetp(L, 1, lua_upvalueid(L, value, i));
  }
  return WALK_INTO;
}

/* (set, value): adds the copies and the upvalues that the value leads to */
static int add_reached(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 2);
  graph_walk(L, add_to_reached, context_of(L));
  return 0;
}

static WalkStep stop_at_reached(lua_State *L, void *context) {
  if (!lua_istable(L, -1) || !is_copy_on_top(L, context) || shape_is_class(L, -1)) return WALK_PAST;
  place_push(L, 1, lua_gettop(L));
  bool is_reached = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return is_reached ? WALK_STOP : WALK_INTO;
}

/* (set, value) -> whether the value, or a table inside it, is in the set */
static int meets_reached(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 2);
  lua_pushboolean(L, !graph_walk(L, stop_at_reached, context_of(L)));
  return 1;
}

/* (name) -> the functions that the library had in a fresh state, or nil */
static int standard_library(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  Standard standard = strcmp(name, LUA_GNAME) == 0 ? STANDARD_GLOBALS : standard_named(name);
  luaL_argcheck(L, standard, 1, "not a standard library");
  standard_push_shadow(L, context_of(L), standard);
  return 1;
}

/* () -> a table that leads to the globals and settings of the running task, or nothing */
static int get_changes(lua_State *L) {
  const Context *context = context_of(L);
  return transfer_of(context)->overlay
             ? (lua_rawgeti(L, LUA_REGISTRYINDEX, transfer_of(context)->overlay), 1)
             : 0;
}

/* (name) -> whether the global holds the copy that has come with the running task */
static int has_brought(lua_State *L) {
  const Context *context = context_of(L);
  lua_settop(L, 1);
  bool has_change = transfer_of(context)->overlay && overlay_push_change(L, context, 1) != LUA_TNIL;
  int place = has_change ? change_push_place(L, 2, 0) : 0;
  lua_pushglobaltable(L);
  place_push(L, lua_gettop(L), 1);
  lua_pushboolean(L, has_change && lua_rawequal(L, -1, place + PLACE_VALUE));
  return 1;
}

static int stop_watching_calls(lua_State *L) {
  lost_work_stop_watching(L, context_of(L), (uint64_t)luaL_checkinteger(L, 1));
  return 0;
}

/* (path): ends the running task with a "transfer" error */
static int raise_lost_work(lua_State *L) {
  Job *job = job_in(context_of(L));
  if (job) job->phase = PHASE_CROSSING;
  return lost_work_raise(L, context_of(L), luaL_checkstring(L, 1));
}

static int report_check(lua_State *L) {
  checks_report(L, context_of(L), luaL_checkstring(L, 1), luaL_checkstring(L, 2));
  return 0;
}

INTERNAL_VARIABLE const luaL_Reg INSPECTION_FUNCTIONS[] = {{"explain", explain},
                                                           {"upvalue", upvalue},
                                                           {"parameter", parameter},
                                                           {"where", where},
                                                           {"prototype", prototype_of},
                                                           {"isCopy", is_copy},
                                                           {"metatable", metatable_of},
                                                           {"contents", contents},
                                                           {"digest", digest},
                                                           {"digestCopies", digest_copies},
                                                           {"holdsShared", holds_shared},
                                                           {"addReached", add_reached},
                                                           {"meetsReached", meets_reached},
                                                           {"standardLibrary", standard_library},
                                                           {"changes", get_changes},
                                                           {"hasBrought", has_brought},
                                                           {"stopWatching", stop_watching_calls},
                                                           {"raiseLostWork", raise_lost_work},
                                                           {"reportCheck", report_check},
                                                           {0}};

/* ---- Sharing a module ---- */

/* What the built-in script `share` needs to take a module apart, and to build it again. */

static int open_debug(lua_State *L) {
  context_check_unconfined(L, context_of(L), "share a module");
  return luaopen_debug(L);
}

static int is_scalar_value(lua_State *L) {
  lua_pushboolean(L, !shape_is_reference(lua_type(L, 1)) && !lua_isthread(L, 1));
  return 1;
}

typedef union {
  lua_CFunction function;
  void *address;
} FunctionAddress;

/*
 * (function) -> a Lua function's chunk; a C function's address and binary; or nothing if built in
 */
static int code_of(lua_State *L) {
  FunctionAddress c = {lua_tocfunction(L, 1)};
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_settop(L, 1);
  if (c.function && builtin_push_name(L, context_of(L))) return 0;
  if (c.function) {
    lua_pushlightuserdata(L, c.address);
    lua_pushlightuserdata(L, shared_library_of(c.address));
    return 2;
  }
  code_push_dump(L, context_of(L));
  return 1;
}

/* (what code_of has given, count of upvalues) -> the function, with upvalues yet to be set */
static int new_function(lua_State *L) {
  int count = (int)luaL_checkinteger(L, 2);
  context_check_unconfined(L, context_of(L), "share a module");
  if (!lua_islightuserdata(L, 1)) {
    const char *chunk = luaL_checkstring(L, 1);
    return luaL_loadbufferx(L, chunk, lua_rawlen(L, 1), "=?", "b") == LUA_OK ? 1 : lua_error(L);
  }
  luaL_checkstack(L, count, NULL);
  lua_settop(L, 2 + count);
  lua_pushcclosure(L, (FunctionAddress){.address = lua_touserdata(L, 1)}.function, count);
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg SHARING_FUNCTIONS[] = {{"openDebug", open_debug},
                                                        {"isScalar", is_scalar_value},
                                                        {"codeOf", code_of},
                                                        {"newFunction", new_function},
                                                        {0}};

/* ---- Submitting, and the rest ---- */

/* What the built-in scripts and the lab need beyond the API. Private: any of it may change. */

/* (metatable) -> the running task's table, or nothing. If the task fails, its __close is called. */
static int task_locals(lua_State *L) {
  Job *job = job_in(context_of(L));
  if (!job || !job->task) return 0;
  if (!job->task_locals) {
    lua_newtable(L);
    lua_pushvalue(L, 1);
    lua_setmetatable(L, -2);
    job->task_locals = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->task_locals);
  return 1;
}

/*
 * () -> a number that changes whenever the state gets another task set for `poll`, which is in a
 * forked child and at the edge of a simulation; and whether the state is running a simulation
 */
static int generation(lua_State *L) {
  bool simulates = api_of(context_of(L))->simulating != NULL;
  lua_pushinteger(L,
                  (lua_Integer)process_generation << SYSTEM_BITS | (simulates ? virtual_id() : 0));
  lua_pushboolean(L, simulates);
  return 2;
}

/* (deadline): runs the manual pools that this state has made -> how many tasks wait for the host */
static int run_manual_pools(lua_State *L) {
  Context *context = context_of(L);
  PoolGroup *group = context->group;
  switch_point(L, context);
  if (group && group->has_had_manual_pool && !object_is_stale(group) && context->completions)
    host_poll_manual_pools(L, context, nanos_from_seconds(luaL_checknumber(L, 1)));
  const Mailbox *mailbox = context_mailbox(context);
  lua_pushinteger(L, mailbox ? (lua_Integer)mailbox_size(mailbox) : 0);
  return 1;
}

/* () -> whether there was a task for the host to run */
static int run_host_task(lua_State *L) {
  lua_pushboolean(L, host_run_next(L, context_of(L)));
  return 1;
}

static int push_seconds(lua_State *L, Nanos nanos) {
  lua_pushnumber(L, nanos == NEVER ? HUGE_VAL : nanos_to_seconds(nanos));
  return 1;
}

static int deadline(lua_State *L) {
  if (lua_isnoneornil(L, 1)) return push_seconds(L, NEVER);
  if (lua_type(L, 1) != LUA_TNUMBER || isnan(lua_tonumber(L, 1)))
    return raise_mistake(L, "a timeout or budget must be a number other than NaN, not %s",
                         luaL_tolstring(L, 1, NULL));
  if (!lua_isnoneornil(L, 2) && !handle_test(L, context_of(L), 2, KIND_UNIT))
    return raise_mistake(L, "a unit must be one of Executors.TimeUnit, not %s",
                         luaL_tolstring(L, 2, NULL));
  return push_seconds(L, check_deadline(L, context_of(L), 1, NEVER));
}

/* () -> a number with which all the submissions of a bulk call compare each module only once */
static int new_comparison(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)++transfer_of(context_of(L))->last_comparison);
  return 1;
}

/* (target, deadline, comparison, batch, tag, function, ...) */
static int submit_for_script(lua_State *L) {
  Request request = {check_target(L, context_of(L), 1),
                     .deadline = nanos_from_seconds(luaL_checknumber(L, 2)),
                     .comparison = (uint64_t)lua_tointeger(L, 3),
                     .batch = handle_check_anywhere(L, context_of(L), 4, KIND_TASK_SET),
                     .tag = luaL_checkinteger(L, 5),
                     .first = 6};
  return submit_request(L, context_of(L), &request);
}

static int cancelled(lua_State *L) {
  Pool *pool = check_target(L, context_of(L), 1).pool;
  Handle *handle = handle_new(L, context_of(L), KIND_FUTURE);
  handle_fill(L, handle, future_new_cancelled(&pool->object));
  handle_intern(L, context_of(L));
  return 1;
}

/* () -> a list of the pools that this state and its tasks have made, but for the library's own */
static int list_pools(lua_State *L) {
  Context *context = context_of(L);
  PoolGroup *group = context_group(L, context);
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  lua_newtable(L);
  for (Pool *pool; (pool = box->object = group_next_pool(group, box->object));) {
    if (pool->config.only_times) continue;
    handle_push(L, context, pool);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  }
  return 1;
}

/* The processor time of the calling thread, where os.clock gives the whole process's. */
static int thread_clock(lua_State *L) {
  lua_pushnumber(L, nanos_to_seconds(clock_thread_time()));
  return 1;
}

static int let_others_run(lua_State *L) {
  (void)L;
  if (simulation_current()) simulation_let_others_run(simulation_current());
  return 0;
}

static int is_future(lua_State *L) {
  lua_pushboolean(L, handle_test(L, context_of(L), 1, KIND_FUTURE) != NULL);
  return 1;
}

static int can_be_called(lua_State *L) {
  lua_pushboolean(L, is_callable(L, 1));
  return 1;
}

static int describe_non_list(lua_State *L) {
  lua_pushliteral(L, "a table with keys and no list part");
  return lacks_list_part(L, 1);
}

static int is_error(lua_State *L) {
  lua_pushboolean(L, error_is(L, context_of(L), 1, luaL_optstring(L, 2, NULL)));
  return 1;
}

static int raise_timeout(lua_State *L) {
  return error_raise(L, context_of(L), "timeout", "timed out in %s", luaL_checkstring(L, 1));
}

static int refuse_call(lua_State *L) { return raise_mistake(L, "%s", luaL_checkstring(L, 1)); }

static int in_user_coroutine(lua_State *L) {
  const Job *job = job_in(context_of(L));
  lua_pushboolean(L, lua_isyieldable(L) && L != execution_of(context_of(L))->pulling &&
                         !(job && job->coroutine == L));
  return 1;
}

static int stderr_is_terminal(lua_State *L) {
  lua_pushboolean(L, stream_is_terminal(stderr));
  return 1;
}

static int script(lua_State *L) {
  script_push(L, luaL_checkstring(L, 1));
  return 1;
}

static void set_size(lua_State *L, const char *key, size_t size, size_t unlimited) {
  if (size == unlimited)
    lua_pushnumber(L, HUGE_VAL);
  else
    lua_pushinteger(L, (lua_Integer)size);
  lua_setfield(L, -2, key);
}

/* What newThreadPoolExecutor would make of these options. */
static int describe(lua_State *L) {
  Plan plan = plan_general(L);
  const Sizing *sizing = &plan.settings.sizing;
  lua_newtable(L);
  set_size(L, "corePoolSize", (size_t)sizing->core, CAPACITY_UNLIMITED);
  set_size(L, "maximumPoolSize", (size_t)sizing->max, WORKERS_UNLIMITED);
  set_size(L, "queueCapacity", sizing->capacity, CAPACITY_UNLIMITED);
  push_seconds(L, sizing->keep_alive);
  lua_setfield(L, -2, "keepAliveTime");
  lua_pushboolean(L, sizing->core_times_out);
  lua_setfield(L, -2, "allowCoreThreadTimeOut");
  if (sizing->grows_first) {
    lua_pushboolean(L, true);
    lua_setfield(L, -2, "growFirst");
  }
  lua_pushstring(L, QUEUE_NAMES[plan.queue_type]);
  lua_setfield(L, -2, "queueType");
  if (plan.settings.rejection == REJECT_CUSTOM)
    lua_pushvalue(L, plan.handler);
  else
    lua_pushstring(L, REJECTION_NAMES[plan.settings.rejection]);
  lua_setfield(L, -2, "handler");
  if (plan.priority) {
    lua_pushvalue(L, plan.priority);
    lua_setfield(L, -2, "priority");
  }
  return 1;
}

INTERNAL_VARIABLE const luaL_Reg INTERNAL_FUNCTIONS[] = {{"taskLocals", task_locals},
                                                         {"generation", generation},
                                                         {"runManualPools", run_manual_pools},
                                                         {"runHostTask", run_host_task},
                                                         {"deadline", deadline},
                                                         {"newComparison", new_comparison},
                                                         {"submit", submit_for_script},
                                                         {"cancelled", cancelled},
                                                         {"pools", list_pools},
                                                         {"letOthersRun", let_others_run},
                                                         {"threadClock", thread_clock},
                                                         {"isFuture", is_future},
                                                         {"isCallable", can_be_called},
                                                         {"describeNonList", describe_non_list},
                                                         {"isError", is_error},
                                                         {"raiseTimeout", raise_timeout},
                                                         {"refuse", refuse_call},
                                                         {"inUserCoroutine", in_user_coroutine},
                                                         {"stderrIsTerminal", stderr_is_terminal},
                                                         {"script", script},
                                                         {"describe", describe},
                                                         {0}};
