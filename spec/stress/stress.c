/*
 * stress-test DRIVER SECONDS SEED. In each round one host state makes a random pool, and several
 * threads with states of their own do random things to it (driver.lua), while every thread is
 * delayed at random wherever threads can overtake one another. Then the ledger must balance.
 * The seed fixes what is done, but not how the threads interleave.
 */
#include "../c/ledger.h"
#include "../c/threads.h"
#include "executors.h"
#include "platform/clock.h"

#include <stdio.h>
#include <stdlib.h>

#define DRIVERS 3
#define MOST_TASKS 20000
#define ROUND_TIMEOUT_SECONDS 90

typedef struct {
  atomic_int runs, least, most;
} Entry;

static Entry entries[MOST_TASKS];
static atomic_int entry_count, natives_held;
static atomic_uint delay_odds;
static const char *script;
static long round_seed;

void stress_point(void);

static unsigned roll(void) {
  static THREAD_LOCAL uint64_t seed;
  if (!seed) seed = (uint64_t)clock_now();
  seed = seed * 6364136223846793005U + 1442695040888963407U;
  return (unsigned)(seed >> 33);
}

void stress_point(void) {
  unsigned odds = atomic_load_explicit(&delay_odds, memory_order_relaxed);
  if (odds == 0 || roll() % odds != 0) return;
  if (roll() % 4 == 0)
    clock_sleep(roll() % 200 * MICROSECOND);
  else
    thread_yield();
}

static _Noreturn void fail(const char *what) {
  printf("stress: FAILED in the round with seed %ld: %s\n", round_seed, what);
  fflush(stdout);
  _Exit(1);
}

static Entry *check_entry(lua_State *L) { return &entries[luaL_checkinteger(L, 1)]; }

static int new_entry(lua_State *L) {
  int id = entry_count++;
  if (id >= MOST_TASKS) fail("too many tasks for the ledger");
  entries[id] = (Entry){0, 0, 1};
  lua_pushinteger(L, id);
  return 1;
}

static int count_run(void *entry) {
  if (++((Entry *)entry)->runs > 1) fail("a task ran twice");
  return 0;
}

static int ran(lua_State *L) { return count_run(check_entry(L)); }

/* (id, whether the task must have run or must not have) */
static int expect(lua_State *L) {
  Entry *entry = check_entry(L);
  if (lua_toboolean(L, 2))
    entry->least = 1;
  else
    entry->most = 0;
  return 0;
}

static int report(lua_State *L) { fail(luaL_checkstring(L, 1)); }

static void release_native(void *entry) {
  (void)entry;
  natives_held--;
}

/* (id, pool) -> future, or nothing if it was rejected */
static int submit_native(lua_State *L) {
  executors_pool *pool = executors_to_pool(L, 2);
  executors_task_options options = {.size = sizeof options, .release = release_native};
  executors_future *future;
  natives_held++;
  executors_submit(pool, count_run, check_entry(L), &options, &future);
  executors_pool_release(pool);
  if (future) executors_push_future(L, future);
  executors_future_release(future);
  return future != NULL;
}

static void add_ledger(lua_State *L, void *unused) {
  static const luaL_Reg FUNCTIONS[] = {
      {"newEntry", new_entry},         {"ran", ran}, {"expect", expect}, {"fail", report},
      {"submitNative", submit_native}, {0}};
  (void)unused;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  luaL_getsubtable(L, -1, "ledger");
  luaL_setfuncs(L, FUNCTIONS, 0);
  lua_pop(L, 2);
}

/* Leaves that function of the driver on the stack, with the seed above it. */
static lua_State *open_driver(const char *function, long seed) {
  lua_State *L = ledger_open_state();
  executors_attach(
      L, &(executors_host_options){sizeof(executors_host_options), .open_state = add_ledger});
  add_ledger(L, NULL);
  if (luaL_dofile(L, script) != LUA_OK) fail(lua_tostring(L, -1));
  lua_getfield(L, -1, function);
  lua_pushinteger(L, seed);
  return L;
}

static void call(lua_State *L, int nargs) {
  if (lua_pcall(L, nargs, 1, 0) != LUA_OK) fail(luaL_tolstring(L, -1, NULL));
}

typedef struct {
  TestThread thread;
  executors_pool *pool;
  long number;
} Driver;

static void *drive(void *argument) {
  const Driver *driver = argument;
  lua_State *L = open_driver("drive", round_seed);
  lua_pushinteger(L, driver->number);
  executors_push_pool(L, driver->pool);
  call(L, 3);
  lua_close(L);
  return NULL;
}

static long audit(void) {
  long runs = 0;
  for (int id = 0; id < entry_count; id++) {
    if (entries[id].runs < entries[id].least) fail("a task that was not cancelled never ran");
    if (entries[id].runs > entries[id].most) fail("a task ran that was rejected or drained");
    runs += entries[id].runs;
  }
  if (natives_held != 0) fail("a C task's argument was not released exactly once");
  if (ledger_threads.live != 0) fail("a thread was not joined");
  if (ledger_blocks.live != 0) fail("memory leaked");
  return runs;
}

static void play_round(void) {
  static const unsigned ODDS[] = {0, 500, 50, 8, 50};
  Driver drivers[DRIVERS];
  test_limit_time(ROUND_TIMEOUT_SECONDS);
  entry_count = 0;
  delay_odds = ODDS[round_seed % 5];
  lua_State *L = open_driver("newPool", round_seed);
  call(L, 1);
  executors_pool *pool = executors_to_pool(L, -1);
  for (int i = 0; i < DRIVERS; i++) {
    drivers[i] = (Driver){.pool = pool, .number = i + 1};
    test_thread_start(&drivers[i].thread, drive, &drivers[i]);
  }
  for (int i = 0; i < DRIVERS; i++) test_thread_join(&drivers[i].thread);
  executors_pool_release(pool);
  lua_close(L);
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  script = argv[1];
  Nanos end = clock_after(nanos_from_seconds(strtod(argv[2], NULL)));
  long first_seed = strtol(argv[3], NULL, 10);
  long tasks = 0;
  long runs = 0;
  ledger_install();
  printf("stress: from seed %ld\n", first_seed);
  fflush(stdout);
  for (round_seed = first_seed; round_seed == first_seed || !clock_passed(end); round_seed++) {
    play_round();
    runs += audit();
    tasks += entry_count;
  }
  printf("stress: %ld rounds, %ld tasks: %ld ran once, %ld were cancelled or rejected unrun; "
         "every future settled, nothing leaked\n",
         round_seed - first_seed, tasks, runs, tasks - runs);
  return 0;
}
