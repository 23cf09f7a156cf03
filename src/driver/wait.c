#include "driver/wait.h"

#include "driver/execute.h"
#include "driver/manual.h"
#include "driver/pools.h"
#include "scheduler/control.h"
#include "scheduler/deadlock.h"

/* The search before the first sleep must be cheap. A larger deadlock is left to the Review. */
#define QUICK_SEARCH_EDGES 128

/* ---- Goals ---- */

static void stop_listening(Waiter *waiter) {
  future_unlisten(waiter->source, &CONTAINER_OF(waiter, Wait, waiter)->listener.listener);
}

static bool attempt_future(void *argument, Waiter *waiter) {
  Future *future = argument;
  if (!waiter) return future_is_done(future);
  Wait *wait = CONTAINER_OF(waiter, Wait, waiter);
  if (future->state & STATE_SPINS && !wait->is_suspension)
    for (Spin spin = {0}; !future_is_done(future) && spin_again(&spin);) continue;
  wait->listener = (SleepingListener){.waiter = waiter};
  if (future_is_done(future) || !future_listen(future, &wait->listener.listener)) return true;
  waiter->leave = stop_listening;
  waiter->source = future;
  return false;
}

static bool attempt_termination(void *argument, Waiter *waiter) {
  Pool *pool = argument;
  if (waiter && pool->config.spin)
    for (Spin spin = {0}; pool_state(pool) != POOL_TERMINATED && spin_again(&spin);) continue;
  if (!pool_has_terminated(pool, waiter)) return false;
  group_join_threads(group_of(pool), false);
  return true;
}

static bool attempt_closing(void *pool, Waiter *waiter) {
  if (attempt_termination(pool, waiter)) return true;
  if (!pool_is_given_up(pool)) return false;
  if (waiter) waiter_leave(waiter);
  return true;
}

static bool attempt_quiescence(void *pool, Waiter *waiter) {
  return pool_is_quiescent(pool, waiter);
}

static bool attempt_room(void *argument, Waiter *waiter) {
  Offer *offer = argument;
  if (stop_flag_is_set(offer->stop)) return false;
  offer->verdict = pool_submit_waiting(task_pool(offer->task), offer->task, waiter);
  return offer->verdict != VERDICT_MUST_WAIT;
}

Goal goal_future(Future *future) {
  return (Goal){attempt_future, future, .need = {NEED_FUTURE, future}};
}
Goal goal_termination(Pool *pool) {
  return (Goal){attempt_termination, pool, .need = {NEED_TERMINATION, pool}};
}
Goal goal_closing(Pool *pool) {
  return (Goal){attempt_closing, pool, .need = {NEED_TERMINATION, pool}};
}

Goal goal_quiescence(Pool *pool) {
  return (Goal){attempt_quiescence, pool, .need = {NEED_QUIESCENCE, pool}};
}

static bool try_goal(const Goal *goal, Waiter *waiter) {
  return goal->attempt && goal->attempt(goal->argument, waiter);
}

static Future *awaited_future(Need need) { return need.kind == NEED_FUTURE ? need.subject : NULL; }

/* The pool that a need names, or the home of its future. Retained, or NULL. */
static Pool *pool_of_need(Need need) {
  return need.kind == NEED_FUTURE ? future_home(need.subject) : object_retain(need.subject);
}

/* ---- Sleeping, or giving turns ---- */

/* A wait that keeps its thread. */
typedef struct {
  const WaitPlan *plan;
  Wait *wait;
  Sleeper own_sleeper; /* a worker uses its own instead, which interrupts signal too */
  const Mailbox *mailbox;
  Pool *watched_pool; /* retained for its group's events, if the waiter has no group; or NULL */
  Review search, survey, change;
  PoolGroup *reviewed;   /* the group whose `reviewers` counts this wait, or NULL */
  bool serves_own_pools; /* all else sleeps, so its state's manual pools get turns */
} Waiting;

static Pool *manual_pool_of(Need need) {
  Pool *pool = manual_pools_have_existed ? pool_of_need(need) : NULL;
  if (pool && pool->config.manual) return pool;
  object_release(pool);
  return NULL;
}

/* An allOf has only the home of its first future, and may be waiting for any manual pool. */
static Pool *find_manual_pool(Future *future) {
  Pool *pool = NULL;
  WaitGraph graph = {.kind = GRAPH_OF_FUTURES};
  wait_graph_begin(&graph, future);
  for (Future *needed; !pool && (needed = wait_graph_next(&graph));)
    if (graph.is_at_leaf || future_status(needed) == STATUS_RUNNING)
      pool = manual_pool_of((Need){NEED_FUTURE, needed});
  wait_graph_free(&graph);
  return pool;
}

