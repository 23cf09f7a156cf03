/* Making a state's context, and closing the context with the state. */
#ifndef CONTEXT_LIFETIME_H
#define CONTEXT_LIFETIME_H

#include "context/context.h"

/* Closing a host's context closes its pools. It is finalized after every handle of the state. */
INTERNAL Context *context_new(lua_State *L, const Library *library, bool is_host);

/* Whether any state in the process has a context. Any thread. */
INTERNAL bool context_any_is_open(void);

#endif
