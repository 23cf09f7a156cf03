#include "platform/clock.h"

#include "platform/virtual.h"

static Nanos read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (Nanos)now.tv_sec * SECOND + now.tv_nsec;
}

Nanos clock_real(void) { return read_clock(CLOCK_MONOTONIC); }
Nanos clock_thread_time(void) { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

Nanos clock_now(void) {
  const VirtualSystem *system = virtual_current();
  return system ? system->now : clock_real();
}

Nanos clock_after_pause(Nanos pause) { return clock_after(virtual_current() ? 0 : pause); }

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