static bool is_foreign(Need need) {
  return need.kind == NEED_FUTURE && ((Future *)need.subject)->state & STATE_FOREIGN;
}

/*
 * The waiting state's own manual pools get turns only if their tasks could end the wait. During a
 * `sleep` they get turns only where there are no threads, since all pools are manual there.
 */
static Turns turns_during(const Waiting *waiting, const Pool *awaited) {
  const WaitPlan *plan = waiting->plan;
  const Worker *worker = worker_current();
  Need need = plan->goal.need;
  bool is_nested = worker && worker->pool->config.manual;
  bool serves_own = !plan->goal.attempt ? pools_are_all_manual()
                                        : need.kind == NEED_UNKNOWN || is_foreign(need) ||
                                              waiting->serves_own_pools;
  Turns turns = {.group = serves_own && plan->completions ? plan->group : NULL};
  if (awaited || is_nested) turns = manual_turns_with(awaited ? awaited : worker->pool);
  turns.owners[1] = plan->completions;
  if (turns.group && !turns.group->has_had_manual_pool) turns.group = NULL;
  return turns;
}

static bool is_on_pools_thread(const Worker *worker) {
  while (worker && worker->pool->config.manual) worker = worker->beneath;
  return worker != NULL;
}

/*
 * For a manual pool's task that cannot yield, and so keeps the thread of whoever gave it its turn.
 * That thread must still answer Ctrl-C, and must stop this task if a task beneath it is
 * interrupted.
 */
static Nanos next_nested_look(const Worker *worker, Nanos next) {
  bool looks = !virtual_current() || manual_stop_owed_since(worker->beneath) != NEVER;
  return looks ? nanos_min(next, clock_after(CTRL_C_LATENCY)) : next;
}

/*
 * A manual worker's sleeper wakes no thread, but signals its group's `turns`. Such a worker's wait
 * is hopeless if it has the script's thread, no turn is left to give, and every other thread
 * sleeps.
 */
static void give_turn_or_sleep(Waiting *waiting, const Turns *turns, Nanos until) {
  const Worker *worker = worker_current();
  Sleeper *sleeper = waiting->wait->waiter.sleeper;
  bool is_nested = sleeper->relay != NULL;
  Sleeper *thread = is_nested ? &waiting->own_sleeper : sleeper;
  Waiter for_turns = {.sleeper = thread}, for_rests = {.sleeper = thread};
  if (is_nested) parker_clear(&thread->parker);
  event_watch(&turns->group->turns, &for_turns);
  if (!parker_is_signalled(&sleeper->parker) && !manual_give_turn(turns, &until)) {
    bool may_be_hopeless = is_nested && until == NEVER && !waiting->wait->is_timed &&
                           group_of(worker->pool) == turns->group && !is_on_pools_thread(worker);
    if (may_be_hopeless) event_watch(&turns->group->rests, &for_rests);
    if (may_be_hopeless && group_is_asleep(turns->group, turns->owners[0]) &&
        !for_turns.is_signalled)
      waiting->wait->deadlock = DEADLOCK_NESTED;
    else
      parker_sleep(&thread->parker, is_nested ? next_nested_look(worker, until) : until);
  }
  waiter_leave(&for_turns);
  waiter_leave(&for_rests);
}

/* Returns when the sleeper is signalled, at `until`, after one turn, or for no reason. */
static void spend_wait(Waiting *waiting, Nanos until, bool untimed) {
  const WaitPlan *plan = waiting->plan;
  Sleeper *sleeper = waiting->wait->waiter.sleeper;
  bool may_give_turns = manual_pools_have_existed && (!plan->gives_no_turns || sleeper->relay);
  Pool *awaited = may_give_turns ? manual_pool_of(plan->goal.need) : NULL, *found = NULL;
  Turns turns = may_give_turns ? turns_during(waiting, awaited) : (Turns){0};
  if (may_give_turns && is_foreign(plan->goal.need) && !(turns.group && manual_has_turn(&turns)) &&
      (found = find_manual_pool(plan->goal.need.subject)))
    turns = turns_during(waiting, found);
  if (turns.group) {
    execute_note_sleep(worker_current(), untimed);
    give_turn_or_sleep(waiting, &turns, until);
    execute_note_waking(worker_current(), untimed);
    parker_clear(&sleeper->parker);
  } else {
    execute_sleep(sleeper, until, untimed);
  }
  object_release(awaited);
  object_release(found);
}

/* ---- One wait ---- */

typedef enum {
  PAUSE_NONE,
  PAUSE_ON_WORKER, /* in a manual pool: the run keeps its worker, but gives the thread back */
  PAUSE_SUSPENDED
} Pause;

