#include "base/monitor.h"

void monitor_init(Monitor *monitor, LockRank rank) {
  *monitor = (Monitor){.rank = rank};
  list_init(&monitor->woken);
}

bool monitor_release(Monitor *monitor, Wakeups *wakeups) {
  wakeups->count = 0;
  for (Link *link; wakeups->count < WAKEUP_BATCH && (link = list_pop(&monitor->woken));)
    wakeups->items[wakeups->count++] = waiter_signal((Waiter *)link);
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

/* A waiter with no thread of its own may not try again for long, so another waiter is woken too. */
void monitor_wake_one(Monitor *monitor, Link *waiters) {
  for (Waiter *waiter; (waiter = (Waiter *)list_pop(waiters));) {
    monitor_wake(monitor, waiter);
    if (!waiter->sleeper->relay && !waiter->signalled) return;
  }
}

void monitor_wake_all(Monitor *monitor, Link *waiters) {
  ASSERT_HELD(&monitor->mutex);
  list_splice(&monitor->woken, waiters);
}

void event_init(Event *event) {
  monitor_init(&event->monitor, LOCK_LEAF);
  list_init(&event->watchers);
}

void event_watch(Event *event, Waiter *waiter) {
  waiter_leave(waiter);
  waiter->is_signalled = false;
  monitor_lock(&event->monitor);
  monitor_enlist(&event->monitor, &event->watchers, waiter);
  event->is_watched = true;
  monitor_unlock(&event->monitor);
}

void event_wake_watchers(Event *event) {
  monitor_lock(&event->monitor);
  event->is_watched = false;
  monitor_wake_all(&event->monitor, &event->watchers);
  monitor_unlock(&event->monitor);
}

void review_start(Review *review, Event *event, Sleeper *sleeper, Nanos pause) {
  ASSERT(!review->event);
  *review = (Review){event, pause, clock_after(pause), .watcher.sleeper = sleeper};
}

void review_stop(Review *review) {
  if (review->event) waiter_leave(&review->watcher);
  review->event = NULL;
}

Nanos review_due(Review *review) {
  if (!review->event) return NEVER;
  if (review->due == NEVER && review->watcher.is_signalled) review_again(review, review->pause);
  return review->due;
}

bool review_begin(Review *review) {
  if (!clock_passed(review_due(review))) return false;
  review->due = NEVER;
  event_watch(review->event, &review->watcher);
  return true;
}
