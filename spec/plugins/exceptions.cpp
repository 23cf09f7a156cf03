// With Lua built as C++: an exception that escapes the host's code is reported as just that.
#include <cstdio>
#include <cstdlib>
#include <executors.h>
#include <lua.hpp>
#include <mutex>
#include <stdexcept>
#include <string>

#define CHECK(condition) check(condition, __LINE__)

static void check(bool condition, int line) {
  if (condition) return;
  std::fprintf(stderr, "line %d; the last error is: %s\n", line, executors_last_error());
  std::_Exit(EXIT_FAILURE);
}

static bool tells(const std::string &text) { return text.find("C++ exception") != text.npos; }

static bool has_thrown(executors_status status) {
  return status == EXECUTORS_FAILED && tells(executors_last_error());
}

static executors_status finish(executors_future *future) {
  CHECK(executors_wait(future, EXECUTORS_FOREVER) == EXECUTORS_OK);
  executors_status status = executors_future_status(future);
  executors_future_release(future);
  return status;
}

template <typename Result, typename... Arguments> static Result boom(Arguments...) {
  throw std::runtime_error("boom");
}

static std::mutex log_lock;
static std::string log_text;

static void keep_error(const char *text, void *) {
  std::lock_guard<std::mutex> lock(log_lock);
  log_text += text;
}

static void add_binding(lua_State *L, void *) { lua_register(L, "boom", (boom<int, lua_State *>)); }

static executors_status run_chunk(lua_State *L, executors_pool *pool, const char *source) {
  executors_future *future;
  CHECK(luaL_loadstring(L, source) == LUA_OK);
  CHECK(executors_submit_lua(L, pool, 0, nullptr, &future) == EXECUTORS_OK);
  return finish(future);
}

static executors_pool *new_pool(lua_State *L, executors_pool_kind kind, bool manual,
                                const executors_host_options &callbacks) {
  executors_pool_options options = {};
  executors_pool *pool;
  options.size = sizeof options;
  options.kind = kind;
  options.threads = 1;
  options.manual = manual;
  options.callbacks = &callbacks;
  CHECK(executors_pool_new(L, &options, &pool) == EXECUTORS_OK);
  return pool;
}

static void check_tasks(lua_State *L, executors_pool *pool) {
  static const char *const CHUNKS[] = {
      "boom()",
      "coroutine.wrap(boom)()",
      "table.sort({ 1, 2 }, boom)",
      "error(select(2, coroutine.resume(coroutine.create(boom))))",
      "require('executors').delay(0):get() error(select(2, pcall(boom)))",
      "local _ <close> = setmetatable({}, { __close = function() Closed = true end }) boom()"};
  executors_future *future;
  for (const char *chunk : CHUNKS) CHECK(has_thrown(run_chunk(L, pool, chunk)));
  CHECK(run_chunk(L, pool, "assert(Closed)") == EXECUTORS_OK);
  CHECK(executors_submit(pool, boom<int, void *>, nullptr, nullptr, &future) == EXECUTORS_OK);
  CHECK(executors_help(future, EXECUTORS_FOREVER) == EXECUTORS_OK && has_thrown(finish(future)));
  CHECK(executors_submit(pool, boom<int, void *>, nullptr, nullptr, &future) == EXECUTORS_OK);
  CHECK(has_thrown(finish(future)));
  CHECK(has_thrown(executors_parallel_for(pool, 0, 99, boom<int, size_t, size_t, int, void *>,
                                          nullptr, nullptr)));
  CHECK(executors_submit_to_host(pool, boom<int, lua_State *, void *>, nullptr, nullptr, &future) ==
        EXECUTORS_OK);
  CHECK(executors_on_complete(L, future, boom<void, lua_State *, executors_future *, void *>,
                              nullptr) == EXECUTORS_OK);
  CHECK(has_thrown(executors_poll(L, EXECUTORS_FOREVER, nullptr)) && has_thrown(finish(future)));
  CHECK(lua_gettop(L) == 0);
  executors_pool_release(pool);
}

int main() {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  executors_host_options callbacks = {};
  callbacks.size = sizeof callbacks;
  callbacks.open_state = add_binding;
  callbacks.error = keep_error;
  for (bool manual : {false, true})
    for (executors_pool_kind kind : {EXECUTORS_FIXED, EXECUTORS_WORK_STEALING})
      check_tasks(L, new_pool(L, kind, manual, callbacks));

  callbacks.open_state = boom<void, lua_State *, void *>;
  callbacks.thread_start = boom<void, const char *, void *>;
  executors_pool *pool = new_pool(L, EXECUTORS_FIXED, false, callbacks);
  CHECK(has_thrown(run_chunk(L, pool, "")));
  executors_pool_release(pool);
  lua_close(L);
  CHECK(log_text.find("thread_start: a C++ exception") != log_text.npos);
}
