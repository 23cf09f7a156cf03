#include "platform/assertion.h"

#include <stdio.h>
#include <stdlib.h>

#if ASSERTS
_Noreturn void assertion_failed(const char *condition, const char *file, int line) {
  fprintf(stderr, "%s:%d: assertion failed: %s\n", file, line, condition);
  abort();
}
#endif
