/* Starting, waiting for and ending child programs. */
#ifndef PLATFORM_CHILD_H
#define PLATFORM_CHILD_H

#include <stdbool.h>
#include <stdio.h>

#include "platform/clock.h"

/* ---- One child ---- */

/*
 * Child programs, started through the shell. A child stays in the host's process group, so that it
 * can use the terminal and gets the terminal's Ctrl-C. Nothing here takes a stdio lock that another
 * thread may hold for long, or changes how the process handles a signal. A Child has one owner.
 */

typedef enum { NO_PIPE, PIPE_FROM_CHILD, PIPE_TO_CHILD } ChildPipe;

typedef struct Child {
#ifdef _WIN32
  void *process, *job; /* the job object holds the child and its descendants */
#else
  int pid;
  Nanos started;
  /* An entry of its environment, by which the programs that it leaves behind can be recognised. */
  char marker[64];
  int exit_descriptor; /* readable once it has exited, or -1 */
  int report;          /* the pipe on which a reporting shell gives the status, or -1 */
  int reserve;         /* holds a place for child_tree_end if there is no exit_descriptor; or -1 */
  Nanos nap;           /* without that descriptor: how long the last wait slept */
#endif
  bool has_ended; /* and has been reaped; the next three fields then say how */
  bool was_signalled;
  int code;                  /* the exit status or the signal */
  int error;                 /* an errno value, if the status has been lost */
  struct Child *next_to_end; /* see child_tree_end */
} Child;

/*
 * Returns 0 or an errno value. With a pipe, `*stream` is this side's end; see stream.h. With
 * `host_may_reap`, or if the host handles SIGCHLD, the status survives the host's waitpid(-1).
 */
INTERNAL int child_start(Child *child, const char *command, ChildPipe pipe, FILE **stream,
                         bool host_may_reap);

/* Returns whether the child has ended. Sleeps at most once: for `longest`, or until a signal. */
INTERNAL bool child_wait(Child *child, Nanos longest);

/* The last call for a child, whether or not it has ended. */
INTERNAL void child_abandon(Child *child);

/* ---- A child and its descendants ---- */

/*
 * Sends SIGTERM to the children, which are chained by next_to_end, and to their descendants. Those
 * that are left after `patience` get SIGKILL. Returns when all have ended and the children are
 * reaped. It gives up after as long again, since this process may have no right to signal some of
 * them. Windows has no polite way, and ends them at once.
 */
INTERNAL void child_tree_end(Child *children, Nanos patience);

#endif
