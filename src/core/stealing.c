#include "core/stealing.h"

#include "core/dispatch.h"
#include "core/idle.h"
#include "core/watchdog.h"
#include "observe/trace.h"

/* Endless forking must not starve the pool's queue. */
#define FORKS_PER_QUEUE_TURN 32
/* How long a timed wait leaves its task for another worker to start. */
#define THIEF_PATIENCE (10 * MILLISECOND)
#define THIEF_POLL (20 * MICROSECOND)
/* How much of the C stack waiting tasks may hold while another runs on top of them. */
#define NESTING_STACK ((uintptr_t)64 << 10)

void pool_prepare_fork(const Worker *worker, Future *task) {
  task->flags |= TASK_EXEMPT;
  if (worker->deque && worker->active)
    task->deque = (uint16_t)(worker->deque - worker->pool->deques + 1);
}

Verdict pool_fork(Worker *worker, Future *task) {
  Pool *pool = worker->pool;
  if (!task->deque) return pool_submit_exempt(pool, task);
  if (pool->config.metrics) task->since = clock_now();
  if (!deque_push(worker, task)) return VERDICT_SHUT_DOWN;
  if (pool->wants_forks) {
    mutex_lock(&pool->lock, LOCK_POOL);
    pool_unlock(pool);
  }
  return VERDICT_ACCEPTED;
}

bool stealing_claim(Worker *worker, Future *task) {
  mutex_lock(&worker->lock, LOCK_WORKER);
  bool claimed = worker_claim(worker, task);
  mutex_unlock(&worker->lock);
  return claimed;
}

/* For a task that the worker took without the pool's lock. Returns it, or NULL if cancelled. */
static Future *claim_unlocked(Worker *worker, Future *task) {
  if (!stealing_claim(worker, task)) {
    object_release(task);
    return NULL;
  }
  if (pool_state(worker->pool) >= POOL_STOP) watchdog_stop_late_claim(task);
  return task;
}

static Future *claim_awaited(Worker *worker, Future *task) {
  Pool *pool = worker->pool;
  if (future_status(task) != STATUS_PENDING || !future_is_local_to(task, pool)) return NULL;
  bool taken;
  if (task->deque) {
    taken = deques_remove(pool, task);
  } else {
    pool_lock(pool);
    taken = future_is_queued_in(task, pool);
    if (taken) queue_remove(&pool->queue, task);
    pool_unlock(pool);
  }
  return taken ? claim_unlocked(worker, task) : NULL;
}

static void make_ready(Suspension *suspension) {
  Worker *worker = suspension->worker;
  bool is_remote = worker != worker_current();
  mutex_lock(&worker->lock, LOCK_WORKER);
  suspension->next_ready = worker->ready;
  worker->ready = suspension;
  atomic_store_explicit(&worker->has_ready, true, memory_order_release);
  bool asleep = is_remote && parker_signal(&worker->parker);
  mutex_unlock(&worker->lock);
  if (asleep) parker_wake(&worker->parker);
}

static Future *on_awaited_done(Listener *listener, Future *done) {
  (void)done;
  make_ready((Suspension *)listener);
  return NULL;
}

static Suspension *take_ready(Worker *worker) {
  if (!worker->has_ready) return NULL;
  mutex_lock(&worker->lock, LOCK_WORKER);
  Suspension *suspension = worker->ready;
  worker->ready = suspension->next_ready;
  atomic_store_explicit(&worker->has_ready, worker->ready != NULL, memory_order_relaxed);
  mutex_unlock(&worker->lock);
  list_remove(&suspension->link);
  if (suspension->deadline != NEVER && --worker->timed_suspensions == 0)
    worker->next_deadline = NEVER;
  return suspension;
}

static bool has_spare_worker(Pool *pool) {
  mutex_lock(&pool->lock, LOCK_POOL);
  bool spare = pool->idle_count > 0;
  mutex_unlock(&pool->lock);
  return spare;
}

