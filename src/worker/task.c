#include "worker/task.h"

#include "driver/manual.h"
#include "state/handle.h"
#include "values/code.h"
#include "values/decode.h"
#include "values/encode.h"
#include "values/prelude.h"
#include "values/search.h"
#include "worker/blocking.h"
#include "worker/checks.h"
#include "worker/chunk.h"
#include "worker/commands.h"
#include "worker/ctrl_c.h"
#include "worker/failure.h"
#include "worker/hooks.h"
#include "worker/interrupt.h"
#include "worker/native.h"

/* ---- Task ---- */

#define MOST_SPARE_JOBS 64

/* The functions that carry a job have the address of a pointer to it as their first upvalue. */
static Job *job_of(lua_State *L) {
  return *(Job *volatile *)lua_touserdata(L, lua_upvalueindex(1));
}

static void release_values(const Job *job) {
  Message *values = job->task->values;
  job->task->values = NULL;
  code_release_message(job->context, values);
}

/* Of a continuation's `count` results, how many are its future's. */
static int choose_results(lua_State *L, const Job *job, int count) {
  ContinuationRole role = continuation_in(job->task)->role;
  if (role != ROLE_COMPOSES) return role == ROLE_OBSERVES ? 0 : count;
  if (count > 0 && handle_test(L, job->context, 1, KIND_PROMISE))
    luaL_error(L, "thenCompose's function must return a future: use the promise's getFuture()");
  if (count == 0 || !handle_test(L, job->context, 1, KIND_FUTURE))
    luaL_error(L, "thenCompose's function must return a future, and returned %s",
               count ? lua_pushfstring(L, "a %s value", luaL_typename(L, 1)) : "nothing");
  return 1;
}

/* Pushes what a continuation's function gets of its input, and returns how many values. */
static int push_input(lua_State *L, const Job *job, Future *input) {
  ContinuationRole role = continuation_in(job->task)->role;
  bool has_flag = role >= ROLE_HANDLES;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (has_flag) lua_pushboolean(L, future_status(input) == STATUS_OK);
  int count = has_flag + (role == ROLE_OBSERVES ? decode_outcome(L, job->context, input)
                                                : failure_read_outcome(L, job->context, input));
  if (role != ROLE_COMBINES) return count;
  lua_rawgeti(L, -1, 1);
  lua_rawgeti(L, -2, 2);
  lua_remove(L, -3);
  return 2;
}

static bool discards_results(const Job *job) {
  return job->task->flags & TASK_DETACHED ||
         (task_continuation(job->task) && continuation_in(job->task)->role == ROLE_OBSERVES);
}

/* If the task `is_watched` for lost work, the watch lies below the results. */
static int send_results(lua_State *L, int status, lua_KContext is_watched) {
  Job *job = job_of(L);
  (void)status;
  if (is_watched && !job->stopped_by) {
    job->phase = PHASE_CROSSING;
    lost_work_check(L, job->context, 1, lua_gettop(L) > 1 && !discards_results(job));
    job->phase = PHASE_RUNNING;
  }
  if (is_watched) lua_remove(L, 1);
  int count = lua_gettop(L);
  if (task_continuation(job->task)) count = choose_results(L, job, count);
  job->outcome.status = STATUS_OK;
  if (count == 0 || job->task->flags & TASK_DETACHED || task_is_done(job->task)) return 0;
  job->phase = PHASE_CROSSING;
  Encoder encoder;

  bool composes = task_continuation(job->task) && continuation_in(job->task)->role == ROLE_COMPOSES;
  Roots roots = {.noun = RESULT_ROOTS.noun,
                 .holder = composes ? NULL : job->task,
                 .is_uncharged = job_gives_results_away(job)};
  Draft draft = encode(&encoder, L, job->context, 1, count, &roots);
  Account *account = job_charge_for_results(job);
  job->outcome.result = task_make_result(job->task, &draft);
  memory_charge_to(account);
  encoder_free(&encoder);
  return job->outcome.result ? 0 : raise_no_memory(L);
}

