#include "platform/beacon.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

int beacon_open(Beacon *beacon) {
  int ends[2];
  if (pipe(ends) != 0) return errno;
  for (int i = 0; i < 2; i++) {
    fcntl(ends[i], F_SETFD, FD_CLOEXEC);
    fcntl(ends[i], F_SETFL, O_NONBLOCK);
  }
  *beacon = (Beacon){ends[0], ends[1]};
  return 0;
}

void beacon_close(Beacon *beacon) {
  close(beacon->read_end);
  close(beacon->write_end);
}

void beacon_light(Beacon *beacon) {
  while (write(beacon->write_end, "", 1) < 0 && errno == EINTR) continue;
}

void beacon_darken(Beacon *beacon) {
  char byte;
  while (read(beacon->read_end, &byte, 1) < 0 && errno == EINTR) continue;
}
