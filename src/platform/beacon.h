/* A descriptor that is readable while it is lit. The caller serialises and alternates the calls. */
#ifndef PLATFORM_BEACON_H
#define PLATFORM_BEACON_H

typedef struct {
  int read_end, write_end;
} Beacon;

/* Returns 0 or an errno value. */
int beacon_open(Beacon *beacon);
void beacon_close(Beacon *beacon);
void beacon_light(Beacon *beacon);
void beacon_darken(Beacon *beacon);

#endif
