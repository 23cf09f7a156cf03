/*
 * The environment that the test runner busted gives a spec. To a spec it is the globals, though it
 * keeps what the spec writes apart. Asking its __index function costs more than a whole task, so
 * its scopes are read directly; a busted that keeps them in another way is asked like any other.
 */
#ifndef TRANSFER_BUSTED_H
#define TRANSFER_BUSTED_H

#include "context/context.h"

INTERNAL bool busted_is_environment(lua_State *L, int table);

/*
 * Whether the table is busted's environment, and no scope that is open now, such as an `it` or a
 * `describe`, has any of the names in the list from environment_push_names. Unless it `may_raise`,
 * it may be false all the same.
 */
INTERNAL bool busted_lacks_names(lua_State *L, Context *context, int table, int names,
                                 bool may_raise);

#endif
