#include "scheduler/circles.h"

static void publish(Run *run, Future *awaited) {
  unsigned state = future_lock(&run->task->future);
  Future *earlier = run->examined;
  run->examined = object_retain(awaited);
  future_unlock(&run->task->future, state);
  object_release(earlier);
}

void circles_forget(Run *run) {
  if (run->examined) publish(run, NULL);
}

bool circles_examine(DependencySearch *search, Run *run, Future *awaited) {
  publish(run, awaited);
  bool is_circle = dependencies_lead_back(search, awaited, &run->task->future);
  if (is_circle) circles_forget(run);
  return is_circle;
}
