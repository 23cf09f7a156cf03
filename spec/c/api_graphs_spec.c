/* Graphs from C: tasks that follow others, promises, groups, keys and priorities. */
#include "api_support.h"

#include <math.h>
#include <stdlib.h>

/* Tasks append their letters, one at a time. */
static char story[64];

static int tell(void *letters) {
  strncat(story, letters, sizeof story - strlen(story) - 1);
  return 0;
}

SPEC(c_and_lua_tasks_follow_each_other_across_pools) {
  executors_promise *promise;
  executors_future *start;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 2));
  executors_pool *other = new_pool(L, POOL(.kind = EXECUTORS_WORK_STEALING));
  OK(executors_promise_new(&promise, &start));
  executors_future *a = submit(pool, tell, "a", TASK(AFTER(start)));
  executors_future *b = submit_chunk(L, other, "return select('#', ...)", TASK(AFTER(a)));
  executors_future *c = submit(other, tell, "c", TASK(AFTER(a, b, a)));
  CHECK(executors_wait(c, 0.005) == EXECUTORS_TIMEOUT && !story[0] && stats_of(pool).queued == 0);
  OK(executors_promise_complete(promise));
  OK(finish(c));
  OK(executors_get(L, b, 0, NULL));
  CHECK(!strcmp(story, "ac") && lua_tointeger(L, -1) == 0);
  lua_pop(L, 1);
  OK(finish(submit(pool, tell, "d", TASK(AFTER(a, b)))));
  OK(finish(a) | finish(b) | finish(start));
  executors_promise_release(promise);
  executors_pool_release(other);
  close_host(L, pool);
}

SPEC(a_failure_passes_down_the_graph_unless_a_task_outlasts_it) {
  Probe probe = {0};
  executors_promise *promise;
  executors_future *open;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 2));
  OK(executors_promise_new(&promise, &open));
  executors_future *bad = submit(pool, fail_with_text, "no disk", NULL);
  executors_future *next =
      submit(pool, count_run, &probe, TASK(AFTER(open, bad), .release = count_release));
  executors_future *last =
      submit(pool, count_run, &probe, TASK(AFTER(open, next), .even_after_failure = 1));
  FAILS(finish(submit_chunk(L, pool, "", TASK(AFTER(next)))), EXECUTORS_FAILED, "no disk");
  CHECK(executors_future_status(last) == EXECUTORS_PENDING && probe.runs.value == 0);
  executors_promise_release(promise);
  OK(finish(last));
  CHECK(finish(open) == EXECUTORS_CANCELLED && finish(bad) == EXECUTORS_FAILED);
  FAILS(finish(next), EXECUTORS_FAILED, "no disk");
  close_host(L, pool);
  CHECK(probe.runs.value == 1 && probe.releases.value == 1);
}

SPEC(a_waiting_task_passes_a_full_queue_and_holds_off_termination) {
  Probe probe = {0};
  executors_promise *promise;
  executors_future *start, *refused;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1, .queue = EXECUTORS_SYNCHRONOUS));
  OK(executors_promise_new(&promise, &start));
  occupy(pool, &probe);
  executors_future *kept = submit(pool, tell, "k", TASK(AFTER(start)));
  executors_future *dropped = submit(pool, tell, "d", TASK(AFTER(start, kept)));
  CHECK(executors_cancel(dropped, 0));
  OK(executors_shutdown(pool));
  FAILS(executors_submit(pool, tell, "r", TASK(AFTER(start)), &refused), EXECUTORS_REJECTED,
        "shut down");
  counter_add(&probe.gate, 1);
  CHECK(executors_await_termination(pool, 0.005) == EXECUTORS_TIMEOUT);
  OK(executors_promise_complete(promise));
  OK(executors_await_termination(pool, FOREVER));
  CHECK(!strcmp(story, "k") && finish(dropped) == EXECUTORS_CANCELLED);
  OK(finish(kept) | finish(start));
  executors_promise_release(promise);
  close_host(L, pool);
}

