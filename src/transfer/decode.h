/* A message into Lua values. These may raise; the caller keeps the message alive. */
#ifndef TRANSFER_DECODE_H
#define TRANSFER_DECODE_H

#include "context/context.h"

/* Pushes the values, none for NULL, and returns how many. Leaves room for a few more. */
int decode(lua_State *L, Context *context, const Message *message);

/* The same, and may pin the first value, if that is a Lua function (see code_push_closure). */
int decode_task(lua_State *L, Context *context, const Message *message, PinnedClosure *pin);

/* For a message within a message. It goes through a Lua call, whose depth Lua limits. */
int decode_nested(lua_State *L, Context *context, const Message *message);

/* A failed task's result holds these; all but the first may be missing. */
enum { FAILURE_MESSAGE, FAILURE_TRACEBACK, FAILURE_CAUSE, FAILURE_PATH, FAILURE_FIELDS };

/* Pushes the error for a task that ended so. `result` may be NULL. */
void decode_error(lua_State *L, Context *context, Status status, const Message *result);

/* Pushes a finished future's results, or its error, and returns how many values that is. */
int decode_outcome(lua_State *L, Context *context, const Future *future);

/* A message's first value if that is a string, else NULL. Needs no Lua. Not zero-terminated. */
const char *decode_text(const Message *message, size_t *length);

/* Likewise the reason, if the message is an excuse from encode_or_excuse. */
const char *decode_excuse(const Message *message, size_t *length);

#endif
