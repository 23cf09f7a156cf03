/* What is measured in a run, simulated or real, in fixed memory. One thread. */
#ifndef LAB_TALLY_H
#define LAB_TALLY_H

#include "lua_compat.h"
#include "scheduler/rules.h"
#include "tracing/histogram.h"

#define TALLY_BINS 240

typedef struct {
  int workers;   /* the most at once */
  size_t queued; /* likewise */
  int64_t rejected, attempts;
} Bin;

/* Zeroed, and given a duration, it is ready. */
typedef struct {
  Nanos duration;
  Nanos time; /* up to which the pool's load has been counted */
  double worker_time, busy_time;
  Histogram wait, latency, producer_delay;
  Bin bins[TALLY_BINS]; /* equal parts of the duration */
} Tally;

/* The pool had this load from the last call until `time`. */
INTERNAL void tally_load(Tally *tally, Nanos time, Load load);
INTERNAL void tally_rejections(Tally *tally, Nanos time, int64_t count);

/* A task is submitted at `time`, that long after it was due. */
INTERNAL void tally_submission(Tally *tally, Nanos time, Nanos delay);

/* Sets `wait`, `latency` and `percentiles` in the table on top. */
INTERNAL void tally_set_times(lua_State *L, const Histogram *wait, const Histogram *latency);

/* Pushes {utilization, wait, latency, producerDelay, percentiles, timeline}. */
INTERNAL void tally_push(const Tally *tally, lua_State *L);

/* tally(duration): a Tally that Lua fills, for runs of real pools and for traces. */
INTERNAL int tally_new(lua_State *L);
INTERNAL Tally *tally_check(lua_State *L, int index);

#endif