static int finish_periodic(lua_State *L, int status, lua_KContext count) {
  Job *job = job_of(L);
  job->outcome.status = STATUS_OK;
  if (status != LUA_OK && status != LUA_YIELD)
    failure_record(L, job, compat_name_exception(L, status));
  if (!job_runs_again(job)) return 0;
  if (status != LUA_ERRMEM) {
    job->phase = PHASE_CROSSING;
    Message *carried = encode_message(L, job->context, 1, (int)count, &TASK_ROOTS);
    release_values(job);
    job->task->values = carried;
  }
  job->outcome.again = true;
  return 0;
}

/* The function and arguments stay on the stack, to be sent on to the next run as they now are. */
static int run_periodic(lua_State *L, Job *job) {
  int count = decode_task(L, job->context, job->task->values, &job->arriving, VALUES_PERIODIC);
  /* Its upvalues are its state, so they may change. */
  if (job->state->blueprint->has_checks) checks_begin(L, job, job->task->values, 0);
  job->phase = PHASE_RUNNING;
  luaL_checkstack(L, count + 1, "too many arguments");
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->state->handler);
  for (int i = 1; i <= count; i++) lua_pushvalue(L, i);
  return finish_periodic(L, lua_pcallk(L, count - 1, 0, count + 1, count, finish_periodic), count);
}

static int run_native(lua_State *L, Job *job) {
  if (job->task->flags & TASK_FOR_HOST)
    job->outcome = native_run_for_host(L, run_current());
  else
    job->outcome = native_run(run_current());
  job->outcome.again = job_is_periodic(job) && job_runs_again(job);
  if (!job->state) native_release_argument(job->task); /* else the runner does, after any retry */
  return 0;
}

static int run_body(lua_State *L) {
  Job *job = job_of(L);
  Task *task = job->task;
  if (job->state && hooks_push(L, job->state, HOOK_BEFORE)) {
    handle_push(L, job->context, task);
    lua_call(L, 1, 0);
  }
  job->phase = task->flags & TASK_NATIVE ? PHASE_RUNNING : PHASE_CROSSING;
  if (task->flags & TASK_NATIVE) return run_native(L, job);
  Chunk *chunk = message_only_object(task->values);
  if (job->state && job->state->kept_captures) chunk_drop_kept_captures(L, job->state, chunk);
  if (chunk) return chunk_run(L, job, chunk);
  const Extras *extras = task_extras(task);
  search_adopt_from(L, job->context, task->values);
  if (job->state) prelude_adopt_from(L, job->context, task->values);
  if (extras && job->state && job_is_periodic(job)) return run_periodic(L, job);
  int count = decode_task(L, job->context, task->values, &job->arriving, VALUES_ONCE);
  if (job->arriving.loader) loading_end_if_failed(L, job->context, L);
  if (job->state && job->state->blueprint->has_checks) checks_begin(L, job, task->values, count);
  if (task_input(task)) {
    count += push_input(L, job, task_input(task));
    job->arriving.has_tables |= lua_istable(L, -1);
  }
  job->phase = PHASE_RUNNING;
  job->has_been_called = true;
  if (!task_may_retry(task)) release_values(job);
  bool is_watched =
      lost_work_is_possible(&job->arriving) &&
      lost_work_push_watch(L, job->context, &job->arriving, count, discards_results(job));
  if (is_watched) lua_insert(L, 1);
  lua_callk(L, count - 1, LUA_MULTRET, is_watched, send_results);
  return send_results(L, LUA_OK, is_watched);
}

/* A task that was interrupted has not succeeded, even if something swallowed the error. */
static void conclude(lua_State *L, Job *job, int status) {
  if (status == LUA_OK && job->stopped_by && job->outcome.status != job->stopped_by) {
    lua_pushnil(L);
    status = LUA_ERRRUN;
  }
  if (status != LUA_OK)
    failure_record(L, job, status);
  else
    failure_forget_errors(L, job);
}

void task_call(Job *job) {
  State *state = job->state;
  lua_State *L = job_in(job->context) ? job_in(job->context)->running : state->L;
  job->outcome.status = STATUS_NO_MEMORY;
  if (!lua_checkstack(L, 2)) return;
  STACK_MARK(L);
  debug_hook_save(job, L);
  job_enter(job, L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->handler);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->body);
  conclude(L, job, compat_pcall(L, 0, 0, -2));
  lua_pop(L, 1);
  debug_hook_restore(job);
  job_leave(job);
  ASSERT_PUSHED(L, 0);
}

