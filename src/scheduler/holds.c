#include "scheduler/holds.h"

#include <string.h>

#include "platform/assertion.h"

void holds_init(Holds *holds, Nanos (*now)(const Holds *holds)) {
  *holds = (Holds){.now = now};
  list_init(&holds->all);
  list_init(&holds->released);
  list_init(&holds->passed);
}

void holds_free(Holds *holds) {
  memory_free(holds->keys.buckets);
  holds->keys = (Keys){0};
}

/* ---- Keys ---- */

static Hold **bucket_for_key(Keys *keys, const HoldKey *key) {
  return keys->bucket_count ? &keys->buckets[key->hash & (keys->bucket_count - 1)]
                            : &keys->few[key->hash % FEW_KEY_BUCKETS];
}

static bool are_same_key(const HoldKey *one, const HoldKey *other) {
  return one->hash == other->hash && one->size == other->size &&
         (one->bytes == other->bytes || memcmp(one->bytes, other->bytes, one->size) == 0);
}

Hold *holds_find_key(Holds *holds, const HoldKey *key) {
  Hold *holder = *bucket_for_key(&holds->keys, key);
  while (holder && !are_same_key(holder->key, key)) holder = holder->next_in_bucket;
  return holder;
}

static void link_holder(Keys *keys, Hold *hold) {
  Hold **bucket = bucket_for_key(keys, hold->key);
  hold->next_in_bucket = *bucket;
  *bucket = hold;
}

/*
 * Allocates once each time that the size has changed fourfold. Without memory the table only gets
 * slower.
 */
static void rehash(Keys *keys, size_t bucket_count) {
  Keys resized = {.count = keys->count};
  if (bucket_count > FEW_KEY_BUCKETS) {
    UNDER_LOCK(resized.buckets = memory_zeroed(bucket_count * sizeof(Hold *)));
    if (!resized.buckets) return;
    resized.bucket_count = bucket_count;
  }
  Hold **old = keys->bucket_count ? keys->buckets : keys->few;
  for (size_t i = 0; i < (keys->bucket_count ? keys->bucket_count : FEW_KEY_BUCKETS); i++)
    for (Hold *hold = old[i], *next; hold; hold = next) {
      next = hold->next_in_bucket;
      link_holder(&resized, hold);
    }
  UNDER_LOCK(memory_free(keys->buckets));
  *keys = resized;
}

static void give_key(Keys *keys, Hold *hold) {
  hold->has_key = true;
  list_init(&hold->followers);
  link_holder(keys, hold);
}

static void take_free_key(Keys *keys, Hold *hold) {
  size_t bucket_count = keys->bucket_count ? keys->bucket_count : FEW_KEY_BUCKETS;
  give_key(keys, hold);
  if (++keys->count > bucket_count) rehash(keys, 4 * bucket_count);
}

static Hold *hold_in_turn(Link *link) { return link ? CONTAINER_OF(link, Hold, turn) : NULL; }

/* Returns the follower that has the key now, or NULL. */
static Hold *hand_on_key(Keys *keys, Hold *hold) {
  Hold *heir = hold_in_turn(list_pop(&hold->followers));
  Hold **place = bucket_for_key(keys, hold->key);
  while (*place != hold) place = &(*place)->next_in_bucket;
  *place = hold->next_in_bucket;
  hold->has_key = false;
  if (heir) {
    give_key(keys, heir);
    list_splice(&heir->followers, &hold->followers);
  } else if (--keys->count < keys->bucket_count / 16) {
    rehash(keys, keys->count ? keys->bucket_count / 4 : 0);
  }
  return heir;
}

/* ---- A task's way ---- */

static bool has_place(const Holds *holds, const Limiter *limiter) {
  return limiter->holders < limiter->most &&
         (!limiter->interval || limiter->opens_at <= holds->now(holds));
}

static bool limiter_is_open(const Holds *holds, const Limiter *limiter) {
  return list_is_empty(&limiter->waiting) && has_place(holds, limiter);
}

