#include "worker/runner.h"

#include "driver/pools.h"
#include "platform/signals.h"
#include "scheduler/control.h"
#include "state/handle.h"
#include "values/decode.h"
#include "values/early.h"
#include "values/encode.h"
#include "values/modules.h"
#include "values/overlay.h"
#include "values/prelude.h"
#include "worker/checks.h"
#include "worker/commands.h"
#include "worker/failure.h"
#include "worker/hooks.h"
#include "worker/interrupt.h"
#include "worker/job.h"
#include "worker/libraries.h"
#include "worker/native.h"
#include "worker/reports.h"
#include "worker/task.h"

/* ---- Crowding ---- */

/*
 * How many suspended tasks a state with a memoryLimit can hold: as many as fit, at their present
 * average size, in half of the room that the state had without any.
 */

/* Before a task starts in the state. */
static inline void crowding_note_start(State *state) {
  if (state->jobs == 0) state->crowding = (Crowding){state->memory.used, 0, SIZE_MAX};
}

/*
 * Measuring needs a full collection, so this share of the room is allocated between any two
 * measurements.
 */
#define MEASURES_PER_ROOM 8

static size_t room_of(const State *state) {
  size_t limit = state->blueprint->memory_limit;
  return limit > state->crowding.floor ? limit - state->crowding.floor : 0;
}

static void measure(State *state) {
  Crowding *crowding = &state->crowding;
  lua_gc(state->L, LUA_GCCOLLECT);
  size_t live = state->memory.used;
  if (live < crowding->floor) crowding->floor = live;
  size_t fitting = room_of(state) / 2 / ((live - crowding->floor) / state->jobs + 1);
  crowding->capacity = fitting > 1 ? fitting : 1;
  crowding->next_measure = live + room_of(state) / MEASURES_PER_ROOM;
}

/* After a task has been suspended. It may run the collector. */
static size_t crowding_capacity(State *state) {
  Crowding *crowding = &state->crowding;
  if (!state->blueprint->memory_limit) return SIZE_MAX;
  if (state->memory.used <= crowding->floor + room_of(state) / MEASURES_PER_ROOM)
    *crowding = (Crowding){crowding->floor, 0, SIZE_MAX};
  else if (state->memory.used > crowding->next_measure)
    measure(state);
  return crowding->capacity;
}

/* ---- Opening and closing ---- */

/* Takes the state and the pool. Nothing here runs the user's code. */
static int furnish(lua_State *L) {
  State *state = lua_touserdata(L, 1);
  Pool *pool = lua_touserdata(L, 2);
  Context *context = state->context = transfer_new_context(L, state->blueprint->library, false);
  context->group = object_retain(group_of(pool));
  context->embedding = object_retain(state->blueprint->embedding);
  context->own_pool = pool;
  execution_of(context)->state = state;
  context->layout = layout_probe(L);
  context->pacing.used = &state->memory.used;
  context->pacing.limit = state->blueprint->memory_limit;
  context->pacing.is_lenient = &state->memory.is_lenient;
  context->pacing.has_refused = &state->memory.has_refused;
  libraries_open(L, state);
  if (state->blueprint->is_confined) confinement_apply(L, state);
  blueprint_apply(L, context, state->blueprint);
  failure_push_handler(L, &execution_of(context)->job);
  state->handler = luaL_ref(L, LUA_REGISTRYINDEX);
  task_prepare_state(L, state, pool_steals(pool) || pool->config.manual);
  return 0;
}

/* The host's bindings come first, since the hooks may name them. */
static int receive_hooks(lua_State *L) {
  State *state = lua_touserdata(L, 1);
  const Embedding *embedding = state->blueprint->embedding;
  if (embedding && embedding->open_state) {
    transfer_of(state->context)->is_setting_up = true;
    embedding->open_state(L, embedding->argument);
    transfer_of(state->context)->is_setting_up = false;
    modules_index(L, state->context);
    early_exempt_loaded(L, state->context);
  }
  job_switch(job_in(state->context), L); /* open_state may have set a debug hook */
  for (int hook = prelude_decode(L, state->context, state->blueprint->hooks) - 1; hook >= 0;
       hook--) {
    int reference = luaL_ref(L, LUA_REGISTRYINDEX);
    state->hooks[hook] = reference == LUA_REFNIL ? 0 : reference;
  }
  return 0;
}

