#include "scheduler/stealing.h"

#include "scheduler/alarms.h"
#include "scheduler/deadlock.h"
#include "scheduler/dispatch.h"
#include "scheduler/lock.h"
#include "scheduler/workers.h"

/* Endless forking must not starve the pool's queue. */
#define FORKS_PER_QUEUE_TURN 32
/* How soon after a change a full or held worker looks again for the tasks that its runs need. */
#define SERVING_PAUSE (2 * MILLISECOND)
/*
 * A latch may hide which task a full worker's runs need. So if no run goes on for this long, the
 * worker starts any one task, and does so again after twice as long.
 */
#define FIRST_BLIND_PAUSE SECOND

/* ---- Suspended runs ---- */

static void mark_unserved(Suspensions *suspensions, RunRecord *run) {
  if (!run->unserved_link.next) list_append(&suspensions->unserved, &run->unserved_link);
}

/*
 * An interrupt that came while the run was executing could not end a wait then, so it must end this
 * wait.
 */
static bool owes_answer(const Run *run) {
  return task_interruption(run->task) && clock_passed(run->answer_due);
}

/*
 * The wait is shown only once the run has left the thread, so it never seems to block the worker.
 */
bool suspension_begin(WorkerRecord *record, RunRecord *run) {
  Suspensions *suspensions = &record->suspensions;
  Wait *wait = &run->run.paused;
  Event *changes = record->worker.pool->link->changes;
  suspensions->count++;
  suspensions->timed_count += wait->is_timed;
  suspensions->holding_count += wait_holds_worker(wait);
  timers_set(&suspensions->timeouts, &run->timeout, wait->deadline);
  mark_unserved(suspensions, run);
  if (!suspensions->review.event)
    review_start(&suspensions->review, changes, &record->worker.sleeper, SEARCH_PAUSE);
  runs_lock(record);
  runs_move(record, run, RUN_SUSPENDED);
  if (owes_answer(&run->run)) runs_wake_interrupted(record, run);
  runs_unlock(record);
  run_show_wait(&run->run, wait);
  event_signal(changes);
  return !wait->waiter.is_signalled;
}

static void wake_timed_out(Suspensions *suspensions) {
  Nanos now = clock_now();
  for (Timer *timeout; (timeout = timers_pop_due(&suspensions->timeouts, now));)
    waiter_mark(&CONTAINER_OF(timeout, RunRecord, timeout)->run.paused.waiter);
}

static void forget_walk(Suspensions *suspensions) {
  wait_graph_free(&suspensions->walk);
  suspensions->walk = (WaitGraph){0};
  suspensions->walked = NULL;
}

RunRecord *stealing_take_ready(WorkerRecord *record) {
  Suspensions *suspensions = &record->suspensions;
  if (suspensions->timeouts.first) wake_timed_out(suspensions);
  stress_point();
  Waiter *waiter = waiter_take_signalled(&record->runs.ready);
  if (!waiter) return NULL;
  Wait *wait = CONTAINER_OF(waiter, Wait, waiter);
  RunRecord *run = run_record(wait->run);
  waiter_leave(waiter);
  run_show_wait(&run->run, NULL);
  runs_lock(record);
  runs_move(record, run, RUN_EXECUTING);
  runs_unlock(record);
  timers_clear(&suspensions->timeouts, &run->timeout);
  if (run->unserved_link.next) list_remove(&run->unserved_link);
  if (suspensions->walked == run) forget_walk(suspensions);
  suspensions->count--;
  suspensions->timed_count -= wait->is_timed;
  suspensions->holding_count -= wait_holds_worker(wait);
  suspensions->blind_pause = 0;
  return run;
}

static RunRecord *unserved_at(Link *link) { return CONTAINER_OF(link, RunRecord, unserved_link); }

/*
 * Searches for a deadlock from each suspended run, in one graph until it finds one. Other
 * threads reorder the list of suspended runs, so this goes through the worker's own list.
 */
static void review_suspended(WorkerRecord *record, Nanos least_pause) {
  Suspensions *suspensions = &record->suspensions;
  WaitGraph graph = {.kind = GRAPH_OF_WAITS};
  runs_lock(record);
  LIST_EACH(link, &record->runs.suspended) mark_unserved(suspensions, run_at(link));
  runs_unlock(record);
  LIST_EACH(link, &suspensions->unserved) {
    Wait *wait = &unserved_at(link)->run.paused;
    if (wait->is_timed || !deadlock_search(&graph, wait)) continue;
    waiter_mark(&wait->waiter);
    wait_graph_free(&graph);
    graph = (WaitGraph){.kind = GRAPH_OF_WAITS, .is_inconclusive = true};
  }
  suspensions->review.pause = wait_graph_pause(&graph, least_pause);
  if (graph.is_inconclusive) review_again(&suspensions->review, suspensions->review.pause);
  wait_graph_free(&graph);
}

/* ---- Choosing the next run ---- */

/* shutdownNow may have missed a task that the worker took without the pool's lock. */
static RunRecord *claim_unlocked(WorkerRecord *record, Task *task) {
  RunRecord *run = runs_claim(record, task);
  if (!run) {
    object_release(task);
  } else if (pool_state(record->worker.pool) >= POOL_STOP) {
    Scheduler *self = pool_lock(record->worker.pool);
    alarms_interrupt_task(self, task, STATUS_INTERRUPTED);
    pool_unlock(self);
  }
  return run;
}

