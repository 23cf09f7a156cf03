/*
 * How a thread spends a wait: asleep, or giving turns to the manual pools that could end the wait.
 */
#ifndef DRIVER_SLEEP_H
#define DRIVER_SLEEP_H

#include "driver/group.h"
#include "driver/wait.h"

/*
 * Returns when the wait is signalled, at its end, after one turn, or for no reason. `group` and
 * `owner` name the waiting state's own manual pools; either may be NULL. False for a manual pool's
 * task that cannot yield, if nothing that can run on top of it will ever end its wait.
 */
INTERNAL bool sleep_during(Wait *wait, PoolGroup *group, const CompletionQueue *owner);

#endif
