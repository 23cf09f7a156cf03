#include "lab/workload.h"

#include "base/map.h"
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

static Column field_column(lua_State *L, int table, const char *key) {
  Column column = {NULL, 0};
  lua_getfield(L, table, key);
  column.bytes = lua_tolstring(L, -1, &column.size);
  lua_pop(L, 1);
  return column;
}

/* From the table on top. */
static void init_stream(DemandStream *stream, lua_State *L, uint64_t *seed) {
  static const char *const ARRIVALS[] = {"poisson", "constant", "function", "recorded", NULL};
  static const char *const SERVICES[] = {"constant", "exponential", "lognormal",
                                         "function", "recorded",    NULL};
  int given = lua_gettop(L);
  *stream = (DemandStream){.arrivals = (ArrivalKind)field_option(L, given, "arrivals", ARRIVALS),
                           .service = (ServiceKind)field_option(L, given, "service", SERVICES),
                           .rate = field_number(L, given, "rate"),
                           .period = field_number(L, given, "period"),
                           .burst_length = field_number(L, given, "burstLength"),
                           .burst_rate = field_number(L, given, "burstRate"),
                           .mean = field_number(L, given, "mean"),
                           .sigma = field_number(L, given, "sigma"),
                           .arrival_times = field_column(L, given, "arrivalTimes"),
                           .service_times = field_column(L, given, "serviceTimes"),
                           .all_marks = field_column(L, given, "marks"),
                           .speed = field_number(L, given, "speed"),
                           .lap = field_number(L, given, "lap"),
                           .keys = (uint64_t)field_number(L, given, "keys"),
                           .asks_key = field_is_set(L, given, "nextKey")};
  stream->marks = (Marks){
      0, field_is_set(L, given, "priority") ? field_number(L, given, "priority") : NAN,
      (uint32_t)field_number(L, given, "limiter"), (uint32_t)field_number(L, given, "classIndex")};
  stream->arrival_random = random_bits(seed);
  stream->service_random = random_bits(seed);
  stream->key_random = digest_mix(stream->arrival_random, stream->service_random);
}

void workload_init(Workload *workload, lua_State *L, int plan) {
  lua_getfield(L, plan, "seed");
  uint64_t seed = (uint64_t)lua_tointeger(L, -1);
  workload->duration = field_number(L, plan, "duration");
  workload->count = workload->stream_count = 0;
  lua_getfield(L, plan, "streams");
  for (; workload->stream_count < MOST_STREAMS && lua_rawgeti(L, -1, workload->stream_count + 1);
       lua_pop(L, 1))
    init_stream(&workload->streams[workload->stream_count++], L, &seed);
  lua_pop(L, workload->stream_count < MOST_STREAMS ? 3 : 2);
}

/* The time by which this many arrivals are expected. */
static double time_of(const DemandStream *stream, double expected) {
  if (stream->period == 0) return expected / stream->rate;
  double calm = stream->period - stream->burst_length, in_calm = calm * stream->rate;
  double in_period = in_calm + stream->burst_length * stream->burst_rate;
  double periods = floor(expected / in_period), rest = fmax(expected - periods * in_period, 0);
  double offset =
      rest < in_calm ? rest / stream->rate : calm + (rest - in_calm) / stream->burst_rate;
  return periods * stream->period + offset;
}

/* The row that is next, which past the end of a recording that is not repeated is no row. */
static uint64_t next_row(const DemandStream *stream) {
  uint64_t rows = stream->arrival_times.size / sizeof(double);
  return stream->lap > 0 ? (uint64_t)stream->count % rows : (uint64_t)stream->count;
}

/* Leaves `value` as it is if there is no such row. */
static void read_row(const DemandStream *stream, Column column, void *value, size_t size) {
  if (column.size && next_row(stream) < column.size / size)
    memcpy(value, column.bytes + (size_t)next_row(stream) * size, size);
}

static double recorded_arrival(const DemandStream *stream) {
  double time = INFINITY;
  uint64_t laps = (uint64_t)stream->count / (stream->arrival_times.size / sizeof time);
  read_row(stream, stream->arrival_times, &time, sizeof time);
  return (time + (double)laps * stream->lap) / stream->speed;
}

/* Where a stream's functions are. */
typedef struct {
  lua_State *L;
  int plan, number;
} StreamSource;

/* Pushes the name of the scenario's table for the stream, and above it the function's result. */
static void ask_stream(const DemandStream *stream, StreamSource source, const char *function) {
  lua_State *L = source.L;
  lua_getfield(L, source.plan, "streams");
  lua_rawgeti(L, -1, source.number);
  lua_getfield(L, -1, "field");
  lua_replace(L, -3);
  lua_getfield(L, -1, function);
  lua_replace(L, -2);
  lua_pushnumber(L, stream->time);
  lua_pushinteger(L, stream->count + 1);
  lua_call(L, 2, 1);
}

