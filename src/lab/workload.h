/* The tasks of a scenario, in order of arrival. One seed gives one sequence. One thread. */
#ifndef LAB_WORKLOAD_H
#define LAB_WORKLOAD_H

#include "lab/task.h"
#include "lua_compat.h"

typedef enum { ARRIVE_POISSON, ARRIVE_CONSTANT, ARRIVE_FUNCTION, ARRIVE_RECORDED } ArrivalKind;

typedef enum {
  SERVE_CONSTANT,
  SERVE_EXPONENTIAL,
  SERVE_LOGNORMAL,
  SERVE_FUNCTION,
  SERVE_RECORDED
} ServiceKind;

/* Doubles, or Marks, in a string that the plan keeps alive. */
typedef struct {
  const char *bytes;
  size_t size;
} Column;

/* The demands of one class, or of one recording. */
typedef struct {
  ArrivalKind arrivals;
  ServiceKind service;
  double rate;
  double period, burst_length, burst_rate; /* each period ends with its burst; 0 for none */
  double mean, sigma;
  Column arrival_times, service_times, all_marks;
  double speed, lap; /* of a recording, which starts again after `lap` seconds unless that is 0 */
  Marks marks;
  uint64_t keys; /* how many to choose from, or 0 */
  bool asks_key;
  /* Separate, so that drawing from one does not change the others. */
  uint64_t arrival_random, service_random, key_random;
  double expected; /* the clock in units of expected arrivals, on which the rate is always 1 */
  double time;
  int64_t count;
  int at_once; /* arrivals since `time` last moved */
  bool is_drawn;
  Demand next;
} DemandStream;

#define MOST_STREAMS 32

typedef struct {
  double duration;
  int64_t count;
  int stream_count;
  DemandStream streams[MOST_STREAMS];
} Workload;

/* `plan` is the stack index of a table that executors.lab.load made. Both may raise. */
INTERNAL void workload_init(Workload *workload, lua_State *L, int plan);
INTERNAL bool workload_next(Workload *workload, lua_State *L, int plan, Demand *demand);

#endif
