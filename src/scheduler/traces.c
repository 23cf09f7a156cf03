#include "scheduler/traces.h"

#include <string.h>

static void describe_limits(const Limits *limits, TraceOffer *offer) {
  offer->details.key = limits->key ? limits->key_hash | 1 : 0;
  for (const Limiter *limiter = limits->limiter; limiter && offer->limit_count < MOST_TRACED_LIMITS;
       limiter = limiter->outer, offer->limit_count++) {
    offer->details.limits[offer->limit_count].id = limiter->id;
    offer->details.limits[offer->limit_count].most = limiter->most;
    offer->details.limits[offer->limit_count].interval = limiter->interval;
  }
}

void traces_note_offer(const Scheduler *self, Task *task, Nanos due, bool is_rejected) {
  unsigned state = future_lock(&task->future);
  future_unlock(&task->future, state | STATE_IS_TRACED);
  if (self->pool.config.only_times || (state & STATE_IS_TRACED && !is_rejected)) return;
  const TaskOptions *options = task_options(task);
  TraceOffer offer = {.pool_id = self->pool.id,
                      .pool_name = self->pool.config.name,
                      .task_name = options->name ? options->name->bytes : NULL,
                      .task = (uintptr_t)task,
                      .due = !due && task->flags & TASK_SCHEDULED ? task_extras(task)->due : due,
                      .is_rejected = is_rejected,
                      .is_repeat = state & STATE_IS_TRACED};
  if (self->pool.config.order == ORDER_PRIORITY) offer.details.priority = options->priority;
  if (options->limits) describe_limits(options->limits, &offer);
  trace_offer(&offer);
}

static void note_settings(Scheduler *self) {
  const Sizing *sizing = &self->settings.sizing;
  TracePool now = {self->workers.size,
                   sizing->core,
                   sizing->max,
                   sizing->capacity == CAPACITY_UNLIMITED ? -1 : (int64_t)sizing->capacity,
                   sizing->keep_alive,
                   trace_processors,
                   (uint8_t)self->pool.config.order,
                   (uint8_t)self->settings.rejection,
                   sizing->core_times_out,
                   sizing->grows_first};
  if (self->traced.number == trace_number && memcmp(&now, &self->traced.pool, sizeof now) == 0)
    return;
  self->traced.pool = now;
  self->traced.number = trace_number;
  trace_pool(self->pool.id, self->pool.config.name, &now);
}

void traces_note_state(Scheduler *self) {
  if (!trace_is_on()) {
    self->traced.depth = 0; /* a new trace starts from nothing */
    return;
  }
  if (!self->pool.config.only_times) note_settings(self);
  if (self->traced.depth == scheduler_waiting(self)) return;
  self->traced.depth = scheduler_waiting(self);
  trace_queue_depth(self->pool.id, self->pool.config.name, self->traced.depth);
}
