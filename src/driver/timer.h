/*
 * Futures that succeed after a time. Each group has a hidden scheduled pool for them, whose one
 * worker has no Lua state and leaves when nothing is due. Any thread.
 */
#ifndef DRIVER_TIMER_H
#define DRIVER_TIMER_H

#include "driver/group.h"

/* `owner` is as for pools_new. NULL when out of memory. */
INTERNAL Future *timer_after(PoolGroup *group, CompletionQueue *owner, Nanos duration);

#endif
