/* One scenario of the explorer (explorer.c). Its threads run one at a time, and share all this. */
#ifndef STRESS_EXPLORED_H
#define STRESS_EXPLORED_H

#include "driver/execute.h"
#include "driver/group.h"
#include "driver/wait.h"
#include "shared_objects/synchronizers.h"

#define MOST_ENTRIES 128
#define MOST_NEEDS 3
#define PERIODIC_RUNS 3
#define ATTEMPTS 3
#define MOST_CONCURRENT 2
#define PERMITS 1
#define RATE_INTERVAL (MILLISECOND + MILLISECOND / 4)

typedef enum {
  BODY_QUICK,
  BODY_FAILS,
  BODY_SLEEPS,
  BODY_ENDLESS, /* until its time limit */
  BODY_FORKS,   /* and waits for the fork, or sleeps */
  BODY_FOLLOWS, /* waits for any other future, which may close a circle */
  BODY_CALLS_HOST,
  BODY_SUBMITS,  /* and may have to wait for room */
  BODY_ACQUIRES, /* a permit, and then goes on as BODY_FOLLOWS does */
  BODY_PUTS,
  BODY_TAKES,
  BODY_PERIODIC,
  BODY_STUCK, /* its first run ignores its time limit for a while; it may be retried */
  BODY_FOR_HOST,
  BODY_NONE /* the entry is no task */
} Body;

/* A task with limits has one of these. All but the first share a limit on their number. */
enum { LIMITS_KEY, LIMITS_CONCURRENT, LIMITS_RATE, LIMITS_KEY_AND_RETRY, LIMITS_KINDS };

/* What is known of a future. */
typedef struct Entry {
  Future *future; /* retained; NULL until it has been submitted */
  Body body;
  const struct Entry *needs[MOST_NEEDS]; /* what it has waited for */
  int runs;
  bool is_running;
  Future *input; /* of a continuation */
  bool was_cancelled, was_refused;
  const Limits *limits;
  bool is_in_scope;
  /* Of its run. */
  Goal goal;
  Nanos deadline;
  bool blocks_thread, runs_in_place, has_permit;
  Ticket *ticket;
  struct Entry *offered;
  Offer offer;
  uint64_t excuses; /* explored_excuses when its wait began */
  Deadlock doubted; /* it has been told of this deadlock, and is waiting to see if that was true */

} Entry;

typedef struct {
  Pool *pool;
  Entry entries[MOST_ENTRIES];
  int entry_count;
  int busy_workers, most_workers, states, hooks, ended_runs;
  Limits *limits[LIMITS_KINDS], *only_retry;
  TaskSet *scope;
  const Entry *key_holder; /* from its first run until it is done */
  int concurrent, rated_starts;
  Semaphore *semaphore;
  Channel *channel;
  int items, spare_permits; /* that are in the channel; that were added to end a standstill */
  TaskSet *completions;     /* the host's */
  uint64_t interventions;   /* see explored_excuses */
  int intervening;          /* how many of those are under way */
  bool has_faults;
  bool is_shut_down, is_stopped; /* set before the call */
  bool has_stopped;              /* set once shutdownNow has returned */
  uint64_t digest;               /* of every event so far */
} Scenario;

extern Scenario scenario;
extern const Runner EXPLORED_RUNNER;

_Noreturn void fail(const char *what);
#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition))

static inline int roll(int sides) {
  return (int)(simulation_random(simulation_current()) % (unsigned)sides);
}

static inline Nanos short_while(void) { return roll(4) * MILLISECOND; }
static inline void note_event(uint64_t event) { scenario.digest = scenario.digest * 31 + event; }

/* A new entry and its task, or NULL when there is no room or no memory. */
Task *explored_task(Body body, const TaskOptions *options, unsigned flags, Entry **entry);

/* Checks the limits of a task that starts. */
void explored_check_limits(const Entry *entry);
void explored_make_limits(void);

static inline bool retries(const Entry *entry) {
  return entry->limits && entry->limits->retry.attempts;
}

/* Any entry that has a future, or NULL. */
Entry *explored_entry(void);

/* Takes over the reference to the task, and settles the task if the verdict leaves that open. */
void explored_record(Entry *entry, Task *task, Verdict verdict);

/* A number that rises whenever something happens that could end a true deadlock. */
uint64_t explored_excuses(void);

/* How long a waiter that has been told of a deadlock goes on waiting, to see if that was true. */
#define DOUBTING_TIME (50 * MILLISECOND)

/* After that wait. `excuses` is from before the report. */
void explored_judge_report(bool is_met, uint64_t excuses);

/* A client thread's whole life: it does random things to the pool, and waits for their outcomes. */
void explored_client(bool is_host);

/* For the host, after that: runs the tasks for the host until TAG_QUIT comes. */
#define TAG_QUIT 1
void explored_serve(void);

#endif
