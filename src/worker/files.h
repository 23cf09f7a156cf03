/* A worker's io library, whose waits an interrupt can end. */
#ifndef WORKER_FILES_H
#define WORKER_FILES_H

#include "worker/job.h"

/*
 * A worker's io library. io.popen starts a command (commands.h), and the functions that could wait
 * for its pipe or for stdin do so interruptibly. Every other file is left to the standard
 * functions.
 */

/* With the library's table on top. */
INTERNAL void files_adjust_library(lua_State *L, State *state);

#endif
