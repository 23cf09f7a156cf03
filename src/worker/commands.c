#include "worker/commands.h"

#include <errno.h>

#include "driver/group.h"
#include "platform/child.h"
#include "platform/signals.h"
#include "worker/ctrl_c.h"
#include "worker/interrupt.h"

/* ---- Commands ---- */

/* The interrupt's signal ends a sleep. Without a signal, the waiter must wake up to look. */
#define SLEEP_WITH_SIGNAL SECOND
#define SLEEP_WITHOUT_SIGNAL (10 * MILLISECOND)
/* A command whose pipe was read and never closed is usually about to exit when its task ends. */
#define WAIT_FOR_UNCLOSED (5 * MILLISECOND)

struct Command {
  Link link; /* in State.commands, until it is both reaped and given up */
  Child child;
  const Job *starter; /* while that job lasts; else NULL */
  size_t mark;        /* the interrupt_mark at its start */
  bool is_given_up;
  bool was_ended; /* by an interrupt */
};

static void free_command(Command *command) {
  child_abandon(&command->child);
  list_remove(&command->link);
  memory_free(command);
}

static bool was_interrupted(const Command *command, const Job *job) {
  return job && command->starter == job && job->last_delivery > command->mark;
}

/* `job` and `awaited` may be NULL. The time that this takes does not count as the job's grace. */
static void end_commands(State *state, Job *job, const Command *awaited) {
  Child *children = NULL;
  LIST_EACH(link, &state->commands) {
    Command *command = (Command *)link;
    if (command != awaited && (command->was_ended || !was_interrupted(command, job))) continue;
    command->was_ended = true;
    command->child.next_to_end = children;
    children = &command->child;
  }
  if (!children) return;
  bool has_grace = job && job->deliveries;
  Nanos grace = has_grace ? nanos_max(job->grace_end - clock_now(), 0) : 0;
  if (has_grace) interrupt_set_grace(job, 2 * COMMAND_PATIENCE);
  child_tree_end(children, COMMAND_PATIENCE);
  if (has_grace) interrupt_set_grace(job, grace);
}

static void end_jobs_commands(Job *job) { end_commands(job->state, job, NULL); }

Command *command_start(State *state, const char *text, ChildPipe pipe, FILE **stream) {
  Command *command = memory_zeroed(sizeof *command);
  bool host_may_reap = !state->context->group->is_stand_alone;
  int error = command ? child_start(&command->child, text, pipe, stream, host_may_reap) : ENOMEM;
  if (error) {
    memory_free(command);
    errno = error;
    return NULL;
  }
  command->starter = job_in(state->context);
  command->mark = interrupt_mark(state->context);
  list_append(&state->commands, &command->link);
  state->on_delivery = end_jobs_commands;
  return command;
}

/* An error in a finalizer would be swallowed, and the interrupt with it. */
static Job *job_to_raise_in(const CommandWait *wait) {
  bool is_in_finalizer = lua_gc(wait->L, LUA_GCISRUNNING) < 0;
  return is_in_finalizer ? NULL : job_in(wait->state->context);
}

/* With no job the state is closing, and waits for its pipes unless the pool has been stopped. */
static bool command_must_stop(const CommandWait *wait) {
  const State *state = wait->state;
  const Job *job = job_in(state->context);
  if (job) return job_interruption(job) && (!job_to_raise_in(wait) || interrupt_is_due(job));
  return pool_state(state->runtime->worker->pool) >= POOL_STOP;
}

Nanos command_wait_limit(CommandWait *wait) {
  Job *job = job_in(wait->state->context);
  if (job) interrupt_tick(job);
  if (!wait->is_interrupted && command_must_stop(wait)) {
    wait->is_interrupted = true;
    if (job_to_raise_in(wait)) interrupt_deliver(wait->L, job);
    end_commands(wait->state, job, wait->command);
  }
  if (wait->is_interrupted) return 0;
  Nanos longest = wait->state->debug.polls ? SLEEP_WITHOUT_SIGNAL : SLEEP_WITH_SIGNAL;
  return job && job->deliveries ? nanos_min(longest, nanos_max(job->grace_end - clock_now(), 1))
                                : longest;
}

static int push_system_error(lua_State *L, int error) {
  errno = error;
  return luaL_fileresult(L, false, NULL);
}

int command_wait_fail(const CommandWait *wait) {
  const Job *job = job_to_raise_in(wait);
  if (job) interrupt_raise(wait->L, job);
  return push_system_error(wait->L, EINTR);
}

/* Returns as os.execute does. */
static int command_push_ending(lua_State *L, const Child *child) {
  if (child->error) return push_system_error(L, child->error);
  if (child->was_signalled || child->code != 0)
    luaL_pushfail(L);
  else
    lua_pushboolean(L, true);
  lua_pushstring(L, child->was_signalled ? "signal" : "exit");
  lua_pushinteger(L, child->code);
  return 3;
}