static bool take_from_queue(Pool *pool, Task *task) {
  Scheduler *self = pool_lock(pool);
  bool is_taken = dispatch_take_out(self, task);
  pool_unlock(self);
  return is_taken;
}

RunRecord *stealing_claim(WorkerRecord *record, Future *future) {
  Pool *pool = record->worker.pool;
  Task *task = task_of(future);
  if (!task || task_status(task) != STATUS_PENDING || !runs_reserve(record)) return NULL;
  bool is_taken = task->deque
                      ? task_pool(task) == pool && deques_remove(&scheduler_of(pool)->deques, task)
                      : future_is_local_to(future, pool) && take_from_queue(pool, task);
  return is_taken ? claim_unlocked(record, task) : NULL;
}

/* Goes on with the walk, as far as the next task that is waiting in this pool. */
static RunRecord *claim_next_needed(WorkerRecord *record) {
  Suspensions *suspensions = &record->suspensions;
  RunRecord *claimed = NULL;
  for (Future *needed; !claimed && (needed = wait_graph_next(&suspensions->walk));)
    claimed = stealing_claim(record, needed);
  suspensions->has_walk_claimed |= claimed != NULL;
  return claimed;
}

/*
 * Claims a task that an unserved run needs. One walk serves many calls, so that a run which needs N
 * tasks costs N steps. A run has been served once a whole walk from it has claimed nothing.
 */
static RunRecord *serve_suspended(WorkerRecord *record) {
  Suspensions *suspensions = &record->suspensions;
  WaitGraph *walk = &suspensions->walk;
  while (!list_is_empty(&suspensions->unserved)) {
    RunRecord *run = unserved_at(suspensions->unserved.next);
    if (suspensions->walked != run) {
      const Need *need = &run->run.paused.need;
      wait_graph_begin(walk, need->kind == NEED_FUTURE ? need->subject : NULL);
      suspensions->walked = run;
      suspensions->has_walk_claimed = false;
    }
    RunRecord *claimed = claim_next_needed(record);
    if (claimed) return claimed;
    if (walk->is_inconclusive) review_again(&suspensions->review, SERVING_PAUSE);
    if (suspensions->has_walk_claimed)
      forget_walk(suspensions);
    else
      list_pop(&suspensions->unserved);
  }
  forget_walk(suspensions);
  return NULL;
}

/* For a full worker that has nothing to do. */
static bool is_time_to_start_blindly(WorkerRecord *record) {
  Suspensions *suspensions = &record->suspensions;
  if (record->is_last_hope && atomic_exchange(&record->is_last_hope, false)) return true;
  bool is_time = suspensions->blind_pause && clock_passed(suspensions->blind_at);
  if (is_time || !suspensions->blind_pause) {
    suspensions->blind_pause =
        nanos_max(nanos_add(suspensions->blind_pause, suspensions->blind_pause), FIRST_BLIND_PAUSE);
    suspensions->blind_at = clock_after(suspensions->blind_pause);
  }
  return is_time;
}

/* For a worker that is full or held. False if the worker is to take any one task after all. */
static bool choose_needed_only(WorkerRecord *record, Step *step) {
  Suspensions *suspensions = &record->suspensions;
  Review *review = &suspensions->review;
  if (review->pause == SEARCH_PAUSE) review_again(review, review->pause = SERVING_PAUSE);
  if (review_begin(review)) review_suspended(record, SERVING_PAUSE);
  RunRecord *needed = serve_suspended(record);
  if (needed || record->runs.ready) {
    *step = step_run(needed ? &needed->run : NULL);
    return true;
  }
  bool is_held = suspensions->holding_count > 0;
  if (!is_held && is_time_to_start_blindly(record) && runs_reserve(record)) return false;
  record->sleeps_full = !is_held;
  *step =
      step_sleep(nanos_min(is_held ? NEVER : suspensions->blind_at, suspension_next_due(record)),
                 suspensions_are_untimed(record));
  return true;
}

static bool has_submissions(const Scheduler *self) {
  const Link *newest = atomic_load_explicit(&self->inbox, memory_order_relaxed);
  return (newest && newest != INBOX_CLOSED) || self->queue.size > 0;
}

static RunRecord *take_fork(WorkerRecord *record) {
  Scheduler *self = workers_scheduler(record);
  if (++record->turns % FORKS_PER_QUEUE_TURN == 0 && has_submissions(self)) return NULL;
  Task *task = deque_pop(record->deque);
  if (!task && !has_submissions(self)) task = deques_steal(&self->deques, record->deque);
  return task ? claim_unlocked(record, task) : NULL;
}

bool stealing_choose(WorkerRecord *record, Step *step) {
  Suspensions *suspensions = &record->suspensions;
  if (record->sleeps_full) record->sleeps_full = false;
  RunRecord *run = stealing_take_ready(record);
  if (!run && (suspensions->count >= suspensions->capacity || suspensions->holding_count > 0 ||
               !runs_reserve(record)))
    return choose_needed_only(record, step);
  if (!run) run = take_fork(record);
  if (!run && suspensions->count > 0 && review_begin(&suspensions->review))
    review_suspended(record, SEARCH_PAUSE);
  *step = step_run(run ? &run->run : NULL);
  return run || record->runs.ready;
}
