/* Counts the library's blocks and threads, and makes the Nth of either fail. Any thread. */
#ifndef SPEC_LEDGER_H
#define SPEC_LEDGER_H

#include "lua_compat.h"

#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
  atomic_long live; /* blocks not freed, or threads neither joined nor detached */
  atomic_long attempts;
  atomic_long first_failure, last_failure; /* the attempts that fail, from 1; 0 for none */
} Resource;

extern Resource ledger_blocks, ledger_threads;

/* Makes the library allocate through the ledger. */
void ledger_install(void);

/* A host state with the standard libraries and the module, whose own blocks count too. */
lua_State *ledger_open_state(void);

void ledger_fail(Resource *resource, long first, long last);

/* Prints the error and returns false if the chunk raises. Its results stay on the stack. */
bool run_chunk(lua_State *L, const char *source);

#endif
