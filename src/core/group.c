#include "core/group.h"

#include "core/dispatch.h"
#include "core/watchdog.h"

#define FIRST_NAP (100 * MICROSECOND)
#define LONGEST_NAP (10 * MILLISECOND)
/* Longer than a daemon task's cleanup may take. */
#define DAEMON_PATIENCE (3 * SECOND)

/* Stands in `leaver` once nobody is left to join. */
static Worker nobody_joins;

static const ObjectType GROUP = {KIND_OPAQUE, false, NULL};

/* One look at all the pools. Two alike in a row show that nothing moved in between. */
typedef struct {
  int pools, daemons, responsive_daemons, lingering, working, blocked;
  uint64_t progress;
} Survey;

PoolGroup *group_new(void) {
  process_prepare();
  PoolGroup *group = object_new(&GROUP, sizeof *group);
  if (!group) return NULL;
  list_init(&group->pools);
  list_init(&group->waiters);
  return group;
}

void group_add(PoolGroup *group, Pool *pool) {
  object_retain(pool);
  mutex_lock(&group->lock, LOCK_LEAF);
  list_append(&group->pools, &pool->group_link);
  mutex_unlock(&group->lock);
}

void group_remove(PoolGroup *group, Pool *pool) {
  mutex_lock(&group->lock, LOCK_LEAF);
  list_remove(&pool->group_link);
  waiters_wake_all(&group->waiters);
  mutex_unlock(&group->lock);
  object_release(pool);
}

Worker *group_swap_leaver(PoolGroup *group, Worker *leaver) {
  Worker *earlier = group->leaver;
  while (earlier != &nobody_joins &&
         !atomic_compare_exchange_weak(&group->leaver, &earlier, leaver))
    continue;
  return earlier == &nobody_joins ? leaver : earlier;
}

void group_reap(Worker *leaver) {
  if (!leaver) return;
  if (pthread_equal(leaver->thread, pthread_self()))
    pthread_detach(leaver->thread);
  else
    pthread_join(leaver->thread, NULL);
  memory_free(leaver);
}

void group_join_leavers(PoolGroup *group) { group_reap(group_swap_leaver(group, NULL)); }

/* The pool after `previous`, retained; from the start again if `previous` has been removed. */
static Pool *next_pool(PoolGroup *group, Pool *previous) {
  mutex_lock(&group->lock, LOCK_LEAF);
  Link *link =
      previous && previous->group_link.next ? previous->group_link.next : group->pools.next;
  Pool *pool = link == &group->pools ? NULL : object_retain(CONTAINER_OF(link, Pool, group_link));
  mutex_unlock(&group->lock);
  object_release(previous);
  return pool;
}

void group_each_pool(PoolGroup *group, void (*visit)(Pool *pool, void *argument), void *argument) {
  for (Pool *pool = NULL; (pool = next_pool(group, pool));) visit(pool, argument);
}

/* Visits each pool at least once, with its lock held. */
static void each_pool(PoolGroup *group, void (*visit)(Pool *, Survey *), Survey *survey) {
  for (Pool *pool = NULL; (pool = next_pool(group, pool));) {
    pool_lock(pool);
    visit(pool, survey);
    pool_unlock(pool);
  }
}

static void survey_worker(Worker *worker, Survey *survey) {
  unsigned waits = worker->untimed_waits;
  survey->progress += waits;
  if (waits % 2 == 0 || !parker_is_parked(&worker->parker))
    survey->working++;
  else if (worker->mode != WORKER_PARKED || worker->holds_pool)
    survey->blocked++;
  else
    survey->working += worker->pool->queue.size > 0;
}

static void survey_daemon(Pool *pool, Survey *survey) {
  bool responsive = list_is_empty(&pool->workers);
  LIST_EACH(link, &pool->workers) responsive |= !watchdog_finds_stuck(worker_of(link));
  survey->daemons++;
  survey->responsive_daemons += responsive;
}

static void survey_pool(Pool *pool, Survey *survey) {
  survey->pools++;
  survey->progress += pool->id + (uint64_t)pool->last_worker_number + pool->completed_by_leavers;
  if (pool_state(pool) == POOL_RUNNING) {
    pool->lingering = true;
    shutdown_begin(pool);
  }
  if (pool->config.daemon) {
    survey_daemon(pool, survey);
    return;
  }
  survey->lingering += pool->lingering;
  survey->working += pool_state(pool) >= POOL_TIDYING;
  LIST_EACH(link, &pool->workers) survey_worker(worker_of(link), survey);
}

static void stop_lingering(Pool *pool, Survey *survey) {
  (void)survey;
  pool->lingering = false;
}

static void break_waits(Pool *pool, Survey *survey) {
  (void)survey;
  watchdog_break_waits(pool);
}

static void stop_pools(PoolGroup *group, bool all) {
  for (Pool *pool = NULL; (pool = next_pool(group, pool));)
    if ((all || pool->config.daemon) && pool_state(pool) < POOL_STOP) pool_shutdown_now(pool, NULL);
}

static void nap(PoolGroup *group, Nanos length) {
  mutex_lock(&group->lock, LOCK_LEAF);
  if (!list_is_empty(&group->pools))
    waiters_wait(&group->waiters, &group->lock, (Wait){clock_after(length), false});
  mutex_unlock(&group->lock);
}

/*
 * All pools are shut down at once, but linger until every one is at rest, so that a task which
 * hands work to another pool is not rejected merely because the script has ended.
 */
void group_close(PoolGroup *group, bool abruptly, const Reminder *reminder) {
  Nanos give_up = clock_after(DAEMON_PATIENCE);
  Survey last = {.working = 1};
  for (Nanos length = FIRST_NAP;; length = nanos_min(2 * length, LONGEST_NAP)) {
    Survey now = {0};
    stop_pools(group, abruptly);
    each_pool(group, survey_pool, &now);
    now.working += now.responsive_daemons > 0 && !clock_passed(give_up);
    if (now.pools == now.daemons && !now.working) break;
    if (!now.working && !last.working && now.progress == last.progress) {
      if (now.lingering)
        each_pool(group, stop_lingering, &now);
      else if (now.blocked)
        each_pool(group, break_waits, &now);
      now.working = 1;
    }
    last = now;
    if (reminder && clock_passed(reminder->due)) {
      reminder->call(group, reminder->argument);
      reminder = NULL;
    }
    nap(group, length);
  }
  group_reap(atomic_exchange(&group->leaver, &nobody_joins));
}
