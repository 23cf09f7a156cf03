#include "platform/choice.h"

#include "platform/clock.h"

#include "platform/posix/timespec.h"

static Nanos read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return nanos_of_timespec(now);
}

Nanos clock_real(void) { return read_clock(CLOCK_MONOTONIC); }

#if PLATFORM_LINUX
Nanos clock_real_coarse(void) { return read_clock(CLOCK_MONOTONIC_COARSE); }
#else
Nanos clock_real_coarse(void) { return clock_real(); }
#endif

#ifdef __EMSCRIPTEN__
Nanos clock_thread_time(void) { return clock_real(); } /* the web has no such clock */
#else
Nanos clock_thread_time(void) { return read_clock(CLOCK_THREAD_CPUTIME_ID); }
#endif

void clock_sleep(Nanos duration) {
  struct timespec length = timespec_of(nanos_max(duration, 0));
  nanosleep(&length, NULL);
}
