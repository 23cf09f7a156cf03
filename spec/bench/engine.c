/* The workloads of engine.h through this library's C API; and changing priorities. */
#include "engine.h"

#include <executors.h>
#include <lauxlib.h>
#include <stdbool.h>

static executors_pool *pool;

static void check(executors_status status) {
  require(status == EXECUTORS_OK, executors_last_error());
}

static int update_slice(size_t begin, size_t end, int lane, void *unused) {
  (void)lane, (void)unused;
  update_items(begin, end);
  return 0;
}

static void frame(size_t size) {
  check(executors_parallel_for(pool, 0, size, update_slice, NULL, NULL));
}

static int do_nothing(void *unused) {
  (void)unused;
  return 0;
}

static void empty(size_t size) {
  executors_task_options options = {.size = sizeof options};
  check(executors_group_new(pool, NULL, &options.group));
  for (size_t i = 0; i < size; i++) check(executors_submit(pool, do_nothing, NULL, &options, NULL));
  check(executors_group_wait(options.group, EXECUTORS_FOREVER));
  executors_group_release(options.group);
}

static int run_node(void *depth) {
  visit_node(depth);
  return 0;
}

static executors_future **new_futures(size_t count) {
  executors_future **futures = malloc(count * sizeof(executors_future *));
  require(futures != NULL, "not enough memory");
  return futures;
}

static void free_futures(executors_future **futures, size_t count) {
  for (size_t i = 0; i < count; i++) executors_future_release(futures[i]);
  free(futures);
}

/* As in a flow graph, no node runs before the whole is built. */
static void graph(size_t size) {
  executors_future **nodes = new_futures(size), *inputs[2];
  executors_task_options options = {.size = sizeof options, .after = inputs, .after_count = 1};
  executors_promise *start;
  check(executors_group_new(pool, NULL, &options.group));
  check(executors_promise_new(&start, &inputs[0]));
  check(executors_submit(pool, run_node, &depths[0], &options, &nodes[0]));
  executors_future_release(inputs[0]);
  options.after_count = 2;
  for (size_t i = 1; i < size; i++) {
    inputs[0] = nodes[first_input(i)];
    inputs[1] = nodes[second_input(i)];
    check(executors_submit(pool, run_node, &depths[i], &options, &nodes[i]));
  }
  free_futures(nodes, size);
  check(executors_promise_complete(start));
  check(executors_group_wait(options.group, EXECUTORS_FOREVER));
  executors_group_release(options.group);
  executors_promise_release(start);
}

static executors_future **queued;

static int wait_for(void *future) { return executors_wait(future, EXECUTORS_FOREVER); }

static void change_priorities(size_t count) {
  static uint64_t bits = 1;
  for (size_t i = 0; i < count; i++) {
    bits = bits * 6364136223846793005U + 1442695040888963407U;
    require(executors_set_priority(queued[i], (double)(bits >> 40)), "a task was not waiting");
  }
}

/* Prints the milliseconds that it takes to give each of the queued tasks a random priority. */
static void measure_priorities(size_t count) {
  executors_promise *gate;
  executors_future *opened;
  check(executors_promise_new(&gate, &opened));
  check(executors_submit(pool, wait_for, opened, NULL, NULL));
  queued = new_futures(count);
  for (size_t i = 0; i < count; i++)
    check(executors_submit(pool, do_nothing, NULL, NULL, &queued[i]));
  printf("%f\n", 1e3 * median_time(change_priorities, count, 21));
  check(executors_promise_complete(gate));
  check(executors_wait(queued[0], EXECUTORS_FOREVER));
  free_futures(queued, count);
  executors_promise_release(gate);
  executors_future_release(opened);
}

int main(int argc, char **argv) {
  bool ranks = argc == 3 && strcmp(argv[1], "priorities") == 0;
  executors_pool_options options = {
      .size = sizeof options, .threads = 1, .queue = ranks ? EXECUTORS_PRIORITY : EXECUTORS_LINKED};
  lua_State *L = luaL_newstate();
  require(L != NULL, "not enough memory");
  check(executors_pool_new(L, &options, &pool));
  if (ranks)
    measure_priorities(strtoul(argv[2], NULL, 10));
  else
    run_workload((Contestant){frame, empty, graph}, argc, argv);
  executors_pool_release(pool);
  lua_close(L);
  return EXIT_SUCCESS;
}
