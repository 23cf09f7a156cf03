#include "base/monitor.h"

void monitor_init(Monitor *monitor, LockRank rank) {
  *monitor = (Monitor){.rank = rank};
  list_init(&monitor->woken);
}

bool monitor_release(Monitor *monitor, Wakeups *wakeups) {
  wakeups->count = 0;
  for (Link *link; wakeups->count < WAKEUP_BATCH && (link = list_pop(&monitor->woken));)
    wakeups->items[wakeups->count++] = sleeper_signal(((Waiter *)link)->sleeper);
  bool has_more = !list_is_empty(&monitor->woken);
  mutex_unlock(&monitor->mutex);
  return has_more;
}

void wakeups_deliver(const Wakeups *wakeups) {
  for (int i = 0; i < wakeups->count; i++) wakeup_deliver(wakeups->items[i]);
}

void monitor_unlock(Monitor *monitor) {
  for (Wakeups wakeups;; monitor_lock(monitor)) {
    bool has_more = monitor_release(monitor, &wakeups);
    wakeups_deliver(&wakeups);
    if (!has_more) return;
  }
}

void monitor_delist(Monitor *monitor, Waiter *waiter) {
  ASSERT_HELD(&monitor->mutex);
  if (waiter->link.next) list_remove(&waiter->link);
}

static void leave(Waiter *waiter) {
  Monitor *monitor = waiter->source;
  monitor_lock(monitor);
  monitor_delist(monitor, waiter);
  monitor_unlock(monitor);
}

void monitor_enlist(Monitor *monitor, Link *waiters, Waiter *waiter) {
  ASSERT_HELD(&monitor->mutex);
  if (!waiter) return;
  ASSERT(!waiter->leave);
  waiter->leave = leave;
  waiter->source = monitor;
  list_append(waiters, &waiter->link);
}

/* A sleeper that has no thread may not get to try again for long, so it does not count. */
void monitor_wake_one(Monitor *monitor, Link *waiters) {
  for (Waiter *waiter; (waiter = (Waiter *)list_pop(waiters));) {
    monitor_wake(monitor, waiter);
    if (!waiter->sleeper->relay) return;
  }
}

void monitor_wake_all(Monitor *monitor, Link *waiters) {
  ASSERT_HELD(&monitor->mutex);
  list_splice(&monitor->woken, waiters);
}
