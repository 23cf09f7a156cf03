/* Doing what a pool's scheduler has decided (scheduler/effects.h), for either driver. */
#ifndef DRIVER_PERFORM_H
#define DRIVER_PERFORM_H

#include "scheduler/effects.h"

/* Each returns false if it cannot. */
typedef struct {
  bool (*start_worker)(Worker *worker);
  bool (*start_watchdog)(Pool *pool);
} Starter;

INTERNAL void perform_effects(Pool *pool, Effects *effects, const Starter *starter);

#endif