bool holds_would_wait(Holds *holds, const Hold *hold) {
  if (hold->key && holds_find_key(holds, hold->key)) return true;
  const Limiter *limiter = hold->first;
  while (limiter && limiter_is_open(holds, limiter)) limiter = limiter->outer;
  return limiter != NULL;
}

static void take_place(Hold *hold) {
  hold->next->holders++;
  hold->next = hold->next->outer;
}

static void mark_passed(Holds *holds, Hold *hold) {
  hold->stage = HOLD_PASSED;
  list_append(&holds->passed, &hold->link);
}

void holds_pass(Holds *holds, Hold *hold) {
  ASSERT(hold->stage == HOLD_OUTSIDE);
  if (hold->key) take_free_key(&holds->keys, hold);
  for (hold->next = hold->first; hold->next;) take_place(hold);
  mark_passed(holds, hold);
}

static void set_limiters_timer(Holds *holds, Limiter *limiter) {
  bool waits_for_time = !list_is_empty(&limiter->waiting) && limiter->holders < limiter->most;
  if (limiter->interval)
    timers_set(&holds->limiter_timers, &limiter->timer, waits_for_time ? limiter->opens_at : NEVER);
}

/* For a held task whose `turn` is in no list. */
static void go_forward(Holds *holds, Hold *hold) {
  bool needs_key = hold->key && !hold->has_key;
  Hold *holder = needs_key ? holds_find_key(holds, hold->key) : NULL;
  if (needs_key && !holder) take_free_key(&holds->keys, hold);
  while (!holder && hold->next && limiter_is_open(holds, hold->next)) take_place(hold);
  hold->stage = holder ? HOLD_ON_KEY : hold->next ? HOLD_ON_LIMITER : HOLD_RELEASED;
  list_append(holder       ? &holder->followers
              : hold->next ? &hold->next->waiting
                           : &holds->released,
              &hold->turn);
  if (hold->stage != HOLD_ON_LIMITER) return;
  hold->timer.rank = ++holds->arrivals;
  timers_set(&hold->next->by_priority, &hold->timer, hold->priority);
  set_limiters_timer(holds, hold->next);
}

void holds_set_priority(Hold *hold, int64_t priority) {
  hold->priority = priority;
  if (hold->stage == HOLD_ON_LIMITER) timers_set(&hold->next->by_priority, &hold->timer, priority);
}

static void let_through(Holds *holds, Limiter *limiter) {
  while (!list_is_empty(&limiter->waiting) && has_place(holds, limiter)) {
    Hold *hold = CONTAINER_OF(timers_pop_due(&limiter->by_priority, NEVER), Hold, timer);
    list_remove(&hold->turn);
    take_place(hold);
    go_forward(holds, hold);
  }
  set_limiters_timer(holds, limiter);
}

/* A task that has kept its key for another attempt goes before the key's later tasks. */
void holds_add(Holds *holds, Hold *hold, Nanos until) {
  ASSERT(hold->stage == HOLD_OUTSIDE);
  hold->next = hold->first;
  list_insert_after(hold->has_key ? &holds->all : holds->all.prev, &hold->link);
  if (hold->has_key) holds->last_passed = NULL;
  holds->count++;
  hold->stage = HOLD_ON_TIMER;
  if (until > 0 && until > holds->now(holds))
    timers_set(&holds->task_timers, &hold->timer, until);
  else
    go_forward(holds, hold);
}

static void stop_holding(Holds *holds, Hold *hold) {
  list_forget(&holds->last_passed, &hold->link);
  holds->count--;
}

Hold *holds_take_released(Holds *holds) {
  Hold *hold = hold_in_turn(list_pop(&holds->released));
  if (!hold) return NULL;
  stop_holding(holds, hold);
  mark_passed(holds, hold);
  return hold;
}

static void give_up_place(Holds *holds, Limiter *limiter) {
  ASSERT(limiter->holders > 0);
  limiter->holders--;
  let_through(holds, limiter);
}

/*
 * Waking threads takes time, which would keep a high rate from being reached. So such a rate counts
 * from when a task was allowed to start, unless the task was later than this. A lower rate loses
 * little, and counts from the start itself.
 */
