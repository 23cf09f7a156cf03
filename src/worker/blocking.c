#include "worker/blocking.h"

#include "state/error.h"
#include "state/handle.h"
#include "worker/ctrl_c.h"
#include "worker/dump.h"
#include "worker/interrupt.h"

INTERNAL_VARIABLE AddressKey SIMULATED_DEADLOCK_KEY = 0;

/* Atomic. The C API has given out a handle, which any thread or Lua state may be holding. */
static atomic_bool expects_strangers;

void blocking_expect_strangers(void) {
  if (!expects_strangers) expects_strangers = true;
}

/* A debugger's hook looks like Ctrl-C's, and must not end every sleep before it has begun. */
typedef struct {
  Context *context;
  Nanos ctrl_c_from;
} LuaWaiter;

static bool lua_waiter_must_stop(void *argument, bool has_changed) {
  const LuaWaiter *waiter = argument;
  Job *job = job_in(waiter->context);
  (void)has_changed;
  if (!job) return ctrl_c_is_on_its_way(waiter->context) && clock_real() >= waiter->ctrl_c_from;
  interrupt_tick(job);
  return interrupt_is_due(job);
}

/* Raises if the waiter should stop. */
static void check_for_stop(lua_State *L, LuaWaiter *waiter) {
  Context *context = waiter->context;
  if (job_in(context)) {
    interrupt_check(L, job_in(context));
    return;
  }
  if (execution_of(context)->is_rejecting) context->library->abandon_calls(context, L);
  ctrl_c_check(L, context);
  ctrl_c_note_progress(context);
  if (ctrl_c_is_on_its_way(context)) waiter->ctrl_c_from = clock_real() + CTRL_C_LATENCY;
}

static WaitPlan plan_lua_wait(lua_State *L, LuaWaiter *waiter, Goal goal, Nanos deadline,
                              bool may_yield) {
  Context *context = waiter->context;
  const Job *job = job_in(context);
  bool has_group = context->group && !object_is_stale(context->group);
  return (WaitPlan){goal,
                    job && job->deliveries ? nanos_min(deadline, job->grace_end) : deadline,
                    .has_time_limit = job && job->is_timed,
                    .must_stop = lua_waiter_must_stop,
                    .stop_argument = waiter,
                    .answers_ctrl_c = !job,
                    .can_yield = may_yield && blocking_may_yield(L, context),
                    .can_suspend = job && job->coroutine == L,
                    .runs_in_place = job && job->run && job->running == L,
                    .group = has_group ? context->group : NULL,
                    .completions = context->completions,
                    .mailbox = deadline == NEVER ? context_mailbox(context) : NULL,
                    .is_script = context->is_host && !worker_current() && !expects_strangers};
}

static int push_deadlock_error(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  dump_push_deadlock(L, context);
  if (!virtual_current()) error_locate(L);
  lua_pushvalue(L, -1);
  if (virtual_current()) lua_rawsetp(L, LUA_REGISTRYINDEX, &SIMULATED_DEADLOCK_KEY);
  return 1;
}

/* No finalizer may run while the waiters are listed, since it could give them a turn. */
static void raise_deadlock(lua_State *L, Context *context, Deadlock deadlock) {
  if (deadlock != DEADLOCK_ALL_ASLEEP) raise_mistake(L, "%s", deadlock_message(deadlock));
  luaL_checkstack(L, 2, NULL);
  bool collects = lua_gc(L, LUA_GCISRUNNING) == 1;
  if (collects) lua_gc(L, LUA_GCSTOP);
  lua_pushcfunction(L, push_deadlock_error);
  lua_pushlightuserdata(L, context);
  lua_pcall(L, 1, 1, 0);
  if (collects) lua_gc(L, LUA_GCRESTART);
  lua_error(L);
}

/* A promise that the script has dropped cancels its future once it is collected. */
static bool collects_promises(lua_State *L, const Context *context) {
  if (!context->open_promises || virtual_current() || lua_gc(L, LUA_GCISRUNNING) != 1) return false;
  lua_gc(L, LUA_GCCOLLECT);
  return true;
}

/*
 * The iterator of an imap yields where it would wait, so that imap can deliver results meanwhile.
 */
static bool yields_to_imap(lua_State *L, const Context *context, Nanos deadline) {
  return L == execution_of(context)->pulling && !execution_of(context)->pull_may_wait &&
         lua_isyieldable(L) && !clock_passed(deadline);
}

