/*
 * Why no wake-up is lost. A worker decides to sleep, and a task enters the queue, only under the
 * pool's lock, and whoever releases the lock rouses a sleeper if a task waits and nobody is
 * searching. A searcher always takes the lock again, so it passes the duty on. Two kinds of task
 * arrive without the lock:
 *
 * The inbox is a stack that submitters push to with one compare-and-swap. It is open only while
 * admission would do nothing but queue, and no sleeper would need rousing. To end either condition
 * the lock's holder swaps the closed marker in and gets the contents, so a push either lands before
 * that and is seen, or fails and takes the lock.
 *
 * A fork goes to its worker's deque, and then reads `wants_forks`; the lock's holder sets that
 * flag, and then reads the deques. All four accesses are sequentially consistent, so one of the two
 * sees the other's write.
 */
#include "core/dispatch.h"

#include "core/stealing.h"
#include "observe/trace.h"

Link dispatch_closed_marker;

bool dispatch_post(Pool *pool, Future *task) {
  Link *newest = NULL;
  do {
    if (newest == INBOX_CLOSED) return false;
    task->link.next = newest;
    stress_point();
  } while (!atomic_compare_exchange_weak(&pool->inbox, &newest, &task->link));
  return true;
}

static void empty_inbox(Pool *pool) {
  if (pool->inbox_open && atomic_load(&pool->inbox))
    queue_push_chain(&pool->queue, atomic_exchange(&pool->inbox, NULL));
}

void dispatch_close_inbox(Pool *pool) {
  if (!pool->inbox_open) return;
  pool->inbox_open = false;
  queue_push_chain(&pool->queue, atomic_exchange(&pool->inbox, INBOX_CLOSED));
}

/* Other pools hand each task to an idle worker, since there it matters what counts as queued. */
static bool searches(const Pool *pool) {
  return pool->config.order == ORDER_DELAY ||
         (pool->config.order == ORDER_FIFO && pool->settings.sizing.capacity == CAPACITY_UNLIMITED);
}

static bool inbox_may_open(const Pool *pool) {
  return (pool->parked_count == 0 || pool->searching_count > 0) && searches(pool) &&
         pool->config.order == ORDER_FIFO && pool_state(pool) == POOL_RUNNING &&
         pool_size(pool) >= pool->settings.sizing.core && pool_size(pool) > 0 && !trace_is_on();
}

void pool_lock(Pool *pool) {
  mutex_lock(&pool->lock, LOCK_POOL);
  empty_inbox(pool);
}

static bool is_idle(WorkerMode mode) { return mode != WORKER_BUSY && mode != WORKER_LEAVING; }
static bool is_searching(WorkerMode mode) {
  return mode == WORKER_SPINNING || mode == WORKER_ROUSED;
}

void dispatch_set_mode(Worker *worker, WorkerMode mode) {
  Pool *pool = worker->pool;
  WorkerMode old = worker->mode;
  ASSERT_HELD(&pool->lock);
  ASSERT(old != WORKER_LEAVING);
  worker->mode = mode;
  pool->idle_count += is_idle(mode) - is_idle(old);
  pool->searching_count += is_searching(mode) - is_searching(old);
  pool->parked_count += (mode == WORKER_PARKED) - (old == WORKER_PARKED);
  if (pool->leader == worker) pool->leader = NULL;
  if (pool->spinner == worker) pool->spinner = NULL;
  if (mode == WORKER_SPINNING) pool->spinner = worker;
  if (is_idle(old) && !is_idle(mode)) {
    list_remove(&worker->idle_link);
    pool->holds -= worker->holds_pool;
    worker->holds_pool = false;
  } else if (mode == WORKER_STARTING) {
    list_append(&pool->idle_workers, &worker->idle_link);
  } else if (is_idle(mode) && !is_idle(old)) {
    list_insert_after(&pool->idle_workers, &worker->idle_link);
  }
}

