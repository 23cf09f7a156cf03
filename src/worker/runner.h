/* A worker's Lua state, from its opening to its closing. */
#ifndef WORKER_RUNNER_H
#define WORKER_RUNNER_H

#include "driver/execute.h"

/* What a pool's workers do with Lua: keep a state, run tasks in it, call the hooks around them. */

/* For pools whose blueprint is a Blueprint. */
INTERNAL const Runner LUA_RUNNER;

#endif
