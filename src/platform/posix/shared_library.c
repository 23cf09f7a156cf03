#include "platform/choice.h"

#include "platform/shared_library.h"

#include <dlfcn.h>
#include <stddef.h>

/* The reference that this takes is never given back. */
void shared_library_keep(const char *path, void *handle) {
  (void)handle;
  dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
}

void shared_library_keep_own(void) {
  static const char INSIDE = 0;
  Dl_info found;
  if (dladdr(&INSIDE, &found) && found.dli_fname) shared_library_keep(found.dli_fname, NULL);
}
