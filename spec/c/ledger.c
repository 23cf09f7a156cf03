#include "ledger.h"

#include "executors.h"

#include <errno.h>
#include <pthread.h>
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
  lua_State *L = lua_newstate(allocate_for_lua, NULL);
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
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __real_pthread_join(pthread_t, void **);
int __real_pthread_detach(pthread_t);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *argument) {
  if (fails(&ledger_threads)) return EAGAIN;
  int error = __real_pthread_create(thread, attributes, body, argument);
  add(&ledger_threads.live, error == 0);
  return error;
}

int __wrap_pthread_join(pthread_t thread, void **result) {
  int error = __real_pthread_join(thread, result);
  add(&ledger_threads.live, -(error == 0));
  return error;
}

int __wrap_pthread_detach(pthread_t thread) {
  add(&ledger_threads.live, -1);
  return __real_pthread_detach(thread);
}
/* NOLINTEND(bugprone-reserved-identifier) */