void dispatch_signal(Pool *pool, Parker *parker) {
  if (!parker_signal(parker)) return;
  if (pool->wake_count < PENDING_WAKES)
    pool->wakes[pool->wake_count++] = parker;
  else
    parker_wake(parker);
}

static void alert(Worker *worker) {
  worker->roused = true;
  dispatch_signal(worker->pool, &worker->parker);
}

static void rouse(Worker *worker) {
  if (worker->mode != WORKER_PARKED && worker->mode != WORKER_SPINNING) return;
  dispatch_set_mode(worker, WORKER_ROUSED);
  alert(worker);
}

static Worker *idle_worker_of(Link *link) { return CONTAINER_OF(link, Worker, idle_link); }

/* One with suspended tasks has no timeout to reconsider, and may not leave. */
void dispatch_rouse_all(Pool *pool) {
  LIST_EACH(link, &pool->idle_workers) {
    if (!idle_worker_of(link)->holds_pool) rouse(idle_worker_of(link));
  }
}

void dispatch_drop(Pool *pool, Future *task, Status status) {
  queue_remove(&pool->queue, task);
  future_decide(task, status, true);
  list_append(&pool->dropped, &task->link);
}

static Future *startable_head(Pool *pool) {
  if (pool->queue.size == 0) empty_inbox(pool);
  Future *head = queue_head(&pool->queue);
  if (head && pool->config.order == ORDER_DELAY && queue_due(&pool->queue) > pool_now(pool))
    return NULL;
  return head;
}

static Future *next_task(Worker *worker) {
  Pool *pool = worker->pool;
  Future *task = startable_head(pool);
  if (task) queue_remove(&pool->queue, task);
  return task || !pool->config.stealing ? task : deques_steal(worker);
}

Future *dispatch_take(Worker *worker) {
  Pool *pool = worker->pool;
  for (Future *task; (task = next_task(worker));) {
    if (pool->config.stealing ? stealing_claim(worker, task) : worker_claim(worker, task)) {
      if (worker->mode != WORKER_BUSY) dispatch_set_mode(worker, WORKER_BUSY);
      return task;
    }
    list_append(&pool->dropped, &task->link);
  }
  return NULL;
}

static void hand_out(Pool *pool) {
  while (pool->queue.size > 0 && pool->idle_count > 0) {
    Worker *worker = pool->spinner ? pool->spinner : idle_worker_of(pool->idle_workers.next);
    worker->handed = dispatch_take(worker);
    if (worker->handed) alert(worker);
  }
}

/* In a delay queue, the leader sleeps until the head is due and the others until further notice. */
static bool queue_needs_searcher(const Pool *pool) {
  if (pool->queue.size == 0) return false;
  return pool->config.order != ORDER_DELAY || !pool->leader ||
         queue_due(&pool->queue) < pool->leader_due;
}

static void rouse_sleeper(Pool *pool) {
  Link *link = pool->idle_workers.next;
  while (idle_worker_of(link)->mode != WORKER_PARKED) link = link->next;
  rouse(pool->leader ? pool->leader : idle_worker_of(link));
}

static bool may_grow_for_forks(const Pool *pool) {
  return pool->idle_count == 0 && pool_size(pool) < pool->settings.sizing.core &&
         pool_state(pool) < POOL_STOP;
}

static bool needs_forks(const Pool *pool) {
  return pool->searching_count == 0 && (pool->parked_count > 0 || may_grow_for_forks(pool));
}

static void attend_to_forks(Pool *pool) {
  for (;;) {
    bool wanted = needs_forks(pool);
    if (pool->wants_forks != wanted) pool->wants_forks = wanted;
    stress_point();
    if (!wanted || (pool->queue.size == 0 && deques_size(pool) == 0)) return;
    if (pool->parked_count > 0) {
      rouse_sleeper(pool);
    } else {
      Worker *worker = worker_spawn(pool);
      if (!worker) return;
      worker->handed = dispatch_take(worker);
    }
  }
}

