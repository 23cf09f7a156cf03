#include "lab/tally.h"

#include "lab/fields.h"

#include <math.h>
#include <string.h>

#define TALLY_TYPE "executors.lab.tally"
/* The latency curve runs from the median to p99.99, with this many points for each further 9. */
#define POINTS_PER_NINE 10
#define NINES 4

/* TALLY_BINS once the duration is over. */
static int bin_of(const Tally *tally, Nanos time) {
  return time >= tally->duration ? TALLY_BINS : (int)(time * TALLY_BINS / tally->duration);
}

void tally_load(Tally *tally, Nanos time, Load load) {
  if (time <= tally->time) return;
  double span = (double)(time - tally->time);
  tally->worker_time += span * load.workers;
  tally->busy_time += span * (load.workers - load.idle);
  int last = bin_of(tally, time - 1);
  for (int i = bin_of(tally, tally->time); i <= last && i < TALLY_BINS; i++) {
    Bin *bin = &tally->bins[i];
    if (load.workers > bin->workers) bin->workers = load.workers;
    if (load.queued + load.held > bin->queued) bin->queued = load.queued + load.held;
  }
  tally->time = time;
}

void tally_rejections(Tally *tally, Nanos time, int64_t count) {
  int bin = bin_of(tally, time);
  if (bin < TALLY_BINS) tally->bins[bin].rejected += count;
}

void tally_submission(Tally *tally, Nanos time, Nanos delay) {
  int bin = bin_of(tally, time);
  if (bin < TALLY_BINS) tally->bins[bin].attempts++;
  histogram_record(&tally->producer_delay, delay);
}

static void set_tally_summary(lua_State *L, const char *key, const Histogram *histogram) {
  Summary summary = histogram_summary(histogram);
  lua_createtable(L, 0, 5);
  field_set_number(L, "mean", summary.mean);
  field_set_number(L, "p50", summary.p50);
  field_set_number(L, "p90", summary.p90);
  field_set_number(L, "p99", summary.p99);
  field_set_number(L, "max", summary.max);
  lua_setfield(L, -2, key);
}

static void append_percentile(lua_State *L, const Histogram *latency, double fraction) {
  lua_createtable(L, 0, 2);
  field_set_number(L, "fraction", fraction);
  field_set_number(L, "latency", histogram_percentile(latency, fraction));
  lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

static void set_percentiles(lua_State *L, const Histogram *latency) {
  lua_newtable(L);
  append_percentile(L, latency, 0.5);
  for (int point = 1; point <= NINES * POINTS_PER_NINE; point++) {
    double fraction = 1 - pow(10, -(double)point / POINTS_PER_NINE);
    if (fraction > 0.5) append_percentile(L, latency, fraction);
  }
  lua_setfield(L, -2, "percentiles");
}

static void set_timeline(lua_State *L, const Tally *tally) {
  lua_createtable(L, TALLY_BINS, 0);
  for (int i = 0; i < TALLY_BINS; i++) {
    lua_createtable(L, 0, 5);
    field_set_number(L, "time", nanos_to_seconds(tally->duration) * i / TALLY_BINS);
    field_set_integer(L, "workers", tally->bins[i].workers);
    field_set_integer(L, "queued", (lua_Integer)tally->bins[i].queued);
    field_set_integer(L, "rejected", tally->bins[i].rejected);
    field_set_integer(L, "attempts", tally->bins[i].attempts);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "timeline");
}

void tally_set_times(lua_State *L, const Histogram *wait, const Histogram *latency) {
  set_tally_summary(L, "wait", wait);
  set_tally_summary(L, "latency", latency);
  set_percentiles(L, latency);
}

void tally_push(const Tally *tally, lua_State *L) {
  lua_newtable(L);
  field_set_number(L, "utilization",
                   tally->worker_time > 0 ? fmin(tally->busy_time / tally->worker_time, 1) : 0);
  tally_set_times(L, &tally->wait, &tally->latency);
  set_tally_summary(L, "producerDelay", &tally->producer_delay);
  set_timeline(L, tally);
}

Tally *tally_check(lua_State *L, int index) { return luaL_checkudata(L, index, TALLY_TYPE); }

static Tally *check_tally(lua_State *L) { return tally_check(L, 1); }
/* tally:load(time, workers, queued). Samples would misjudge busy time, so `busy` brings it. */
static int add_load(lua_State *L) {
  int workers = (int)luaL_checkinteger(L, 3);
  Load load = {.workers = workers, .idle = workers, .queued = (size_t)luaL_checkinteger(L, 4)};
  tally_load(check_tally(L), check_nanos(L, 2), load);
  return 0;
}

/* tally:rejections(time, count) */
static int add_rejections(lua_State *L) {
  tally_rejections(check_tally(L), check_nanos(L, 2), luaL_checkinteger(L, 3));
  return 0;
}

/* tally:submission(time) */
static int add_submission(lua_State *L) {
  tally_submission(check_tally(L), check_nanos(L, 2), 0);
  return 0;
}

/* tally:completion(wait, latency) */
static int add_completion(lua_State *L) {
  histogram_record(&check_tally(L)->wait, check_nanos(L, 2));
  histogram_record(&check_tally(L)->latency, check_nanos(L, 3));
  return 0;
}

/* tally:busy(seconds on a worker) */
static int add_busy_time(lua_State *L) {
  check_tally(L)->busy_time += (double)check_nanos(L, 2);
  return 0;
}

static int result(lua_State *L) {
  tally_push(check_tally(L), L);
  return 1;
}

int tally_new(lua_State *L) {
  static const luaL_Reg METHODS[] = {{"load", add_load},
                                     {"rejections", add_rejections},
                                     {"submission", add_submission},
                                     {"completion", add_completion},
                                     {"busy", add_busy_time},
                                     {"result", result},
                                     {NULL, NULL}};
  Nanos duration = check_nanos(L, 1);
  Tally *tally = memset(lua_newuserdatauv(L, sizeof *tally, 0), 0, sizeof *tally);
  tally->duration = duration;
  field_give_type(L, TALLY_TYPE, METHODS, NULL);
  return 1;
}
