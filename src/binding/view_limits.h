/* The options of a view that hold its tasks back: key, maxConcurrent, rate and retry. */
#ifndef BINDING_VIEW_LIMITS_H
#define BINDING_VIEW_LIMITS_H

#include "binding/arguments.h"
#include "scheduler/limits.h"

/* After a key's bytes, it tells a string from a number. */
#define STRING_KEY_SUFFIX "s"

/* `*limits` is NULL, or a reference to those of the parent view. It is replaced if any is given. */
INTERNAL void view_limits_read(Options options, Context *context, Limits **limits);

#endif
