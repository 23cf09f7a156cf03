#include "driver/perform.h"

#include "driver/group.h"
#include "driver/runner.h"
#include "scheduler/watchdog.h"

void perform_effects(Pool *pool, Effects *effects, const Starter *starter) {
  ASSERT_UNLOCKED();
  wakeups_deliver(&effects->wakeups);
  for (Link *link; (link = list_pop(&effects->starts));) {
    Worker *worker = CONTAINER_OF(link, Worker, start_link);
    if (!starter->start_worker(worker)) worker_refused(worker);
  }
  if (effects->starts_watchdog && !starter->start_watchdog(pool)) watchdog_refused(pool);
  for (Future *future; (future = future_of(list_pop(&effects->decided)));) {
    future_publish(future);
    object_release(future);
  }
  object_release(effects->unused);
  if (!effects->has_terminated) return;
  pool->config.runner->discard(pool);
  group_remove(member_of(pool));
}
