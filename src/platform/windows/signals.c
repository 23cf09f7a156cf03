#include "platform/choice.h"

#include "platform/signals.h"

#include "platform/assertion.h"
#include "platform/windows/system.h"

#include <signal.h>

static atomic_bool are_signals_off;
static _Atomic(SignalReaction) signal_reaction;

/* Held while a thread is suspended, so that two threads cannot suspend each other. */
static SRWLOCK sender_lock;

bool signals_choose(int number) {
  if (number != SIGNAL_DEFAULT && number != SIGNAL_NONE) return false;
  are_signals_off = number == SIGNAL_NONE;
  return true;
}

bool signals_enabled(void) { return !are_signals_off; }
void signals_accept(SignalReaction reaction) { signal_reaction = reaction; }

void signals_begin_read(void) { thread_record()->is_reading = true; }

/* The lock keeps a cancellation that was meant for the read from the thread's next I/O. */
void signals_end_read(void) {
  ThreadRecord *record = thread_record();
  AcquireSRWLockExclusive(&sender_lock);
  record->is_reading = false;
  ReleaseSRWLockExclusive(&sender_lock);
}

/* SuspendThread only asks. The thread has stopped once its registers can be read. */
static void react_while_suspended(HANDLE handle, const ThreadRecord *record,
                                  SignalReaction reaction) {
  CONTEXT registers;
  registers.ContextFlags = CONTEXT_CONTROL;
  if (SuspendThread(handle) == (DWORD)-1) return;
  if (GetThreadContext(handle, &registers)) reaction(record->pointer);
  ResumeThread(handle);
}

/* An asynchronous procedure call ends an alertable sleep, as a signal would. */
static void CALLBACK end_sleep(ULONG_PTR unused) { (void)unused; }

void signals_send(Thread thread) {
  ASSERT_SLOW_CALL();
  SignalReaction reaction = signal_reaction;
  HANDLE handle = (HANDLE)thread.handle;
  if (!signals_enabled() || !reaction) return;
  bool is_self = thread.record == thread_record();
  AcquireSRWLockExclusive(&sender_lock);
  if (is_self)
    reaction(thread.record->pointer);
  else
    react_while_suspended(handle, thread.record, reaction);
  if (thread.record->is_reading) CancelSynchronousIo(handle);
  QueueUserAPC(end_sleep, handle, 0);
  ReleaseSRWLockExclusive(&sender_lock);
}

typedef void (*Handler)(int);

/* Atomic. Set once. */
static _Atomic(Handler) interpreters_handler;
static atomic_uint ctrl_c_total;
static _Atomic Nanos ctrl_c_time;

/* The C library calls it on a thread of its own, and leaves the next Ctrl-C to end the process. */
static void count_ctrl_c(int number) {
  Handler handler = interpreters_handler;
  if (!handler) return;
  handler(number);
  ctrl_c_time = clock_real(); /* NOLINT(bugprone-signal-handler): this is an ordinary thread */
  ctrl_c_total++;
}

/* The only way to learn the handler is to replace it. */
bool signals_count_ctrl_c(void) {
  Handler handler = signal(SIGINT, count_ctrl_c), first = NULL;
  if (handler == count_ctrl_c || handler == SIG_ERR) return handler == count_ctrl_c;
  bool is_interpreters =
      handler != SIG_DFL && handler != SIG_IGN &&
      (atomic_compare_exchange_strong(&interpreters_handler, &first, handler) || first == handler);
  if (!is_interpreters) signal(SIGINT, handler);
  return is_interpreters;
}

bool signals_restore(void) {
  if (!interpreters_handler) return true;
  Handler handler = signal(SIGINT, interpreters_handler);
  if (handler != count_ctrl_c && handler != SIG_ERR) signal(SIGINT, handler);
  return true;
}

unsigned signals_ctrl_c_count(void) { return ctrl_c_total; }
Nanos signals_ctrl_c_time(void) { return ctrl_c_time; }
