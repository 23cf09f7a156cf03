#include "core/worker.h"

#include "base/footprint.h"
#include "core/dispatch.h"
#include "core/group.h"
#include "core/idle.h"
#include "core/stealing.h"
#include "core/submit.h"
#include "observe/trace.h"
#include "platform/thread.h"

#include <stdio.h>

#define CREDIT_BATCH 256
/* Threads run out before memory does, so each weighs this much beside its Lua state. */
#define THREAD_FOOTPRINT ((size_t)256 << 10)

/* A key, because the first use of a library's _Thread_local may allocate, even in a handler. */
static pthread_key_t current_key;
static atomic_bool key_exists;
static _Atomic uint64_t last_worker_id;

static void create_key(void) { key_exists = pthread_key_create(&current_key, NULL) == 0; }

Worker *worker_current(void) { return key_exists ? pthread_getspecific(current_key) : NULL; }

static Worker *own_worker(const Pool *pool) {
  Worker *worker = worker_current();
  return worker && worker->pool == pool ? worker : NULL;
}

void worker_retain_pool(Pool *pool) {
  Worker *worker = own_worker(pool);
  if (!worker) {
    object_retain(pool);
    return;
  }
  if (worker->pool_credit == 0) object_retain_many(pool, worker->pool_credit = CREDIT_BATCH);
  worker->pool_credit--;
}

void worker_release_pool(Pool *pool) {
  Worker *worker = own_worker(pool);
  if (!worker) {
    object_release(pool);
  } else if (++worker->pool_credit == 2 * CREDIT_BATCH) {
    worker->pool_credit = CREDIT_BATCH;
    object_release_many(pool, CREDIT_BATCH);
  }
}

bool worker_claim(Worker *worker, Future *task) {
  if (!future_claim(task, worker)) return false;
  list_append(&worker->running, &task->link);
  worker->running_count++;
  return true;
}

void worker_count_finished(Worker *worker, Future *task) {
  list_remove(&task->link);
  worker->running_count--;
  worker->completed++;
}

static Outcome call_runner(Worker *worker, Future *task, Suspension *suspension) {
  const Runner *runner = worker->pool->config.runner;
  Future *outer = worker->active;
  ASSERT_UNLOCKED();
  worker->active = task;
  Outcome outcome = suspension ? runner->resume(worker, suspension) : runner->run(worker, task);
  worker->active = outer;
  return outcome;
}

/* A task's run time leaves out the time it spent suspended. */
static Outcome call_runner_timed(Worker *worker, Future *task, Suspension *suspension) {
  Metrics *metrics = worker->metrics;
  Nanos ran = suspension ? suspension->ran : 0;
  Nanos begin = clock_now();
  if (metrics && !suspension) histogram_record(&metrics->wait, begin - task->since);
  Outcome outcome = call_runner(worker, task, suspension);
  Nanos end = clock_now();
  if (outcome.suspension)
    outcome.suspension->ran = ran + end - begin;
  else if (metrics)
    histogram_record(&metrics->run, ran + end - begin);
  if (trace_is_on()) {
    const Blob *name = future_options(task)->name;
    trace_slice(&(TraceSlice){worker->pool->id, worker->id, worker->name, name ? name->bytes : NULL,
                              begin, end, outcome.suspension ? STATUS_RUNNING : outcome.status});
  }
  return outcome;
}

Outcome worker_execute(Worker *worker, Future *task, Suspension *suspension) {
  if (worker->metrics || trace_is_on()) return call_runner_timed(worker, task, suspension);
  return call_runner(worker, task, suspension);
}

void worker_finish(Future *task, Outcome outcome) {
  future_finish(task, outcome.status, outcome.result);
  object_release(task);
}

/*
 * The worker takes its next task, or becomes idle, before the last one's future is done. So whoever
 * gets that result finds the counts up to date, and a worker ready for the next submission.
 */
