/* Runs the registered specs, or those whose names contain the argument. */
#include "check.h"

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_SPECS 200
#define TIMEOUT_SECONDS 240

static struct {
  const char *name;
  void (*body)(void);
} specs[MOST_SPECS];
static int spec_count;

void check_fail(const char *file, int line, const char *condition) {
  fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
  _exit(1);
}

void check_register(const char *name, void (*body)(void)) {
  CHECK(spec_count < MOST_SPECS);
  specs[spec_count].name = name;
  specs[spec_count++].body = body;
}

static bool passes(int spec) {
  int status = 0;
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    alarm(TIMEOUT_SECONDS);
    specs[spec].body();
    exit(0);
  }
  CHECK(child > 0 && waitpid(child, &status, 0) == child);
  if (status == 0) return true;
  printf("FAILED %s: %s\n", specs[spec].name,
         WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
  return false;
}

int main(int argc, char **argv) {
  int counts[2] = {0, 0};
  for (int spec = 0; spec < spec_count; spec++)
    if (argc < 2 || strstr(specs[spec].name, argv[1])) counts[passes(spec)]++;
  printf("%d passed, %d failed\n", counts[true], counts[false]);
  return counts[false] > 0;
}
