/* What the library leaves to its host: signals, debug hooks written in C, and warnings. */
#define _XOPEN_SOURCE 700

#include "api_support.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static const char SPIN[] = "while true do local _ = {} end";

static bool is_blocked(int number) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
  return sigismember(&mask, number);
}

static void check_mask(const char *name, void *unused) {
  (void)name, (void)unused;
  const int hosts[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGALRM, SIGCHLD, SIGWINCH, SIGRTMIN};
  for (size_t i = 0; i < sizeof hosts / sizeof *hosts; i++) CHECK(is_blocked(hosts[i]));
  CHECK(!is_blocked(SIGSEGV) && !is_blocked(SIGPIPE) && !is_blocked(SIGPROF));
}

static volatile sig_atomic_t arrivals;

static void count_arrival(int number) { arrivals += number == SIGUSR1; }

SPEC(a_signal_that_the_host_blocks_waits_for_the_host) {
  lua_State *L = open_host(HOST(.thread_start = check_mask));
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  CHECK(finish(submit_chunk(L, pool, SPIN, TASK(.time_limit = 0.01))) == EXECUTORS_TIME_LIMIT);
  CHECK(!is_blocked(SIGUSR1));
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, SIGUSR1);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_arrival}, NULL);
  pthread_sigmask(SIG_BLOCK, &only, NULL);
  kill(getpid(), SIGUSR1);
  close_host(L, pool);
  sigset_t pending;
  CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGUSR1) && arrivals == 0);
}

SPEC(the_interrupts_handler_may_run_on_an_alternate_stack) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  CHECK(finish(submit_chunk(L, pool, SPIN, TASK(.time_limit = 0.01))) == EXECUTORS_TIME_LIMIT);
  struct sigaction action;
  CHECK(sigaction(SIGURG, NULL, &action) == 0 && action.sa_flags & SA_ONSTACK);
  close_host(L, pool);
}

SPEC(the_hosts_handler_for_ctrl_c_is_left_alone) {
  sigaction(SIGINT, &(struct sigaction){.sa_handler = count_arrival}, NULL);
  lua_State *L = open_host(NULL);
  CHECK(run_chunk(L, "arg = {} assert(E.newFixedThreadPool(1):submit(os.execute, 'true'):get())"));
  struct sigaction action;
  CHECK(sigaction(SIGINT, NULL, &action) == 0 && action.sa_handler == count_arrival);
  close_host(L, NULL);
}

static int fork_and_look(void *unused) {
  (void)unused;
  int status;
  pid_t child = fork();
  if (child == 0) _exit(is_blocked(SIGTERM));
  return waitpid(child, &status, 0) != child || status != 0;
}

SPEC(a_child_that_a_task_forks_blocks_no_signal) {
  lua_State *L = open_host(NULL);
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  OK(finish(submit(pool, fork_and_look, NULL, NULL)));
  close_host(L, pool);
}

SPEC(a_host_that_reaps_children_itself_gets_the_commands_status) {
  sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
  lua_State *L = open_host(NULL);
  CHECK(run_chunk(L, "local ok, _, code = E.newFixedThreadPool(1):submit(os.execute, 'true'):get() "
                     "assert(ok == true and code == 0)"));
  close_host(L, NULL);
}

static atomic_long lines, counts, others;

static void tally(lua_State *L, lua_Debug *event) {
  (void)L;
  ++*(event->event == LUA_HOOKLINE ? &lines : event->event == LUA_HOOKCOUNT ? &counts : &others);
}

static int set_call_hook(lua_State *L) {
  lua_sethook(L, tally, LUA_MASKCALL, 0);
  return 0;
}

static void open_with_hook(lua_State *L, void *count) {
  lua_register(L, "setCallHook", set_call_hook);
  lua_sethook(L, tally, LUA_MASKLINE | (*(int *)count ? LUA_MASKCOUNT : 0), *(int *)count);
}

