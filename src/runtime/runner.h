/* What a pool's workers do with Lua: keep a state, run tasks in it, call the hooks around them. */
#ifndef RUNTIME_RUNNER_H
#define RUNTIME_RUNNER_H

#include "driver/runner.h"

/* For pools whose blueprint is a Blueprint. */
INTERNAL const Runner LUA_RUNNER;

#endif
