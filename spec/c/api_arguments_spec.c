/* Bad arguments, and option structs from older and newer releases. */
#include "api_support.h"

#include <math.h>
#include <signal.h>

SPEC(every_status_has_a_name_of_its_own) {
  for (int a = EXECUTORS_OK; a <= EXECUTORS_DEADLOCK + 1; a++)
    for (int b = EXECUTORS_OK; b < a; b++)
      CHECK(strcmp(executors_status_name(a), executors_status_name(b)) != 0);
  CHECK(!strcmp(executors_status_name(EXECUTORS_TIME_LIMIT), "timeLimit"));
  CHECK(!strcmp(executors_status_name(-1), "unknown"));
}

SPEC(null_handles_are_refused) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  INVALID(executors_shutdown(NULL), "NULL");
  INVALID(executors_shutdown_now(NULL), "NULL");
  INVALID(executors_await_termination(NULL, 0), "NULL");
  INVALID(executors_reload(NULL), "NULL");
  INVALID(executors_resize(NULL, 1, 1), "NULL");
  INVALID(executors_get_stats(NULL, NULL), "NULL");
  INVALID(executors_submit(NULL, count_run, &probe, TASK(.release = count_release), NULL), "NULL");
  luaL_loadstring(L, "");
  INVALID(executors_submit_lua(L, NULL, 0, NULL, NULL), "NULL");
  INVALID(executors_future_status(NULL), "NULL");
  INVALID(executors_wait(NULL, 0), "NULL");
  INVALID(executors_get(L, NULL, 0, NULL), "NULL");
  INVALID(executors_push_pool(L, NULL), "NULL");
  INVALID(executors_push_future(L, NULL), "NULL");
  INVALID(executors_on_complete(L, NULL, NULL, NULL), "NULL");
  CHECK(!executors_cancel(NULL, 1) && !executors_pool_retain(NULL));
  CHECK(!executors_future_retain(NULL) && probe.releases.value == 1);
  executors_future_release(NULL);
  close_host(L, NULL);
}

SPEC(bad_pool_options_are_named) {
  static const char *const LIBS[] = {"sockets", NULL};
  executors_pool *pool;
  lua_State *L = open_host(NULL);
  INVALID(executors_pool_new(L, NULL, NULL), "pool");
  INVALID(executors_pool_new(L, &(executors_pool_options){0}, &pool), "size");
  INVALID(executors_pool_new(L, POOL(.kind = 7), &pool), "kind");
  INVALID(executors_pool_new(L, POOL(.queue = -1), &pool), "queue");
  INVALID(executors_pool_new(L, POOL(.handler = 5), &pool), "handler");
  INVALID(executors_pool_new(L, POOL(.threads = -1), &pool), "workers");
  INVALID(executors_pool_new(L, POOL(.queue = EXECUTORS_ARRAY), &pool), "capacity");
  INVALID(executors_pool_new(L, POOL(.keep_alive = NAN), &pool), "keepAliveTime");
  INVALID(executors_pool_new(L, POOL(.memory_limit = 1), &pool), "memoryLimit");
  INVALID(executors_pool_new(L, POOL(.libs = LIBS), &pool), "sockets");
  INVALID(executors_pool_new(L, POOL(.max_threads = 9), &pool), "maximumPoolSize");
  INVALID(executors_pool_new(L, POOL(.kind = EXECUTORS_SINGLE, .threads = 2), &pool), "core");
  CHECK(!pool);
  close_host(L, NULL);
}

SPEC(bad_tasks_are_refused_and_released) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_task_options *bad[] = {TASK(.priority = NAN), TASK(.time_limit = NAN),
                                   TASK(.delay = NAN),    TASK(.period = -1),
                                   TASK(.delay = 1),      TASK(.period = 1)};
  for (int i = 0; i < 6; i++) {
    bad[i]->release = count_release;
    CHECK(executors_submit(pool, count_run, &probe, bad[i], NULL) == EXECUTORS_INVALID);
    luaL_loadstring(L, "");
    CHECK(executors_submit_lua(L, pool, 0, bad[i], NULL) == EXECUTORS_INVALID);
  }
  INVALID(executors_submit(pool, NULL, &probe, TASK(.release = count_release), NULL), "NULL");
  OK(executors_shutdown(pool));
  CHECK(executors_submit(pool, count_run, &probe, TASK(.release = count_release), NULL) ==
        EXECUTORS_REJECTED);
  CHECK(probe.releases.value == 8 && probe.runs.value == 0);
  close_host(L, pool);
}

