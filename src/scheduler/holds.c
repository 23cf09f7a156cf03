#include "scheduler/holds.h"

static Task *waiting_task(Link *link) { return (Task *)future_of(link); }

static Limiter *first_limiter(const Task *task) { return task_limits(task)->limiter; }

static bool has_place(const Limiter *limiter) {
  return limiter->holders < limiter->most &&
         (!limiter->interval || clock_passed(limiter->opens_at));
}

static bool limiter_is_open(const Limiter *limiter) {
  return list_is_empty(&limiter->waiting) && has_place(limiter);
}

bool holds_would_wait(Scheduler *self, const Task *task) {
  if (task->flags & TASK_SCHEDULED && !clock_passed(task->ready_since)) return true;
  if (task_limits(task)->key && keys_find(&self->holds.keys, task)) return true;
  const Limiter *limiter = first_limiter(task);
  while (limiter && limiter_is_open(limiter)) limiter = limiter->outer;
  return limiter != NULL;
}

static void take_key(Scheduler *self, Task *task) {
  Hold *hold = task_hold(task);
  hold->has_key = true;
  list_init(&hold->followers);
  keys_add(&self->holds.keys, task);
}

static void take_place(Task *task) {
  Hold *hold = task_hold(task);
  hold->next->holders++;
  hold->next = hold->next->outer;
}

void holds_pass(Scheduler *self, Task *task) {
  Hold *hold = task_hold(task);
  ASSERT(hold->stage == HOLD_OUTSIDE);
  if (task_limits(task)->key) take_key(self, task);
  for (hold->next = first_limiter(task); hold->next;) take_place(task);
  hold->stage = HOLD_PASSED;
  list_append(&self->holds.passed, &hold->link);
}

static void set_limiters_timer(Scheduler *self, Limiter *limiter) {
  bool waits_for_time = !list_is_empty(&limiter->waiting) && limiter->holders < limiter->most;
  if (limiter->interval)
    timers_set(&self->holds.limiter_timers, &limiter->timer,
               waits_for_time ? limiter->opens_at : NEVER);
}

/* For a held task whose future's link is free. */
static void go_forward(Scheduler *self, Task *task) {
  Hold *hold = task_hold(task);
  bool needs_key = task_limits(task)->key && !hold->has_key;
  Task *holder = needs_key ? keys_find(&self->holds.keys, task) : NULL;
  if (needs_key && !holder) take_key(self, task);
  while (!holder && hold->next && limiter_is_open(hold->next)) take_place(task);
  hold->stage = holder ? HOLD_ON_KEY : hold->next ? HOLD_ON_LIMITER : HOLD_RELEASED;
  list_append(holder       ? &task_hold(holder)->followers
              : hold->next ? &hold->next->waiting
                           : &self->holds.released,
              &task->future.link);
  if (hold->stage == HOLD_ON_LIMITER) set_limiters_timer(self, hold->next);
}

static void let_through(Scheduler *self, Limiter *limiter) {
  while (!list_is_empty(&limiter->waiting) && has_place(limiter)) {
    Task *task = waiting_task(list_pop(&limiter->waiting));
    take_place(task);
    go_forward(self, task);
  }
  set_limiters_timer(self, limiter);
}

void holds_add(Scheduler *self, Task *task, Nanos until) {
  Hold *hold = task_hold(task);
  ASSERT_POOL_LOCKED(self);
  ASSERT(hold->stage == HOLD_OUTSIDE);
  hold->next = first_limiter(task);
  list_insert_after(hold->has_key ? &self->holds.all : self->holds.all.prev, &hold->link);
  self->holds.count++;
  if (hold->has_key) self->holds.last_exempt = NULL;
  scheduler_note_change(self);
  hold->stage = HOLD_ON_TIMER;
  if (until > 0 && !clock_passed(until))
    timers_set(&self->holds.task_timers, &hold->timer, until);
  else
    go_forward(self, task);
}

static void stop_holding(Scheduler *self, Hold *hold) {
  list_forget(&self->holds.last_exempt, &hold->link);
  self->holds.count--;
}

Task *holds_take_released(Scheduler *self) {
  Task *task = waiting_task(list_pop(&self->holds.released));
  if (!task) return NULL;
  stop_holding(self, task_hold(task));
  task_hold(task)->stage = HOLD_PASSED;
  list_append(&self->holds.passed, &task_hold(task)->link);
  return task;
}

static void give_up_place(Scheduler *self, Limiter *limiter) {
  ASSERT(limiter->holders > 0);
  limiter->holders--;
  let_through(self, limiter);
}

