#include "core/watchdog.h"

#include "core/dispatch.h"
#include "platform/signals.h"
#include "platform/thread.h"

#define FIRST_REPEAT MILLISECOND
#define SLOWEST_REPEAT (50 * MILLISECOND)
#define STUCK_AFTER (250 * MILLISECOND)
/* A task past its limit gets this long to unwind before its future settles without it. */
#define LIMIT_SLACK (20 * MILLISECOND)
#define HOOK_GRACE SECOND
#define OVERDUE_BATCH 32

typedef struct {
  Nanos now, next;
  Future *overdue[OVERDUE_BATCH]; /* decided, and to be published once the locks are released */
  int overdue_count;
} Round;

static void poke(Worker *worker) {
  worker->poked = true;
  parker_unpark(&worker->parker);
  signals_send(worker->thread);
}

/* The worker cannot finish the task, and so cannot exit, while the task's lock is held. */
unsigned watchdog_flag(Future *task, unsigned state, Status reason) {
  if (state >> STATE_INTERRUPT_SHIFT) return state;
  state |= (unsigned)reason << STATE_INTERRUPT_SHIFT;
  task->since = clock_now();
  atomic_store(&task->state, state | STATE_LOCKED);
  poke(task->worker);
  return state;
}

static void interrupt(Future *task, Status reason) {
  future_unlock(task, watchdog_flag(task, future_lock(task), reason));
}

static void look_again(Round *round, Nanos when) { round->next = nanos_min(round->next, when); }

static void settle_at(Round *round, Future *task, Nanos when) {
  if (future_is_done(task)) return;
  if (when > round->now || round->overdue_count == OVERDUE_BATCH)
    look_again(round, when);
  else if (future_decide(task, future_interruption(task), false))
    round->overdue[round->overdue_count++] = object_retain(task);
}

static Nanos deadline_of(Future *task) {
  if (!future_is_timed(task)) return NEVER;
  unsigned state = future_lock(task);
  Nanos deadline = future_extras(task)->deadline;
  future_unlock(task, state);
  return deadline ? deadline : NEVER;
}

/* Such a task may be unable to answer, and so to cancel its parts, because one has its worker. */
static bool has_unanswered_interrupt(const Future *whole) {
  return whole && future_interruption(whole) && clock_passed(whole->since);
}

/* True if the task owes an answer to an interrupt. */
static bool inspect_task(Round *round, Future *task) {
  Nanos deadline = deadline_of(task);
  if (deadline <= round->now)
    interrupt(task,
              deadline == future_options(task)->expiry ? STATUS_CANCELLED : STATUS_TIME_LIMIT);
  if (has_unanswered_interrupt(future_options(task)->whole)) interrupt(task, STATUS_CANCELLED);
  Status reason = future_interruption(task);
  if (!reason) {
    look_again(round, deadline);
    return false;
  }
  Nanos since = task->since;
  Nanos age = round->now - since;
  settle_at(round, task,
            reason == STATUS_TIME_LIMIT ? deadline + LIMIT_SLACK : since + STUCK_AFTER);
  /* An answer moves `since` without telling us, so even a task in its grace is looked at. */
  Nanos pause = age < 0 ? -age : nanos_max(age / 2, FIRST_REPEAT);
  look_again(round, round->now + nanos_min(pause, SLOWEST_REPEAT));
  return age >= FIRST_REPEAT / 2;
}

static void halt_hooks(Worker *worker) {
  worker->halted = true;
  poke(worker);
}

static void inspect(Pool *pool, Round *round) {
  bool halts = pool->next_halt <= round->now;
  if (halts) pool->next_halt = round->now + HOOK_GRACE;
  look_again(round, pool->next_halt);
  LIST_EACH(link, &pool->workers) {
    Worker *worker = worker_of(link);
    bool owes = false;
    mutex_lock(&worker->lock, LOCK_WORKER);
    LIST_EACH(running, &worker->running) owes |= inspect_task(round, future_of(running));
    mutex_unlock(&worker->lock);
    if (halts)
      halt_hooks(worker);
    else if (owes)
      poke(worker);
  }
}

