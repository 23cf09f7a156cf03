/*
 * The calls that a job's forkJoins have handed to other workers, and have yet to join. An error
 * leaves a forkJoin without a word, so whatever catches the error cancels those hand-overs.
 */
#ifndef RUNTIME_HANDOVERS_H
#define RUNTIME_HANDOVERS_H

#include "runtime/job.h"

/* A job's hand-overs are a stack, since the oldest calls go first and are joined last. */
typedef struct Handover {
  struct Handover *older;
  struct Handover *sibling; /* the one before of the same forkJoin, or NULL */
  Task *task;               /* retained; NULL if the calls cannot cross */
  int last;                 /* the position of its last call among the forkJoin's */
  int depth;                /* how many of the coroutine's frames lie below the forkJoin's */
  Nanos pays_at;            /* if it is joined before this, it was not worth its cost */
} Handover;

/* Cancels and stops the newest hand-over, and frees it. */
INTERNAL void handovers_drop(Job *job);

/* For a protected call in L that has caught an error. */
INTERNAL void handovers_unwind(lua_State *L, Job *job);

#endif