SPEC(all_of_has_the_first_results_or_a_failure) {
  executors_future *all, *inputs[2];
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 2));
  inputs[0] = submit(pool, tell, "", NULL);
  inputs[1] = submit_chunk(L, pool, "return 7", NULL);
  OK(executors_all_of(inputs, 2, &all));
  OK(executors_get(L, all, FOREVER, NULL));
  CHECK(lua_geti(L, 1, 1) == LUA_TNIL && lua_geti(L, 1, 2) && lua_tointeger(L, -1) == 7);
  lua_settop(L, 0);
  OK(finish(all) | finish(inputs[0]));
  inputs[0] = submit(pool, fail_with_text, "torn", NULL);
  OK(executors_all_of(inputs, 2, &all));
  FAILS(finish(all), EXECUTORS_FAILED, "torn");
  CHECK(finish(inputs[0]) == EXECUTORS_FAILED && finish(inputs[1]) == EXECUTORS_OK);
  OK(executors_all_of(NULL, 0, &all));
  OK(finish(all));
  close_host(L, pool);
}

SPEC(promises_cross_between_c_and_lua_and_are_settled_once) {
  executors_promise *promise;
  lua_State *L = open_host(NULL);
  OK(executors_promise_new(&promise, NULL));
  OK(executors_push_promise(L, promise));
  lua_setglobal(L, "Promise");
  lua_newthread(L);
  CHECK(executors_promise_complete_lua(L, promise, 1) == EXECUTORS_TRANSFER);
  lua_pushinteger(L, 1), lua_pushinteger(L, 2);
  OK(executors_promise_complete_lua(L, promise, 2));
  INVALID(executors_promise_fail(promise, "late"), "already");
  executors_promise_release(promise);
  CHECK(run_chunk(L, "assert(select(2, Promise:getFuture():get()) == 2) "
                     "Promise = E.newPromise() return Promise"));
  CHECK(!executors_to_group(L, -1) && (promise = executors_to_promise(L, -1)));
  lua_pop(L, 1);
  OK(executors_promise_fail(promise, "why"));
  executors_promise_release(promise);
  CHECK(run_chunk(L, "assert(Promise:getFuture():exceptionNow().cause == 'why')"));
  OK(executors_promise_new(&promise, NULL));
  executors_future *future = executors_promise_future(promise);
  CHECK(executors_cancel(future, 0) && executors_promise_complete(promise) == EXECUTORS_CANCELLED);
  executors_future_release(future);
  executors_promise_release(promise);
  close_host(L, NULL);
}

SPEC(a_group_from_c_is_a_view_in_lua_and_cancels_both_kinds_of_task) {
  Probe busy = {0}, probe = {0};
  size_t cancelled;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_group *level = new_group(pool, GROUP(.name = "level"));
  executors_group *room = new_group(pool, GROUP(.parent = level));
  OK(executors_push_group(L, room));
  lua_setglobal(L, "Room");
  executors_future *running = submit(pool, run_until_interrupted, &busy, TASK(.group = room));
  counter_await(&busy.runs, 1);
  for (int i = 0; i < 100; i++)
    OK(executors_submit(pool, count_run, &probe, TASK(.group = level, .release = count_release),
                        NULL));
  CHECK(run_chunk(L, "Queued = Room:submit(print) assert(Queued:getName() == 'level')"));
  executors_future *outsider = submit(pool, tell, "o", NULL);
  CHECK(executors_group_wait(level, 0.001) == EXECUTORS_TIMEOUT);
  OK(executors_group_cancel(level, 1, &cancelled));
  OK(executors_group_wait(level, 0));
  CHECK(cancelled == 102 && probe.runs.value == 0 && probe.releases.value == 100);
  CHECK(run_chunk(L, "assert(Queued:isCancelled())") && finish(running) == EXECUTORS_CANCELLED);
  OK(finish(outsider));
  executors_group_release(room);
  executors_group_release(level);
  close_host(L, pool);
}

