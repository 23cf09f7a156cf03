#include "platform/choice.h"

#include "platform/signals.h"

#include "platform/assertion.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

static atomic_int chosen_signal = SIGURG;
/* Atomic: the signal that has the handler, or 0; or -1 while a thread is installing it. */
static atomic_int handled_signal;
static _Atomic(SignalReaction) signal_reaction;
static struct sigaction earlier_action; /* written before our handler can run */

static void handle_signal(int number, siginfo_t *info, void *context) {
  int saved = errno;
  SignalReaction reaction = atomic_load(&signal_reaction);
  if (reaction) reaction(thread_pointer_in_handler());
  if (earlier_action.sa_handler != SIG_DFL && earlier_action.sa_handler != SIG_IGN) {
    if (earlier_action.sa_flags & SA_SIGINFO)
      earlier_action.sa_sigaction(number, info, context);
    else
      earlier_action.sa_handler(number);
  }
  errno = saved;
}

/* Go's runtime ends a process in which any handler lacks SA_ONSTACK. */
static void install_handler(void) {
  int none = 0;
  if (!atomic_compare_exchange_strong(&handled_signal, &none, -1)) return;
  struct sigaction action = {.sa_sigaction = handle_signal,
                             .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
  sigemptyset(&action.sa_mask);
  sigaction(chosen_signal, NULL, &earlier_action);
  sigaction(chosen_signal, &action, NULL);
  handled_signal = chosen_signal;
}

bool signals_choose(int number) {
  struct sigaction current;
  number = number == SIGNAL_DEFAULT ? SIGURG : number == SIGNAL_NONE ? 0 : number;
  if (number != 0) {
    if (number == SIGKILL || number == SIGSTOP || sigaction(number, NULL, &current) != 0)
      return false;
    if (handled_signal && number != handled_signal) return false;
  }
  chosen_signal = number;
  return true;
}

bool signals_enabled(void) { return chosen_signal != 0; }

void signals_accept(SignalReaction reaction) {
  if (!signals_enabled()) return;
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, chosen_signal);
  signal_reaction = reaction;
  pthread_sigmask(SIG_UNBLOCK, &only, NULL);
}

void signals_send(Thread thread) {
  ASSERT_SLOW_CALL();
  if (!signals_enabled()) return;
  if (!handled_signal) install_handler();
  if (handled_signal > 0) pthread_kill((pthread_t)thread.handle, chosen_signal);
}

static bool remove_handler(void) {
  struct sigaction current;
  if (handled_signal <= 0) return true;
  sigaction(handled_signal, NULL, &current);
  bool is_first = current.sa_flags & SA_SIGINFO && current.sa_sigaction == handle_signal;
  if (is_first) sigaction(handled_signal, &earlier_action, NULL);
  bool is_gone = is_first || current.sa_handler == SIG_DFL || current.sa_handler == SIG_IGN;
  if (is_gone) handled_signal = 0;
  return is_gone;
}

typedef void (*Handler)(int);

/* Atomic. Set once, before count_ctrl_c can run. */
static _Atomic(Handler) interpreters_handler;
static atomic_uint ctrl_c_total;
static _Atomic Nanos ctrl_c_time;

/* The interpreter's handler leaves the next Ctrl-C to end the process. */
static void count_ctrl_c(int number) {
  int saved = errno;
  struct sigaction now;
  Handler handler = interpreters_handler;
  handler(number);
  ctrl_c_time = clock_real();
  if (sigaction(number, NULL, &now) == 0 && now.sa_handler == SIG_DFL) ctrl_c_total++;
  errno = saved;
}

bool signals_count_ctrl_c(void) {
  struct sigaction action;
  if (sigaction(SIGINT, NULL, &action) != 0 || action.sa_flags & SA_SIGINFO) return false;
  Handler handler = action.sa_handler, first = NULL;
  if (handler == SIG_DFL || handler == SIG_IGN || handler == count_ctrl_c)
    return handler == count_ctrl_c;
  if (!atomic_compare_exchange_strong(&interpreters_handler, &first, handler) && first != handler)
    return false;
  action.sa_handler = count_ctrl_c;
  return sigaction(SIGINT, &action, NULL) == 0;
}

bool signals_restore(void) {
  struct sigaction action;
  if (interpreters_handler && sigaction(SIGINT, NULL, &action) == 0 &&
      action.sa_handler == count_ctrl_c) {
    action.sa_handler = interpreters_handler;
    sigaction(SIGINT, &action, NULL);
  }
  return remove_handler();
}

unsigned signals_ctrl_c_count(void) { return ctrl_c_total; }
Nanos signals_ctrl_c_time(void) { return ctrl_c_time; }