static int call_with_name(lua_State *L, const State *state, Hook hook) {
  if (state->blueprint->only_reports || !hooks_push(L, state, hook)) return 0;
  lua_pushstring(L, state->name);
  lua_call(L, 1, 0);
  return 0;
}

static int initialise(lua_State *L) {
  const State *state = lua_touserdata(L, 1);
  receive_hooks(L);
  Context *context = state->context;
  transfer_of(context)->is_setting_up = true;
  call_with_name(L, state, HOOK_INIT);
  transfer_of(context)->is_setting_up = false;
  if (state->hooks[HOOK_INIT] || embedding_sets_up_workers(context->embedding))
    overlay_keep_own(L, context);
  return 0;
}

static int finalize(lua_State *L) { return call_with_name(L, lua_touserdata(L, 1), HOOK_FINALIZE); }

static void state_close(State *state) {
  if (state->is_initialised && state->hooks[HOOK_FINALIZE]) hooks_run(state, finalize, state);
  if (state->L) lua_close(state->L);
  if (state->memory.account) timers_drop_unreferenced(group_of(state->runtime->worker->pool));
  commands_close(state);
  warnings_close(state);
  task_free_spares(state);
  state_memory_free(&state->memory);
  memory_free(state);
}

/* NULL for want of memory, or with the reason in `failure`. */
static lua_State *new_lua_state(State *state, Outcome *failure) {
  const Embedding *embedding = state->blueprint->embedding;
  if (!embedding || !embedding->new_state)
    return compat_new_seeded_state(state_memory_resize, &state->memory, state->blueprint->seed);
  lua_State *L = embedding->new_state(state_memory_resize, &state->memory, embedding->argument);
  if (!L || state->memory.used > 0) return L;
  lua_close(L);
  failure->status = STATUS_FAILED;
  failure->result = encode_text("the host's new_state must use the allocator that it is given");
  return NULL;
}

/* NULL if it cannot be made; `failure` then says why. */
static State *make(WorkerRuntime *runtime, Outcome *failure) {
  Pool *pool = runtime->worker->pool;
  State *state = memory_zeroed(sizeof *state);
  *failure = (Outcome){.status = STATUS_NO_MEMORY};
  if (!state) return NULL;
  state->blueprint = blueprint_of(pool);
  state->runtime = runtime;
  state->name = runtime->worker->name;
  state->shares_thread = pool_shares_thread(pool);
  runtime->states_made++;
  state->reloads = pool->reloads;
  list_init(&state->commands);
  interrupt_prepare_state(state);
  state_memory_init(&state->memory, state->blueprint->memory_limit);
  lua_State *L = state->L = new_lua_state(state, failure);
  if (L) {
    lua_gc(L, LUA_GCSTOP);
    warnings_open(state);
    lua_pushcfunction(L, furnish);
    lua_pushlightuserdata(L, state);
    lua_pushlightuserdata(L, pool);
  }
  if (!L || lua_pcall(L, 2, 0, 0) != LUA_OK) {
    state_close(state);
    return NULL;
  }
  lua_gc(L, LUA_GCRESTART);
  /* As the stock interpreter does; unless garbage that is never counted could fill the limit. */
  if (LUA_COUNTS_ALL_STRINGS || !state->blueprint->memory_limit) lua_gc(L, LUA_GCGEN, 0, 0);
  return state;
}

/* NULL if it cannot be made or its `init` raises; `failure` then says why. */
static State *state_open(WorkerRuntime *runtime, Outcome *failure) {
  State *state = make(runtime, failure);
  if (!state && failure->result)
    failure_print(blueprint_of(runtime->worker->pool)->embedding, runtime->worker->name, NULL,
                  failure->status, failure->result);
  if (!state) return NULL;
  *failure = hooks_protect(state, initialise, state);
  /* Forget refusals that `init` has survived: a new state would meet them too. */
  state->memory.failures = 0;
  state->is_initialised = failure->status == STATUS_OK;
  if (state->is_initialised) state_memory_join_pool(&state->memory);
  if (state->is_initialised) return state;
  hooks_report(state, NULL, failure->status, failure->result);
  state_close(state);
  return NULL;
}

