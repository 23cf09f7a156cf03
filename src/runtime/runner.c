#include "runtime/runner.h"

#include "context/handle.h"
#include "core/watchdog.h"
#include "runtime/checks.h"
#include "runtime/commands.h"
#include "runtime/interrupt.h"
#include "runtime/state.h"
#include "runtime/task.h"
#include "transfer/decode.h"

/* A worker whose `init` raised fails the waiting tasks with that error, for this long at most. */
#define RETRY_INIT_AFTER SECOND

static const Embedding *embedding_of(const Worker *worker) {
  return ((const Blueprint *)worker->pool->config.blueprint)->embedding;
}

static void open_state(WorkerRuntime *runtime) {
  Outcome failure;
  runtime->state = state_open(runtime->worker->pool, runtime, &failure);
  runtime->worker->unfit = !runtime->state;
  message_release(runtime->failure_result);
  runtime->failure = failure.status;
  runtime->failure_result = failure.result;
  if (!runtime->state) runtime->failed_at = clock_now();
}

static void retire(State *state) {
  if (state->runtime->state == state) state->runtime->state = NULL;
  state->is_retired = true;
  if (state->jobs == 0) state_close(state);
}

/* A task that runs inside another shares its state. */
static State *state_for_task(WorkerRuntime *runtime) {
  if (runtime->job) return runtime->job->state;
  if (runtime->state && runtime->state->reloads != runtime->worker->pool->reloads)
    retire(runtime->state);
  if (!runtime->state &&
      (!runtime->worker->unfit || clock_now() - runtime->failed_at > RETRY_INIT_AFTER))
    open_state(runtime);
  return runtime->state;
}

static void start(Worker *worker) {
  const Embedding *embedding = embedding_of(worker);
  if (embedding && embedding->thread_start)
    embedding->thread_start(worker->name, embedding->argument);
  WorkerRuntime *runtime = memory_zeroed(sizeof *runtime);
  worker->unfit = !runtime;
  if (!runtime) return;
  runtime->worker = worker;
  atomic_signal_fence(memory_order_seq_cst);
  worker->runtime = runtime;
  interrupt_prepare_thread();
  open_state(runtime);
}

static void stop(Worker *worker) {
  const Embedding *embedding = embedding_of(worker);
  WorkerRuntime *runtime = worker->runtime;
  if (runtime) {
    if (runtime->state) retire(runtime->state);
    worker->runtime = NULL;
    atomic_signal_fence(memory_order_seq_cst);
    message_release(runtime->failure_result);
    memory_free(runtime);
  }
  if (embedding && embedding->thread_stop)
    embedding->thread_stop(worker->name, embedding->argument);
}

typedef struct {
  Job *job;
  Status status;
  const Message *result;
} Ending;

static bool is_failure(Status status) {
  return status != STATUS_OK && !status_is_cancelled(status);
}

/* The future may have been settled already, by a cancel or by the watchdog. */
static Ending ending_of(Job *job) {
  if (!future_is_done(job->task)) return (Ending){job, job->outcome.status, job->outcome.result};
  return (Ending){job, future_status(job->task), future_result(job->task)};
}

/* Whoever called shutdownNow needs no line on stderr for each task that it stopped. */
static bool is_worth_reporting(const Job *job, Status status) {
  const State *state = job->state;
  if (!is_failure(status)) return false;
  if (status == STATUS_INTERRUPTED && !state->hooks[HOOK_ERROR] &&
      pool_state(state->runtime->worker->pool) >= POOL_STOP)
    return false;
  return job->task->flags & TASK_DETACHED || job_is_periodic(job) ||
         (job->phase == PHASE_HOOK && state->hooks[HOOK_BEFORE] && !job->stopped_by);
}

static int call_after_execute(lua_State *L) {
  const Ending *ending = lua_touserdata(L, 1);
  Job *job = ending->job;
  state_push_hook(L, job->state, HOOK_AFTER);
  handle_push(L, job->context, job->task);
  if (is_failure(ending->status))
    decode_error(L, job->context, ending->status, ending->result);
  else
    lua_pushnil(L);
  lua_call(L, 2, 0);
  return 0;
}

