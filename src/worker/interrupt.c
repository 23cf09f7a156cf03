#include "worker/interrupt.h"

#include "driver/manual.h"
#include "driver/wait.h"
#include "platform/signals.h"
#include "scheduler/control.h"
#include "scheduler/inspect.h"
#include "state/error.h"
#include "values/overlay.h"
#include "worker/failure.h"
#include "worker/native.h"
#include <string.h>

/* ---- Debug hook ---- */

/* Instructions between looks, where the host forbids signals. */
#define POLL_INSTRUCTIONS 1000
/* The most stack slots that any function here needs. */
#define SLOTS 4

static const DebugHook NONE = {0};

/* The dispatchers. A coroutine's dispatcher says what kind of hook the user's code has given it. */
static void for_no_hook(lua_State *L, lua_Debug *event);
static void for_c_hook(lua_State *L, lua_Debug *event);
static void for_lua_hook(lua_State *L, lua_Debug *event);

static bool is_dispatcher(lua_Hook function) {
  return function == for_no_hook || function == for_c_hook || function == for_lua_hook;
}

/* Of a hook written in Lua only the kind is given; push_entry has the rest. */
static DebugHook users_hook(const State *state, lua_State *L) {
  lua_Hook function = lua_gethook(L);
  if (!function || function == for_no_hook) return NONE;
  if (function == for_c_hook) return state->debug.c_hook;
  int count = lua_gethookcount(L);
  return (DebugHook){function, lua_gethookmask(L), count, count};
}

static lua_Hook displace(State *state, const DebugHook *hook) {
  if (!hook->function) return for_no_hook;
  if (hook->function == for_lua_hook) return for_lua_hook;
  state->debug.c_hook = *hook;
  return for_c_hook;
}

/* False for a signal handler that has come in the middle of a change. The signal is repeated. */
static bool begin_change(State *state) {
  if (state->debug.is_changing) return false;
  state->debug.is_changing = true;
  atomic_signal_fence(memory_order_seq_cst);
  return true;
}

static void end_change(State *state) {
  atomic_signal_fence(memory_order_seq_cst);
  state->debug.is_changing = false;
}

/* Asks for a count event in L after that many instructions. Safe in a signal handler. */
static void debug_hook_arm(State *state, lua_State *L, int instructions) {
  if (!begin_change(state)) return;
  DebugHook hook = users_hook(state, L);
  lua_sethook(L, displace(state, &hook), hook.mask | LUA_MASKCOUNT, instructions);
  end_change(state);
}

static bool counts(const DebugHook *hook) { return hook->mask & LUA_MASKCOUNT && hook->count > 0; }

static DebugHook with_count_events(State *state, const DebugHook *hook, int instructions) {
  bool is_sooner = counts(hook) && hook->remaining < instructions;
  return (DebugHook){displace(state, hook), hook->mask | LUA_MASKCOUNT,
                     is_sooner ? hook->remaining : instructions, 0};
}

/* Gives L the hook, and takes back what debug_hook_arm asked for. */
static void install(State *state, lua_State *L, const DebugHook *hook) {
  begin_change(state);
  const Job *job = job_in(state->context);
  bool is_late = job && job->late_steps > 0 && job->deliveries == 0;
  DebugHook wanted = is_late || state->debug.polls
                         ? with_count_events(state, hook, is_late ? 1 : POLL_INSTRUCTIONS)
                         : *hook;
  if (wanted.function != lua_gethook(L) || wanted.mask != lua_gethookmask(L) ||
      wanted.count != lua_gethookcount(L))
    lua_sethook(L, wanted.function, wanted.mask, wanted.count);
  end_change(state);
}

/* For a state that polls: makes sure that L has a dispatcher, whatever hook C code has given it. */
static void debug_hook_poll(State *state, lua_State *L) {
  if (is_dispatcher(lua_gethook(L))) return;
  DebugHook hook = users_hook(state, L);
  install(state, L, &hook);
}

/*
 * Replaces the coroutine on top with its entry among the Lua hooks: a DebugHook, with the function
 * as its user value. Returns NULL, for a value that is no entry, if the coroutine has none.
 */
static DebugHook *push_entry(lua_State *L, const State *state) {
  if (!state->debug.lua_hooks) return NULL;
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->debug.lua_hooks);
  lua_insert(L, -2);
  lua_rawget(L, -2);
  lua_remove(L, -2);
  return lua_touserdata(L, -1);
}