static int call_terminated(lua_State *L) {
  const State *state = lua_touserdata(L, 1);
  receive_hooks(L);
  prelude_decode(L, state->context, state->blueprint->terminated);
  lua_call(L, 0, 0);
  return 0;
}

/* Runs the pool's `terminated` hook in a state of its own, memory permitting. */
static void state_run_terminated(WorkerRuntime *runtime) {
  Outcome failure;
  State *state = make(runtime, &failure);
  message_release(failure.result);
  if (!state) return;
  hooks_run(state, call_terminated, state);
  state_close(state);
  blueprint_drop_hooks(blueprint_of(runtime->worker->pool));
}

/* ---- Running tasks ---- */

/* A worker whose `init` raised fails the waiting tasks with that error, for this long at most. */
#define RETRY_INIT_AFTER SECOND

static const Embedding *embedding_of(const Worker *worker) {
  return blueprint_of(worker->pool)->embedding;
}

static void open_state(WorkerRuntime *runtime) {
  Outcome failure;
  runtime->state = state_open(runtime, &failure);
  runtime->worker->unfit = !runtime->state;
  message_release(runtime->failure_result);
  runtime->failure = failure.status;
  runtime->failure_result = failure.result;
  if (!runtime->state) runtime->failed_at = clock_now();
}

static void retire_state(State *state) {
  if (state->runtime->state == state) state->runtime->state = NULL;
  state->is_retired = true;
  if (state->jobs == 0) state_close(state);
}

#define LEAST_SPARE_ROOM ((size_t)64 << 10)

/*
 * For a state in which a task has met the limit. What that task has left there, as in a global,
 * must not fail the state's suspended tasks, so they get a whole limit's room beside it. In
 * a confined pool the room halves each time, so that the state stays near twice its limit.
 */
static void retire_full_state(State *state) {
  size_t limit = state->blueprint->memory_limit;
  state->memory.failures = 0;
  if (state->jobs > 0 && limit) {
    state->memory.is_lenient = true;
    lua_gc(state->L, LUA_GCCOLLECT);
    state->memory.is_lenient = false;
    state->spare_room =
        state->blueprint->is_confined ? (state->spare_room ? state->spare_room : limit) / 2 : limit;
    if (state->spare_room < LEAST_SPARE_ROOM) state->spare_room = LEAST_SPARE_ROOM;
    state->context->pacing.limit = state->memory.limit = state->memory.used + state->spare_room;
  }
  retire_state(state);
}

/* A task that runs inside another shares its state. */
static State *state_for_task(WorkerRuntime *runtime) {
  if (runtime->job) return runtime->job->state;
  if (runtime->state && runtime->state->reloads != runtime->worker->pool->reloads)
    retire_state(runtime->state);
  if (!runtime->state &&
      (!runtime->worker->unfit || clock_now() - runtime->failed_at > RETRY_INIT_AFTER))
    open_state(runtime);
  return runtime->state;
}

typedef struct {
  void (*callback)(const char *name, void *argument);
  const Worker *worker;
} ThreadCallback;

static void call_thread_callback(void *argument) {
  const ThreadCallback *call = argument;
  call->callback(call->worker->name, embedding_of(call->worker)->argument);
}

/* A manual pool's worker has no thread of its own, for the host to set up or to signal. */
static void tell_host_of_thread(const Worker *worker, bool starts) {
  const Embedding *embedding = embedding_of(worker);
  if (!embedding || worker->pool->config.manual) return;
  ThreadCallback call = {starts ? embedding->thread_start : embedding->thread_stop, worker};
  if (!call.callback || catcher_call(NULL, call_thread_callback, &call)) return;
  embedding_report(embedding, starts ? "error in thread_start: " EXCEPTION_MESSAGE
                                     : "error in thread_stop: " EXCEPTION_MESSAGE);
}

