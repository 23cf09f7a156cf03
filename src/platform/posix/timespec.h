/* Instants and durations as POSIX takes them. */
#ifndef PLATFORM_POSIX_TIMESPEC_H
#define PLATFORM_POSIX_TIMESPEC_H

#include "platform/clock.h"

#include <time.h>

/* At most 68 years, which every time_t can hold. */
static inline struct timespec timespec_of(Nanos nanos) {
  return (struct timespec){.tv_sec = (time_t)nanos_min(nanos / SECOND, INT32_MAX),
                           .tv_nsec = (long)(nanos % SECOND)};
}

static inline Nanos nanos_of_timespec(struct timespec time) {
  return (Nanos)time.tv_sec * SECOND + time.tv_nsec;
}

#endif