/* Pops a coroutine and, above it, its entry or false. Allocates only if it has had neither. */
static void store_hook_entry(lua_State *L, State *state) {
  const DebugHook *entry = lua_touserdata(L, -1);
  lua_State *coroutine = lua_tothread(L, -2);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->debug.lua_hooks);
  lua_insert(L, -3);
  lua_rawset(L, -3);
  lua_pop(L, 1);
  install(state, coroutine, entry ? entry : &NONE);
}

/* True if the interrupt has made L yield. Lua may report a line before the yield takes effect. */
static bool serve_interrupt(lua_State *L, const State *state, const lua_Debug *event) {
  Job *job = job_in(state->context);
  if (event->event != LUA_HOOKCOUNT) return lua_status(L) == LUA_YIELD;
  return job && state->debug.on_count(L, job);
}

/* Whether the user's hook has asked for this event. */
static bool is_wanted(lua_State *L, State *state, DebugHook *hook, const lua_Debug *event) {
  if (event->event != LUA_HOOKCOUNT) return true;
  bool has_run_out = counts(hook) && (hook->remaining -= lua_gethookcount(L)) <= 0;
  if (has_run_out) hook->remaining = hook->count;
  install(state, L, hook);
  return has_run_out;
}

static void for_no_hook(lua_State *L, lua_Debug *event) {
  State *state = state_of(L);
  if (!serve_interrupt(L, state, event)) install(state, L, &NONE);
}

static void for_c_hook(lua_State *L, lua_Debug *event) {
  State *state = state_of(L);
  DebugHook *hook = &state->debug.c_hook;
  if (serve_interrupt(L, state, event) || !is_wanted(L, state, hook, event)) return;
  hook->function(L, event);
  if (state->debug.polls) debug_hook_poll(state, L);
}

/* With the entry on top. Count events go on meanwhile, so that the function can be interrupted. */
static void call_lua_hook(lua_State *L, State *state, const lua_Debug *event) {
  static const char *const NAMES[] = {[LUA_HOOKCALL] = "call",
                                      [LUA_HOOKRET] = "return",
                                      [LUA_HOOKLINE] = "line",
                                      [LUA_HOOKCOUNT] = "count",
                                      [LUA_HOOKTAILCALL] = "tail call"};
  lua_getiuservalue(L, -1, 1);
  lua_pushstring(L, NAMES[event->event]);
  if (event->currentline < 0)
    lua_pushnil(L);
  else
    lua_pushinteger(L, event->currentline);
  lua_State *outer = state->debug.in_lua_hook;
  state->debug.in_lua_hook = L;
  layout_allow_hooks(&state->context->layout, L, true);
  int status = compat_pcall(L, 2, 0, 0);
  layout_allow_hooks(&state->context->layout, L, false);
  state->debug.in_lua_hook = outer;
  if (status != LUA_OK) lua_error(L);
}

/* A new coroutine has its creator's dispatcher, but as in any Lua state, not the function. */
static void for_lua_hook(lua_State *L, lua_Debug *event) {
  State *state = state_of(L);
  bool is_muted = state->debug.in_lua_hook == L || !job_in(state->context);
  if (serve_interrupt(L, state, event) || (is_muted && event->event != LUA_HOOKCOUNT)) return;
  lua_pushthread(L);
  DebugHook *entry = push_entry(L, state);
  if (!entry && event->event == LUA_HOOKCOUNT) install(state, L, &NONE);
  if (entry && is_wanted(L, state, entry, event) && !is_muted) call_lua_hook(L, state, event);
}

void debug_hook_save(Job *job, lua_State *L) {
  job->saved_hook.coroutine = L;
  if (lua_gethook(L)) job->saved_hook.hook = users_hook(job->state, L);
}

static void restore_entry(lua_State *L, State *state, const SavedHook *saved) {
  lua_pushthread(L);
  if (saved->lua_hook) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, saved->lua_hook);
    luaL_unref(L, LUA_REGISTRYINDEX, saved->lua_hook);
    store_hook_entry(L, state);
  } else {
    const DebugHook *entry = push_entry(L, state);
    install(state, L, entry ? entry : &NONE);
    lua_pop(L, 1);
  }
}

void debug_hook_restore(Job *job) {
  const SavedHook *saved = &job->saved_hook;
  lua_State *L = saved->coroutine;
  bool was_lua = saved->hook.function == for_lua_hook;
  if ((was_lua || saved->lua_hook) && lua_checkstack(L, SLOTS)) restore_entry(L, job->state, saved);
  if (!was_lua && (saved->hook.function || lua_gethook(L))) install(job->state, L, &saved->hook);
}

