/*
 * How many suspended tasks a state with a memoryLimit can hold: as many as fit, at their present
 * average size, in half of the room that the state had without any.
 */
#ifndef RUNTIME_CROWDING_H
#define RUNTIME_CROWDING_H

#include "runtime/job.h"

/* Before a task starts in the state. */
static inline void crowding_note_start(State *state) {
  if (state->jobs == 0) state->crowding = (Crowding){state->memory.used, 0, SIZE_MAX};
}

/* After a task has been suspended. It may run the collector. */
INTERNAL size_t crowding_capacity(State *state);

#endif
