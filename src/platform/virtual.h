/*
 * A thread may run in a virtual system, which then stands in for the clock and for sleeping. The
 * threads of one virtual system run one at a time. driver/simulation.h makes such systems.
 */
#ifndef PLATFORM_VIRTUAL_H
#define PLATFORM_VIRTUAL_H

#include "platform/compiler.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct VirtualSystem VirtualSystem;

/* Only the thread whose turn it is touches these. */
struct VirtualSystem {
  int64_t now; /* nanoseconds */
  uint32_t id; /* not 0 */
  /* As futex_wait. A deadline that has passed lets every thread that can run go first. */
  void (*sleep)(VirtualSystem *system, const atomic_uint *word, int64_t deadline);
  /* False if no thread of the system sleeps on that word. */
  bool (*wake)(VirtualSystem *system, const atomic_uint *word);
  /* Lets another thread run. NULL unless threads may lose their turn while they hold a lock. */
  void (*yield_to_holder)(VirtualSystem *system);
};

/* Atomic: how many threads are in a virtual system. While none is, no thread-local is read. */
INTERNAL atomic_int virtual_threads;

INTERNAL VirtualSystem *virtual_of_thread(void);

/* The calling thread's system, or NULL. */
static inline VirtualSystem *virtual_current(void) {
  return atomic_load_explicit(&virtual_threads, memory_order_relaxed) ? virtual_of_thread() : NULL;
}

/* 0 in the real system. */
static inline uint32_t virtual_id(void) {
  const VirtualSystem *system = virtual_current();
  return system ? system->id : 0;
}

/* Moves the calling thread to that system, or with NULL to the real one. Returns where it was. */
INTERNAL VirtualSystem *virtual_enter(VirtualSystem *system);

#endif
