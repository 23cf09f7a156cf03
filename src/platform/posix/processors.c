#include "platform/choice.h"

#include "platform/thread.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int processors_online(void) {
  long count = sysconf(_SC_NPROCESSORS_ONLN);
  return SYSTEM_HAS_THREADS && count > 1 ? (int)count : 1;
}

#if PLATFORM_LINUX

int processors_allowed(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return processors_online();
  return CPU_COUNT(&allowed);
}

/* The file's leading numbers; zero for "max", and for a file that is not there. */
static void read_group_file(const char *root, const char *group, const char *name,
                            long numbers[2]) {
  char text[PATH_MAX];
  numbers[0] = numbers[1] = 0;
  if (snprintf(text, sizeof text, "%s%s/%s", root, group, name) >= (int)sizeof text) return;
  FILE *file = fopen(text, "re");
  if (!file) return;
  char *rest = fgets(text, sizeof text, file);
  for (int i = 0; rest && i < 2; i++) numbers[i] = strtol(rest, &rest, 10);
  fclose(file);
}

static long quota_of(const char *group, int version) {
  long quota[2];
  if (version == 2) {
    read_group_file("/sys/fs/cgroup", group, "cpu.max", quota);
  } else {
    long period[2];
    read_group_file("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", quota);
    read_group_file("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us", period);
    quota[1] = period[0];
  }
  return quota[0] > 0 && quota[1] > 0 ? (quota[0] + quota[1] - 1) / quota[1] : LONG_MAX;
}

/* `line` is "id:controllers:/group". The quota of every enclosing group applies too. */
static int limit_by_group(char *line, int count) {
  int version = strncmp(line, "0::", 3) == 0 ? 2 : 1;
  char *group = strchr(line, '/');
  if (!group || (version == 1 && !strstr(line, ":cpu,") && !strstr(line, "cpu:"))) return count;
  for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
    *end = '\0';
    long quota = quota_of(group, version);
    if (quota < count) count = (int)quota;
  }
  return count;
}

int processors_available(void) {
  int count = processors_allowed();
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups) return count;
  char line[PATH_MAX];
  while (fgets(line, sizeof line, groups)) count = limit_by_group(line, count);
  fclose(groups);
  return count;
}

#else

int processors_allowed(void) { return processors_online(); }
int processors_available(void) { return processors_online(); }

#endif
