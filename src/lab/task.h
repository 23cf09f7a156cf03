/* A simulated task. */
#ifndef LAB_TASK_H
#define LAB_TASK_H

#include "platform/clock.h"

#include <stdbool.h>

typedef struct {
  Nanos arrival; /* when it was due to be submitted, even if the producer was held up */
  Nanos service;
  int64_t number; /* from 1 */
} ModelTask;

#endif
