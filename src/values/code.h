/* The code and the upvalues of Lua functions. */
#ifndef VALUES_CODE_H
#define VALUES_CODE_H

#include "values/transfer.h"

/* ---- Code ---- */

/*
 * A state's cache of dumped functions. Equal code is dumped into one shared Blob, and loaded once
 * in each state. The cache is bounded: a full cache is emptied.
 */

/*
 * The entry for the function at the index, if this state has sent or received a closure of the same
 * prototype; else NULL. Never raises.
 */
INTERNAL CodeEntry *code_recognise(lua_State *L, Context *context, int index);

/* Dumps the Lua function on top, and finds its entry by the dump's hash, or makes the entry. */
INTERNAL CodeEntry *code_intern(lua_State *L, Context *context);

/* The entry for the Blob `code`, or NULL. */
INTERNAL CodeEntry *code_entry_of(Context *context, const void *code);

/* Pushes the code of the Lua function on top, in the form of bytecode.h, as a string. */
INTERNAL const char *code_push_dump(lua_State *L, Context *context);

/* Pushes a new closure, whose upvalues the caller must set. Returns the code's traits. */
INTERNAL unsigned code_push_closure(lua_State *L, Context *context, Blob *code);

/* Pushes the single cached closure of code without upvalues, whose closures are all alike. */
INTERNAL void code_push_bare_closure(lua_State *L, Context *context, Blob *code);

/* message_release, for a state that has decoded the message. */
INTERNAL void code_release_message(Context *context, Message *message);

/* ---- Cells ---- */

/*
 * Tells a module's state from its constants. A cell is the variable behind an upvalue, which
 * several closures may share; what can happen to it follows from the code of all the closures of
 * its chunk. TABLE_CELLS keeps the answers for each chunk until the next module is loaded.
 */

enum {
  CELL_IS_ASSIGNED = 1, /* some function gives the variable a new value */
  CELL_IS_EXPOSED = 2   /* some function writes into the variable's table, or passes it on */
};

/* What happens to that upvalue of a Lua function that a module owns. */
INTERNAL unsigned cells_usage(lua_State *L, Context *context, int function, int upvalue);

#endif
