#include "worker/job.h"

void handovers_drop(Job *job) {
  Handover *handover = job->handovers;
  job->handovers = handover->older;
  if (handover->task) future_cancel(&handover->task->future, true);
  object_release(handover->task);
  memory_free(handover);
}

/* A forkJoin is still there if the stack has as many levels as lead down from that forkJoin. */
void handovers_unwind(lua_State *L, Job *job) {
  lua_Debug frame;
  while (L == job->coroutine && job->handovers && !lua_getstack(L, job->handovers->depth, &frame))
    handovers_drop(job);
}