static void attach_worker(Worker *worker) {
  const Blueprint *blueprint = blueprint_of(worker->pool);
  if (blueprint->account) blueprint->account->allowance += blueprint->memory_limit;
  tell_host_of_thread(worker, true);
  WorkerRuntime *runtime = memory_zeroed(sizeof *runtime);
  worker->unfit = !runtime;
  if (!runtime) return;
  runtime->worker = worker;
  atomic_signal_fence(memory_order_seq_cst);
  worker->runtime = runtime;
  if (!worker->pool->config.manual) interrupt_prepare_thread();
}

/* In a pool that has had only C tasks, the first Lua task opens the state. */
static void open_first_state(Worker *worker) {
  const Blueprint *blueprint = blueprint_of(worker->pool);
  if (worker->runtime && (blueprint->has_hooks || blueprint->expects_lua))
    open_state(worker->runtime);
}

static void close_states(Worker *worker) {
  const WorkerRuntime *runtime = worker->runtime;
  if (runtime && runtime->state) retire_state(runtime->state);
}

static void tidy(Worker *worker) {
  if (worker->runtime) state_run_terminated(worker->runtime);
}

static void detach_worker(Worker *worker) {
  const Blueprint *blueprint = blueprint_of(worker->pool);
  WorkerRuntime *runtime = worker->runtime;
  if (blueprint->account) blueprint->account->allowance -= blueprint->memory_limit;
  worker->runtime = NULL;
  atomic_signal_fence(memory_order_seq_cst);
  if (runtime) message_release(runtime->failure_result);
  if (runtime) catcher_free(&runtime->catcher);
  memory_free(runtime);
  tell_host_of_thread(worker, false);
}

/* Running the `terminated` hook drops it. */
static void discard_job(Pool *pool) {
  Blueprint *blueprint = blueprint_of(pool);
  if (blueprint->terminated)
    embedding_report(blueprint->embedding,
                     "not enough memory, or no thread, to run a pool's terminated hook");
  blueprint_drop_hooks(blueprint);
}

typedef struct {
  Job *job;
  Status status;
  const Message *result;
} Ending;

/* The future may have been settled already, by a cancel or by the watchdog. */
static Ending ending_of(Job *job) {
  if (!task_is_done(job->task)) return (Ending){job, job->outcome.status, job->outcome.result};
  return (Ending){job, task_status(job->task), future_result(&job->task->future)};
}

/* Whoever called shutdownNow needs no line on stderr for each task that it stopped. */
static bool claims_report(const Job *job, Status status) {
  static const int NO_HOOKS[HOOK_COUNT];
  const int *hooks = job->state ? job->state->hooks : NO_HOOKS;
  if (!status_is_failure(status) || (job->outcome.again && !job_is_periodic(job))) return false;
  if (status == STATUS_INTERRUPTED && !hooks[HOOK_ERROR] &&
      pool_state(job->run->worker->pool) >= POOL_STOP)
    return false;
  bool is_unread = job->task->flags & TASK_DETACHED || job_is_periodic(job) ||
                   (job->phase == PHASE_HOOK && hooks[HOOK_BEFORE] && !job->stopped_by);
  return is_unread && ((job->outcome.again && !task_is_done(job->task)) ||
                       future_claim_report(&job->task->future));
}

static int call_after_execute(lua_State *L) {
  const Ending *ending = lua_touserdata(L, 1);
  Job *job = ending->job;
  hooks_push(L, job->state, HOOK_AFTER);
  handle_push(L, job->context, job->task);
  if (status_is_failure(ending->status))
    decode_error(L, job->context, ending->status, ending->result);
  else
    lua_pushnil(L);
  lua_call(L, 2, 0);
  return 0;
}

static void after_execute(Job *job) {
  if (!job->outcome.again) {
    future_propose(&job->task->future, job->outcome.result);
    job->outcome.result = NULL;
    future_settle(&job->task->future, job->outcome.status);
  }
  Ending ending = ending_of(job);
  hooks_run(job->state, call_after_execute, &ending);
}

