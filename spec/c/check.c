/* Runs the registered specs; with TEXT, those whose names contain it; with -TEXT, the others. */
#include "check.h"
#include "threads.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_SPECS 200
#define TIMEOUT_SECONDS 240

static struct {
  const char *name;
  void (*body)(void);
} specs[MOST_SPECS];
static int spec_count;

void check_fail(const char *file, int line, const char *condition) {
  fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
  _Exit(1);
}

void check_register(const char *name, void (*body)(void)) {
  CHECK(spec_count < MOST_SPECS);
  specs[spec_count].name = name;
  specs[spec_count++].body = body;
}

static _Noreturn void run_spec(int spec) {
  test_limit_time(TIMEOUT_SECONDS);
  specs[spec].body();
  exit(0);
}

#ifdef _WIN32

#include <process.h>

/* NULL if it passes. With no fork, the program starts itself again. */
static const char *failure_of(int spec) {
  char number[16];
  snprintf(number, sizeof number, "%d", spec);
  return _spawnl(_P_WAIT, _pgmptr, "spec", "--only", number, NULL) == 0 ? NULL : "see above";
}

#else

#include <sys/wait.h>
#include <unistd.h>

static const char *failure_of(int spec) {
  int status = 0;
  pid_t child = fork();
  if (child == 0) run_spec(spec);
  CHECK(child > 0 && waitpid(child, &status, 0) == child);
  return status == 0 ? NULL : WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above";
}

#endif

static bool passes(int spec) {
  fflush(NULL);
  const char *failure = failure_of(spec);
  if (failure) printf("FAILED %s: %s\n", specs[spec].name, failure);
  return !failure;
}

static bool is_chosen(const char *name, const char *text) {
  return text[0] == '-' ? !strstr(name, text + 1) : strstr(name, text) != NULL;
}

int main(int argc, char **argv) {
  int counts[2] = {0, 0};
  if (argc == 3 && strcmp(argv[1], "--only") == 0) run_spec((int)strtol(argv[2], NULL, 10));
  for (int spec = 0; spec < spec_count; spec++)
    if (argc < 2 || is_chosen(specs[spec].name, argv[1])) counts[passes(spec)]++;
  printf("%d passed, %d failed\n", counts[true], counts[false]);
  return counts[false] > 0;
}
