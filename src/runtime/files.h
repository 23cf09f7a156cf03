/*
 * A worker's io library. io.popen starts a command (commands.h), and the functions that could wait
 * for its pipe or for stdin do so interruptibly. Every other file is left to the standard
 * functions.
 */
#ifndef RUNTIME_FILES_H
#define RUNTIME_FILES_H

#include "runtime/job.h"

/* With the library's table on top. */
INTERNAL void files_adjust_library(lua_State *L, State *state);

#endif