SPEC(a_view_or_scope_from_lua_governs_c_tasks) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 2));
  expose(L, pool);
  CHECK(run_chunk(L,
                  "TaskSet = Pool:scope() return TaskSet, Pool:with { retry = { attempts = 3 } }"));
  executors_group *scope = executors_to_group(L, 1), *retrying = executors_to_group(L, 2);
  lua_settop(L, 0);
  FAILS(finish(submit(pool, fail_with_text, "again", TASK(.group = retrying))), EXECUTORS_FAILED,
        "again");
  CHECK(stats_of(pool).completed == 3);
  executors_future *endless =
      submit(pool, run_until_interrupted, &probe, TASK(.group = scope, .release = count_release));
  counter_await(&probe.runs, 1);
  executors_future_release(submit(pool, fail_with_text, "first", TASK(.group = scope)));
  CHECK(run_chunk(L, "local ok, err = pcall(function() local _ <close> = TaskSet end) "
                     "assert(not ok and err.message == 'first')"));
  CHECK(probe.releases.value == 1 && finish(endless) == EXECUTORS_CANCELLED);
  INVALID(executors_submit(pool, tell, "", TASK(.group = scope), NULL), "closed");
  executors_group_release(scope);
  executors_group_release(retrying);
  close_host(L, pool);
}

SPEC(a_scope_from_c_reports_its_first_failure_or_its_timeout) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 2));
  executors_group *scope = new_group(pool, GROUP(.scope = 1));
  executors_future *loop =
      submit_chunk(L, pool, "while true do local _ = {} end", TASK(.group = scope));
  executors_future_release(submit_chunk(L, pool, "error('bad mesh')", TASK(.group = scope)));
  FAILS(executors_group_wait(scope, FOREVER), EXECUTORS_FAILED, "bad mesh");
  CHECK(finish(loop) == EXECUTORS_CANCELLED);
  executors_group_release(scope);
  scope = new_group(pool, GROUP(.scope = 1, .timeout = 0.01));
  OK(executors_submit(pool, run_until_interrupted, &probe,
                      TASK(.group = scope, .release = count_release), NULL));
  FAILS(executors_group_wait(scope, FOREVER), EXECUTORS_TIMEOUT, "scope");
  executors_group_release(scope);
  close_host(L, pool);
  CHECK(probe.releases.value == 1);
}

SPEC(a_key_orders_c_tasks_and_equals_the_lua_string) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 4));
  expose(L, pool);
  OK(executors_submit(pool, wait_at_gate, &probe, TASK(.key = "save\0a", .key_length = 6), NULL));
  CHECK(run_chunk(L, "Held = Pool:with { key = 'save\\0a' }:submit(type, 1)"));
  for (const char *letter = "a\0b\0c\0d\0"; *letter; letter += 2)
    OK(executors_submit(pool, tell, (void *)letter, TASK(.key = "save\0a", .key_length = 6), NULL));
  OK(finish(submit(pool, count_run, &probe, TASK(.key = "save"))));
  CHECK(run_chunk(L, "assert(not Held:wait(0.002))") && !story[0]);
  counter_add(&probe.gate, 1);
  close_host(L, pool);
  CHECK(!strcmp(story, "abcd"));
}

SPEC(a_groups_limit_holds_its_tasks_back) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 4));
  executors_group *group = new_group(pool, GROUP(.max_concurrent = 2));
  for (int i = 0; i < 5; i++)
    OK(executors_submit(pool, wait_at_gate, &probe, TASK(.group = group), NULL));
  counter_await(&probe.runs, 2);
  CHECK(stats_of(pool).queued == 3 && probe.runs.value == 2);
  counter_add(&probe.gate, 1);
  OK(executors_group_wait(group, FOREVER));
  CHECK(probe.runs.value == 5);
  executors_group_release(group);
  close_host(L, pool);
}

SPEC(a_priority_moves_a_task_that_is_queued_or_waiting_for_another) {
  Probe probe = {0};
  executors_promise *promise;
  executors_future *start;
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1, .queue = EXECUTORS_PRIORITY));
  OK(executors_promise_new(&promise, &start));
  occupy(pool, &probe);
  executors_future *a = submit(pool, tell, "a", NULL),
                   *b = submit(pool, tell, "b", TASK(.priority = 1));
  executors_future *c = submit(pool, tell, "c", TASK(.priority = 9, AFTER(start)));
  CHECK(executors_set_priority(a, 2) && executors_set_priority(c, -1));
  CHECK(!executors_set_priority(b, NAN) && !executors_set_priority(start, 1));
  OK(executors_promise_complete(promise));
  counter_add(&probe.gate, 1);
  drain(pool);
  CHECK(!strcmp(story, "cba") && !executors_set_priority(a, 0));
  OK(finish(a) | finish(b) | finish(c) | finish(start));
  executors_promise_release(promise);
  close_host(L, pool);
}

