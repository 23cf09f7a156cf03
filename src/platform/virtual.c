#include "platform/virtual.h"

atomic_int virtual_threads;
THREAD_LOCAL VirtualSystem *virtual_system;

VirtualSystem *virtual_enter(VirtualSystem *system) {
  VirtualSystem *before = virtual_current();
  if (system == before) return before;
  virtual_threads += (system != NULL) - (before != NULL);
  virtual_system = system;
  return before;
}
