#include "driver/simulation.h"

#include "base/heap.h"
#include "base/list.h"
#include "base/object.h"
#include "platform/memory.h"
#include "platform/signals.h"
#include "platform/sync.h"

#define SLEEPER_BUCKETS 251
/*
 * A thread loses its turn at every other switch point, at first. After this many turns lost without
 * sleeping it does so ever less often, so that a long computation is not mostly switching.
 */
#define EAGER_SWITCHES 64

enum { NOT_MY_TURN, MY_TURN, ASLEEP_FOR_TURN };

typedef struct {
  Simulation *simulation;
  atomic_uint turn;
  Link link;               /* in its word's bucket, while it sleeps */
  const atomic_uint *word; /* that it sleeps on */
  Timer deadline;
  unsigned turns_lost;
  void *(*body)(void *);
  void *argument;
} VirtualThread;

/* Whoever has the turn may touch all of it, except another thread's `turn`. */
struct Simulation {
  VirtualSystem system;
  uint64_t seed, random;
  bool spins; /* immutable: there are processors to spare */
  VirtualThread root, *running;
  VirtualThread **runnable; /* but for `running`; it has room for every thread */
  size_t runnable_count, capacity, threads;
  Link sleepers[SLEEPER_BUCKETS];
  Timers deadlines;
  Thread ended; /* with `has_ended`: the last thread to end, which nobody has joined yet */
  bool has_ended, is_deadlocked;
  unsigned ctrl_c_count;
  void (*on_deadlock)(void);
};

Simulation *simulation_current(void) { return (Simulation *)virtual_current(); }
uint64_t simulation_seed(const Simulation *simulation) { return simulation->seed; }

