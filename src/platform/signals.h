/* The signal that makes a busy worker look up from its task. */
#ifndef PLATFORM_SIGNALS_H
#define PLATFORM_SIGNALS_H

#include <pthread.h>
#include <stdbool.h>

/* Chooses the signal, or with 0 none. False if it cannot be used, or another is installed. */
bool signals_choose(int number);
bool signals_enabled(void);

/* Runs inside the signal handler, on the thread that was signalled. */
typedef void (*SignalReaction)(void);

/*
 * Lets signals_send reach the calling thread. The rest of its mask stays as inherited, so the
 * programs it starts answer to the same signals as the host's do.
 */
void signals_accept(SignalReaction reaction);

/* Installs the handler on first use. The thread must not exit during the call. */
void signals_send(pthread_t thread);

#endif
