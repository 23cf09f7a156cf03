#include "worker/job.h"

void handovers_drop(Job *job) {
  Handover *handover = job->handovers;
  job->handovers = handover->older;
  if (handover->calls) task_set_stop(handover->calls);
  object_release(handover->calls);
  object_release(handover->task);
  memory_free(handover);
}

/* The error has left a forkJoin if the stack is now no deeper than that forkJoin's frame was. */
void handovers_unwind(lua_State *L, Job *job) {
  lua_Debug frame;
  while (L == job->coroutine && job->handovers && !lua_getstack(L, job->handovers->depth, &frame))
    handovers_drop(job);
}
