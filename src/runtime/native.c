#include "runtime/native.h"

#include "base/host_call.h"
#include "scheduler/new_task.h"
#include "transfer/encode.h"

#include <stdio.h>

typedef struct {
  Object object;
  int (*function)(void *);
  void *argument;
  void (*release)(void *);
} Native;

static void native_clear(Object *object) {
  Native *native = (Native *)object;
  host_call_release(native->release, native->argument);
}

static const ObjectType NATIVE = {KIND_OPAQUE, false, native_clear};

Task *native_new(Pool *pool, int (*function)(void *), void *argument, void (*release)(void *),
                 const TaskOptions *options, unsigned flags) {
  Native *native = object_new(&NATIVE, sizeof *native);
  if (!native) {
    if (release) release(argument);
    return NULL;
  }
  native->function = function;
  native->argument = argument;
  native->release = release;
  Object *object = &native->object;
  return task_new(pool, &(Draft){.objects = &object, .object_count = 1}, options,
                  flags | TASK_NATIVE);
}

Outcome native_run(const Task *task) {
  const Native *native = (Native *)task->values->objects[0];
  int code = native->function(native->argument);
  if (code == 0) return (Outcome){.status = STATUS_OK};
  char text[48];
  snprintf(text, sizeof text, "the C task returned %d", code);
  return (Outcome){.status = STATUS_FAILED, .result = encode_text(text)};
}
