/* The pools that descend from one host state or one simulation, and close together. Any thread. */
#ifndef DRIVER_GROUP_H
#define DRIVER_GROUP_H

#include "base/monitor.h"
#include "driver/simulation.h"
#include "futures/completion_queue.h"
#include "scheduler/submit.h"
#include "scheduler/worker.h"

typedef struct {
  Object object;
  Simulation *simulation;    /* immutable; NULL if its pools keep real time */
  CompletionQueue *promised; /* immutable; in a simulation, its promises' unsettled futures */
  Mailbox *mailbox; /* retained; set by the host's thread, before a pool that runs tasks is made */
  atomic_bool is_closing;
  atomic_bool has_had_manual_pool;

  Monitor monitor; /* guards the rest, and its members */
  Link members;    /* those that have not terminated, oldest first */
  Link watchers;   /* the waiters that group_notify wakes */
  Pool *timers;    /* the member that pools.h uses, or NULL */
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
  CompletionQueue *owner; /* retained: that of the state whose `poll` runs the pool; may be NULL */
  uint64_t last_turn;     /* the group's count when the pool last had a turn */
  Link carriers;          /* see manual.c */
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

INTERNAL void group_add(PoolGroup *group, Member *member);
INTERNAL void group_remove(Member *member);

/* The pool after `previous`, retained, or NULL; and releases `previous`. Begin with NULL. */
INTERNAL Pool *group_next_pool(PoolGroup *group, Pool *previous);

/* Enlists a waiter for the next group_notify. */
INTERNAL void group_watch(PoolGroup *group, Waiter *waiter);

/*
 * A pool has terminated, a manual pool has work, or a worker of a closing group has come to rest.
 */
INTERNAL void group_notify(PoolGroup *group);

/* The same, but only if the group is closing. */
static inline void group_notify_closer(PoolGroup *group) {
  if (group->is_closing) group_notify(group);
}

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