void debug_hook_inherit(lua_State *L) {
  State *state = state_of(L);
  if (lua_gethook(L) != for_lua_hook) return;
  lua_pushvalue(L, -1);
  lua_pushthread(L);
  if (push_entry(L, state))
    store_hook_entry(L, state);
  else
    lua_pop(L, 2);
}

/* The table also stands where Lua's own debug library keeps its table of hooks. */
static void make_lua_hooks(lua_State *L, State *state) {
  state->debug.lua_hooks = context_new_weak_table(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->debug.lua_hooks);
  lua_setfield(L, LUA_REGISTRYINDEX, "_HOOKKEY");
}

/* Before the running job first changes the entry of its own coroutine, which is at the index. */
static void save_entry(lua_State *L, State *state, int coroutine) {
  Job *job = job_in(state->context);
  if (!job || job->saved_hook.coroutine != lua_tothread(L, coroutine) || job->saved_hook.lua_hook)
    return;
  lua_pushvalue(L, coroutine);
  if (!push_entry(L, state)) {
    lua_pop(L, 1);
    lua_pushvalue(L, coroutine);
    lua_pushboolean(L, false);
    store_hook_entry(L, state); /* so that restoring allocates nothing */
    lua_pushboolean(L, false);
  }
  job->saved_hook.lua_hook = luaL_ref(L, LUA_REGISTRYINDEX);
}

void debug_hook_set(lua_State *L, int mask, int count) {
  State *state = state_of(L);
  if (!state->debug.lua_hooks) make_lua_hooks(L, state);
  save_entry(L, state, lua_absindex(L, -2));
  if (mask) {
    DebugHook *entry = lua_newuserdatauv(L, sizeof *entry, 1);
    *entry = (DebugHook){for_lua_hook, mask, count, count};
    lua_insert(L, -2);
    lua_setiuservalue(L, -2, 1);
  } else {
    lua_pop(L, 1);
    lua_pushboolean(L, false);
  }
  store_hook_entry(L, state);
}

DebugHook debug_hook_get(lua_State *L) {
  const State *state = state_of(L);
  DebugHook hook = users_hook(state, lua_tothread(L, -1));
  const DebugHook *entry = hook.function == for_lua_hook ? push_entry(L, state) : NULL;
  if (entry)
    lua_getiuservalue(L, -1, 1);
  else
    lua_pushnil(L);
  lua_remove(L, -2);
  return entry ? *entry : hook.function == for_lua_hook ? NONE : hook;
}

/* ---- Interrupt ---- */

#define GRACE SECOND
/* After cleanup that would not end, outer cleanup still gets a few short chances. */
#define LATER_GRACE (50 * MILLISECOND)
#define DELIVERIES_WITH_GRACE 8
/*
 * A task that shutdownNow did not return has to start, so it runs at least this many instructions.
 */
#define START_INSTRUCTIONS 100
/*
 * A Ctrl-C that is older than this came while the task was waiting, and the script has dealt with
 * it.
 */
#define FRESH_CTRL_C (100 * MILLISECOND)

/* The instructions that a job gets after job_note_effect; and for all reasons together. */
#define STEPS_AFTER_EFFECT 100
#define MOST_LATE_STEPS 2000
/* An older effect gets one instruction, which is enough for `local permit <close> = ...`. */
#define FRESH_EFFECT (50 * MILLISECOND)
#define MOST_LEVELS_IN_CLEANUP 16

static bool answer_in_hook(lua_State *L, Job *job);

static Job *job_of_worker(const Worker *worker) {
  const WorkerRuntime *runtime = worker ? worker->runtime : NULL;
  return runtime ? runtime->job : NULL;
}

bool interrupt_is_in_hook(void) {
  const Job *job = job_of_worker(worker_current());
  return job && !job->run;
}

static void arm_if_interrupted(Job *job) {
  Status reason = job_interruption(job);
  if (!reason) return;
  bool may_start = reason == STATUS_INTERRUPTED && !job->has_been_armed;
  job->has_been_armed = true;
  debug_hook_arm(job->state, job->running, may_start ? START_INSTRUCTIONS : 1);
}

static void on_signal(void *pointer) {
  Worker *worker = pointer;
  if (worker) worker->pokes_heard++;
  Job *job = job_of_worker(worker);
  if (job && worker->wanted_until && !job_interruption(job))
    debug_hook_arm(job->state, job->running, 1);
  if (job) arm_if_interrupted(job);
}