/*
 * The alarm is cleared before the tasks are read, and a worker sets its task's deadline before it
 * reads the alarm: either this round sees the deadline, or the worker sets the alarm.
 */
static void *watch(void *argument) {
  Worker *self = argument;
  Pool *pool = self->pool;
  thread_set_name("pool-watchdog");
  mutex_lock(&pool->lock, LOCK_POOL);
  while (pool->thread_count > 1) {
    Round round = {.now = clock_now(), .next = NEVER};
    pool->alarm = NEVER;
    inspect(pool, &round);
    pool->alarm = round.next;
    mutex_unlock(&pool->lock);
    for (int i = 0; i < round.overdue_count; i++) {
      future_publish(round.overdue[i]);
      object_release(round.overdue[i]);
    }
    parker_park(&self->parker, round.next);
    mutex_lock(&pool->lock, LOCK_POOL);
  }
  pool->alarm = NEVER;
  pool->watchdog = NULL;
  worker_exit(self);
  return NULL;
}

static bool arm(Pool *pool, Nanos when) {
  if (pool->thread_count == 0 || when >= pool->alarm) return true;
  if (!pool->watchdog) pool->watchdog = worker_spawn_thread(pool, watch);
  if (!pool->watchdog) return false;
  pool->alarm = when;
  dispatch_signal(pool, &pool->watchdog->parker);
  return true;
}

static bool lock_and_arm(Pool *pool, Nanos when) {
  atomic_thread_fence(memory_order_seq_cst);
  if (when >= pool->alarm) return true;
  mutex_lock(&pool->lock, LOCK_POOL);
  bool armed = arm(pool, when);
  pool_unlock(pool);
  return armed;
}

void watchdog_follow_up(Pool *pool) { lock_and_arm(pool, clock_after(FIRST_REPEAT)); }

static void interrupt_tasks(Pool *pool) {
  LIST_EACH(link, &pool->workers) {
    Worker *worker = worker_of(link);
    mutex_lock(&worker->lock, LOCK_WORKER);
    LIST_EACH(running, &worker->running) interrupt(future_of(running), STATUS_INTERRUPTED);
    mutex_unlock(&worker->lock);
  }
  arm(pool, clock_after(FIRST_REPEAT));
}

void watchdog_stop_all(Pool *pool) {
  pool->next_halt = nanos_min(pool->next_halt, clock_after(HOOK_GRACE));
  interrupt_tasks(pool);
}

void watchdog_break_waits(Pool *pool) {
  LIST_EACH(link, &pool->workers) halt_hooks(worker_of(link));
  interrupt_tasks(pool);
}

void watchdog_stop_late_claim(Future *task) {
  interrupt(task, STATUS_INTERRUPTED);
  watchdog_follow_up(task->pool);
}

Nanos watchdog_start_timing(Worker *worker, Future *task) {
  const TaskOptions *options = future_options(task);
  Nanos deadline = NEVER - LIMIT_SLACK;
  if (options->time_limit) deadline = nanos_min(deadline, clock_after(options->time_limit));
  if (options->expiry) deadline = nanos_min(deadline, options->expiry);
  unsigned state = future_lock(task);
  future_extras(task)->deadline = deadline;
  future_unlock(task, state);
  return lock_and_arm(worker->pool, deadline) ? deadline : 0;
}

bool watchdog_finds_stuck(Worker *worker) {
  Nanos now = clock_now();
  bool stuck = false;
  mutex_lock(&worker->lock, LOCK_WORKER);
  LIST_EACH(link, &worker->running) {
    const Future *task = future_of(link);
    stuck |= future_interruption(task) && now - task->since >= STUCK_AFTER;
  }
  mutex_unlock(&worker->lock);
  return stuck;
}