/*
 * A wait that holds a work-stealing worker pauses only if other runs there could go on meanwhile.
 */
static Pause choose_pause(const WaitPlan *plan, const Run *run) {
  if (!plan->can_yield || !run || !run->worker) return PAUSE_NONE;
  const Pool *pool = run->worker->pool;
  bool is_for_future = plan->goal.need.kind == NEED_FUTURE;
  if (pool_steals(pool) && (is_for_future ? plan->can_suspend
                                          : worker_has_suspended_run(run->worker) ||
                                                (run->outer && run->outer->is_nesting)))
    return PAUSE_SUSPENDED;
  return pool->config.manual ? PAUSE_ON_WORKER : PAUSE_NONE;
}

static void open_wait(Wait *wait, const WaitPlan *plan, Run *run, Sleeper *sleeper) {
  *wait = (Wait){.need = plan->goal.need,
                 .run = run,
                 .deadline = plan->deadline,
                 .is_timed = plan->deadline != NEVER || plan->has_time_limit,
                 .waiter.sleeper = sleeper};
}

static bool is_searched(const Wait *wait, const Mailbox *mailbox) {
  return wait->need.kind != NEED_UNKNOWN && (mailbox || (wait->run && !wait->is_timed));
}

/* Enlists the wait, shows it to other threads, and searches. True if the goal was met instead. */
static bool enlist(Wait *wait, const Goal *goal, const Mailbox *mailbox) {
  if (try_goal(goal, &wait->waiter)) return true;
  if (wait->run) {
    run_show_wait(wait->run, wait);
    event_signal(task_pool(wait->run->task)->link->changes);
  }
  if (!is_searched(wait, mailbox) || (!wait->run && mailbox_size(mailbox) == 0)) return false;
  WaitGraph graph = {.kind = GRAPH_OF_WAITS, .mailbox = mailbox, .most_edges = QUICK_SEARCH_EDGES};
  deadlock_search(&graph, wait);
  wait_graph_free(&graph);
  return false;
}

/* The worker, or its driver, does the rest: see stealing.c and manual.c. */
static WaitVerdict pause_run(WaitPlan *plan, Run *run, Pause pause) {
  Wait *wait = &run->paused;
  open_wait(wait, plan, run, &run->worker->sleeper);
  if (pause == PAUSE_SUSPENDED) {
    wait->is_suspension = true;
    wait->waiter.signalled = worker_ready_stack(run->worker);
    return try_goal(&plan->goal, &wait->waiter) ? WAIT_DONE : WAIT_PAUSED;
  }
  bool is_done = enlist(wait, &plan->goal, NULL);
  wait->manual_pool = manual_pool_of(wait->need);
  plan->deadlock = wait->deadlock;
  if (!is_done && !plan->deadlock) return WAIT_PAUSED;
  wait_close(wait);
  wait->deadlock = NO_DEADLOCK;
  return is_done ? WAIT_DONE : WAIT_DEADLOCK;
}

void wait_give_way(Run *run) {
  open_wait(&run->paused, &(WaitPlan){0}, run, &run->worker->sleeper);
}

static PoolGroup *group_to_watch(Waiting *waiting) {
  const Run *run = waiting->wait->run;
  if (run) return group_of(task_pool(run->task));
  if (waiting->plan->group) return waiting->plan->group;
  if (!waiting->watched_pool) waiting->watched_pool = pool_of_need(waiting->wait->need);
  return waiting->watched_pool ? group_of(waiting->watched_pool) : NULL;
}

/* A simulation tells by itself when everything sleeps. */
static bool is_surveyed(const WaitPlan *plan) {
  return plan->is_script && plan->deadline == NEVER && plan->goal.need.kind != NEED_UNKNOWN &&
         !virtual_current();
}

static void start_reviews(Waiting *waiting) {
  const WaitPlan *plan = waiting->plan;
  Sleeper *sleeper = waiting->wait->waiter.sleeper;
  bool searches = is_searched(waiting->wait, waiting->mailbox);
  PoolGroup *group = searches || plan->change_pause ? group_to_watch(waiting) : NULL;
  if (group && searches) {
    review_start(&waiting->search, &group->changes, sleeper, SEARCH_PAUSE);
    waiting->reviewed = group;
    group->reviewers++;
  }
  if (group && plan->change_pause)
    review_start(&waiting->change, &group->changes, sleeper, plan->change_pause);
  if (is_surveyed(plan) && plan->group)
    review_start(&waiting->survey, &plan->group->rests, sleeper, SEARCH_PAUSE);
}

