#include "platform/choice.h"

#include "platform/clock.h"

#include "platform/windows/system.h"

#define FILETIME_UNIT ((Nanos)100)

Nanos clock_real(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceFrequency(&rate);
  QueryPerformanceCounter(&ticks);
  return ticks.QuadPart / rate.QuadPart * SECOND +
         ticks.QuadPart % rate.QuadPart * SECOND / rate.QuadPart;
}

Nanos clock_real_coarse(void) { return clock_real(); }

static Nanos nanos_of_filetime(FILETIME time) {
  return ((Nanos)time.dwHighDateTime << 32 | time.dwLowDateTime) * FILETIME_UNIT;
}

Nanos clock_thread_time(void) {
  FILETIME began, ended, kernel, user;
  if (!GetThreadTimes(GetCurrentThread(), &began, &ended, &kernel, &user)) return 0;
  return nanos_of_filetime(kernel) + nanos_of_filetime(user);
}

void clock_sleep(Nanos duration) { SleepEx(milliseconds_of(duration), TRUE); }
