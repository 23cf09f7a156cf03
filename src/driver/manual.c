#include "driver/manual.h"

#include "driver/execute.h"
#include "platform/signals.h"
#include "scheduler/control.h"
#include "scheduler/deadlock.h"
#include "scheduler/inspect.h"

/* How far a chain of tasks that wait for other manual pools is followed. */
#define MOST_POOLS_FOLLOWED 8
/* How much of the C stack the tasks that give turns from inside their waits may hold. */
#define NESTED_TURNS_STACK ((uintptr_t)256 << 10)
/* A call with no budget gives this many turns, and four for each task that it found. */
#define SPARE_TURNS 10000

/* What stands in for the thread of a worker or of a watchdog. */
typedef struct Carrier {
  /* Immutable. */
  Pool *pool;
  Worker *worker; /* NULL for the watchdog */
  Sleeper *sleeper;
  /* Guarded by the group's lock. */
  Link link;
  bool is_running; /* while set, that thread may touch all the rest without the lock */
  Nanos wakes;     /* when it wants a turn if it is not signalled sooner; 0 for now */
  bool has_begun, is_untimed;
  Step step;
  Wait *blocked; /* with STEP_RUN: what the run is waiting for, or NULL */
  Review search; /* for a deadlock, while it is blocked */
} Carrier;

/* One call that gives turns. */
typedef struct {
  Nanos now;  /* the carriers that want a turn by then may have one */
  Nanos next; /* lowered to when the others want theirs */
  size_t ended_tasks;
  bool has_run_task;
} Round;

INTERNAL_VARIABLE atomic_bool manual_pools_have_existed;

static Carrier *carrier_at(Link *link) { return CONTAINER_OF(link, Carrier, link); }

void manual_notify(Relay *relay) {
  Member *member = (Member *)relay;
  PoolGroup *group = member->link.group;
  monitor_lock(&group->monitor);
  TaskSet *owner = object_retain(member->owner);
  monitor_unlock(&group->monitor);
  event_signal(&group->turns);
  if (owner) task_set_note_other_work(owner, true);
  object_release(owner);
}

static bool add_carrier(Pool *pool, Worker *worker, Sleeper *sleeper) {
  Member *member = member_of(pool);
  Carrier *carrier = memory_alloc(sizeof *carrier);
  if (!carrier) return false;
  *carrier = (Carrier){.pool = pool, .worker = worker, .sleeper = sleeper};
  monitor_lock(&group_of(pool)->monitor);
  list_append(&member->carriers, &carrier->link);
  if (!worker) member->watchdog = carrier;
  monitor_unlock(&group_of(pool)->monitor);
  manual_notify(&member->link.relay);
  return true;
}

static bool start_manual_worker(Worker *worker) {
  return add_carrier(worker->pool, worker, &worker->sleeper);
}
static bool start_manual_watchdog(Pool *pool) {
  return add_carrier(pool, NULL, watchdog_sleeper(pool));
}

static void perform_manually(Pool *pool, Effects *effects) {
  static const Starter STARTER = {start_manual_worker, start_manual_watchdog};
  perform_effects(pool, effects, &STARTER);
}

/* A manual pool's tasks look at their flags by themselves, every so many instructions. */
static void count_poke(Worker *worker) { worker->pokes_heard++; }

INTERNAL_VARIABLE const Driver MANUAL_DRIVER = {perform_manually, count_poke};

/* ---- A turn ---- */

static void remove_carrier(Carrier *carrier) {
  Member *member = member_of(carrier->pool);
  monitor_lock(&group_of(carrier->pool)->monitor);
  list_remove(&carrier->link);
  if (member->watchdog == carrier) member->watchdog = NULL;
  monitor_unlock(&group_of(carrier->pool)->monitor);
  memory_free(carrier);
}

/* The carrier goes to the back of its list. Another thread may be waiting to give it a turn. */
static void end_turn(Carrier *carrier) {
  Pool *pool = object_retain(carrier->pool);
  PoolGroup *group = group_of(pool);
  monitor_lock(&group->monitor);
  bool has_work = carrier->wakes == 0;
  carrier->is_running = false;
  list_remove(&carrier->link);
  list_append(&member_of(pool)->carriers, &carrier->link);
  monitor_unlock(&group->monitor);
  event_signal(&group->turns);
  if (has_work) manual_notify(&pool->link->relay);
  object_release(pool);
}

static void take_watchdogs_turn(Carrier *carrier) {
  Pool *pool = carrier->pool;
  parker_clear(&carrier->sleeper->parker);
  if (execute_watchdog(pool, &carrier->wakes)) {
    end_turn(carrier);
  } else {
    remove_carrier(carrier);
    watchdog_exit(pool);
  }
}

static bool wait_is_over(Carrier *carrier) {
  Wait *wait = carrier->blocked;
  return wait->waiter.is_signalled || clock_passed(wait->deadline) ||
         task_interruption(wait->run->task) || deadlock_review(&carrier->search, wait, NULL, 1);
}

