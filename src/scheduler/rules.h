/*
 * The JDK's rules for admitting a task and for retiring a worker, as pure functions, so that the
 * pool and the lab's simulator cannot disagree.
 */
#ifndef SCHEDULER_RULES_H
#define SCHEDULER_RULES_H

#include "platform/clock.h"

#include <stdbool.h>
#include <stddef.h>

#define WORKERS_UNLIMITED ((1 << 29) - 1)
#define CAPACITY_UNLIMITED SIZE_MAX

typedef struct {
  int core, max;
  size_t capacity; /* 0 for a synchronous queue */
  Nanos keep_alive;
  bool core_times_out;
  bool grows_first; /* a task that finds no idle worker starts one before it queues */
} Sizing;

typedef struct {
  int workers, idle;
  size_t queued;
  size_t held; /* further tasks that count as queued, but may not start yet */
} Load;

typedef enum {
  ADMIT_START, /* start a worker, which runs this task ahead of the queue */
  ADMIT_QUEUE, /* queue it; the worker that fell idle last takes it at once, if there is one */
  ADMIT_REJECT
} Admission;

/* Returns what is wrong with the sizing, or NULL. */
static inline const char *rules_check(const Sizing *sizing) {
  if (sizing->core < 0) return "corePoolSize must not be negative";
  if (sizing->max < 1) return "maximumPoolSize must be at least 1";
  if (sizing->core > sizing->max) return "corePoolSize must not exceed maximumPoolSize";
  if (sizing->core_times_out && sizing->keep_alive == 0)
    return "allowCoreThreadTimeOut needs a keepAliveTime above zero";
  return NULL;
}

/* A task that an idle worker is about to take needs no room in the queue. */
static inline size_t rules_backlog(Load load) {
  return load.held + (load.queued > (size_t)load.idle ? load.queued - (size_t)load.idle : 0);
}

static inline bool rules_has_room(const Sizing *sizing, Load load) {
  return load.queued < (size_t)load.idle || rules_backlog(load) < sizing->capacity;
}

static inline Admission rules_admit(const Sizing *sizing, Load load) {
  if (load.workers < sizing->core || load.workers == 0) return ADMIT_START;
  if (sizing->grows_first && load.workers < sizing->max && load.queued >= (size_t)load.idle)
    return ADMIT_START;
  if (rules_has_room(sizing, load)) return ADMIT_QUEUE;
  return load.workers < sizing->max ? ADMIT_START : ADMIT_REJECT;
}

/* How long a worker that falls idle now waits before it has timed out. */
static inline Nanos rules_idle_limit(const Sizing *sizing, int workers) {
  return sizing->core_times_out || workers > sizing->core ? sizing->keep_alive : NEVER;
}

/* How many stuck workers a pool replaces at one time. */
static inline int rules_most_replaced(const Sizing *sizing) {
  enum { LEAST_REPLACED = 8 };
  int size = sizing->max < WORKERS_UNLIMITED ? sizing->max : sizing->core;
  return size > LEAST_REPLACED ? size : LEAST_REPLACED;
}

/* Whether a worker without a task leaves. The last one stays while anything is queued. */
static inline bool rules_retire(const Sizing *sizing, Load load, bool timed_out) {
  if (load.workers == 1 && load.queued + load.held > 0) return false;
  if (load.workers > sizing->max) return true;
  return timed_out && (sizing->core_times_out || load.workers > sizing->core);
}

#endif
