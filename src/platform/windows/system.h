/* Windows' own header, and what the files of this folder share. */
#ifndef PLATFORM_WINDOWS_SYSTEM_H
#define PLATFORM_WINDOWS_SYSTEM_H

#include "platform/clock.h"

#include <stdatomic.h>

#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#ifndef NOGDI
#define NOGDI
#endif
#ifndef NOUSER
#define NOUSER
#endif
#include <windows.h>

/* Each thread has its own. Another thread reads it only while it keeps the owner suspended. */
typedef struct ThreadRecord {
  HANDLE handle; /* NULL unless thread_start made the thread */
  void *volatile pointer;
  atomic_bool is_reading; /* in a read that an interrupt may cancel */
} ThreadRecord;

INTERNAL ThreadRecord *thread_record(void);

/* Around a read that may block. Between the two calls signals_send cancels the thread's I/O. */
INTERNAL void signals_begin_read(void);
INTERNAL void signals_end_read(void);

/* Rounded up, so that a wait does not end early and spin. */
static inline DWORD milliseconds_of(Nanos duration) {
  if (duration == NEVER) return INFINITE;
  return (DWORD)nanos_min(duration > 0 ? (duration - 1) / MILLISECOND + 1 : 0, INT32_MAX);
}

/* GetLastError, as the nearest errno value. */
INTERNAL int last_error_as_errno(void);

#endif
