#include "platform/choice.h"

#include "platform/wake_descriptor.h"

#include "platform/assertion.h"
#include "platform/windows/system.h"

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

void wake_descriptor_close(WakeDescriptor *descriptor) { CloseHandle(event_of(descriptor)); }
void wake_descriptor_set(WakeDescriptor *descriptor) { SetEvent(event_of(descriptor)); }
void wake_descriptor_clear(WakeDescriptor *descriptor) { ResetEvent(event_of(descriptor)); }