/* With the error of the job's call below that of the wait, if the wait was given up. */
static int conclude_after_wait(lua_State *L, int wait_status, lua_KContext status) {
  if (wait_status != LUA_OK && wait_status != LUA_YIELD) lua_pop(L, 1);
  conclude(L, job_of(L), (int)status);
  return 0;
}

static int finish_in_coroutine(lua_State *L, int status, lua_KContext argument) {
  Job *job = job_of(L);
  (void)argument;
  if (status == LUA_YIELD) status = LUA_OK;
  if (!job->handovers || !handovers_unwind(L, job)) return conclude_after_wait(L, LUA_OK, status);
  blocking_push_handovers_wait(L, job->context);
  return conclude_after_wait(L, lua_pcallk(L, 2, 0, 0, status, conclude_after_wait), status);
}

/* The protected call also keeps the coroutine alive, and heeding hooks, for the next task. */
static int run_in_coroutine(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_pushvalue(L, lua_upvalueindex(3));
  return finish_in_coroutine(L, lua_pcallk(L, 0, 0, 1, 0, finish_in_coroutine), 0);
}

void task_prepare_state(lua_State *L, State *state, bool with_coroutines) {
  lua_pushlightuserdata(L, (void *)&execution_of(state->context)->job);
  lua_pushcclosure(L, run_body, 1);
  state->body = luaL_ref(L, LUA_REGISTRYINDEX);
  if (!with_coroutines) return;
  lua_pushlightuserdata(L, (void *)&execution_of(state->context)->job);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->handler);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->body);
  lua_pushcclosure(L, run_in_coroutine, 3);
  state->coroutine_body = luaL_ref(L, LUA_REGISTRYINDEX);
  lua_newtable(L);
  state->coroutines = luaL_ref(L, LUA_REGISTRYINDEX);
}

static int make_coroutine(lua_State *L) {
  Job *job = lua_touserdata(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->state->coroutines);
  job->coroutine = lua_newthread(L);
  debug_hook_inherit(L);
  lua_rawsetp(L, -2, job->coroutine);
  return 0;
}

Job *task_take_job(State *state) {
  Job *job = state->spare_jobs;
  if (job) {
    state->spare_jobs = job->next_spare;
    state->spare_count--;
    *job = (Job){.context = state->context, .state = state, .coroutine = job->coroutine};
    return job;
  }
  if (!(job = memory_alloc(sizeof *job))) return NULL;
  *job = (Job){.context = state->context, .state = state};
  lua_pushcfunction(state->L, make_coroutine);
  lua_pushlightuserdata(state->L, job);
  if (compat_pcall(state->L, 1, 0, 0) == LUA_OK) return job;
  lua_pop(state->L, 1);
  memory_free(job);
  return NULL;
}

void task_return_job(Job *job) {
  State *state = job->state;
  if (state->spare_count < MOST_SPARE_JOBS && job->outcome.status == STATUS_OK &&
      lua_status(job->coroutine) == LUA_OK) { /* a debug hook may have raised at its last return */
    job->next_spare = state->spare_jobs;
    state->spare_jobs = job;
    state->spare_count++;
    return;
  }
  lua_rawgeti(state->L, LUA_REGISTRYINDEX, state->coroutines);
  lua_pushnil(state->L);
  lua_rawsetp(state->L, -2, job->coroutine);
  lua_pop(state->L, 1);
  memory_free(job);
}

void task_free_spares(State *state) {
  for (Job *job; (job = state->spare_jobs);) {
    state->spare_jobs = job->next_spare;
    memory_free(job);
  }
}

/* Only a C module can yield the task's own coroutine, and nothing would ever resume it. */
static void fail_stray_yield(Job *job) {
  compat_reset_coroutine(job->coroutine);
  job->outcome.status = STATUS_FAILED;
  job->outcome.result = encode_text("attempt to yield from outside a coroutine");
}

/* For a C++ exception, or an error of a debug hook at the coroutine's last return. */
static void conclude_after_death(Job *job) {
  if (lua_status(job->coroutine) != LUA_OK) compat_reset_coroutine(job->coroutine);
  conclude(job->coroutine, job, LUA_ERRRUN);
}

