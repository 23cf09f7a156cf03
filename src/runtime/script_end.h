/* Closing a host state's pools when its script has ended. */
#ifndef RUNTIME_SCRIPT_END_H
#define RUNTIME_SCRIPT_END_H

#include "context/context.h"

/*
 * Waits for the tasks, or stops them if Ctrl-C ended the script. If stderr is a terminal, says
 * after a second what it is waiting for.
 */
INTERNAL void script_end_close_pools(const Context *context);

#endif