static void block_carrier(Carrier *carrier, Wait *wait) {
  carrier->blocked = wait;
  if (wait->need.kind != NEED_UNKNOWN && !wait->is_timed)
    review_start(&carrier->search, carrier->pool->link->changes, carrier->sleeper, SEARCH_PAUSE);
}

static void wake_up(Carrier *carrier) {
  Worker *worker = carrier->worker;
  execute_note_waking(worker, carrier->is_untimed);
  parker_clear(&worker->sleeper.parker);
  if (carrier->blocked && wait_is_over(carrier)) {
    review_stop(&carrier->search);
    wait_close(carrier->blocked);
    carrier->blocked = NULL;
  }
  if (!carrier->has_begun) carrier->step = execute_begin(worker);
  if (carrier->step.kind == STEP_SLEEP) carrier->step.kind = STEP_ASK;
  carrier->has_begun = true;
}

/* A periodic task that overruns is always due, and must not keep a call from returning. */
static Nanos start_of(const Run *run) {
  return !run->has_started && task_options(run->task)->period ? run->ready_since : 0;
}

static void go_to_sleep(Carrier *carrier) {
  const Step *step = &carrier->step;
  const Wait *wait = carrier->blocked;
  bool sleeps = step->kind == STEP_SLEEP && !worker_is_called(carrier->worker);
  ASSERT(step->kind != STEP_SPIN);
  carrier->wakes = wait     ? nanos_min(wait->deadline, review_due(&carrier->search))
                   : sleeps ? step->until
                   : step->kind == STEP_RUN ? start_of(step->run)
                                            : 0;
  carrier->is_untimed = wait ? !wait->is_timed && carrier->wakes == NEVER : sleeps && step->untimed;
  execute_note_sleep(carrier->worker, carrier->is_untimed);
}

static void run_one(Carrier *carrier, Round *round) {
  while (carrier->step.kind == STEP_ASK) carrier->step = worker_next(carrier->worker);
  Run *run = carrier->step.kind == STEP_RUN ? carrier->step.run : NULL;
  if (!run || start_of(run) > round->now) return;
  bool was_cancelled = !run->has_started && task_is_done(run->task);
  Progress progress = execute_run(run);
  if (progress.is_paused && !run->paused.is_suspension)
    block_carrier(carrier, &run->paused);
  else
    carrier->step = execute_report(run, progress);
  round->has_run_task |= !was_cancelled;
  round->ended_tasks += !progress.is_paused && !was_cancelled;
}

static void take_workers_turn(Carrier *carrier, Round *round) {
  Worker *worker = carrier->worker;
  worker->beneath = worker_act_as(worker);
  wake_up(carrier);
  if (!carrier->blocked) run_one(carrier, round);
  bool leaves = carrier->step.kind == STEP_LEAVE;
  if (leaves)
    execute_leave(worker);
  else
    go_to_sleep(carrier);
  worker_act_as(worker->beneath);
  if (leaves) {
    remove_carrier(carrier);
    worker_exit(worker);
  } else {
    end_turn(carrier);
  }
}

/* ---- Choosing whose turn it is, under the group's lock ---- */

static bool wants_turn(const Carrier *carrier, Round *round) {
  if (carrier->is_running) return false;
  if (carrier->wakes <= round->now || parker_is_signalled(&carrier->sleeper->parker)) return true;
  round->next = nanos_min(round->next, carrier->wakes);
  return false;
}