static Future *run_and_take_next(Worker *worker, Future *task) {
  Pool *pool = worker->pool;
  Outcome outcome = worker_execute(worker, task, NULL);
  Message *stale_result = NULL;
  mutex_lock(&pool->lock, LOCK_POOL);
  worker_count_finished(worker, task);
  bool requeued = outcome.again && submit_again(pool, task, &outcome.status, &stale_result);
  Future *next = idle_look_for_task(worker);
  if (worker->has_left) worker->owes_outcome = true;
  pool_unlock(pool);
  if (!requeued) worker_finish(task, outcome);
  if (worker->has_left) worker->owes_outcome = false;
  message_release(stale_result);
  return next || worker->has_left ? next : idle_wait_for_task(worker, true);
}

static void *worker_main(void *argument) {
  Worker *worker = argument;
  Pool *pool = worker->pool;
  pthread_setspecific(current_key, worker);
  thread_mark_as_ours();
  thread_set_name(worker->name);
  if (pool->config.order == ORDER_DELAY) thread_sharpen_timers();
  pool->config.runner->start(worker);
  if (pool->config.stealing) {
    stealing_work(worker);
  } else {
    Future *task = idle_wait_for_task(worker, false);
    while (task) task = run_and_take_next(worker, task);
  }
  pool->config.runner->stop(worker);
  mutex_lock(&pool->lock, LOCK_POOL);
  list_remove(&worker->link);
  pool->completed_by_leavers += worker->completed;
  metrics_merge(pool->metrics_of_leavers, worker->metrics);
  worker_exit(worker);
  return NULL;
}

static void worker_free(Worker *worker) {
  memory_free(worker->metrics);
  memory_free(worker);
}

static Worker *worker_new(Pool *pool) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_key);
  Worker *worker = key_exists ? memory_zeroed(sizeof *worker) : NULL;
  if (!worker) return NULL;
  worker->pool = pool;
  worker->id = ++last_worker_id;
  worker->next_deadline = NEVER;
  list_init(&worker->running);
  list_init(&worker->suspended);
  return worker;
}

static Worker *start_thread(Worker *worker, void *(*body)(void *)) {
  Pool *pool = worker->pool;
  if (thread_start(&worker->thread, pool->config.stack_size, body, worker) != 0) {
    worker_free(worker);
    return NULL;
  }
  object_retain(pool);
  pool->thread_count++;
  footprint_add(THREAD_FOOTPRINT);
  return worker;
}

Worker *worker_spawn_thread(Pool *pool, void *(*body)(void *)) {
  Worker *worker = worker_new(pool);
  return worker ? start_thread(worker, body) : NULL;
}

Worker *worker_spawn(Pool *pool) {
  Worker *worker = worker_new(pool);
  if (!worker) return NULL;
  snprintf(worker->name, sizeof worker->name, "%s-%d", pool->config.name,
           pool->last_worker_number + 1);
  if (pool->config.metrics && !(worker->metrics = memory_zeroed(sizeof(Metrics)))) {
    worker_free(worker);
    return NULL;
  }
  if (!start_thread(worker, worker_main)) return NULL;
  pool->last_worker_number++;
  pool->control++;
  if (pool_size(pool) > pool->largest_size) pool->largest_size = pool_size(pool);
  if (pool->config.stealing) worker->deque = deques_adopt(pool);
  list_append(&pool->workers, &worker->link);
  dispatch_set_mode(worker, WORKER_STARTING);
  return worker;
}

/*
 * Each thread joins the one that left before it, and whoever waits for termination joins the last.
 * So a thread takes its place in that chain before the pool can be seen to have terminated.
 */
void worker_exit(Worker *worker) {
  Pool *pool = worker->pool;
  PoolGroup *group = pool->group;
  bool last = --pool->thread_count == 0;
  if (pool->thread_count == 1 && pool->watchdog) dispatch_signal(pool, &pool->watchdog->parker);
  bool tidies = last && shutdown_begin_tidying(pool);
  if (tidies) {
    pool_unlock(pool);
    pool->config.runner->terminated(pool);
    mutex_lock(&pool->lock, LOCK_POOL);
  }
  pthread_setspecific(current_key, NULL);
  unsigned references = worker->pool_credit + 1;
  memory_free(worker->metrics);
  Worker *to_reap = group_swap_leaver(group, worker);
  pool_unlock(pool);
  if (tidies) shutdown_terminate(pool);
  object_release_many(pool, references);
  footprint_remove(THREAD_FOOTPRINT);
  footprint_flush();
  group_reap(to_reap);
}
