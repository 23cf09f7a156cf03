/*
 * Real threads that run one at a time, in an order that a seed chooses, on a virtual clock. A
 * thread loses its turn only when it sleeps or calls simulation_switch. When none can run, the
 * clock jumps to the next deadline. Only the thread whose turn it is calls these.
 */
#ifndef DRIVER_SIMULATION_H
#define DRIVER_SIMULATION_H

#include "platform/clock.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct Simulation Simulation;

/* The calling thread, the root, enters a new simulation at time 0. NULL when out of memory. */
INTERNAL Simulation *simulation_begin(uint64_t seed);

/* For the root: waits until every other thread has ended, and returns to the real clock. */
INTERNAL void simulation_end(Simulation *simulation);

/* The calling thread's, or NULL. Any thread. */
INTERNAL Simulation *simulation_current(void);

INTERNAL uint64_t simulation_seed(const Simulation *simulation);
INTERNAL uint64_t simulation_random(Simulation *simulation);

/* As thread_start, but the simulation joins the thread. */
INTERNAL bool simulation_start_thread(Simulation *simulation, size_t stack_size,
                                      void *(*body)(void *), void *argument);

/* A point at which the seed may give another thread a turn. */
INTERNAL void simulation_switch(Simulation *simulation);

/* Returns when every other thread sleeps. No time passes. */
INTERNAL void simulation_let_others_run(Simulation *simulation);

/* True once for the root, if it was woken because every thread sleeps with no deadline. */
INTERNAL bool simulation_take_deadlock(Simulation *simulation);

/* ---- For spec/stress/explorer.c, which switches at every synchronisation point ---- */

/* Lets threads lose their turn while they hold locks. Every deadlock calls `on_deadlock`. */
INTERNAL void simulation_explore(Simulation *simulation, void (*on_deadlock)(void));

/*
 * Gives another thread a turn if any can run. With `lets_time_pass`, the next deadline comes first.
 */
INTERNAL void simulation_preempt(Simulation *simulation, bool lets_time_pass);

#endif