/* The second detector. Before it reports, the manual pools of the waiting state get their turns. */
static bool is_everything_asleep(Waiting *waiting) {
  const WaitPlan *plan = waiting->plan;
  Simulation *simulation = simulation_current();
  if (simulation) return simulation_take_deadlock(simulation);
  if (!is_surveyed(plan)) return false;
  if (!plan->group) return true;
  if (!review_begin(&waiting->survey)) return false;
  if (group_is_asleep(plan->group, NULL)) return true;
  if (plan->group->has_had_manual_pool && !waiting->serves_own_pools)
    waiting->serves_own_pools = group_is_asleep(plan->group, plan->completions);
  return false;
}

static bool finds_circle(Waiting *waiting) {
  return waiting->reviewed && deadlock_review(&waiting->search, waiting->wait, waiting->mailbox,
                                              waiting->reviewed->reviewers);
}

/*
 * Sets Wait.deadlock if either detector finds one. The search goes first, since it says more. A
 * task that ends the wait signals it before the task's thread sleeps, so the signal is read last.
 */
static void look_for_deadlock(Waiting *waiting) {
  Wait *wait = waiting->wait;
  if (wait->deadlock || finds_circle(waiting)) return;
  if (!is_everything_asleep(waiting) || wait->waiter.is_signalled) return;
  review_again(&waiting->search, 0);
  if (!finds_circle(waiting)) wait->deadlock = DEADLOCK_ALL_ASLEEP;
}

static void sleep_once(Waiting *waiting) {
  const Wait *wait = waiting->wait;
  Nanos next_look = nanos_min(review_due(&waiting->search), review_due(&waiting->change));
  if (wait->lends_thread) next_look = nanos_min(next_look, worker_next_timeout(worker_current()));
  Nanos until = nanos_min(wait->deadline, nanos_min(next_look, review_due(&waiting->survey)));
  if (waiting->plan->answers_ctrl_c && !virtual_current())
    until = nanos_min(until, clock_after(CTRL_C_LATENCY));
  spend_wait(waiting, until, !wait->is_timed && next_look == NEVER);
}

static bool must_stop(const WaitPlan *plan, bool has_changed) {
  return plan->must_stop && plan->must_stop(plan->stop_argument, has_changed);
}

/*
 * A signal means only that another try is worthwhile. WAIT_PAUSED asks the caller to lend its
 * thread.
 */
static WaitVerdict sleep_until_verdict(Waiting *waiting) {
  const WaitPlan *plan = waiting->plan;
  Wait *wait = waiting->wait;
  for (;;) {
    if (must_stop(plan, review_begin(&waiting->change))) return WAIT_STOPPED;
    if (clock_passed(wait->deadline)) return WAIT_TIMED_OUT;
    if (wait->lends_thread && worker_has_ready_run(worker_current())) return WAIT_PAUSED;
    look_for_deadlock(waiting);
    if (wait->deadlock) return WAIT_DEADLOCK;
    if (!wait->waiter.is_signalled) sleep_once(waiting);
    if (!wait->waiter.is_signalled) continue;
    wait_close(wait);
    wait->waiter.is_signalled = false;
    wait->deadlock = NO_DEADLOCK;
    if (enlist(wait, &plan->goal, waiting->mailbox)) return WAIT_DONE;
    review_again(&waiting->search, SEARCH_PAUSE);
  }
}

/*
 * A callback may wait while its run's own wait is being closed; other threads then go on seeing
 * only the first wait. A task for the host opens the gate of the host's completions, so a wait for
 * that gate cannot deadlock on such a task.
 */
static WaitVerdict block_thread(WaitPlan *plan, Run *run, bool lends_thread) {
  Wait wait;
  Waiting waiting = {.plan = plan, .wait = &wait};
  Worker *worker = worker_current();
  Future *future = awaited_future(plan->goal.need);
  if (run && run->wait) run = NULL;
  if (!future || !task_set_has_gate(plan->completions, future)) waiting.mailbox = plan->mailbox;
  open_wait(&wait, plan, run, worker ? &worker->sleeper : &waiting.own_sleeper);
  wait.lends_thread = lends_thread;
  if (run) run_cover(run, true);
  WaitVerdict verdict = WAIT_DONE;
  if (!enlist(&wait, &plan->goal, waiting.mailbox)) {
    start_reviews(&waiting);
    verdict = sleep_until_verdict(&waiting);
  }
  plan->deadlock = verdict == WAIT_DEADLOCK ? wait.deadlock : NO_DEADLOCK;
  wait_close(&wait);
  if (run) run_cover(run, false);
  if (waiting.reviewed) waiting.reviewed->reviewers--;
  review_stop(&waiting.search);
  review_stop(&waiting.survey);
  review_stop(&waiting.change);
  object_release(waiting.watched_pool);
  return verdict;
}

