#include "futures/roster.h"

#define LEAST_ROSTER 32
/* Futures end on other processors, so each state that a sweep reads is a cache miss. */
#define SWEEP_PREFETCH 8

/*
 * With the lock held, under which it allocates once for each doubling. Moves the unfinished members
 * to a new list, and sets `*done` to the old list with the others. False when out of memory.
 */
static bool sweep_roster(Roster *roster, FutureList **done) {
  FutureList *old = roster->list, *list;
  size_t count = old ? old->count : 0, done_count = 0;
  UNDER_LOCK(list = future_list_new(2 * count + LEAST_ROSTER));
  if (!list) return false;
  for (size_t i = 0; i < count; i++) {
    Future *member = old->items[i];
    if (i + SWEEP_PREFETCH < count) PREFETCH_FOR_WRITING(old->items[i + SWEEP_PREFETCH]);
    if (future_is_done(member))
      old->items[done_count++] = member;
    else
      list->items[list->count++] = member;
  }
  if (old) old->count = done_count;
  roster->list = list;
  roster->limit = 2 * list->count + LEAST_ROSTER;
  *done = old;
  return true;
}

bool roster_add(Roster *roster, Future *future) {
  FutureList *done = NULL;
  mutex_lock(&roster->lock, LOCK_LEAF);
  bool has_room =
      (roster->list && roster->list->count < roster->limit) || sweep_roster(roster, &done);
  if (has_room) roster->list->items[roster->list->count++] = object_retain(future);
  mutex_unlock(&roster->lock);
  object_release(done);
  return has_room;
}

Future *roster_newest(Roster *roster) {
  mutex_lock(&roster->lock, LOCK_LEAF);
  const FutureList *list = roster->list;
  Future *newest = list && list->count > 0 ? object_retain(list->items[list->count - 1]) : NULL;
  mutex_unlock(&roster->lock);
  return newest;
}

FutureList *roster_list_after(Roster *roster, FutureList *first) {
  FutureList *done = NULL, *all = NULL;
  mutex_lock(&roster->lock, LOCK_LEAF);
  if (first && sweep_roster(roster, &done)) /* only now is the count known */
    UNDER_LOCK(all = future_list_new(first->count + roster->list->count));
  for (size_t i = 0; all && i < first->count; i++)
    all->items[all->count++] = object_retain(first->items[i]);
  for (size_t i = 0; all && i < roster->list->count; i++)
    all->items[all->count++] = object_retain(roster->list->items[i]);
  mutex_unlock(&roster->lock);
  object_release(done);
  object_release(first);
  return all;
}

void roster_free(Roster *roster) { object_release(roster->list); }
