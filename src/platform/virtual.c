#include "platform/virtual.h"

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
