#include "ledger.h"

#include "executors.h"
#include "platform/thread.h"

#include <stdio.h>
#include <stdlib.h>

Resource ledger_blocks, ledger_threads;

/* Relaxed, so that the counting gives ThreadSanitizer no ordering that the library lacks. */
static long add(atomic_long *count, long step) {
  return atomic_fetch_add_explicit(count, step, memory_order_relaxed) + step;
}

static bool fails(Resource *resource) {
  long attempt = add(&resource->attempts, 1);
  return attempt >= resource->first_failure && attempt <= resource->last_failure;
}

void ledger_fail(Resource *resource, long first, long last) {
  resource->attempts = 0;
  resource->first_failure = first;
  resource->last_failure = last;
}

static void *allocate(void *unused, void *block, size_t size) {
  (void)unused;
  if (size == 0) {
    add(&ledger_blocks.live, block ? -1 : 0);
    free(block);
    return NULL;
  }
  bool is_new = !block;
  void *resized = fails(&ledger_blocks) ? NULL : realloc(block, size);
  add(&ledger_blocks.live, resized && is_new);
  return resized;
}

static void *allocate_for_lua(void *unused, void *block, size_t old_size, size_t size) {
  (void)old_size;
  return allocate(unused, block, size);
}

void ledger_install(void) {
  executors_process_options options = {.size = sizeof options, .allocator = allocate};
  if (executors_configure(&options) != EXECUTORS_OK) abort();
}

lua_State *ledger_open_state(void) {
  lua_State *L = compat_new_state(allocate_for_lua, NULL);
  luaL_openlibs(L);
  if (executors_attach(L, NULL) != EXECUTORS_OK) abort();
  return L;
}

bool run_chunk(lua_State *L, const char *source) {
  if (luaL_dostring(L, source) == LUA_OK) return true;
  fprintf(stderr, "%s\n", luaL_tolstring(L, -1, NULL));
  return false;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names */
bool __real_thread_start(size_t stack_size, void *(*body)(void *), void *argument);
void __real_thread_join(Thread thread);
void __real_thread_detach(Thread thread);

bool __wrap_thread_start(size_t stack_size, void *(*body)(void *), void *argument) {
  bool has_started = !fails(&ledger_threads) && __real_thread_start(stack_size, body, argument);
  add(&ledger_threads.live, has_started);
  return has_started;
}

void __wrap_thread_join(Thread thread) {
  __real_thread_join(thread);
  add(&ledger_threads.live, -1);
}

void __wrap_thread_detach(Thread thread) {
  add(&ledger_threads.live, -1);
  __real_thread_detach(thread);
}
/* NOLINTEND(bugprone-reserved-identifier) */
