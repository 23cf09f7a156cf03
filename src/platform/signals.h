/* The signal that makes a busy worker look up from its task, and the interpreter's Ctrl-C. */
#ifndef PLATFORM_SIGNALS_H
#define PLATFORM_SIGNALS_H

#include "platform/clock.h"
#include "platform/thread.h"

#define SIGNAL_DEFAULT 0
#define SIGNAL_NONE (-1)

/* Takes a number or one of those two. False if it cannot be used, or another is installed. */
bool signals_choose(int number);
bool signals_enabled(void);

/* Runs inside the signal handler, on the thread that was signalled. */
typedef void (*SignalReaction)(void);

/* Lets signals_send reach the calling thread. */
void signals_accept(SignalReaction reaction);

/* Installs the handler on first use. The thread must not exit during the call. */
void signals_send(Thread thread);

/*
 * If SIGINT has a handler like the stock interpreter's, puts a handler in front that only counts,
 * and returns true. The interpreter replaces that handler whenever it starts or ends a chunk.
 */
bool signals_count_ctrl_c(void);
unsigned signals_ctrl_c_count(void);

/* When the last of those came, by clock_real. */
Nanos signals_ctrl_c_time(void);

#endif