void interrupt_prepare_thread(void) { signals_accept(on_signal); }

void interrupt_prepare_state(State *state) {
  state->debug.on_count = answer_in_hook;
  state->debug.polls = state->shares_thread || !signals_enabled();
}

static void watch_running(Job *job) {
  if (job->state->debug.polls) debug_hook_poll(job->state, job->running);
  arm_if_interrupted(job);
}

/* The flag is read after the switch, so a signal that reached the old coroutine is not lost. */
void job_switch(Job *job, lua_State *L) {
  job->running = L;
  atomic_signal_fence(memory_order_seq_cst);
  watch_running(job);
}

static void set_current(Context *context, WorkerRuntime *runtime, Job *job) {
  atomic_signal_fence(memory_order_seq_cst);
  execution_of(context)->job = job;
  runtime->job = job;
  atomic_signal_fence(memory_order_seq_cst);
  transfer_of(context)->arriving = job ? &job->arriving : NULL;
  if (transfer_of(context)->overlay != (job ? job->arriving.changes : 0) &&
      !overlay_switch(context) && job)
    job->stopped_by = STATUS_NO_MEMORY;
  if (job) watch_running(job);
}

void job_enter(Job *job, lua_State *L) {
  job->outer = job_in(job->context);
  job->running = L;
  job->outer_account = memory_charge_to(job->state->memory.account);
  job_swap_generator(job);
  set_current(job->context, job->state->runtime, job);
}

void job_leave(Job *job) {
  set_current(job->context, job->state->runtime, job->outer);
  memory_charge_to(job->outer_account);
  job_swap_generator(job);
}

/* The interpreter cannot answer Ctrl-C while a task computes in its place, so that task stops. */
static bool has_fresh_ctrl_c(unsigned count_at_start) {
  return signals_ctrl_c_count() != count_at_start &&
         clock_real() - signals_ctrl_c_time() < FRESH_CTRL_C;
}

static Nanos in_the_way_since(const Run *run) {
  return run ? manual_stop_owed_since(run->worker->beneath) : NEVER;
}

/*
 * A manual pool's task that runs on top of an interrupted task must give the thread back. If it has
 * not done so when the time for cleanup is up, it is interrupted too.
 */
static void tick_worker(Worker *worker, const Run *run, unsigned ctrl_c_count) {
  worker_offer_rest(worker);
  if (!pool_shares_thread(worker->pool)) return;
  manual_tick(worker);
  if (run && !task_interruption(run->task) &&
      (has_fresh_ctrl_c(ctrl_c_count) || clock_passed(nanos_add(in_the_way_since(run), GRACE))))
    watchdog_interrupt(run->task, STATUS_INTERRUPTED);
}

void interrupt_tick(Job *job) {
  tick_worker(job->state->runtime->worker, job->run, job->ctrl_c_count);
}

bool interrupt_is_due(const Job *job) {
  return job_interruption(job) && (job->deliveries == 0 || clock_now() >= job->grace_end);
}

void interrupt_set_grace(Job *job, Nanos grace) {
  job->grace_end = clock_after(grace);
  if (job->run) watchdog_acknowledge(job->run, job->grace_end);
}

/*
 * The watchdog is told of the answer last, because it may then settle the future, which needs the
 * traceback.
 */
void interrupt_deliver(lua_State *L, Job *job) {
  bool is_first = job->deliveries++ == 0;
  job->last_delivery = ++job->context->deliveries;
  Nanos grace = job->deliveries <= DELIVERIES_WITH_GRACE ? LATER_GRACE : 0;
  job->stopped_by = job_interruption(job);
  job->grace_end = NEVER;
  if (is_first) failure_note_interrupt(L, job);
  interrupt_set_grace(job, is_first ? GRACE : grace);
  if (!grace) debug_hook_arm(job->state, L, 1);
  if (job->state->on_delivery) job->state->on_delivery(job);
}

void interrupt_push_error(lua_State *L, const Job *job) {
  luaL_checkstack(L, 2, NULL);
  bool is_cancelled = job->task && job->stopped_by == STATUS_CANCELLED &&
                      task_status(job->task) == STATUS_CANCELLED;
  lua_pushstring(L, is_cancelled ? future_message(&job->task->future)
                                 : status_message(job->stopped_by));
  error_make(L, job->context, "interrupted");
}