static void refuse_answer(lua_State *L, const char *field, const char *allowed) {
  const char *table = lua_tostring(L, -2);
  lua_pushfstring(L, "%s.%s must return %s, got %s", table, field, allowed,
                  luaL_tolstring(L, -1, NULL));
  lua_error(L);
}

static double pop_seconds(lua_State *L, const char *field, double most, const char *allowed) {
  double seconds = lua_tonumber(L, -1);
  if (lua_type(L, -1) != LUA_TNUMBER || !(seconds >= 0 && seconds <= most))
    refuse_answer(L, field, allowed);
  lua_pop(L, 2);
  return seconds;
}

static double asked_arrival(DemandStream *stream, StreamSource source) {
  lua_State *L = source.L;
  ask_stream(stream, source, "nextGap");
  double time = stream->time + pop_seconds(L, "arrivals", INFINITY, "seconds, 0 or more");
  stream->at_once = time > stream->time ? 0 : stream->at_once + 1;
  if (stream->at_once > MOST_AT_ONCE) {
    lua_pushfstring(L, "load.arrivals gave more than %d tasks at one instant", MOST_AT_ONCE);
    lua_error(L);
  }
  return time;
}

static double next_arrival(DemandStream *stream, StreamSource source) {
  switch (stream->arrivals) {
  case ARRIVE_POISSON:
    return time_of(stream, stream->expected += exponential(&stream->arrival_random));
  case ARRIVE_CONSTANT: return time_of(stream, (double)stream->count);
  case ARRIVE_FUNCTION: return asked_arrival(stream, source);
  default: return recorded_arrival(stream);
  }
}

static double next_service(DemandStream *stream, StreamSource source) {
  double mean = stream->mean, sigma = stream->sigma;
  switch (stream->service) {
  case SERVE_CONSTANT: return mean;
  case SERVE_EXPONENTIAL: return mean * exponential(&stream->service_random);
  case SERVE_LOGNORMAL: return mean * exp(sigma * (normal(&stream->service_random) - sigma / 2));
  case SERVE_FUNCTION:
    ask_stream(stream, source, "nextService");
    return pop_seconds(source.L, "service", LONGEST_SERVICE, "seconds from 0 to 1000000");
  default: read_row(stream, stream->service_times, &mean, sizeof mean); return mean;
  }
}

/* A number is the same key whether it has been drawn or returned. */
static uint64_t number_key_of(double number) {
  number += 0.0; /* for -0 */
  return digest_bytes(LUA_TNUMBER, &number, sizeof number) | 1;
}

static uint64_t asked_key(const DemandStream *stream, StreamSource source) {
  lua_State *L = source.L;
  ask_stream(stream, source, "nextKey");
  int type = lua_type(L, -1);
  if (type != LUA_TNIL && type != LUA_TNUMBER && type != LUA_TSTRING)
    refuse_answer(L, "keys", "a string, a number or nil");
  uint64_t key = type == LUA_TNUMBER   ? number_key_of(lua_tonumber(L, -1))
                 : type == LUA_TSTRING ? digest_bytes(0, lua_tostring(L, -1), lua_rawlen(L, -1)) | 1
                                       : 0;
  lua_pop(L, 2);
  return key;
}

static void draw_demand(DemandStream *stream, StreamSource source, double duration) {
  Demand *next = &stream->next;
  stream->is_drawn = true;
  stream->time = next_arrival(stream, source);
  if (stream->time >= duration) return;
  next->arrival = nanos_from_seconds(stream->time);
  next->service = nanos_from_seconds(next_service(stream, source));
  next->marks = stream->marks;
  read_row(stream, stream->all_marks, &next->marks, sizeof next->marks);
  if (stream->keys)
    next->marks.key = number_key_of((double)(random_bits(&stream->key_random) % stream->keys + 1));
  if (stream->asks_key) next->marks.key = asked_key(stream, source);
  stream->count++;
}

bool workload_next(Workload *workload, lua_State *L, int plan, Demand *demand) {
  DemandStream *first = NULL;
  for (int i = 0; i < workload->stream_count; i++) {
    DemandStream *stream = &workload->streams[i];
    if (!stream->is_drawn) draw_demand(stream, (StreamSource){L, plan, i + 1}, workload->duration);
    if (stream->time < (first ? first->time : workload->duration)) first = stream;
  }
  if (!first) return false;
  first->is_drawn = false;
  *demand = first->next;
  demand->number = ++workload->count;
  return true;
}