void holds_note_start(Scheduler *self, Task *task) {
  ASSERT(task_hold(task)->stage == HOLD_PASSED && !task_hold(task)->has_started);
  task_hold(task)->has_started = true;
  for (Limiter *limiter = first_limiter(task); limiter; limiter = limiter->outer) {
    if (!limiter->interval) continue;
    limiter->opens_at = clock_after(limiter->interval);
    give_up_place(self, limiter);
  }
}

static void hand_on_key(Scheduler *self, Task *task) {
  Hold *hold = task_hold(task);
  Task *heir = waiting_task(list_pop(&hold->followers));
  hold->has_key = false;
  keys_replace(&self->holds.keys, task, heir);
  if (!heir) return;
  task_hold(heir)->has_key = true;
  list_init(&task_hold(heir)->followers);
  list_splice(&task_hold(heir)->followers, &hold->followers);
  go_forward(self, heir);
}

bool holds_leave(Scheduler *self, Task *task, bool keeps_key) {
  if (!(task->flags & TASK_LIMITED)) return false;
  ASSERT_POOL_LOCKED(self);
  Hold *hold = task_hold(task);
  bool was_held = holds_contain(task);
  if (was_held) stop_holding(self, hold);
  if (hold->stage == HOLD_PASSED) list_remove(&hold->link);
  scheduler_note_change(self);
  if (hold->stage == HOLD_ON_TIMER) timers_clear(&self->holds.task_timers, &hold->timer);
  if (was_held && hold->stage != HOLD_ON_TIMER) list_remove(&task->future.link);
  if (hold->stage == HOLD_ON_LIMITER) set_limiters_timer(self, hold->next);
  Limiter *passed = hold->stage == HOLD_OUTSIDE ? hold->next : first_limiter(task);
  for (; passed != hold->next; passed = passed->outer)
    if (!passed->interval || !hold->has_started) give_up_place(self, passed);
  self->holds.has_loosened |= hold->stage != HOLD_OUTSIDE;
  hold->stage = HOLD_OUTSIDE;
  hold->has_started = false;
  if (hold->has_key && !keeps_key) hand_on_key(self, task);
  return was_held;
}

static bool has_place_in(const Hold *hold, const Limiter *limiter) {
  const Limiter *passed = first_limiter(task_of_hold((Hold *)hold));
  while (passed != hold->next && passed != limiter) passed = passed->outer;
  return passed != hold->next && !(limiter->interval && hold->has_started);
}

/* A holder has either passed all its limiters, or is waiting for one further out. */
void holds_visit_holders(Scheduler *self, const Limiter *limiter, TaskVisitor visit,
                         void *argument) {
  LIST_EACH(link, &self->holds.passed) {
    Task *task = holds_task_at(link);
    if (has_place_in(task_hold(task), limiter) && !visit(task, argument)) return;
  }
  for (Limiter *outer = limiter->outer; outer; outer = outer->outer) {
    LIST_EACH(link, &outer->waiting) {
      Task *task = waiting_task(link);
      if (has_place_in(task_hold(task), limiter) && !visit(task, argument)) return;
    }
  }
}

static bool is_discardable_hold(Link *link) { return !(holds_task_at(link)->flags & TASK_EXEMPT); }

Task *holds_first_discardable(Scheduler *self) {
  Link *link = list_first_after(&self->holds.all, &self->holds.last_exempt, is_discardable_hold);
  return link ? holds_task_at(link) : NULL;
}

void holds_visit(Scheduler *self, TaskVisitor visit, void *argument) {
  LIST_EACH(link, &self->holds.all) {
    if (!visit(holds_task_at(link), argument)) return;
  }
}

void holds_ring(Scheduler *self, Nanos now) {
  if (holds_due(self) <= now) scheduler_note_change(self);
  for (Timer *timer; (timer = timers_pop_due(&self->holds.task_timers, now));)
    go_forward(self, task_of_hold(CONTAINER_OF(timer, Hold, timer)));
  for (Timer *timer; (timer = timers_pop_due(&self->holds.limiter_timers, now));)
    let_through(self, CONTAINER_OF(timer, Limiter, timer));
}

Task *holds_first_timed(Scheduler *self) {
  Timer *own = self->holds.task_timers.first, *limiters = self->holds.limiter_timers.first;
  if (own) return task_of_hold(CONTAINER_OF(own, Hold, timer));
  return limiters ? waiting_task(CONTAINER_OF(limiters, Limiter, timer)->waiting.next) : NULL;
}