#define MOST_MADE_UP MILLISECOND
#define LONGEST_INTERVAL_MADE_UP (10 * MILLISECOND)

static Nanos next_opening(const Limiter *limiter, Nanos now) {
  bool makes_up = limiter->interval < LONGEST_INTERVAL_MADE_UP && limiter->opens_at > 0 &&
                  now - limiter->opens_at <= MOST_MADE_UP;
  return nanos_add(makes_up ? limiter->opens_at : now, limiter->interval);
}

void holds_note_start(Holds *holds, Hold *hold) {
  ASSERT(hold->stage == HOLD_PASSED && !hold->has_started);
  hold->has_started = true;
  for (Limiter *limiter = hold->first; limiter; limiter = limiter->outer) {
    if (!limiter->interval) continue;
    limiter->opens_at = next_opening(limiter, holds->now(holds));
    give_up_place(holds, limiter);
  }
}

void holds_leave(Holds *holds, Hold *hold, bool keeps_key) {
  if (hold_is_waiting(hold)) stop_holding(holds, hold);
  if (hold->stage == HOLD_PASSED) list_remove(&hold->link);
  if (hold->stage == HOLD_ON_TIMER) timers_clear(&holds->task_timers, &hold->timer);
  if (hold->stage == HOLD_ON_LIMITER) timers_clear(&hold->next->by_priority, &hold->timer);
  if (hold->turn.next) list_remove(&hold->turn);
  if (hold->stage == HOLD_ON_LIMITER) set_limiters_timer(holds, hold->next);
  Limiter *passed = hold->stage == HOLD_OUTSIDE ? hold->next : hold->first;
  for (; passed != hold->next; passed = passed->outer)
    if (!passed->interval || !hold->has_started) give_up_place(holds, passed);
  holds->has_loosened |= hold->stage != HOLD_OUTSIDE;
  hold->stage = HOLD_OUTSIDE;
  hold->has_started = false;
  Hold *heir = hold->has_key && !keeps_key ? hand_on_key(&holds->keys, hold) : NULL;
  if (heir) go_forward(holds, heir);
}

void holds_ring(Holds *holds, Nanos now) {
  for (Timer *timer; (timer = timers_pop_due(&holds->task_timers, now));)
    go_forward(holds, CONTAINER_OF(timer, Hold, timer));
  for (Timer *timer; (timer = timers_pop_due(&holds->limiter_timers, now));)
    let_through(holds, CONTAINER_OF(timer, Limiter, timer));
}

/* ---- Looking ---- */

Hold *holds_first_timed(Holds *holds) {
  Timer *own = holds->task_timers.first, *limiters = holds->limiter_timers.first;
  if (own) return CONTAINER_OF(own, Hold, timer);
  return limiters ? hold_in_turn(CONTAINER_OF(limiters, Limiter, timer)->waiting.next) : NULL;
}

Hold *holds_first_that(Holds *holds, bool (*accepts)(Link *link)) {
  Link *link = list_first_after(&holds->all, &holds->last_passed, accepts);
  return link ? hold_at(link) : NULL;
}

static bool has_place_in(const Hold *hold, const Limiter *limiter) {
  const Limiter *passed = hold->first;
  while (passed != hold->next && passed != limiter) passed = passed->outer;
  return passed != hold->next && !(limiter->interval && hold->has_started);
}

/* A holder has either passed all its limiters, or is waiting for one further out. */
void holds_visit_holders(Holds *holds, const Limiter *limiter, bool (*visit)(Hold *, void *),
                         void *argument) {
  LIST_EACH(link, &holds->passed) {
    if (has_place_in(hold_at(link), limiter) && !visit(hold_at(link), argument)) return;
  }
  for (Limiter *outer = limiter->outer; outer; outer = outer->outer) {
    LIST_EACH(link, &outer->waiting) {
      if (has_place_in(hold_in_turn(link), limiter) && !visit(hold_in_turn(link), argument)) return;
    }
  }
}