/* SplitMix64 */
uint64_t simulation_random(Simulation *simulation) {
  uint64_t bits = simulation->random += 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

static void await_turn(VirtualThread *thread, bool spins) {
  for (Spin spin = {0}; spins && thread->turn != MY_TURN && spin_again(&spin);) continue;
  while (atomic_exchange(&thread->turn, ASLEEP_FOR_TURN) != MY_TURN)
    futex_wait(&thread->turn, ASLEEP_FOR_TURN, NEVER);
  thread->turn = NOT_MY_TURN;
}

static void give_turn_to(Simulation *simulation, VirtualThread *thread) {
  simulation->running = thread;
  if (atomic_exchange(&thread->turn, MY_TURN) == ASLEEP_FOR_TURN) futex_wake(&thread->turn);
}

static void make_runnable(Simulation *simulation, VirtualThread *thread) {
  ASSERT(simulation->runnable_count < simulation->capacity);
  if (thread->link.next) list_remove(&thread->link);
  timers_clear(&simulation->deadlines, &thread->deadline);
  simulation->runnable[simulation->runnable_count++] = thread;
}

/* All threads whose deadline is the earliest wake together. */
static void advance_clock(Simulation *simulation) {
  Nanos now = simulation->system.now =
      nanos_max(simulation->system.now, timers_due(&simulation->deadlines));
  for (Timer *due; (due = timers_pop_due(&simulation->deadlines, now));)
    make_runnable(simulation, CONTAINER_OF(due, VirtualThread, deadline));
}

/* Only the root can raise the interpreter's Ctrl-C. */
static void wake_root_for_ctrl_c(Simulation *simulation) {
  unsigned count = signals_ctrl_c_count();
  if (count != simulation->ctrl_c_count && simulation->root.link.next)
    make_runnable(simulation, &simulation->root);
  simulation->ctrl_c_count = count;
}

static VirtualThread *choose_next(Simulation *simulation) {
  wake_root_for_ctrl_c(simulation);
  if (simulation->runnable_count == 0 && simulation->deadlines.first) advance_clock(simulation);
  if (simulation->runnable_count == 0) {
    if (simulation->on_deadlock) simulation->on_deadlock();
    simulation->is_deadlocked = true;
    make_runnable(simulation, &simulation->root);
  }
  VirtualThread **chosen =
      &simulation->runnable[simulation_random(simulation) % simulation->runnable_count];
  VirtualThread *next = *chosen;
  *chosen = simulation->runnable[--simulation->runnable_count];
  return next;
}

static void pass_turn(Simulation *simulation, VirtualThread *next) {
  VirtualThread *self = simulation->running;
  if (next == self) return;
  give_turn_to(simulation, next);
  await_turn(self, simulation->spins);
}

static Link *sleeper_bucket_of(Simulation *simulation, const atomic_uint *word) {
  return &simulation->sleepers[(uintptr_t)word / sizeof *word % SLEEPER_BUCKETS];
}

static void sleep_on(VirtualSystem *system, const atomic_uint *word, Nanos deadline) {
  Simulation *simulation = (Simulation *)system;
  VirtualThread *self = simulation->running;
  self->word = word;
  self->turns_lost = 0;
  list_append(sleeper_bucket_of(simulation, word), &self->link);
  timers_set(&simulation->deadlines, &self->deadline, deadline);
  pass_turn(simulation, choose_next(simulation));
}

static bool wake(VirtualSystem *system, const atomic_uint *word) {
  Simulation *simulation = (Simulation *)system;
  Link *bucket = sleeper_bucket_of(simulation, word);
  LIST_EACH(link, bucket) {
    if (CONTAINER_OF(link, VirtualThread, link)->word != word) continue;
    make_runnable(simulation, CONTAINER_OF(link, VirtualThread, link));
    return true;
  }
  return false;
}

void simulation_preempt(Simulation *simulation, bool lets_time_pass) {
  if (lets_time_pass && simulation->deadlines.first) advance_clock(simulation);
  wake_root_for_ctrl_c(simulation);
  if (simulation->runnable_count == 0) return;
  VirtualThread *next = choose_next(simulation);
  make_runnable(simulation, simulation->running);
  pass_turn(simulation, next);
}

void simulation_switch(Simulation *simulation) {
  VirtualThread *self = simulation->running;
  ASSERT_UNLOCKED();
  wake_root_for_ctrl_c(simulation);
  if (simulation->runnable_count == 0) return;
  if (simulation_random(simulation) % (2 + self->turns_lost / EAGER_SWITCHES * EAGER_SWITCHES) != 0)
    return;
  self->turns_lost++;
  simulation_preempt(simulation, false);
}

void simulation_let_others_run(Simulation *simulation) {
  ASSERT_UNLOCKED();
  while (simulation->runnable_count > 0) simulation_preempt(simulation, false);
}

bool simulation_take_deadlock(Simulation *simulation) {
  if (simulation->running != &simulation->root || !simulation->is_deadlocked) return false;
  simulation->is_deadlocked = false;
  return true;
}

static void yield_to_holder(VirtualSystem *system) {
  simulation_preempt((Simulation *)system, false);
}

void simulation_explore(Simulation *simulation, void (*on_deadlock)(void)) {
  simulation->system.yield_to_holder = yield_to_holder;
  simulation->on_deadlock = on_deadlock;
}

static bool make_room_for_thread(Simulation *simulation) {
  if (simulation->threads < simulation->capacity) return true;
  size_t capacity = 2 * simulation->capacity + 8;
  VirtualThread **runnable =
      memory_resize(simulation->runnable, capacity * sizeof(VirtualThread *));
  if (!runnable) return false;
  simulation->runnable = runnable;
  simulation->capacity = capacity;
  return true;
}

static void join_ended(Simulation *simulation) {
  if (simulation->has_ended) thread_join(simulation->ended);
}

static void *thread_main(void *argument) {
  VirtualThread *self = argument;
  Simulation *simulation = self->simulation;
  await_turn(self, false);
  virtual_enter(&simulation->system);
  self->body(self->argument);
  memory_free(self);
  join_ended(simulation);
  simulation->ended = thread_self();
  simulation->has_ended = true;
  if (--simulation->threads == 1) wake(&simulation->system, &simulation->root.turn);
  VirtualThread *next = choose_next(simulation);
  virtual_enter(NULL);
  give_turn_to(simulation, next);
  return NULL;
}

bool simulation_start_thread(Simulation *simulation, size_t stack_size, void *(*body)(void *),
                             void *argument) {
  VirtualThread *thread = make_room_for_thread(simulation) ? memory_alloc(sizeof *thread) : NULL;
  if (!thread) return false;
  *thread = (VirtualThread){.simulation = simulation, .body = body, .argument = argument};
  if (!thread_start(stack_size, thread_main, thread)) {
    memory_free(thread);
    return false;
  }
  simulation->threads++;
  make_runnable(simulation, thread);
  return true;
}

Simulation *simulation_begin(uint64_t seed) {
  static atomic_uint last_id;
  Simulation *simulation = memory_zeroed(sizeof *simulation);
  if (!simulation || !make_room_for_thread(simulation)) {
    memory_free(simulation);
    return NULL;
  }
  uint32_t id = 1 + last_id++ % ((1U << SYSTEM_BITS) - 1);
  simulation->system = (VirtualSystem){.id = id, .sleep = sleep_on, .wake = wake};
  simulation->seed = simulation->random = seed;
  simulation->spins = processors_allowed() > 1;
  simulation->running = &simulation->root;
  simulation->threads = 1;
  simulation->ctrl_c_count = signals_ctrl_c_count();
  for (int i = 0; i < SLEEPER_BUCKETS; i++) list_init(&simulation->sleepers[i]);
  virtual_enter(&simulation->system);
  return simulation;
}

void simulation_end(Simulation *simulation) {
  ASSERT(simulation->running == &simulation->root);
  while (simulation->threads > 1) sleep_on(&simulation->system, &simulation->root.turn, NEVER);
  virtual_enter(NULL);
  join_ended(simulation);
  memory_free(simulation->runnable);
  memory_free(simulation);
}
