/*
 * A coroutine has one debug hook, which the user's code and the interrupt must share. When the
 * interrupt needs count events, the coroutine gets a dispatcher: a hook that gives those events to
 * DebugHooks.on_count, and the events that the user's hook asked for to that hook. With a signal
 * the dispatcher stays for one event; without, for good.
 *
 * A hook from debug.sethook always runs through a dispatcher, which can interrupt the hook itself.
 */
#ifndef RUNTIME_DEBUG_HOOK_H
#define RUNTIME_DEBUG_HOOK_H

#include "runtime/job.h"

/* Asks for a count event in L after that many instructions. Safe in a signal handler. */
INTERNAL void debug_hook_arm(State *state, lua_State *L, int instructions);

/* For a state that polls: makes sure that L has a dispatcher, whatever hook C code has given it. */
INTERNAL void debug_hook_poll(State *state, lua_State *L);

/* Around a job: the hook that L has now is the hook that it will have afterwards. */
INTERNAL void debug_hook_save(Job *job, lua_State *L);
INTERNAL void debug_hook_restore(Job *job);

/* Gives the new coroutine on top the hook from debug.sethook that L has. May raise. */
INTERNAL void debug_hook_inherit(lua_State *L);

/* Pops a coroutine and, above it, a function; with a mask of 0 that function is ignored. */
INTERNAL void debug_hook_set(lua_State *L, int mask, int count);

/* Replaces the coroutine on top with its hook's Lua function, or with nil, and returns the hook. */
INTERNAL DebugHook debug_hook_get(lua_State *L);

#endif
