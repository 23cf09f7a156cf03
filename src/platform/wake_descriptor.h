/* A descriptor that is readable while it is set. The caller serialises and alternates the calls. */
#ifndef PLATFORM_WAKE_DESCRIPTOR_H
#define PLATFORM_WAKE_DESCRIPTOR_H

typedef struct {
  int read_end, write_end;
} WakeDescriptor;

/* Returns 0 or an errno value. */
int wake_descriptor_open(WakeDescriptor *descriptor);
void wake_descriptor_close(WakeDescriptor *descriptor);
void wake_descriptor_set(WakeDescriptor *descriptor);
void wake_descriptor_clear(WakeDescriptor *descriptor);

#endif
