#include "scheduler/circles.h"

void circles_publish(Run *run, Future *awaited) {
  if (run->examined == awaited) return;
  unsigned state = future_lock(&run->task->future);
  Future *earlier = run->examined;
  run->examined = object_retain(awaited);
  future_unlock(&run->task->future, state);
  object_release(earlier);
}

void circles_forget(Run *run) { circles_publish(run, NULL); }

bool circles_examine(DependencySearch *search, Run *run, Future *awaited) {
  circles_publish(run, awaited);
  bool is_circle = dependencies_lead_back(search, awaited, &run->task->future);
  if (is_circle) circles_forget(run);
  return is_circle;
}
