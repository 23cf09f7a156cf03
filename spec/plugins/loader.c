/* Loads and unloads the two copies of plugin.c that PLUGIN_A and PLUGIN_B name. */
#define _GNU_SOURCE

#include "../c/check.h"

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* For the harness, since this program has none of the library. */
void test_limit_time(unsigned seconds) { alarm(seconds); }

typedef struct {
  const char *path;
  void *handle;
} Plugin;

static int call(const Plugin *plugin, const char *name) {
  int (*function)(void);
  *(void **)&function = dlsym(plugin->handle, name);
  CHECK(function != NULL);
  return function();
}

/* Returns what plugin_open does. */
static int load(Plugin *plugin, const char *variable, int signal_number) {
  int (*open)(int);
  plugin->path = getenv(variable);
  CHECK(plugin->path && (plugin->handle = dlopen(plugin->path, RTLD_NOW)));
  *(void **)&open = dlsym(plugin->handle, "plugin_open");
  CHECK(open != NULL);
  return open(signal_number);
}

static bool is_loaded(const Plugin *plugin) {
  void *handle = dlopen(plugin->path, RTLD_NOW | RTLD_NOLOAD);
  if (handle) dlclose(handle);
  return handle != NULL;
}

static void unload(const Plugin *plugin) {
  CHECK(call(plugin, "plugin_close") == 0 && dlclose(plugin->handle) == 0);
}

static int count_descriptors(void) {
  int count = 0;
  DIR *directory = opendir("/proc/self/fd");
  CHECK(directory != NULL);
  while (readdir(directory)) count++;
  closedir(directory);
  return count;
}

static pthread_key_t first_free_key(void) {
  pthread_key_t key;
  CHECK(pthread_key_create(&key, NULL) == 0 && pthread_key_delete(key) == 0);
  return key;
}

static atomic_int arrivals;

static void count_arrival(int number) { arrivals += number == SIGURG; }

static void (*handler_of(int number))(int) {
  struct sigaction action;
  CHECK(sigaction(number, NULL, &action) == 0);
  return action.sa_handler;
}

/* A handler or a fork hook that was left behind would now jump into unmapped code. */
static void signal_and_fork(void) {
  int before = arrivals, status;
  CHECK(raise(SIGURG) == 0 && arrivals == before + 1);
  pid_t child = fork();
  if (child == 0) _exit(0);
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void handle_sigurg(void) {
  CHECK(sigaction(SIGURG, &(struct sigaction){.sa_handler = count_arrival}, NULL) == 0);
}

SPEC(a_plugin_is_unloaded_a_hundred_times_and_leaves_nothing_behind) {
  Plugin plugin;
  int descriptors = count_descriptors();
  pthread_key_t key = first_free_key();
  handle_sigurg();
  for (int i = 0; i < 100; i++) {
    CHECK(load(&plugin, "PLUGIN_A", 0) == 0 && call(&plugin, "plugin_work") == 0);
    CHECK(handler_of(SIGURG) != count_arrival);
    unload(&plugin);
    CHECK(!is_loaded(&plugin) && handler_of(SIGURG) == count_arrival && first_free_key() == key);
    if (i % 25 == 0) signal_and_fork();
  }
  CHECK(count_descriptors() == descriptors);
}

static void *work_often(void *plugin) {
  for (int i = 0; i < 10; i++) CHECK(call(plugin, "plugin_work") == 0);
  return NULL;
}

static void load_both(Plugin *a, Plugin *b, int signal_of_b) {
  pthread_t thread;
  CHECK(load(a, "PLUGIN_A", 0) >= 0 && call(a, "plugin_work") == 0);
  CHECK(load(b, "PLUGIN_B", signal_of_b) == 0);
  CHECK(pthread_create(&thread, NULL, work_often, b) == 0);
  work_often(a);
  CHECK(pthread_join(thread, NULL) == 0);
}

SPEC(side_by_side_two_plugins_unload_newest_first) {
  Plugin a, b;
  handle_sigurg();
  load_both(&a, &b, 0);
  unload(&b);
  CHECK(!is_loaded(&b) && call(&a, "plugin_work") == 0);
  unload(&a);
  CHECK(!is_loaded(&a) && handler_of(SIGURG) == count_arrival);
}

SPEC(side_by_side_a_plugin_whose_handler_another_calls_stays_loaded) {
  Plugin a, b;
  handle_sigurg();
  for (int i = 0; i < 3; i++) {
    load_both(&a, &b, 0);
    unload(&a);
    CHECK(is_loaded(&a) && call(&b, "plugin_work") == 0);
    unload(&b);
    CHECK(!is_loaded(&b));
    signal_and_fork();
  }
}

SPEC(side_by_side_with_a_signal_each_plugins_unload_in_any_order) {
  Plugin a, b;
  load_both(&a, &b, SIGUSR2);
  unload(&a);
  CHECK(!is_loaded(&a) && call(&b, "plugin_work") == 0);
  unload(&b);
  CHECK(!is_loaded(&b) && handler_of(SIGURG) == SIG_DFL && handler_of(SIGUSR2) == SIG_DFL);
}

/* Only for plugins that each carry a Lua, and share the library. .ci/packaging builds those. */
#ifdef SHARED_LIBRARY
SPEC(a_second_lua_is_refused_while_the_shared_library_is_bound_to_the_first) {
  Plugin a, b;
  CHECK(load(&a, "PLUGIN_A", 0) == 0 && load(&b, "PLUGIN_B", 0) == -1 && dlclose(b.handle) == 0);
  CHECK(call(&a, "plugin_work") == 0);
  unload(&a);
  CHECK(load(&b, "PLUGIN_B", 0) == 0 && call(&b, "plugin_work") == 0);
  unload(&b);
}
#endif
