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

typedef struct {
  ArrivalKind arrivals;
  ServiceKind service;
  double duration, rate;
  double period, burst_length, burst_rate; /* each period ends with its burst; 0 for none */
  double mean, sigma;
  uint64_t arrival_random, service_random; /* apart, so that changing one leaves the other */
  double expected; /* the clock in units of expected arrivals, on which the rate is always 1 */
  double time;
  double total_service;
  int64_t count;
  int at_once; /* arrivals since `time` last moved */
} Workload;

/* `plan` is the stack index of a table that executors.lab.scenario made. Both may raise. */
INTERNAL void workload_init(Workload *workload, lua_State *L, int plan);
INTERNAL bool workload_next(Workload *workload, lua_State *L, int plan, ModelTask *task);

#endif
