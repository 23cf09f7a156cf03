/* Running child programs from a task. */
#ifndef WORKER_COMMANDS_H
#define WORKER_COMMANDS_H

#include "platform/child.h"
#include "state/context.h"
#include "worker/job.h"

/* ---- Commands ---- */

/*
 * The child programs of a worker's state, and waits outside the scheduler that an interrupt can
 * end. An interrupt ends the command that is being waited for, and every command that the job had
 * started and not closed. Only the state's own thread calls these.
 */

/* From SIGTERM to SIGKILL. */
#define COMMAND_PATIENCE SECOND

typedef struct Command Command;

/* A wait for a command or for input. It raises nothing, so that the waiter can clean up first. */
typedef struct {
  lua_State *L;
  State *state;
  Command *command; /* NULL for a wait on stdin */
  bool is_interrupted;
} CommandWait;

/* NULL, with errno set, if it cannot be started. Else command_finish must follow. */
INTERNAL Command *command_start(State *state, const char *text, ChildPipe pipe, FILE **stream);

/* How long the waiter may sleep; or 0 after an interrupt, which has then ended the commands. */
INTERNAL Nanos command_wait_limit(CommandWait *wait);

/* After an interrupted wait: raises, or in a finalizer, pushes a failure and returns its count. */
INTERNAL int command_wait_fail(const CommandWait *wait);

/* Waits for the command, and gives it up. Returns as os.execute does, or as command_wait_fail. */
INTERNAL int command_finish(CommandWait *wait);

/* A worker's os.execute. */
INTERNAL int commands_execute(lua_State *L);

/* Ends what an interrupted job has left running, and reaps what has ended. */
INTERNAL void commands_tidy(Job *job);

static inline void commands_after_job(Job *job) {
  if (!list_is_empty(&job->state->commands)) commands_tidy(job);
}

/* After lua_close, which has waited for every pipe that it could. */
INTERNAL void commands_close(State *state);

/* ---- Commands on the interpreter's thread ---- */

/*
 * os.execute for a task that the stock interpreter's own thread runs. The standard function would
 * make the whole process ignore Ctrl-C, so for the length of the task another takes its place.
 */

/* Pushes CALLER_EXECUTE_SLOTS values. May raise, and has then replaced nothing. */
INTERNAL void caller_execute_install(lua_State *L, Context *context);

#define CALLER_EXECUTE_SLOTS 3

/* Pops those values. Never raises. */
INTERNAL void caller_execute_remove(lua_State *L);

#endif
