/* The private module executors.lab.simulator, on which executors.lab is built. Any state. */
#ifndef LAB_SIMULATOR_H
#define LAB_SIMULATOR_H

#include "lua_compat.h"

INTERNAL int simulator_open(lua_State *L);

#endif
