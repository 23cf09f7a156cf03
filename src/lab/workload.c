#include "lab/workload.h"

#include "lab/fields.h"

#include <math.h>
#include <string.h>

#define TAU 6.283185307179586
#define LONGEST_SERVICE 1e6
/* A function that keeps returning 0 would otherwise never reach the end of the run. */
#define MOST_AT_ONCE 1000000

/* SplitMix64. */
static uint64_t random_bits(uint64_t *state) {
  uint64_t bits = *state += 0x9E3779B97F4A7C15u;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9u;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBu;
  return bits ^ (bits >> 31);
}

/* Never 0 or 1. */
static double uniform(uint64_t *state) {
  return ((double)(random_bits(state) >> 12) + 0.5) * 0x1p-52;
}

static double exponential(uint64_t *state) { return -log(uniform(state)); }

static double normal(uint64_t *state) {
  double radius = sqrt(2 * exponential(state));
  return radius * cos(TAU * uniform(state));
}

void workload_init(Workload *workload, lua_State *L, int plan) {
  static const char *const ARRIVALS[] = {"poisson", "constant", "function", "recorded", NULL};
  static const char *const SERVICES[] = {"constant", "exponential", "lognormal",
                                         "function", "recorded",    NULL};
  *workload = (Workload){.arrivals = (ArrivalKind)field_option(L, plan, "arrivals", ARRIVALS),
                         .service = (ServiceKind)field_option(L, plan, "service", SERVICES),
                         .duration = field_number(L, plan, "duration"),
                         .rate = field_number(L, plan, "rate"),
                         .period = field_number(L, plan, "period"),
                         .burst_length = field_number(L, plan, "burstLength"),
                         .burst_rate = field_number(L, plan, "burstRate"),
                         .mean = field_number(L, plan, "mean"),
                         .sigma = field_number(L, plan, "sigma")};
  lua_getfield(L, plan, "seed");
  uint64_t seed = (uint64_t)lua_tointeger(L, -1);
  lua_pop(L, 1);
  workload->arrival_random = random_bits(&seed);
  workload->service_random = random_bits(&seed);
}

/* The time by which this many arrivals are expected. */
static double time_of(const Workload *workload, double expected) {
  if (workload->period == 0) return expected / workload->rate;
  double calm = workload->period - workload->burst_length, in_calm = calm * workload->rate;
  double in_period = in_calm + workload->burst_length * workload->burst_rate;
  double periods = floor(expected / in_period), rest = fmax(expected - periods * in_period, 0);
  double offset =
      rest < in_calm ? rest / workload->rate : calm + (rest - in_calm) / workload->burst_rate;
  return periods * workload->period + offset;
}

/* Past the last row it gives infinity. */
static double recorded(const Workload *workload, lua_State *L, int plan, const char *column) {
  size_t size = 0;
  double value = INFINITY;
  lua_getfield(L, plan, column);
  const char *bytes = lua_tolstring(L, -1, &size);
  if ((uint64_t)workload->count < size / sizeof value)
    memcpy(&value, bytes + (size_t)workload->count * sizeof value, sizeof value);
  lua_pop(L, 1);
  return value;
}

/* Leaves the function's result on the stack. */
static void ask_workload(const Workload *workload, lua_State *L, int plan, const char *function) {
  lua_getfield(L, plan, function);
  lua_pushnumber(L, workload->time);
  lua_pushinteger(L, workload->count + 1);
  lua_call(L, 2, 1);
}

static double pop_seconds(lua_State *L, const char *field, double most, const char *allowed) {
  double seconds = lua_tonumber(L, -1);
  if (lua_type(L, -1) != LUA_TNUMBER || !(seconds >= 0 && seconds <= most)) {
    lua_pushfstring(L, "%s must return %s, got %s", field, allowed, luaL_tolstring(L, -1, NULL));
    lua_error(L);
  }
  lua_pop(L, 1);
  return seconds;
}

static double asked_arrival(Workload *workload, lua_State *L, int plan) {
  ask_workload(workload, L, plan, "nextGap");
  double time = workload->time + pop_seconds(L, "load.arrivals", INFINITY, "seconds, 0 or more");
  workload->at_once = time > workload->time ? 0 : workload->at_once + 1;
  if (workload->at_once > MOST_AT_ONCE) {
    lua_pushfstring(L, "load.arrivals gave more than %d tasks at one instant", MOST_AT_ONCE);
    lua_error(L);
  }
  return time;
}

static double next_arrival(Workload *workload, lua_State *L, int plan) {
  switch (workload->arrivals) {
  case ARRIVE_POISSON:
    return time_of(workload, workload->expected += exponential(&workload->arrival_random));
  case ARRIVE_CONSTANT: return time_of(workload, (double)workload->count);
  case ARRIVE_FUNCTION: return asked_arrival(workload, L, plan);
  default: return recorded(workload, L, plan, "arrivalTimes");
  }
}

static double next_service(Workload *workload, lua_State *L, int plan) {
  double mean = workload->mean, sigma = workload->sigma;
  switch (workload->service) {
  case SERVE_CONSTANT: return mean;
  case SERVE_EXPONENTIAL: return mean * exponential(&workload->service_random);
  case SERVE_LOGNORMAL: return mean * exp(sigma * (normal(&workload->service_random) - sigma / 2));
  case SERVE_FUNCTION:
    ask_workload(workload, L, plan, "nextService");
    return pop_seconds(L, "load.service", LONGEST_SERVICE, "seconds from 0 to 1000000");
  default: return recorded(workload, L, plan, "serviceTimes");
  }
}

bool workload_next(Workload *workload, lua_State *L, int plan, ModelTask *task) {
  if (workload->time >= workload->duration) return false;
  workload->time = next_arrival(workload, L, plan);
  if (workload->time >= workload->duration) return false;
  task->arrival = nanos_from_seconds(workload->time);
  task->service = nanos_from_seconds(next_service(workload, L, plan));
  workload->total_service += nanos_to_seconds(task->service);
  task->number = ++workload->count;
  return true;
}
