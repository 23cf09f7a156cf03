/* Interrupting Lua code, while the user's own debug hook keeps working. */
#ifndef WORKER_INTERRUPT_H
#define WORKER_INTERRUPT_H

#include "worker/job.h"

/* ---- Debug hook ---- */

/*
 * A coroutine has one debug hook, which the user's code and the interrupt must share. When the
 * interrupt needs count events, the coroutine gets a dispatcher: a hook that gives those events to
 * DebugHooks.on_count, and the events that the user's hook asked for to that hook. With a signal
 * the dispatcher stays for one event; without, for good.
 *
 * A hook from debug.sethook always runs through a dispatcher, which can interrupt the hook itself.
 */

/* Around a job: the hook that L has now is the hook that it will have afterwards. */
INTERNAL void debug_hook_save(Job *job, lua_State *L);
INTERNAL void debug_hook_restore(Job *job);

/* Gives the new coroutine on top the hook from debug.sethook that L has. May raise. */
INTERNAL void debug_hook_inherit(lua_State *L);

/* Pops a coroutine and, above it, a function; with a mask of 0 that function is ignored. */
INTERNAL void debug_hook_set(lua_State *L, int mask, int count);

/* Replaces the coroutine on top with its hook's Lua function, or with nil, and returns the hook. */
INTERNAL DebugHook debug_hook_get(lua_State *L);

/* ---- Interrupt ---- */

/*
 * Stopping Lua code. A signal makes the worker set a hook on itself, so a task that is left alone
 * runs without a hook. The hook raises the interrupt once, which is called a delivery. Every pcall,
 * xpcall and resume that began before a delivery passes it on. Those that begin afterwards belong
 * to cleanup, and work as usual. Cleanup has a limited time, its grace, and then gets the next
 * delivery.
 */

/* Once for each worker thread, and for each of its states. */
INTERNAL void interrupt_prepare_thread(void);
INTERNAL void interrupt_prepare_state(State *state);

/* Makes the job the one that runs, in L, until job_leave. Jobs nest. */
INTERNAL void job_enter(Job *job, lua_State *L);
INTERNAL void job_leave(Job *job);

/* Tells the interrupt which coroutine runs now. */
INTERNAL void job_switch(Job *job, lua_State *L);

static inline Status job_interruption(const Job *job) {
  if (job->task) return task_interruption(job->task);
  return job->state->runtime->worker->halted ? STATUS_INTERRUPTED : 0;
}

/* Whether the calling thread's worker is running one of its pool's hooks. */
INTERNAL bool interrupt_is_in_hook(void);

/* For C code, which stops by returning: whether it should. The task then ends as interrupted. */
INTERNAL bool interrupt_notice(void);

/*
 * Lets an inspector read the job. For a job that no other thread can interrupt, it also starts the
 * interrupt of a time limit or of Ctrl-C.
 */
INTERNAL void interrupt_tick(Job *job);

/* Raises the interrupt if one is due. */
INTERNAL void interrupt_check(lua_State *L, Job *job);

/* The steps of interrupt_check, for a caller that has something to end between the last two. */
INTERNAL bool interrupt_is_due(const Job *job);
INTERNAL void interrupt_deliver(lua_State *L, Job *job);
INTERNAL void interrupt_raise(lua_State *L, const Job *job);

/* Is set when the job, which may be NULL, has been interrupted and is not yet cleaning up. */
static inline StopFlag interrupt_flag(const Job *job) {
  if (!job || !job->task || job->deliveries > 0) return (StopFlag){0};
  return (StopFlag){&job->task->future.state, ~0U << STATE_INTERRUPT_SHIFT};
}

/* Whether L is in a __close handler that may still finish before the interrupt. Never raises. */
INTERNAL bool interrupt_spares_cleanup(lua_State *L, const Job *job);

/* After a delivery: the next is due after that long. */
INTERNAL void interrupt_set_grace(Job *job, Nanos grace);

/* The count is for the whole state, since a coroutine may keep a protected call from job to job. */
static inline size_t interrupt_mark(const Context *context) { return context->deliveries; }

static inline bool interrupt_delivered_since(const Context *context, size_t mark) {
  return job_in(context) && job_in(context)->last_delivery > mark;
}

INTERNAL void interrupt_push_error(lua_State *L, const Job *job);

/* For code that has caught an error: raises the interrupt if it was delivered after the mark. */
INTERNAL void interrupt_pass_on(lua_State *L, const Context *context, size_t mark);

/* Replace the standard functions that could hold an interrupt back, in the table on top. */
INTERNAL void guard_base_library(lua_State *L, State *state);
INTERNAL void guard_coroutine_library(lua_State *L, State *state);
INTERNAL void guard_debug_library(lua_State *L, State *state);

/* Whether a pcall or an xpcall is under way in the coroutine. */
INTERNAL bool guard_is_protected(lua_State *L);

/* Whether the frame is a pcall or an xpcall that has caught an error, and is closing variables. */
INTERNAL bool guard_is_unwinding(lua_State *L, lua_Debug *frame);

/* Before the interrupt is raised: an xpcall that would catch it must not call its handler. */
INTERNAL void guard_silence_handler(lua_State *L, const Job *job);

#endif