SPEC(bad_stacks_timeouts_and_callbacks_are_refused) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  INVALID(executors_submit_lua(L, pool, 0, NULL, NULL), "stack");
  INVALID(executors_submit_lua(L, pool, -1, NULL, NULL), "stack");
  lua_pushinteger(L, 1);
  INVALID(executors_submit_lua(L, pool, 0, NULL, NULL), "function");
  executors_future *future = submit_chunk(L, pool, "", NULL);
  INVALID(executors_wait(future, NAN), "NaN");
  INVALID(executors_await_termination(pool, NAN), "NaN");
  INVALID(executors_poll(L, NAN, NULL), "NaN");
  INVALID(executors_on_complete(L, future, NULL, NULL), "callback");
  INVALID(executors_get_stats(pool, &(executors_stats){0}), "size");
  OK(finish(future));
  close_host(L, pool);
}

SPEC(the_process_is_configured_only_with_a_usable_signal_and_before_use) {
#ifdef SIGKILL
  INVALID(executors_configure(OPTIONS(executors_process_options, .interrupt_signal = SIGKILL)),
          "signal");
#endif
  INVALID(executors_configure(OPTIONS(executors_process_options, .interrupt_signal = 9999)),
          "signal");
  lua_State *L = open_host(NULL);
  INVALID(executors_configure(NULL), "before");
  close_host(L, NULL);
  OK(executors_configure(NULL));
}

SPEC(an_older_caller_has_no_field_read_or_written_past_its_size) {
  lua_State *L = open_host(NULL);
  executors_pool_options options = {
      .size = offsetof(executors_pool_options, max_threads), .threads = 1, .handler = 99};
  executors_pool *pool = new_pool(L, &options);
  OK(finish(submit_chunk(L, pool, "", NULL)));
  executors_stats stats = {.size = offsetof(executors_stats, queued), .queued = 99};
  OK(executors_get_stats(pool, &stats));
  CHECK(stats.pool_size == 1 && stats.queued == 99);
  close_host(L, pool);
}

SPEC(a_newer_caller_is_refused_only_if_it_sets_a_new_field) {
  Probe probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  struct {
    executors_task_options known;
    long added;
  } options = {{.size = sizeof options, .release = count_release}, 0};
  OK(finish(submit(pool, count_run, &probe, &options.known)));
  options.added = 1;
  INVALID(executors_submit(pool, count_run, &probe, &options.known, NULL), "this release");
  CHECK(counter_get(&probe.releases) == 2);
  struct {
    executors_stats known;
    long added;
  } stats = {{.size = sizeof stats}, 99};
  OK(executors_get_stats(pool, &stats.known));
  CHECK(stats.known.pool_size == 1 && stats.added == 0);
  close_host(L, pool);
}

SPEC(a_submission_without_memory_fails_and_releases_its_argument) {
  Probe busy = {0}, probe = {0};
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  executors_task_options *options = TASK(.name = "named", .release = count_release);
  executors_status status = EXECUTORS_NO_MEMORY;
  int attempts = 0;
  occupy(pool, &busy);
  while (status == EXECUTORS_NO_MEMORY) {
    CHECK(counter_get(&probe.releases) == attempts++);
    ledger_fail(&ledger_blocks, attempts, attempts);
    status = executors_submit(pool, count_run, &probe, options, NULL);
  }
  ledger_fail(&ledger_blocks, 0, 0);
  counter_add(&busy.gate, 1);
  close_host(L, pool);
  CHECK(status == EXECUTORS_OK && attempts > 1 && probe.releases.value == attempts);
}
