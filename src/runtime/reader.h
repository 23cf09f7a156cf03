/*
 * file:read for a stream whose input may be long in coming: a command's pipe, or stdin. It waits
 * with the stream unlocked, and an interrupt ends the wait. Threads share stdin, so once a line, a
 * numeral or a counted block of stdin has begun, the rest of it is waited for under the lock.
 */
#ifndef RUNTIME_READER_H
#define RUNTIME_READER_H

#include "runtime/commands.h"

/* Reads by the formats from `first` up, and returns as file:read does. For stdin, no command. */
INTERNAL int reader_read(lua_State *L, FILE *stream, Command *command, int first);

#endif
