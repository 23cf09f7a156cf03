/*
 * Turning a message into Lua values. These functions may raise; the caller keeps the message alive.
 */
#ifndef VALUES_DECODE_H
#define VALUES_DECODE_H

#include "values/transfer.h"

/* Pushes the values, none for NULL, and returns how many. Leaves room for a few more. */
INTERNAL int decode(lua_State *L, Context *context, const Message *message);

typedef enum {
  VALUES_ONCE,
  VALUES_PERIODIC, /* they are sent on to the task's next run */
  VALUES_BASE      /* other messages extend them, so the table of the slots is one more value */
} TaskValues;

/* Like `decode`, for a task that is about to run. A worker applies its changes for that task. */
INTERNAL int decode_task(lua_State *L, Context *context, const Message *message, Arriving *task,
                         TaskValues kind);

/* The same for more values of that task. `base` is the index of the table of their base's slots. */
INTERNAL int decode_extension(lua_State *L, Context *context, const Message *message,
                              Arriving *task, int base);

/* Like `decode`, and a worker applies the changes: as the task's, or with NULL as lasting. */
INTERNAL int decode_with_changes(lua_State *L, Context *context, const Message *message,
                                 Arriving *task);

/* Whether the message is one number, boolean, short string or nil, which any state can receive. */
INTERNAL bool decode_is_plain(const Message *message);

/* A failed task's result holds these fields; all but the first may be missing. */
enum { FAILURE_MESSAGE, FAILURE_TRACEBACK, FAILURE_CAUSE, FAILURE_PATH, FAILURE_FIELDS };

/* Pushes the error for a task that ended with `status`. `result` may be NULL. */
INTERNAL void decode_error(lua_State *L, Context *context, Status status, const Message *result);

/* Pushes a finished future's results, or its error, and returns the number of values. */
INTERNAL int decode_outcome(lua_State *L, Context *context, const Future *future);

/* The string that is a message's first value, or NULL. Needs no Lua. Not zero-terminated. */
INTERNAL const char *decode_text(const Message *message, size_t *length);

/* The same for the traceback in the result of a task that has failed. */
INTERNAL const char *decode_traceback(const Message *failure, size_t *length);

/* Like decode_text, but gives the reason if the message is an excuse from encode_or_excuse. */
INTERNAL const char *decode_excuse(const Message *message, size_t *length);

#endif
