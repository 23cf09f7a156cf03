#include "platform/clock.h"

Nanos clock_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (Nanos)now.tv_sec * SECOND + now.tv_nsec;
}

struct timespec clock_timespec(Nanos instant) {
  return (struct timespec){.tv_sec = (time_t)(instant / SECOND), .tv_nsec = instant % SECOND};
}

Nanos nanos_from_seconds(double seconds) {
  double nanos = seconds * 1e9;
  if (!(nanos > 0)) return 0;
  if (nanos >= (double)NEVER) return NEVER;
  return nanos < 1 ? 1 : (Nanos)(nanos + 0.5);
}

void clock_sleep(Nanos duration) {
  struct timespec length = clock_timespec(nanos_max(duration, 0));
  nanosleep(&length, NULL);
}