/* The carrier that has waited longest; or in a simulation, whichever the seed chooses. */
static Carrier *choose_within(const Member *member, Round *round) {
  Simulation *simulation = group_of(member->pool)->simulation;
  Carrier *chosen = NULL;
  LIST_EACH(link, &member->carriers) {
    if (!wants_turn(carrier_at(link), round)) continue;
    chosen = carrier_at(link);
    if (!simulation || simulation_random(simulation) % 2) break;
  }
  return chosen;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MOST_POOLS_FOLLOWED deep */
static Carrier *choose_for(const Pool *pool, Round *round, int depth) {
  Carrier *chosen = choose_within(member_of(pool), round);
  const Pool *followed = pool;
  LIST_EACH(link, &member_of(pool)->carriers) {
    if (chosen || depth == MOST_POOLS_FOLLOWED) break;
    const Carrier *carrier = carrier_at(link);
    const Pool *awaited =
        !carrier->is_running && carrier->blocked ? carrier->blocked->manual_pool : NULL;
    if (!awaited || awaited == pool || awaited == followed || group_of(awaited) != group_of(pool))
      continue;
    chosen = choose_for(followed = awaited, round, depth + 1);
  }
  return chosen;
}

static bool includes(const Turns *turns, const Member *member) {
  return turns->all || (member->owner &&
                        (member->owner == turns->owners[0] || member->owner == turns->owners[1]));
}

/* A pool that was dropped has nobody to wait for it, and still needs turns to close its states. */
static Carrier *choose_drained(const Turns *turns, Round *round) {
  Carrier *chosen = NULL;
  LIST_EACH(link, &turns->group->members) {
    const Member *member = member_at(link);
    if (member->pool->is_drained && includes(turns, member)) chosen = choose_within(member, round);
    if (chosen) break;
  }
  return chosen;
}

/* The pools take turns too: each time, the one that has had no turn for longest goes first. */
static Carrier *choose(const Turns *turns, Round *round) {
  PoolGroup *group = turns->group;
  ASSERT_HELD(&group->monitor.mutex);
  Carrier *chosen = turns->pool ? choose_drained(turns, round) : NULL;
  if (!chosen && turns->pool) chosen = choose_for(turns->pool, round, 0);
  if (chosen) return chosen;
  uint64_t oldest = UINT64_MAX;
  LIST_EACH(link, &group->members) {
    const Member *member = member_at(link);
    if (member->last_turn >= oldest || !includes(turns, member)) continue;
    Carrier *carrier = choose_for(member->pool, round, 0);
    if (!carrier) continue;
    chosen = carrier;
    oldest = member->last_turn;
  }
  return chosen;
}

/* Where the calling thread's outermost turn began on its stack, or 0. */
static THREAD_LOCAL uintptr_t outermost_turn;

static bool give_turn(const Turns *turns, Round *round) {
  uintptr_t outermost = outermost_turn, here = STACK_POSITION();
  if (outermost && outermost - here > NESTED_TURNS_STACK) return false;
  monitor_lock(&turns->group->monitor);
  Carrier *carrier = choose(turns, round);
  if (carrier) {
    carrier->is_running = true;
    member_of(carrier->pool)->last_turn = ++turns->group->last_turn;
  }
  monitor_unlock(&turns->group->monitor);
  if (!carrier) return false;
  if (!outermost) outermost_turn = here;
  if (carrier->worker)
    take_workers_turn(carrier, round);
  else
    take_watchdogs_turn(carrier);
  outermost_turn = outermost;
  return true;
}

bool manual_give_turn(const Turns *turns, Nanos *next) {
  Round round = {.now = clock_now(), .next = *next};
  bool has_given = give_turn(turns, &round);
  *next = round.next;
  return has_given;
}

bool manual_has_turn(const Turns *turns) {
  monitor_lock(&turns->group->monitor);
  bool has_turn = choose(turns, &(Round){.now = clock_now()}) != NULL;
  monitor_unlock(&turns->group->monitor);
  return has_turn;
}

Turns manual_turns_with(const Pool *pool) {
  PoolGroup *group = group_of(pool);
  monitor_lock(&group->monitor);
  Turns turns = {group, pool, {member_of(pool)->owner}, false};
  monitor_unlock(&group->monitor);
  return turns;
}

static size_t count_tasks(PoolGroup *group) {
  size_t count = 0;
  for (Pool *pool = NULL; (pool = group_next_pool(group, pool));) {
    PoolStats stats = pool->config.manual ? pool_stats(pool) : (PoolStats){0};
    count += (size_t)(stats.tasks - stats.completed) + stats.reserved;
  }
  return count;
}

/*
 * The limit on turns ends the call if a task keeps submitting itself. The limit is raised only
 * once.
 */
size_t manual_run_pending(const Turns *turns, Nanos deadline) {
  Round round = {.now = clock_now(), .next = NEVER};
  unsigned ctrl_c = signals_ctrl_c_count();
  size_t most = SPARE_TURNS;
  for (size_t given = 1; give_turn(turns, &round) && signals_ctrl_c_count() == ctrl_c; given++) {
    if (given == SPARE_TURNS) most += 4 * count_tasks(turns->group);
    if (round.has_run_task && clock_passed(deadline)) break;
    if (manual_stop_owed_since(worker_current()) != NEVER) break;
    if (given >= most && (deadline == NEVER || turns->group->simulation)) break;
  }
  return round.ended_tasks;
}

void manual_poll(PoolGroup *group, TaskSet *owner, Nanos deadline) {
  Turns turns = {group, NULL, {owner}, false};
  manual_run_pending(&turns, deadline);
  task_set_note_other_work(owner, false);
  if (manual_has_turn(&turns)) task_set_note_other_work(owner, true);
}

Nanos manual_stop_owed_since(const Worker *worker) {
  Nanos since = NEVER;
  for (; worker; worker = worker->beneath) {
    const Run *run = worker->active;
    if (run && task_interruption(run->task)) since = nanos_min(since, run->answer_due);
    if (!run && worker->halted) since = 0;
  }
  return clock_passed(since) ? since : NEVER;
}

static void tick(const Pool *pool) {
  if (!member_of(pool)->watchdog) return;
  Round round = {.now = clock_now()};
  monitor_lock(&group_of(pool)->monitor);
  Carrier *watchdog = member_of(pool)->watchdog;
  bool is_due = watchdog && wants_turn(watchdog, &round);
  if (is_due) watchdog->is_running = true;
  monitor_unlock(&group_of(pool)->monitor);
  if (is_due) take_watchdogs_turn(watchdog);
}

void manual_tick(const Worker *worker) {
  for (; worker; worker = worker->beneath) tick(worker->pool);
}
