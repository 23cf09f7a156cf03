#include "core/realm.h"

#include "core/dispatch.h"
#include "core/watchdog.h"

#define FIRST_NAP (100 * MICROSECOND)
#define LONGEST_NAP (10 * MILLISECOND)
/* Longer than a daemon task's cleanup may take. */
#define DAEMON_PATIENCE (3 * SECOND)

/* Stands in `leaver` once nobody is left to join. */
static Worker nobody_joins;

static const ObjectType REALM = {KIND_OPAQUE, false, NULL};

/* One look at all the pools. Two alike in a row show that nothing moved in between. */
typedef struct {
  int pools, daemons, responsive_daemons, lingering, working, blocked;
  uint64_t progress;
} Survey;

Realm *realm_new(void) {
  process_prepare();
  Realm *realm = object_new(&REALM, sizeof *realm);
  if (!realm) return NULL;
  list_init(&realm->pools);
  list_init(&realm->waiters);
  return realm;
}

void realm_add(Realm *realm, Pool *pool) {
  object_retain(pool);
  mutex_lock(&realm->lock);
  list_append(&realm->pools, &pool->realm_link);
  mutex_unlock(&realm->lock);
}

void realm_remove(Realm *realm, Pool *pool) {
  mutex_lock(&realm->lock);
  list_remove(&pool->realm_link);
  waiters_wake_all(&realm->waiters);
  mutex_unlock(&realm->lock);
  object_release(pool);
}

Worker *realm_swap_leaver(Realm *realm, Worker *leaver) {
  Worker *earlier = realm->leaver;
  while (earlier != &nobody_joins &&
         !atomic_compare_exchange_weak(&realm->leaver, &earlier, leaver))
    continue;
  return earlier == &nobody_joins ? leaver : earlier;
}

void realm_reap(Worker *leaver) {
  if (!leaver) return;
  if (pthread_equal(leaver->thread, pthread_self()))
    pthread_detach(leaver->thread);
  else
    pthread_join(leaver->thread, NULL);
  memory_free(leaver);
}

void realm_join_leavers(Realm *realm) { realm_reap(realm_swap_leaver(realm, NULL)); }

/* The pool after `previous`, retained; from the start again if `previous` has been removed. */
static Pool *next_pool(Realm *realm, Pool *previous) {
  mutex_lock(&realm->lock);
  Link *link =
      previous && previous->realm_link.next ? previous->realm_link.next : realm->pools.next;
  Pool *pool = link == &realm->pools ? NULL : object_retain(CONTAINER_OF(link, Pool, realm_link));
  mutex_unlock(&realm->lock);
  object_release(previous);
  return pool;
}

void realm_each_pool(Realm *realm, void (*visit)(Pool *pool, void *argument), void *argument) {
  for (Pool *pool = NULL; (pool = next_pool(realm, pool));) visit(pool, argument);
}

/* Visits each pool at least once, with its lock held. */
static void each_pool(Realm *realm, void (*visit)(Pool *, Survey *), Survey *survey) {
  for (Pool *pool = NULL; (pool = next_pool(realm, pool));) {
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

static void stop_pools(Realm *realm, bool all) {
  for (Pool *pool = NULL; (pool = next_pool(realm, pool));)
    if ((all || pool->config.daemon) && pool_state(pool) < POOL_STOP) pool_shutdown_now(pool, NULL);
}

static void nap(Realm *realm, Nanos length) {
  mutex_lock(&realm->lock);
  if (!list_is_empty(&realm->pools))
    waiters_wait(&realm->waiters, &realm->lock, (Wait){clock_after(length), false});
  mutex_unlock(&realm->lock);
}

/*
 * All pools are shut down at once, but linger until every one is at rest, so that a task which
 * hands work to another pool is not rejected merely because the script has ended.
 */
void realm_close(Realm *realm, bool abruptly, const Reminder *reminder) {
  Nanos give_up = clock_after(DAEMON_PATIENCE);
  Survey last = {.working = 1};
  for (Nanos length = FIRST_NAP;; length = nanos_min(2 * length, LONGEST_NAP)) {
    Survey now = {0};
    stop_pools(realm, abruptly);
    each_pool(realm, survey_pool, &now);
    now.working += now.responsive_daemons > 0 && !clock_passed(give_up);
    if (now.pools == now.daemons && !now.working) break;
    if (!now.working && !last.working && now.progress == last.progress) {
      if (now.lingering)
        each_pool(realm, stop_lingering, &now);
      else if (now.blocked)
        each_pool(realm, break_waits, &now);
      now.working = 1;
    }
    last = now;
    if (reminder && clock_passed(reminder->due)) {
      reminder->call(realm, reminder->argument);
      reminder = NULL;
    }
    nap(realm, length);
  }
  realm_reap(atomic_exchange(&realm->leaver, &nobody_joins));
}