static void after_execute(Job *job) {
  if (!job->outcome.again) {
    future_propose(job->task, job->outcome.result);
    job->outcome.result = NULL;
    future_settle(job->task, job->outcome.status);
  }
  Ending ending = ending_of(job);
  state_run_hook(job->state, call_after_execute, &ending);
}

static void call_hooks(Job *job) {
  if (job->outcome.status != STATUS_OK || job->deadline) {
    Ending ending = ending_of(job);
    if (is_worth_reporting(job, ending.status))
      state_report(job->state, ending.status, ending.result);
  }
  if (job->state->hooks[HOOK_AFTER] && job->phase != PHASE_HOOK) after_execute(job);
}

static int withdraw_task_locals(lua_State *L) {
  const Job *job = lua_touserdata(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->task_locals);
  luaL_callmeta(L, -1, "__close");
  return 0;
}

/* What a faulty task has left to `poll` must not run in a later one. */
static void give_up_task_locals(Job *job) {
  State *state = job->state;
  if (job->outcome.status != STATUS_OK)
    message_release(state_protect(state, withdraw_task_locals, job).result);
  if (lua_checkstack(state->L, 2)) luaL_unref(state->L, LUA_REGISTRYINDEX, job->task_locals);
}

/* A state that ran out of memory may be holding on to it, whatever the task made of the error. */
static Outcome finish(Job *job) {
  State *state = job->state;
  commands_after_job(job);
  if (job->task_locals) give_up_task_locals(job);
  if (job->checks) checks_end(job);
  call_hooks(job);
  Outcome outcome = job->outcome;
  if (outcome.again) {
    message_release(outcome.result);
    outcome.result = NULL;
  }
  object_release(job->traceback);
  if (job->coroutine) task_return_job(job);
  state->jobs--;
  if (state->is_retired || state->memory.failures || outcome.status == STATUS_MEMORY_LIMIT)
    retire(state);
  return outcome;
}

/* False, with the outcome set, if the task cannot run. */
static bool begin(Job *job, State *state, Future *task) {
  job->task = task;
  state->jobs++;
  state->memory.has_refused = false;
  if (++state->tasks_run == state->blueprint->max_tasks) retire(state);
  if (!future_is_timed(task)) return true;
  job->deadline = watchdog_start_timing(state->runtime->worker, task);
  job->outcome.status = STATUS_NO_THREAD;
  return job->deadline != 0;
}

static Outcome go_on(Job *job, bool starts) {
  return task_resume(job, starts) ? finish(job) : (Outcome){.suspension = &job->suspension};
}

static Outcome run_in_coroutine(State *state, Future *task) {
  Job *job = task_take_job(state);
  if (job) return begin(job, state, task) ? go_on(job, true) : finish(job);
  if (!state->memory.failures) return (Outcome){.status = STATUS_NO_MEMORY};
  retire(state);
  return (Outcome){.status = STATUS_MEMORY_LIMIT};
}

static Outcome fail_for_want_of_state(const WorkerRuntime *runtime) {
  if (!runtime) return (Outcome){.status = STATUS_NO_MEMORY};
  const Message *result = runtime->failure_result;
  return (Outcome){.status = runtime->failure, .result = result ? message_share(result) : NULL};
}

static Outcome run(Worker *worker, Future *task) {
  WorkerRuntime *runtime = worker->runtime;
  State *state = runtime ? state_for_task(runtime) : NULL;
  if (!state) return fail_for_want_of_state(runtime);
  if (future_is_done(task)) return (Outcome){.status = STATUS_CANCELLED};
  if (state->coroutines && !runtime->job) return run_in_coroutine(state, task);
  Job job = {.context = state->context, .state = state};
  if (begin(&job, state, task)) task_call(&job);
  return finish(&job);
}

static Outcome resume(Worker *worker, Suspension *suspension) {
  (void)worker;
  return go_on((Job *)suspension, false);
}

const Runner LUA_RUNNER = {start, run, resume, stop, state_run_terminated};
