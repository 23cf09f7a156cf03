/* A worker's io library, whose waits an interrupt can end. */
#ifndef WORKER_FILES_H
#define WORKER_FILES_H

#include "worker/job.h"

/*
 * io.popen starts a command (commands.h). The functions that could wait for a command's pipe or for
 * stdin do so interruptibly. Every other file is left to the standard functions.
 */

/* With the library's table on top. */
INTERNAL void files_adjust_library(lua_State *L, State *state);

#endif
