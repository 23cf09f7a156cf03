/* A worker's Lua state, from its opening to its closing. */
#ifndef WORKER_RUNNER_H
#define WORKER_RUNNER_H

#include "driver/execute.h"

/*
 * Keeps a worker's state, runs tasks in it, and calls the hooks. The pool's blueprint is a
 * Blueprint.
 */
INTERNAL const Runner LUA_RUNNER;

#endif