/* ---- Random graphs, while other threads help and cancel ---- */

#define NODES 400

typedef struct Node {
  struct Node *inputs[3];
  executors_future *future;
  bool fails, outlasts;
  atomic_int runs, releases;
} Node;

static Node nodes[NODES];
static executors_group *whole;

static unsigned roll(unsigned *seed, unsigned sides) {
  *seed = *seed * 1664525 + 1013904223;
  return (*seed >> 8) % sides;
}

static int run_node(void *argument) {
  Node *node = argument;
  for (int i = 0; i < 3 && node->inputs[i]; i++) {
    executors_status status = executors_future_status(node->inputs[i]->future);
    CHECK(node->outlasts ? status != EXECUTORS_PENDING && status != EXECUTORS_RUNNING
                         : status == EXECUTORS_OK);
  }
  CHECK(++node->runs == 1);
  return node->fails;
}

static void release_node(void *node) { ((Node *)node)->releases++; }

static void *meddle(void *argument) {
  unsigned seed = *(unsigned *)argument;
  for (int i = 0; i < 20; i++) {
    executors_future *future = nodes[roll(&seed, NODES)].future;
    if (roll(&seed, 5) == 0) executors_cancel(future, (int)roll(&seed, 2));
    executors_set_priority(future, roll(&seed, 9));
    OK(executors_help(future, FOREVER));
  }
  OK(executors_group_help(whole, FOREVER));
  return NULL;
}

static void add_node(executors_pool *pool, unsigned index, unsigned *seed,
                     executors_future *start) {
  executors_future *inputs[4] = {start};
  Node *node = &nodes[index];
  size_t count = index ? roll(seed, 4) : 0;
  *node = (Node){.fails = roll(seed, 60) == 0, .outlasts = roll(seed, 3) == 0};
  for (size_t i = 0; i < count; i++)
    inputs[1 + i] = (node->inputs[i] = &nodes[roll(seed, index)])->future;
  bool is_gated = roll(seed, 2);
  OK(executors_submit(pool, run_node, node,
                      TASK(.after = inputs + !is_gated, .after_count = count + is_gated,
                           .group = whole, .even_after_failure = node->outlasts,
                           .release = release_node, .key = roll(seed, 8) ? NULL : "key"),
                      &node->future));
}

SPEC(each_node_of_a_random_graph_runs_at_most_once_and_after_its_inputs) {
  for (unsigned round = 0; round < 60; round++) {
    unsigned seed = round, seeds[2] = {round + 100, round + 200};
    executors_promise *promise;
    executors_future *start;
    TestThread threads[2];
    lua_State *L = open_host(NULL);
    executors_pool *pool =
        new_pool(L, POOL(.kind = round % 3 ? EXECUTORS_FIXED : EXECUTORS_WORK_STEALING,
                         .queue = round % 3 == 1 ? EXECUTORS_PRIORITY : 0, .threads = 2));
    whole = new_group(pool, NULL);
    OK(executors_promise_new(&promise, &start));
    for (unsigned i = 0; i < NODES; i++) add_node(pool, i, &seed, start);
    for (int i = 0; i < 2; i++) test_thread_start(&threads[i], meddle, &seeds[i]);
    OK(executors_promise_complete(promise));
    for (int i = 0; i < 2; i++) test_thread_join(&threads[i]);
    drain(pool);
    CHECK(stats_of(pool).tasks == stats_of(pool).completed);
    for (unsigned i = 0; i < NODES; i++) {
      executors_status status = finish(nodes[i].future);
      CHECK(nodes[i].releases == 1 &&
            (status != EXECUTORS_OK || (nodes[i].runs && !nodes[i].fails)));
    }
    OK(finish(start));
    executors_promise_release(promise);
    executors_group_release(whole);
    close_host(L, pool);
  }
}