int command_finish(CommandWait *wait) {
  Command *command = wait->command;
  while (!child_wait(&command->child, command_wait_limit(wait)) && !wait->is_interrupted) continue;
  Child child = command->child;
  command->is_given_up = true;
  if (child.has_ended) free_command(command);
  return wait->is_interrupted ? command_wait_fail(wait) : command_push_ending(wait->L, &child);
}

int commands_execute(lua_State *L) {
  const char *text = luaL_optstring(L, 1, NULL);
  CommandWait wait = {.L = L, .state = state_of(L)};
  if (!command_wait_limit(&wait)) return command_wait_fail(&wait);
  wait.command = command_start(wait.state, text ? text : "exit 0", NO_PIPE, NULL);
  int count = wait.command ? command_finish(&wait) : push_system_error(L, errno);
  if (text) return count;
  lua_pushboolean(L, lua_toboolean(L, -count)); /* whether there is a shell */
  return 1;
}

void commands_tidy(Job *job) {
  State *state = job->state;
  end_commands(state, job, NULL);
  Nanos deadline = clock_real() + WAIT_FOR_UNCLOSED;
  for (Link *link = state->commands.next, *next; link != &state->commands; link = next) {
    Command *command = (Command *)link;
    next = link->next;
    bool was_its_own = command->starter == job;
    if (was_its_own) command->starter = NULL;
    for (Nanos left = 1; left > 0;) {
      left = was_its_own ? nanos_max(deadline - clock_real(), 0) : 0;
      if (child_wait(&command->child, left)) break;
    }
    if (command->is_given_up && command->child.has_ended) free_command(command);
  }
}

void commands_close(State *state) {
  while (!list_is_empty(&state->commands)) {
    Command *command = (Command *)state->commands.next;
    if (!child_wait(&command->child, 0) && !command->was_ended) end_commands(state, NULL, command);
    free_command(command);
  }
}

/* ---- Commands on the interpreter's thread ---- */

static int execute_in_caller(lua_State *L) {
  Context *context = context_find(L);
  const char *text = luaL_optstring(L, 1, NULL);
  if (!text) return execution_of(context)->ctrl_c.standard_execute(L);
  Child child;
  unsigned signals = signals_ctrl_c_count();
  ctrl_c_check(L, context);
  int error = child_start(&child, text, NO_PIPE, NULL, false);
  if (error) return command_push_ending(L, &(Child){.error = error});
  while (!child_wait(&child, CTRL_C_LATENCY) && signals_ctrl_c_count() == signals) continue;
  if (!child.has_ended) child_tree_end(&child, COMMAND_PATIENCE);
  child_abandon(&child);
  ctrl_c_check(L, context);
  return command_push_ending(L, &child);
}

static void find_standard_execute(lua_State *L, Context *context) {
  lua_pushcfunction(L, luaopen_os);
  lua_call(L, 0, 1);
  lua_getfield(L, -1, "execute");
  execution_of(context)->ctrl_c.standard_execute = lua_tocfunction(L, -1);
  transfer_of(context)->stand_ins[0] = (StandIn){execute_in_caller, LUA_OSLIBNAME, "execute"};
  lua_pop(L, 2);
}

/* With the os library, the key and any value on top: stores the function if `expected` is there. */
static bool exchange(lua_State *L, lua_CFunction expected, lua_CFunction function) {
  if (!lua_istable(L, -3)) return false;
  lua_pushvalue(L, -2);
  lua_rawget(L, -4);
  bool is_expected = lua_tocfunction(L, -1) == expected;
  lua_pop(L, 1);
  if (!is_expected) return false;
  lua_pushvalue(L, -2);
  lua_pushcfunction(L, function);
  lua_rawset(L, -5);
  return true;
}

/* The third value is the function to put back, or nil. */
void caller_execute_install(lua_State *L, Context *context) {
  CtrlC *ctrl_c = &execution_of(context)->ctrl_c;
  if (ctrl_c->is_watched && !ctrl_c->standard_execute) find_standard_execute(L, context);
  lua_rawgeti(L, LUA_REGISTRYINDEX, context->loaded);
  lua_pushliteral(L, LUA_OSLIBNAME);
  lua_rawget(L, -2);
  lua_remove(L, -2);
  lua_pushliteral(L, "execute");
  lua_pushnil(L);
  if (!ctrl_c->is_watched || !exchange(L, ctrl_c->standard_execute, execute_in_caller)) return;
  lua_pushcfunction(L, ctrl_c->standard_execute);
  lua_replace(L, -2);
}

void caller_execute_remove(lua_State *L) {
  if (!lua_isnil(L, -1)) exchange(L, execute_in_caller, lua_tocfunction(L, -1));
  lua_pop(L, CALLER_EXECUTE_SLOTS);
}
