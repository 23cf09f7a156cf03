/*
 * A scenario's clients. They send a task for each demand of the workload, time out, give up and try
 * again, and each demand counts once in the results. One producer takes their steps in order, for a
 * simulated pool and for real pools alike. One thread.
 */
#ifndef LAB_TRAFFIC_H
#define LAB_TRAFFIC_H

#include "lab/tally.h"
#include "lab/workload.h"

typedef struct {
  Nanos timeout; /* NEVER for none */
  int attempts;
  double delay, factor, jitter;
  bool cancels; /* a task that has timed out is withdrawn, unless it has started */
} Client;

/* Of demands, each once; but for the last three, which count tasks. */
typedef enum {
  COUNT_SUBMITTED,
  COUNT_COMPLETED,
  COUNT_REFUSED, /* the pool dropped its last task, or the caller had to run that */
  COUNT_TIMED_OUT,
  COUNT_FAILED,
  COUNT_ATTEMPTS,
  COUNT_WASTED, /* it ran, and nobody was waiting any more */
  COUNT_CALLER_RAN,
  COUNT_KINDS
} CountKind;

typedef struct {
  Client client;
  int64_t counts[COUNT_KINDS];
  double total_service;
  Histogram wait, latency; /* only if the plan names its classes */
} DemandClass;

typedef struct {
  Workload workload;
  Tally *tally;
  uint64_t seed;
  DemandClass *classes;
  int class_count;
  bool names_classes;
  Demand *drawn; /* those that have not been sent: the next, or with traffic_draw_all every one */
  size_t drawn_count, taken_count;
  bool has_drawn_all;
  Heap agenda; /* tasks that are to be sent again, or whose deadline is to come */
  Link spares;
  struct TaskBlock *blocks;
} Traffic;

/* For a zeroed Traffic. `plan` is a stack index. The functions that take it may raise. */
INTERNAL void traffic_init(Traffic *traffic, lua_State *L, int plan, Tally *tally);
INTERNAL void traffic_free(Traffic *traffic);

/* So that the scenario's functions take no time later. False if there are more than `most`. */
INTERNAL bool traffic_draw_all(Traffic *traffic, lua_State *L, int plan, size_t most);

/* When the next step is due, or NEVER. The end of a task may change that. */
INTERNAL Nanos traffic_due(Traffic *traffic, lua_State *L, int plan);

typedef enum { TRAFFIC_NOTHING, TRAFFIC_SEND, TRAFFIC_WITHDRAW } TrafficStep;

/* Takes that step, at `now`. Each task that is sent must come to one of the next two calls. */
INTERNAL TrafficStep traffic_step(Traffic *traffic, lua_State *L, Nanos now, ModelTask **task);

/*
 * These may free the task. `has_failed` is for an error, as opposed to a full pool or a withdrawal.
 */
INTERNAL void traffic_note_run(Traffic *traffic, ModelTask *task, Nanos start, Nanos end,
                               bool is_in_caller);
INTERNAL void traffic_note_drop(Traffic *traffic, lua_State *L, ModelTask *task, Nanos now,
                                bool has_failed);

/* Pushes the tally's result with the counts, and with `classes` if the plan names them. */
INTERNAL void traffic_push_result(const Traffic *traffic, lua_State *L);

#endif
