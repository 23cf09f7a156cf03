/*
 * The signal that makes a busy worker look up from its task, and the interpreter's Ctrl-C. Windows
 * has no such signal: there the sender suspends the thread, and reacts in its place.
 */
#ifndef PLATFORM_SIGNALS_H
#define PLATFORM_SIGNALS_H

#include "platform/clock.h"
#include "platform/thread.h"

#define SIGNAL_DEFAULT 0
#define SIGNAL_NONE (-1)

/*
 * Takes a signal's number, or either value above. False if that signal cannot be used, or if the
 * handler of another signal is already installed.
 */
INTERNAL bool signals_choose(int number);
INTERNAL bool signals_enabled(void);

/* Runs as a signal handler does, at any point of the thread. Takes that thread's thread_pointer. */
typedef void (*SignalReaction)(void *pointer);

/* Lets signals_send reach the calling thread. */
INTERNAL void signals_accept(SignalReaction reaction);

/*
 * Installs the handler on first use, and sends nothing while another thread is doing so. The thread
 * must not exit during the call.
 */
INTERNAL void signals_send(Thread thread);

/*
 * When no worker is left: puts back the handlers that the library found. False if another handler
 * has since been installed in front of the library's, and may go on calling it.
 */
INTERNAL bool signals_restore(void);

/*
 * If SIGINT has a handler like the stock interpreter's, puts a handler in front that only counts,
 * and returns true. The interpreter replaces that handler whenever it starts or ends a chunk.
 */
INTERNAL bool signals_count_ctrl_c(void);
INTERNAL unsigned signals_ctrl_c_count(void);

/* When the last Ctrl-C was counted, by clock_real. */
INTERNAL Nanos signals_ctrl_c_time(void);

#endif