void task_resume(Job *job, bool starts) {
  int count;
  if (starts) {
    job->outcome.status = STATUS_NO_MEMORY;
    debug_hook_save(job, job->coroutine);
    lua_rawgeti(job->coroutine, LUA_REGISTRYINDEX, job->state->coroutine_body);
  }
  job->is_paused = false;
  job->yieldable = job->coroutine;
  job_enter(job, job->coroutine);
  int status = compat_resume(job->coroutine, NULL, 0, &count);
  if (status == LUA_YIELD && !job->is_paused) fail_stray_yield(job);
  if (status == LUA_ERRRUN) conclude_after_death(job);
  if (!job->is_paused) debug_hook_restore(job);
  job_leave(job);
}

void task_run_in_caller(lua_State *L, Context *context, Task *task) {
  Job job = {.context = context, .task = task};
  Job *volatile pointer = &job;
  size_t mark = interrupt_mark(context);
  unsigned ctrl_c = ctrl_c_count(context);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int handler = lua_gettop(L) + 1;
  failure_push_handler(L, &pointer);
  lua_pushlightuserdata(L, (void *)&pointer);
  lua_pushcclosure(L, run_body, 1);
  caller_execute_install(L, context);
  Run run;
  if (run_begin(&run, task, RUN_BY_CALLER, worker_current())) {
    lua_pushvalue(L, handler + 1);
    run.job = &job;
    object_retain(task);
    guest_enter(&run);
    int status = compat_pcall(L, 0, 0, handler);
    if (interrupt_delivered_since(context, mark) || ctrl_c_count(context) != ctrl_c)
      job.stopped_by = STATUS_INTERRUPTED;
    job_swap_generator(&job);
    conclude(L, &job, status);
    failure_attach_hidden(&job, &task->future);
    guest_finish(&run, job.outcome);
    object_release(task);
    object_release(job.traceback);
  }
  caller_execute_remove(L);
  lua_settop(L, handler - 1);
  interrupt_pass_on(L, context, mark);
  if (ctrl_c_count(context) != ctrl_c) luaL_error(L, "interrupted!");
}

void task_abandon_guests(const Context *context) {
  for (Run *run; (run = run_current()) && run->kind == RUN_BY_CALLER && run->job &&
                 ((Job *)run->job)->context == context;) {
    Task *task = run->task;
    guest_finish(run, (Outcome){.status = STATUS_DISCARDED});
    object_release(task);
  }
}

/* ---- Tasks for the host ---- */

bool host_run_next(lua_State *L, Context *context) {
  Mailbox *mailbox = context_mailbox(context);
  if (!mailbox) return false;
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  lua_toclose(L, -1);
  Task *task = box->object = mailbox_take(mailbox);
  if (task) {
    future_drop_failures(&task->future); /* see hooks_relay */
    task_run_in_caller(L, context, task);
  }
  Status status = task ? task_status(task) : STATUS_OK;
  if (status_is_failure(status) && task->flags & TASK_DETACHED) {
    native_report(task, "the host's state", status, future_result(&task->future));
    future_excuse(&task->future);
  }
  lua_pop(L, 1);
  return task != NULL;
}

/* The innermost `poll` of this thread that is giving turns to manual pools. */
typedef struct {
  lua_State *L;
  Context *context;
} Polling;

static THREAD_LOCAL const Polling *polling;

void host_poll_manual_pools(lua_State *L, Context *context, Nanos deadline) {
  const Polling *outer = polling;
  polling = &(Polling){L, context};
  manual_poll(context->group, context->completions, deadline);
  polling = outer;
}

static int run_next_protected(lua_State *L) {
  host_run_next(L, lua_touserdata(L, 1));
  return 0;
}

Mailbox *host_polling_mailbox(void) { return polling ? context_mailbox(polling->context) : NULL; }

bool host_serve_waiter(void) {
  const Polling *poll = polling;
  if (!lua_checkstack(poll->L, 2)) return false;
  Worker *worker = worker_act_as(NULL);
  polling = NULL;
  lua_pushcfunction(poll->L, run_next_protected);
  lua_pushlightuserdata(poll->L, poll->context);
  bool has_served = lua_pcall(poll->L, 1, 0, 0) == LUA_OK;
  if (!has_served) lua_pop(poll->L, 1);
  polling = poll;
  worker_act_as(worker);
  return has_served;
}
