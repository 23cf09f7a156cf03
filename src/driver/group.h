/* The pools that descend from one host state or one simulation, and close together. Any thread. */
#ifndef DRIVER_GROUP_H
#define DRIVER_GROUP_H

#include "base/monitor.h"
#include "driver/simulation.h"
#include "futures/task_set.h"
#include "scheduler/submit.h"
#include "scheduler/worker.h"

typedef struct {
  Object object;
  Simulation *simulation; /* immutable; NULL if its pools keep real time */
  TaskSet *promised;      /* immutable; in a simulation, its promises' unsettled futures */
  Mailbox *mailbox; /* retained; set by the host's thread, before a pool that runs tasks is made */
  atomic_bool has_had_manual_pool;
  atomic_bool
      is_stand_alone; /* its host is the stock interpreter; set before its first pool is made */

  Event changes; /* see DriverLink.changes */
  Event rests;   /* a thread of a pool has gone to sleep with no deadline, or has ended */
  Event turns;   /* a manual pool may have a turn to give */
  atomic_ptrdiff_t timers_until_sweep;
  atomic_uint reviewers; /* threads in a wait that searches for a deadlock after changes */

  Monitor monitor; /* guards the rest, and its members */
  Link members;    /* those that have not terminated, oldest first */
  bool is_sealed;
  Pool *timers; /* the member that pools.h uses, or NULL */
  uint64_t last_number, last_turn;
  _Atomic uint64_t last_unnamed; /* in a simulation: the N of the last "pool-N-thread" */
  /* Each thread that ends joins the one that ended before it. */
  Thread ended;
  bool has_ended, is_closed;
} PoolGroup;

/* A driver's record of a pool. */
typedef struct {
  DriverLink link;
  Pool *pool;      /* immutable; retained, in a simulation also leased, while it is in the group */
  uint64_t number; /* immutable: from 1, within the group */
  Link group_link;
  /* Of a manual pool. */
  TaskSet *owner;     /* retained: that of the state whose `poll` runs the pool; may be NULL */
  uint64_t last_turn; /* the group's count when the pool last had a turn */
  Link carriers;      /* see manual.c */
  _Atomic(struct Carrier *) watchdog; /* written under the lock */
} Member;

static inline Member *member_of(const Pool *pool) { return (Member *)pool->link; }
static inline PoolGroup *group_of(const Pool *pool) { return pool->link->group; }
/* Whether the pool is manual or simulated, so that its host waits while a task computes. */
static inline bool pool_shares_thread(const Pool *pool) {
  return pool->config.manual || group_of(pool)->simulation;
}

static inline Member *member_at(Link *link) { return CONTAINER_OF(link, Member, group_link); }

/* It belongs to the calling thread's simulation, if there is one. NULL when out of memory. */
INTERNAL PoolGroup *group_new(void);

/* False if the group is sealed. */
INTERNAL bool group_add(PoolGroup *group, Member *member);
INTERNAL void group_remove(Member *member);

/* The group takes no more pools. Returns the first that it still has, retained; or NULL. */
INTERNAL Pool *group_seal(PoolGroup *group);

/* The pool after `previous`, retained, or NULL; and releases `previous`. Begin with NULL. */
INTERNAL Pool *group_next_pool(PoolGroup *group, Pool *previous);

INTERNAL void group_each_pool(PoolGroup *group, void (*change)(Pool *pool));

/*
 * Whether no worker of the group will go on by itself. It leaves out the manual pools whose owner
 * is `but_for`, which may be NULL. If only full workers could go on, it makes them do so.
 */
INTERNAL bool group_is_asleep(PoolGroup *group, const TaskSet *but_for);

/* Starts a thread that ends with group_note_ending and group_end_thread. False if refused. */
INTERNAL bool group_start_thread(PoolGroup *group, size_t stack_size, void *(*body)(void *),
                                 void *argument);

typedef struct {
  Thread thread;
  enum { END_NOTHING, END_JOIN, END_DETACH } duty;
} ThreadEnd;

/* Before the thread's pool can terminate, so that whoever sees the termination joins the thread. */
INTERNAL ThreadEnd group_note_ending(PoolGroup *group);

/* The thread's very last act. */
INTERNAL void group_end_thread(ThreadEnd end);

/* Joins the threads that have ended. With `closes`, threads that end later detach themselves. */
INTERNAL void group_join_threads(PoolGroup *group, bool closes);

#endif
