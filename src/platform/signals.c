#include "platform/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>

static atomic_int chosen = SIGURG;
static atomic_bool installed;
static _Atomic(SignalReaction) react;
static pthread_once_t install_once = PTHREAD_ONCE_INIT;
static struct sigaction earlier; /* written once, before our handler can run */

static void on_signal(int number, siginfo_t *info, void *context) {
  int saved = errno;
  SignalReaction reaction = atomic_load(&react);
  if (reaction) reaction();
  if (earlier.sa_handler != SIG_DFL && earlier.sa_handler != SIG_IGN) {
    if (earlier.sa_flags & SA_SIGINFO)
      earlier.sa_sigaction(number, info, context);
    else
      earlier.sa_handler(number);
  }
  errno = saved;
}

static void install(void) {
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
  sigemptyset(&action.sa_mask);
  sigaction(chosen, NULL, &earlier);
  sigaction(chosen, &action, NULL);
  installed = true;
}

bool signals_choose(int number) {
  struct sigaction current;
  if (number != 0) {
    if (number == SIGKILL || number == SIGSTOP || sigaction(number, NULL, &current) != 0)
      return false;
    if (installed && number != chosen) return false;
  }
  chosen = number;
  return true;
}

bool signals_enabled(void) { return chosen != 0; }

void signals_accept(SignalReaction reaction) {
  if (!signals_enabled()) return;
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, chosen);
  react = reaction;
  pthread_sigmask(SIG_UNBLOCK, &only, NULL);
}

void signals_send(pthread_t thread) {
  if (!signals_enabled()) return;
  pthread_once(&install_once, install);
  pthread_kill(thread, chosen);
}