/* The chunk has 3 lines and about 30,000 instructions. */
static void check_hook_is_there(lua_State *L, executors_pool *pool, int count) {
  lines = counts = others = 0;
  OK(finish(submit_chunk(L, pool, "local a = 1\nlocal b = 2\nreturn", NULL)));
  CHECK(lines == 3);
  OK(finish(submit_chunk(L, pool, "for _ = 1, 30000 do end", NULL)));
  CHECK(others == 0 && (count ? counts - 30000 / count <= 1 && counts >= 30000 / count : !counts));
}

static void stop(lua_State *L, executors_pool *pool, const char *source) {
  CHECK(finish(submit_chunk(L, pool, source, TASK(.time_limit = 0.01))) == EXECUTORS_TIME_LIMIT);
  OK(finish(submit_chunk(L, pool, "", NULL)));
}

static void check_hooks(int signal_number) {
  static const char *const LOOPS[] = {
      SPIN,
      "debug.sethook() while true do local _ = {} end",
      "while true do debug.sethook(nil, {}) end",
      "debug.sethook(type, '', 1 << 30) while true do local _ = {} end",
      "debug.sethook(function() while true do local _ = {} end end, 'l')\nreturn",
      "coroutine.wrap(function() while true do local _ = {} end end)()",
      "os.execute('exec sleep 3600')"};
  const int hook_counts[] = {0, 300, 7000};
  for (int i = 0; i < 6; i++) {
    int count = hook_counts[i / 2];
    OK(executors_configure(OPTIONS(executors_process_options, .interrupt_signal = signal_number)));
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    OK(executors_attach(L, HOST(.arg = &count, .open_state = open_with_hook)));
    executors_pool *pool =
        new_pool(L, POOL(.kind = i % 2 ? EXECUTORS_WORK_STEALING : EXECUTORS_FIXED, .threads = 1));
    OK(finish(submit_chunk(L, pool, "assert(debug.gethook() == 'external hook')", NULL)));
    OK(finish(submit_chunk(L, pool, "setCallHook()", NULL)));
    check_hook_is_there(L, pool, count);
    for (size_t loop = 0; loop < sizeof LOOPS / sizeof *LOOPS; loop++) {
      stop(L, pool, LOOPS[loop]);
      check_hook_is_there(L, pool, count);
    }
    executors_pool_release(pool);
    lua_close(L);
  }
}

SPEC(a_hook_from_open_state_lives_beside_interrupts_by_signal) { check_hooks(0); }
SPEC(a_hook_from_open_state_lives_beside_interrupts_by_count) { check_hooks(EXECUTORS_NO_SIGNAL); }

SPEC(a_hook_from_init_lives_beside_interrupts_by_count) {
  OK(executors_configure(
      OPTIONS(executors_process_options, .interrupt_signal = EXECUTORS_NO_SIGNAL)));
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  OK(executors_attach(L, NULL));
  CHECK(run_chunk(L,
                  "local function init() debug.sethook(function() N = (N or 0) + 1 end, 'l') end "
                  "for _, kind in ipairs { 'newFixedThreadPool', 'newWorkStealingPool' } do "
                  "  local pool <close> = require('executors')[kind](1, "
                  "    { threadFactory = { init = init } }) "
                  "  assert(not pool:submit(function() return select(3, debug.gethook()) ~= 0 "
                  "    end):get()) "
                  "  pool:with { timeLimit = 0.01 }:submit(load 'while true do end'):wait() "
                  "  assert(pool:submit(load 'local n = N \\n\\n return N - n'):get() == 1) "
                  "end"));
  lua_close(L);
}

static void keep_text(const char *text, void *kept) { snprintf(kept, 100, "%s", text); }

SPEC(warnings_go_to_the_error_callback) {
  char kept[100] = "";
  lua_State *L = open_host(HOST(.arg = kept, .error = keep_text));
  executors_pool *pool = new_pool(L, POOL(.threads = 1));
  OK(finish(submit_chunk(L, pool, "warn('unsaid')", NULL)));
  CHECK(!strcmp(kept, ""));
  OK(finish(submit_chunk(L, pool, "warn('@on') warn('a ', 'word')", NULL)));
  CHECK(!strcmp(kept, "Lua warning: a word"));
  OK(finish(submit_chunk(L, pool, "Last = setmetatable({}, { __gc = error })", NULL)));
  close_host(L, pool);
  CHECK(strstr(kept, "__gc"));
}