/* A timeout cannot fire while this worker runs the awaited task, so another had better. */
static void leave_to_thief(Worker *worker, const Future *awaited, Nanos deadline) {
  Nanos end = nanos_min(deadline, clock_after(THIEF_PATIENCE));
  if (!awaited->deque) return;
  for (Spin spin = {0}; future_status(awaited) == STATUS_PENDING && !clock_passed(end) &&
                        has_spare_worker(worker->pool);)
    if (!worker->pool->config.spin || !spin_again(&spin))
      parker_park(&worker->parker, clock_after(THIEF_POLL));
}

/* Returns the awaited task, claimed, if it should run next. */
static Future *suspend(Worker *worker, Future *task, Suspension *suspension) {
  suspension->task = task;
  suspension->worker = worker;
  suspension->listener = (Listener){.notify = on_awaited_done};
  list_append(&worker->suspended, &suspension->link);
  if (suspension->deadline != NEVER) {
    worker->timed_suspensions++;
    worker->next_deadline = nanos_min(worker->next_deadline, suspension->deadline);
    leave_to_thief(worker, suspension->awaited, suspension->deadline);
  }
  if (!future_listen(suspension->awaited, &suspension->listener)) {
    make_ready(suspension);
    return NULL;
  }
  return clock_passed(suspension->deadline) ? NULL : claim_awaited(worker, suspension->awaited);
}

static bool should_review(const Worker *worker) {
  return worker->poked || clock_passed(worker->next_deadline);
}

/* Readies the suspended tasks that have timed out or been interrupted. */
static void review_suspended(Worker *worker) {
  Nanos now = clock_now();
  Nanos next = NEVER;
  worker->poked = false;
  LIST_EACH(link, &worker->suspended) {
    Suspension *suspension = CONTAINER_OF(link, Suspension, link);
    if (suspension->deadline > now && !future_interruption(suspension->task))
      next = nanos_min(next, suspension->deadline);
    else if (future_unlisten(suspension->awaited, &suspension->listener))
      make_ready(suspension);
  }
  worker->next_deadline = next;
}

bool stealing_needs_worker(const Worker *worker) {
  return worker->has_ready || should_review(worker);
}

/* Returns a claimed task that should run next, or NULL. */
static Future *run(Worker *worker, Future *task, Suspension *suspension) {
  Outcome outcome = worker_execute(worker, task, suspension);
  if (outcome.suspension) return suspend(worker, task, outcome.suspension);
  mutex_lock(&worker->lock, LOCK_WORKER);
  worker_count_finished(worker, task);
  mutex_unlock(&worker->lock);
  worker_finish(task, outcome);
  return NULL;
}

void stealing_run_in_place(Worker *worker, Future *awaited, Nanos deadline) {
  if (deadline != NEVER) leave_to_thief(worker, awaited, deadline);
  if (!clock_passed(deadline) && claim_awaited(worker, awaited)) run(worker, awaited, NULL);
}

bool stealing_run_part(Worker *worker, const Future *whole) {
  Future *task = deque_pop_part(worker->deque, whole);
  if (task && claim_unlocked(worker, task)) run(worker, task, NULL);
  return task != NULL;
}

/* Timings would count the awaited task as the waiter's. */
bool stealing_may_nest(const Worker *worker, const Future *awaited) {
  return future_status(awaited) == STATUS_PENDING && !stealing_needs_worker(worker) &&
         worker->stack_start - (uintptr_t)__builtin_frame_address(0) < NESTING_STACK &&
         !worker->metrics && !trace_is_on();
}

void stealing_nest(Worker *worker, Future *awaited) {
  for (Future *task = claim_awaited(worker, awaited); task;) task = run(worker, task, NULL);
}

static Future *take_own_fork(Worker *worker) {
  if (++worker->turns % FORKS_PER_QUEUE_TURN == 0) return NULL;
  Future *task = deque_pop(worker->deque);
  return task ? claim_unlocked(worker, task) : NULL;
}

void stealing_work(Worker *worker) {
  worker->stack_start = (uintptr_t)__builtin_frame_address(0);
  Future *task = idle_wait_for_task(worker, false);
  while (!worker->has_left) {
    while (task) task = run(worker, task, NULL);
    if (should_review(worker)) review_suspended(worker);
    Suspension *ready = take_ready(worker);
    if (ready) {
      task = run(worker, ready->task, ready);
    } else if (!(task = take_own_fork(worker))) {
      task = idle_wait_for_task(worker, false);
    }
  }
}
