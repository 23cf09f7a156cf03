/*
 * Tells a module's state from its constants. A cell is the variable behind an upvalue, which
 * several closures may share; what can happen to it follows from the code of all the closures of
 * its chunk. TABLE_CELLS keeps the answers for each chunk until the next module is loaded.
 */
#ifndef TRANSFER_CELLS_H
#define TRANSFER_CELLS_H

#include "context/context.h"

enum {
  CELL_IS_ASSIGNED = 1, /* some function gives the variable a new value */
  CELL_IS_EXPOSED = 2   /* some function writes into the variable's table, or passes it on */
};

/* What happens to that upvalue of a Lua function that a module owns. */
INTERNAL unsigned cells_usage(lua_State *L, Context *context, int function, int upvalue);

#endif