Deadlock wait_take_deadlock(Run *run, Goal goal) {
  if (!run->paused.deadlock) return NO_DEADLOCK;
  Deadlock deadlock = atomic_exchange(&run->paused.deadlock, NO_DEADLOCK);
  return run->paused.need.subject == goal.need.subject ? deadlock : NO_DEADLOCK;
}

/*
 * Every way out tries once more after the waiter has left its list, so whoever wakes just one
 * waiter loses nothing. If a work-stealing worker cannot suspend the run, it runs the tasks that
 * the run needs on top of the run.
 */
WaitVerdict wait_for(WaitPlan *plan) {
  Run *run = run_current();
  Future *future = awaited_future(plan->goal.need);
  Worker *worker = plan->runs_in_place && run ? run->worker : NULL;
  bool steals = worker && worker->active && pool_steals(worker->pool),
       runs_in_place = steals && future;
  for (WaitVerdict verdict = WAIT_TIMED_OUT;
       verdict != WAIT_DONE && !try_goal(&plan->goal, NULL);) {
    if (verdict == WAIT_STOPPED || must_stop(plan, false)) return WAIT_STOPPED;
    if (plan->deadlock && !(plan->deadlock == DEADLOCK_UNRELEASED && runs_in_place &&
                            execute_needed_in_place(worker, future)))
      return WAIT_DEADLOCK;
    if (clock_passed(plan->deadline)) return WAIT_TIMED_OUT;
    Pause pause = choose_pause(plan, run);
    if (runs_in_place && pause != PAUSE_SUSPENDED) execute_in_place(worker, future, plan->deadline);
    verdict = pause ? pause_run(plan, run, pause)
                    : block_thread(plan, run, steals && execute_may_lend_thread(worker, future));
    if (verdict == WAIT_PAUSED && pause) return verdict;
    if (verdict == WAIT_PAUSED) execute_ready_run(worker);
  }
  return WAIT_DONE;
}

const char *deadlock_message(Deadlock deadlock) {
  static const char *const MESSAGES[] = {
      [DEADLOCK_CIRCLE] =
          "deadlock: the awaited task is itself waiting for this one, directly or through others, "
          "for its result, its key or its place under maxConcurrent",
      [DEADLOCK_WORKERS] =
          "deadlock: the awaited task needs a worker, and every worker of its pool is waiting; "
          "give the pool more workers, use thenApply, or use Executors.newWorkStealingPool",
      [DEADLOCK_UNRELEASED] = "deadlock: every worker of the pool is waiting where it cannot be "
                              "released, as in a coroutine or a callback",
      [DEADLOCK_THIS_WORKER] =
          "deadlock: the awaited task needs this worker, which cannot be released here",
      [DEADLOCK_ROOM] = "deadlock: every worker of the pool is waiting for room in its queue, or "
                        "for one of its tasks",
      [DEADLOCK_HOST] =
          "deadlock: this wait needs a task that was submitted to the host, and the host runs "
          "those only when it polls; use Executors.run, or wait with a timeout and poll",
      [DEADLOCK_NESTED] = "deadlock: a task of a manual pool is waiting where it cannot yield, as "
                          "in a callback, and no task that can run meanwhile will end the wait",
      [DEADLOCK_ALL_ASLEEP] = "deadlock: everything is waiting for ever"};
  return MESSAGES[deadlock];
}

/* ---- Offers ---- */

OfferResult offer_resolve(Offer *offer, const Submitter *how, void *submitter) {
  while (offer->verdict == VERDICT_CUSTOM && how->call_handler)
    if (!how->call_handler(submitter, offer)) return OFFER_DROPPED;
  Goal room = {attempt_room, offer, .need = {NEED_ROOM, task_pool(offer->task)}};
  if (offer->verdict == VERDICT_MUST_WAIT && !how->wait(submitter, room)) return OFFER_DROPPED;
  if (offer->verdict == VERDICT_CALLER_RUNS) how->run(submitter, offer->task);
  bool is_taken = offer->verdict == VERDICT_ACCEPTED || offer->verdict == VERDICT_CALLER_RUNS;
  return is_taken ? OFFER_TAKEN : OFFER_REFUSED;
}

void offer_settle(Task *task, bool is_told) {
  bool spares_scope = is_told && task_options(task)->scope;
  if (is_told) future_excuse(&task->future);
  future_settle(&task->future, spares_scope ? STATUS_CANCELLED : STATUS_DISCARDED);
}