void interrupt_raise(lua_State *L, const Job *job) {
  guard_silence_handler(L, job);
  interrupt_push_error(L, job);
  lua_error(L);
}

void interrupt_check(lua_State *L, Job *job) {
  if (!interrupt_is_due(job)) return;
  interrupt_deliver(L, job);
  interrupt_raise(L, job);
}

static bool notice_in_job(Job *job) {
  if (job) interrupt_tick(job);
  Status reason = job ? job_interruption(job) : 0;
  if (!reason) return false;
  if (!job->stopped_by && job->run) watchdog_acknowledge(job->run, clock_after(GRACE));
  job->stopped_by = reason;
  return true;
}

/*
 * No alarm reaches a task that runs outside its pool's workers, so it looks at the pool itself. A
 * rejected task that its submitter runs stops with that submitter.
 */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as such tasks nest */
static bool notice_in(Run *run) {
  while (run && !run->native && run->kind != RUN_ON_WORKER) run = run->outer;
  NativeCall *call = run ? run->native : NULL;
  if (!call) return notice_in_job(job_of_worker(worker_current()));
  bool is_on_worker = run->kind == RUN_ON_WORKER;
  if (is_on_worker) tick_worker(run->worker, run, call->ctrl_c_count);
  Status reason = task_interruption(run->task);
  if (!reason && !is_on_worker && !(run->task->flags & TASK_FOR_HOST)) {
    bool stops =
        run->kind == RUN_BY_HELPER ? pool_state(call->pool) == POOL_STOP : notice_in(run->outer);
    reason = stops ? STATUS_INTERRUPTED : 0;
  }
  if (!reason) return false;
  if (!call->stopped_by && is_on_worker) watchdog_acknowledge(run, clock_after(GRACE));
  call->stopped_by = reason;
  return true;
}

bool interrupt_notice(void) { return notice_in(run_current()); }

void interrupt_pass_on(lua_State *L, const Context *context, size_t mark) {
  if (!interrupt_delivered_since(context, mark)) return;
  job_switch(job_in(context), L);
  interrupt_raise(L, job_in(context));
}

/*
 * A coroutine that dies of an error from a hook ignores hooks afterwards, so its __close handlers
 * could loop for ever. Where no pcall would restore them it yields, and its resumer ends it.
 */
static bool should_yield(lua_State *L, const Job *job) {
  return L == job->running && L != job->coroutine && lua_isyieldable(L) && !guard_is_protected(L);
}

/* A manual pool's task pauses, as in a wait that is over at once, to let a task beneath it stop. */
static bool makes_way(lua_State *L, Job *job) {
  if (job->yieldable != L || !lua_isyieldable(L) || in_the_way_since(job->run) == NEVER)
    return false;
  wait_give_way(job->run);
  job->is_paused = true;
  lua_yield(L, 0);
  return true;
}

bool interrupt_spares_cleanup(lua_State *L, const Job *job) {
  lua_Debug frame;
  if (job->late_steps >= MOST_LATE_STEPS || !lua_checkstack(L, 2)) return false;
  for (int level = 0; level < MOST_LEVELS_IN_CLEANUP && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "n", &frame);
    bool is_handler = strcmp(frame.namewhat, "metamethod") == 0 && strstr(frame.name, "close");
    if (is_handler || (level > 0 && guard_is_unwinding(L, &frame))) return true;
  }
  return job->raised != 0;
}

/* The first delivery waits while it would come between an effect and the cleanup that undoes it. */
static bool may_take_late_step(lua_State *L, Job *job) {
  if (job->deliveries > 0 || job->late_steps >= MOST_LATE_STEPS) return false;
  if (job->has_had_effect) job->steps_granted = job->late_steps + STEPS_AFTER_EFFECT;
  bool is_fresh = job->has_had_effect || clock_real_coarse() - job->last_effect < FRESH_EFFECT;
  job->has_had_effect = false;
  bool may = (is_fresh && job->late_steps < job->steps_granted) || interrupt_spares_cleanup(L, job);
  job->late_steps += may;
  return may;
}

static bool answer_in_hook(lua_State *L, Job *job) {
  if (!interrupt_is_due(job) && makes_way(L, job)) return true;
  interrupt_tick(job);
  if (!interrupt_is_due(job) || may_take_late_step(L, job)) return false;
  interrupt_deliver(L, job);
  if (!should_yield(L, job)) interrupt_raise(L, job);
  job->has_yielded_to_stop = true;
  lua_yield(L, 0);
  return true;
}
