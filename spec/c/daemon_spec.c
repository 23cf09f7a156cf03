/* Hosts that fork to become daemons, and hosts that reap every child. */
#include "check.h"
#include "executors.h"
#include "ledger.h"

#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_MILLISECONDS 60000

/* ThreadSanitizer cannot follow threads that start after a fork. */
#ifndef __SANITIZE_THREAD__

static const char FINISH_A_TASK[] =
    "require('executors').newFixedThreadPool(1):submit(os.time):onComplete(function() end)";

static bool is_readable(int descriptor, int milliseconds) {
  return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, milliseconds) == 1;
}

/* True in the child. In the parent it returns when the child has succeeded. */
static bool is_forked_child(void) {
  int status;
  pid_t child = fork();
  if (child == 0) return true;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  return false;
}

SPEC(the_descriptor_works_in_a_forked_child_and_does_not_wake_the_parent_on_hardware) {
  lua_State *L = ledger_open_state();
  int descriptor, again, instance = epoll_create1(0);
  struct epoll_event event = {EPOLLIN, {.u64 = 0xABCDEF0123456789}}, heard;
  CHECK(executors_pollfd(L, &descriptor) == EXECUTORS_OK);
  CHECK(epoll_ctl(instance, EPOLL_CTL_ADD, descriptor, &event) == 0);
  int ends[2], back[2], status;
  char byte;
  CHECK(pipe(ends) == 0 && pipe(back) == 0);
  pid_t child = fork();
  if (child == 0) {
    CHECK(run_chunk(L, FINISH_A_TASK) && is_readable(descriptor, PATIENCE_MILLISECONDS));
    CHECK(executors_pollfd(L, &again) == EXECUTORS_OK && again == descriptor);
#ifndef EXECUTORS_POSIX
    CHECK(epoll_wait(instance, &heard, 1, 0) == 1 && heard.data.u64 == event.data.u64);
#endif
    CHECK(write(ends[1], "", 1) == 1 && read(back[0], &byte, 1) == 1);
    _exit(0);
  }
  CHECK(read(ends[0], &byte, 1) == 1);
  CHECK(!is_readable(descriptor, 0) && epoll_wait(instance, &heard, 1, 0) == 0);
  CHECK(write(back[1], "", 1) == 1 && wait(&status) == child && status == 0);
  CHECK(run_chunk(L, FINISH_A_TASK) && is_readable(descriptor, PATIENCE_MILLISECONDS));
  lua_close(L);
}

SPEC(a_child_that_has_reused_the_descriptors_number_keeps_its_file_on_hardware) {
  lua_State *L = ledger_open_state();
  int descriptor, again, ends[2];
  CHECK(executors_pollfd(L, &descriptor) == EXECUTORS_OK);
  if (is_forked_child()) {
    CHECK(pipe(ends) == 0 && dup2(ends[0], descriptor) == descriptor && write(ends[1], "", 1) == 1);
    CHECK(executors_pollfd(L, &again) == EXECUTORS_OK && again != descriptor);
    CHECK(is_readable(descriptor, 0) && !is_readable(again, 0));
    _exit(0);
  }
  lua_close(L);
}

static void write_byte(void *descriptor) { CHECK(write(*(int *)descriptor, "", 1) == 1); }

SPEC(wake_is_called_in_a_forked_child_on_hardware) {
  lua_State *L = ledger_open_state();
  int ends[2];
  executors_host_options options = {.size = sizeof options, .arg = &ends[1], .wake = write_byte};
  CHECK(pipe(ends) == 0 && executors_attach(L, &options) == EXECUTORS_OK);
  if (is_forked_child()) {
    CHECK(run_chunk(L, FINISH_A_TASK) && is_readable(ends[0], PATIENCE_MILLISECONDS));
    _exit(0);
  }
  lua_close(L);
}

#endif

static const char COMMANDS[] =
    "return require('executors').newFixedThreadPool(1):submit(function() "
    "  local function check(expected, ok, how, code) "
    "    local got = ('%s %s %s'):format(ok, how, code) "
    "    assert(got == expected, got) "
    "  end "
    "  for _ = 1, 10 do "
    "    check('true exit 0', os.execute 'true') "
    "    check('nil exit 3', os.execute 'exit 3') "
    "    check('nil exit 143', os.execute 'exit 143') "
    "    check('nil signal 15', os.execute 'kill -TERM $$') "
    "    check('nil signal 9', os.execute 'kill -KILL $$') "
    "    local pipe = io.popen 'echo \"$0 $#\"; exit 4' "
    "    assert(pipe:read 'a' == 'sh 0\\n') "
    "    check('nil exit 4', pipe:close()) "
    "    check('true exit 0', io.popen('read line; test $line = hi', 'w'):write('hi\\n'):close()) "
    "  end "
    "end)";

static void run_commands(bool polls_for_children) {
  lua_State *L = ledger_open_state();
  CHECK(luaL_dostring(L, COMMANDS) == LUA_OK);
  executors_future *future = executors_to_future(L, -1);
  while (executors_wait(future, polls_for_children ? 0 : EXECUTORS_FOREVER) == EXECUTORS_TIMEOUT)
    waitpid(-1, NULL, WNOHANG);
  executors_future_release(future);
  lua_setglobal(L, "Commands");
  CHECK(run_chunk(L, "Commands:get()"));
  lua_close(L);
}

SPEC(a_commands_status_is_right_in_a_host_that_reaps_every_child) { run_commands(true); }

SPEC(a_commands_status_is_right_in_a_host_that_ignores_sigchld) {
  signal(SIGCHLD, SIG_IGN);
  run_commands(false);
}