bool blocking_wait(lua_State *L, Context *context, Goal goal, Nanos deadline, lua_KFunction retry) {
  LuaWaiter waiter = {context, 0};
  bool has_collected = false;
  const Job *job = job_in(context);
  Deadlock found = job && job->run ? wait_take_deadlock(job->run, goal) : NO_DEADLOCK;
  while (!goal.attempt || !goal.attempt(goal.argument, NULL)) {
    bool yields = retry && yields_to_imap(L, context, deadline);
    if (goal.set_aside && (yields || (!job && ctrl_c_is_on_its_way(context))))
      goal.set_aside(goal.argument);
    check_for_stop(L, &waiter);
    if (yields) lua_yieldk(L, 0, 0, retry);
    WaitPlan plan = plan_lua_wait(L, &waiter, goal, deadline, retry != NULL);
    plan.deadlock = found;
    found = NO_DEADLOCK;
    WaitVerdict verdict = wait_for(&plan);
    if (verdict == WAIT_DONE) break;
    if (verdict == WAIT_TIMED_OUT && clock_passed(deadline)) return false;
    if (verdict == WAIT_PAUSED) {
      job_in(context)->is_paused = true;
      lua_yieldk(L, 0, 0, retry);
    }
    if (verdict != WAIT_DEADLOCK) continue;
    /* A task may have called C code since the wait began. */
    if (plan.deadlock == DEADLOCK_ALL_ASLEEP && expects_strangers && !virtual_current()) continue;
    if (plan.deadlock != DEADLOCK_ALL_ASLEEP || has_collected || !collects_promises(L, context))
      raise_deadlock(L, context, plan.deadlock);
    has_collected = true;
  }
  return true;
}

/* Running an unstarted task on top of its waiter costs less than suspending the waiter. */
static void nest_if_possible(lua_State *L, Job *job, Future *future) {
  Worker *worker = job->run->worker;
  if (job->is_timed || job_interruption(job) || job->run->paused.deadlock || !lua_isyieldable(L) ||
      !pool_steals(worker->pool) || !execute_may_nest(worker, future))
    return;
  job_leave(job);
  execute_nested(worker, future);
  job_enter(job, L);
}

bool blocking_await(lua_State *L, Context *context, Future *future, Nanos deadline,
                    lua_KFunction retry) {
  Job *job = job_in(context);
  if (future_is_done(future) && !(job && job->run && job->run->paused.deadlock)) return true;
  if (job && (Future *)job->task == future)
    raise_mistake(L, "a task cannot wait for its own future");
  if (job && job->coroutine == L && deadline == NEVER) nest_if_possible(L, job, future);
  return blocking_wait(L, context, goal_future(future), deadline, retry);
}

/* ---- Waiting for executions to end ---- */

/* The box keeps the future that is being awaited. */
enum { ENDS_CONTEXT = 1, ENDS_SET, ENDS_BOX };

/* Returns once no member is left, or yields to `retry`. */
static void await_members(lua_State *L, TaskSet *set, lua_KFunction retry) {
  Context *context = lua_touserdata(L, ENDS_CONTEXT);
  if (lua_gettop(L) < ENDS_BOX) {
    if (task_set_is_empty(set)) return;
    handle_new(L, context, KIND_OPAQUE);
    lua_toclose(L, ENDS_BOX);
  }
  for (Handle *box = lua_touserdata(L, ENDS_BOX);;) {
    Future *awaited = box->object;
    if (awaited) blocking_await(L, context, awaited, NEVER, retry);
    box->object = NULL;
    object_release(awaited);
    if (!task_set_next_awaited(set, &awaited)) raise_no_memory(L);
    if (!(box->object = awaited)) return;
  }
}

/* With no set, it waits for the job's hand-overs. */
static int go_on_awaiting_ends(lua_State *L, int status, lua_KContext unused) {
  TaskSet *set = lua_touserdata(L, ENDS_SET);
  Job *job = set ? NULL : job_in(lua_touserdata(L, ENDS_CONTEXT));
  (void)status, (void)unused;
  if (set) await_members(L, set, go_on_awaiting_ends);
  for (; job && job->handovers && job->handovers->is_left; handovers_drop(job))
    if (job->handovers->calls) await_members(L, job->handovers->calls, go_on_awaiting_ends);
  return 0;
}

static int begin_awaiting_ends(lua_State *L) { return go_on_awaiting_ends(L, LUA_OK, 0); }

void blocking_push_members_wait(lua_State *L, Context *context, TaskSet *set) {
  lua_pushcfunction(L, begin_awaiting_ends);
  lua_pushlightuserdata(L, context);
  lua_pushlightuserdata(L, set);
}

void blocking_push_handovers_wait(lua_State *L, Context *context) {
  blocking_push_members_wait(L, context, NULL);
}