static void call_hooks(Job *job) {
  if (job->outcome.status != STATUS_OK || job->is_timed) {
    Ending ending = ending_of(job);
    if (claims_report(job, ending.status))
      hooks_report(job->state, job->task, ending.status, ending.result);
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
    message_release(hooks_protect(state, withdraw_task_locals, job).result);
  if (lua_checkstack(state->L, 2)) luaL_unref(state->L, LUA_REGISTRYINDEX, job->task_locals);
}

/* Wherever the limit came, the task still has the values that this run began with. */
static bool survives_overrun(const Job *job) {
  return job->stopped_by == STATUS_TIME_LIMIT && job_is_periodic(job) &&
         task_options(job->task)->continues_on_error && job->task->values;
}

/*
 * An idle worker would keep a promise that its task has dropped. A task that succeeds may just have
 * passed the promise on, and pays only for a step, which finds what is young.
 */
static int let_go_of_promises(lua_State *L) {
  const Job *job = lua_touserdata(L, 1);
  job->context->open_promises = 0;
  if (lua_gc(L, LUA_GCISRUNNING) != 1) return 0;
  if (job->outcome.status != STATUS_OK)
    lua_gc(L, LUA_GCCOLLECT);
  else if (LUA_COUNTS_ALL_STRINGS || !job->state->blueprint->memory_limit)
    compat_collect_young(L);
  else
    compat_collect_step(L, 0);
  return 0;
}

/*
 * A state that ran out of memory may still be holding that memory, even if the task caught the
 * error.
 */
static Progress finish_job(Job *job) {
  State *state = job->state;
  run_note_body(job->run, false);
  job->outcome.again |= survives_overrun(job);
  if (task_options(job->task)->is_handover) hooks_conclude_handover(job);
  if (job->arriving.changes) overlay_forget(state->L, &job->arriving);
  while (job->handovers) handovers_drop(job);
  commands_after_job(job);
  if (job->task_locals) give_up_task_locals(job);
  if (job->checks) checks_end(job);
  if (transfer_of(job->context)->has_notices) checks_report_notices(state);
  if (task_may_retry(job->task)) retry_consider(job);
  if (job->task->flags & TASK_NATIVE && !job->outcome.again) native_release_argument(job->task);
  if (job->hidden || job->outcome.status != STATUS_OK || job->task->flags & TASK_LIMITED)
    hooks_place_errors(job);
  call_hooks(job);
  if (job->context->open_promises) hooks_run(state, let_go_of_promises, job);
  Outcome outcome = job->outcome;
  if (outcome.again) {
    message_release(outcome.result);
    outcome.result = NULL;
  }
  object_release(job->traceback);
  if (job->coroutine) task_return_job(job);
  state->jobs--;
  if (state->memory.failures || outcome.status == STATUS_MEMORY_LIMIT)
    retire_full_state(state);
  else if (state->is_retired)
    retire_state(state);
  return progress_ended(outcome);
}

/* False if there is no watchdog to enforce the limit. */
static bool start_timing(Run *run) {
  watchdog_start_timing(run);
  return task_interruption(run->task) != STATUS_NO_WATCHDOG;
}

/* False, with the outcome set, if the task cannot run. */
static bool begin_job(Job *job, State *state, Run *run) {
  run->job = job;
  job->run = run;
  job->task = run->task;
  if (state->shares_thread) job->ctrl_c_count = signals_ctrl_c_count();
  state->jobs++;
  state->memory.has_refused = false;
  if (++state->tasks_run == state->blueprint->max_tasks) retire_state(state);
  Extras *extras = task_extras(job->task);
  if (extras && extras->has_overrun) {
    extras->has_overrun = false;
    job->outcome.status = job->stopped_by = STATUS_TIME_LIMIT;
    return false;
  }
  run_note_body(run, true);
  job->is_timed = task_is_timed(job->task);
  if (!job->is_timed) return true;
  job->outcome.status = STATUS_NO_WATCHDOG;
  return start_timing(run);
}

static bool needs_no_state(const Task *task) {
  return task->flags & TASK_NATIVE && !blueprint_of(task_pool(task))->has_hooks &&
         !(task->flags & TASK_LIMITED && task_limits(task)->retry.functions);
}

/* What finish_job does, for a C task that has no state and has not simply succeeded. */
static NOINLINE Outcome conclude_without_state(Run *run, Outcome outcome) {
  Job job = {.task = run->task, .run = run, .outcome = outcome};
  job.outcome.again =
      job_is_periodic(&job) && outcome.status != STATUS_NO_WATCHDOG && job_runs_again(&job);
  if (task_may_retry(run->task)) retry_consider(&job);
  hooks_place_errors(&job);
  Ending ending = ending_of(&job);
  if (claims_report(&job, ending.status))
    native_report(run->task, run->worker->name, ending.status, ending.result);
  if (!job.outcome.again) return job.outcome;
  message_release(job.outcome.result);
  return (Outcome){.status = job.outcome.status, .again = true};
}

static Outcome run_without_state(WorkerRuntime *runtime, Run *run) {
  Task *task = run->task;
  bool is_timed = task_is_timed(task);
  runtime->stateless_runs++;
  run_note_body(run, true);
  Outcome outcome =
      is_timed && !start_timing(run) ? (Outcome){.status = STATUS_NO_WATCHDOG} : native_run(run);
  run_note_body(run, false);
  runtime->stateless_runs--;
  if (outcome.status != STATUS_OK || is_timed || task->flags & (TASK_SCHEDULED | TASK_LIMITED))
    outcome = conclude_without_state(run, outcome);
  if (!outcome.again) native_release_argument(task);
  return outcome;
}

static Progress go_on(Job *job, bool starts) {
  task_resume(job, starts);
  if (!job->is_paused) return finish_job(job);
  if (job->state->memory.failures && !job->state->is_retired) retire_full_state(job->state);
  return (Progress){true,
                    .capacity = job->run->paused.is_suspension ? crowding_capacity(job->state) : 0};
}

static Progress run_job_in_coroutine(State *state, Run *run) {
  crowding_note_start(state);
  Job *job = task_take_job(state);
  if (job) return begin_job(job, state, run) ? go_on(job, true) : finish_job(job);
  if (!state->memory.failures) return progress_ended((Outcome){.status = STATUS_NO_MEMORY});
  retire_full_state(state);
  return progress_ended((Outcome){.status = STATUS_MEMORY_LIMIT});
}

/* An error of `init` has been reported once, and is not reported again for each task. */
static Outcome fail_for_want_of_state(const WorkerRuntime *runtime, Task *task) {
  if (!runtime) return (Outcome){.status = STATUS_NO_MEMORY};
  if (runtime->failure_result) future_claim_report(&task->future);
  const Message *result = runtime->failure_result;
  return (Outcome){.status = runtime->failure, .result = result ? message_share(result) : NULL};
}

/*
 * A task that runs on top of another task cannot be suspended, since the other task would then go
 * on first.
 */
static NOINLINE Progress start_in_state(Run *run) {
  WorkerRuntime *runtime = run->worker->runtime;
  State *state = runtime ? state_for_task(runtime) : NULL;
  if (!state) return progress_ended(fail_for_want_of_state(runtime, run->task));
  if (task_is_done(run->task)) return progress_ended((Outcome){.status = STATUS_CANCELLED});
  if (task_options(run->task)->is_report) return progress_ended(reports_run(state, run->task));
  if (state->coroutines && !runtime->job && !runtime->stateless_runs)
    return run_job_in_coroutine(state, run);
  Job job = {.context = state->context, .state = state};
  if (begin_job(&job, state, run)) task_call(&job);
  return finish_job(&job);
}

static Progress run_task(Run *run) {
  const Pool *pool = run->worker->pool;
  const Blob *name = task_options(run->task)->name;
  if (!run->job && task_is_done(run->task))
    return progress_ended((Outcome){.status = STATUS_CANCELLED});
  blueprint_announce(pool, run->job ? EXECUTORS_TASK_RESUME : EXECUTORS_TASK_BEGIN, name,
                     run->task);
  bool is_stateless = !run->job && run->worker->runtime && needs_no_state(run->task);
  Progress progress = is_stateless ? progress_ended(run_without_state(run->worker->runtime, run))
                      : run->job   ? go_on(run->job, false)
                                   : start_in_state(run);
  blueprint_announce(pool, progress.is_paused ? EXECUTORS_TASK_SUSPEND : EXECUTORS_TASK_END, name,
                     run->task);
  return progress;
}

INTERNAL_VARIABLE const Runner LUA_RUNNER = {
    attach_worker, open_first_state, run_task, close_states, tidy, detach_worker, discard_job};