static void find_workers(Pool *pool) {
  if (pool->inbox_open && !inbox_may_open(pool)) dispatch_close_inbox(pool);
  if (!searches(pool)) {
    hand_out(pool);
  } else if (queue_needs_searcher(pool)) {
    if (pool->spinner)
      rouse(pool->spinner);
    else if (pool->searching_count == 0 && pool->parked_count > 0)
      rouse_sleeper(pool);
  }
  if (pool->config.stealing) attend_to_forks(pool);
  if (!pool->inbox_open && inbox_may_open(pool)) {
    pool->inbox_open = true;
    atomic_store_explicit(&pool->inbox, NULL, memory_order_release);
  }
}

bool pool_is_quiet(const Pool *pool) {
  return pool->idle_count == pool_size(pool) && pool->queue.size == 0 && pool->holds == 0;
}

/* A stealing pool keeps all its workers while any is busy, because that one may yet fork. */
bool pool_is_spent(const Pool *pool) {
  if (pool_state(pool) != POOL_SHUTDOWN) return pool_state(pool) >= POOL_STOP;
  if (pool->lingering) return false;
  return pool->config.stealing ? pool_is_quiet(pool) : pool->queue.size == 0 && pool->holds == 0;
}

static void abandon_if_unused(Pool *pool) {
  if (pool_has_handles(pool) || pool_state(pool) != POOL_RUNNING || !pool_is_quiet(pool)) return;
  dispatch_close_inbox(pool);
  if (pool_is_quiet(pool)) shutdown_begin(pool);
}

static bool restore_invariants(Pool *pool) {
  abandon_if_unused(pool);
  find_workers(pool);
  if (!list_is_empty(&pool->room_waiters) &&
      rules_admit(&pool->settings.sizing, pool_load(pool)) != ADMIT_REJECT)
    waiters_wake_one(&pool->room_waiters);
  if (!trace_is_on()) {
    pool->traced_depth = 0; /* a new trace starts from nothing */
  } else if (pool->traced_depth != pool->queue.size) {
    pool->traced_depth = pool->queue.size;
    trace_queue_depth(pool->id, pool->config.name, pool->queue.size);
  }
  if (!pool_is_spent(pool)) return false;
  dispatch_rouse_all(pool);
  return shutdown_begin_tidying(pool);
}

static void unlock_and_wake(Pool *pool) {
  Parker *wakes[PENDING_WAKES];
  int count = pool->wake_count;
  for (int i = 0; i < count; i++) wakes[i] = pool->wakes[i];
  pool->wake_count = 0;
  mutex_unlock(&pool->lock);
  for (int i = 0; i < count; i++) parker_wake(wakes[i]);
}

static bool counts_agree(const Pool *pool) {
  int size = 0, idle = 0, parked = 0, searching = 0;
  LIST_EACH(link, &pool->workers) {
    WorkerMode mode = worker_of(link)->mode;
    size += mode != WORKER_LEAVING;
    idle += is_idle(mode);
    parked += mode == WORKER_PARKED;
    searching += is_searching(mode);
  }
  return size == pool_size(pool) && idle == pool->idle_count && parked == pool->parked_count &&
         searching == pool->searching_count && (size > 0 || pool->queue.size == 0);
}

void pool_unlock(Pool *pool) {
  bool tidies = restore_invariants(pool);
  ASSERT(counts_agree(pool));
  Link dropped;
  list_init(&dropped);
  for (Link *link; (link = list_pop(&pool->dropped));) list_append(&dropped, link);
  unlock_and_wake(pool);
  for (Future *task; (task = future_of(list_pop(&dropped)));) {
    future_publish(task);
    object_release(task);
  }
  if (tidies) {
    pool->config.runner->terminated(pool);
    shutdown_terminate(pool);
  }
}
