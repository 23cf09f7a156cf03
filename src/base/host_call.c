#include "base/host_call.h"

#include "platform/compiler.h"
#include "platform/lock_order.h"

static THREAD_LOCAL void (*watcher)(void);

void host_call_release(void (*release)(void *), void *argument) {
  ASSERT_UNLOCKED();
  if (!release) return;
  if (watcher) watcher();
  release(argument);
}

void host_call_watch(void (*before)(void)) { watcher = before; }
