#include "platform/choice.h"

#include "platform/wake_descriptor.h"

#include "platform/assertion.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

int wake_descriptor_open(WakeDescriptor *descriptor) {
  ASSERT_SLOW_CALL();
  int ends[2];
  if (pipe(ends) != 0) return errno;
  for (int i = 0; i < 2; i++) {
    fcntl(ends[i], F_SETFD, FD_CLOEXEC);
    fcntl(ends[i], F_SETFL, O_NONBLOCK);
  }
  *descriptor = (WakeDescriptor){ends[0], ends[1]};
  return 0;
}

void wake_descriptor_close(WakeDescriptor *descriptor) {
  ASSERT_SLOW_CALL();
  close(descriptor->read_end);
  close(descriptor->write_end);
}

void wake_descriptor_set(WakeDescriptor *descriptor) {
  ASSERT_SLOW_CALL();
  while (write(descriptor->write_end, "", 1) < 0 && errno == EINTR) continue;
}

void wake_descriptor_clear(WakeDescriptor *descriptor) {
  ASSERT_SLOW_CALL();
  char byte;
  while (read(descriptor->read_end, &byte, 1) < 0 && errno == EINTR) continue;
}
