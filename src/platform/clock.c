#include "platform/clock.h"

/* ---- Virtual systems ---- */

INTERNAL_VARIABLE atomic_int virtual_threads;
static THREAD_LOCAL VirtualSystem *virtual_system;

VirtualSystem *virtual_of_thread(void) { return virtual_system; }

VirtualSystem *virtual_enter(VirtualSystem *system) {
  VirtualSystem *before = virtual_current();
  if (system == before) return before;
  virtual_threads += (system != NULL) - (before != NULL);
  virtual_system = system;
  return before;
}

/* ---- Clocks ---- */

Nanos clock_now(void) {
  const VirtualSystem *system = virtual_current();
  return system ? system->now : clock_real();
}

Nanos clock_coarse(void) { return virtual_current() ? clock_now() : clock_real_coarse(); }

Nanos clock_after_pause(Nanos pause) { return clock_after(virtual_current() ? 0 : pause); }
