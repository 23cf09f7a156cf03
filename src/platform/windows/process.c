/* Forks, shared libraries and wake-up events on Windows. */
#include "platform/choice.h"

#include <errno.h>
#include <stdlib.h>

#include "platform/assertion.h"
#include "platform/process.h"
#include "platform/stream.h"
#include "platform/windows/system.h"

/* ---- Process ---- */

/* Windows has no fork. */

INTERNAL_VARIABLE uint32_t process_generation;

void process_on_fork(void (*reset)(void)) { (void)reset; }
void process_prepare(void) {}

/* A library's handle is its address. */
void shared_library_keep(const char *path, void *handle) {
  HMODULE found;
  (void)path;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, handle,
                     &found);
}

void *shared_library_of(const void *address) {
  HMODULE found = NULL;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT |
                         GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     address, &found);
  return found;
}

void shared_library_keep_own(void) { shared_library_keep(NULL, &process_generation); }

static void (*exit_function)(void);

static int call_exit_function(void) { return exit_function(), 0; }

/* What a DLL gives to `atexit` runs too late, when Windows has ended the other threads. */
void process_at_exit(void (*function)(void)) {
  exit_function = function;
  shared_library_keep_own();
  _onexit(call_exit_function);
}

int last_error_as_errno(void) {
  switch (GetLastError()) {
  case ERROR_FILE_NOT_FOUND:
  case ERROR_PATH_NOT_FOUND: return ENOENT;
  case ERROR_ACCESS_DENIED: return EACCES;
  case ERROR_NOT_ENOUGH_MEMORY:
  case ERROR_OUTOFMEMORY:
  case ERROR_NO_SYSTEM_RESOURCES: return ENOMEM;
  case ERROR_TOO_MANY_OPEN_FILES: return EMFILE;
  case ERROR_FILENAME_EXCED_RANGE: return E2BIG;
  case ERROR_BROKEN_PIPE:
  case ERROR_NO_DATA:
  case ERROR_PIPE_NOT_CONNECTED: return EPIPE;
  default: return EINVAL;
  }
}

/* ---- Wake descriptor ---- */

static HANDLE event_of(const WakeDescriptor *descriptor) {
  ASSERT_SLOW_CALL();
  return LongToHandle(descriptor->read_end);
}

int wake_descriptor_open(WakeDescriptor *descriptor) {
  ASSERT_SLOW_CALL();
  HANDLE event = CreateEventA(NULL, TRUE, FALSE, NULL);
  *descriptor = (WakeDescriptor){.read_end = HandleToLong(event)};
  return event ? 0 : last_error_as_errno();
}

bool wake_descriptor_renew(WakeDescriptor *descriptor) { return (void)descriptor, false; }
void wake_descriptor_close(WakeDescriptor *descriptor) { CloseHandle(event_of(descriptor)); }
void wake_descriptor_set(WakeDescriptor *descriptor) { SetEvent(event_of(descriptor)); }
void wake_descriptor_clear(WakeDescriptor *descriptor) { ResetEvent(event_of(descriptor)); }
