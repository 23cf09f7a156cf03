/* The driver that gives each worker, and the watchdog, a thread: a real one, or a simulation's. */
#ifndef DRIVER_THREADS_H
#define DRIVER_THREADS_H

#include "scheduler/effects.h"

INTERNAL const Driver THREAD_DRIVER;

#endif
