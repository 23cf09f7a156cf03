#include "worker/job.h"

void handovers_drop(Job *job) {
  Handover *handover = job->handovers;
  job->handovers = handover->older;
  if (handover->calls) task_set_stop(handover->calls, CAUSE_BULK_CALL);
  object_release(handover->calls);
  object_release(handover->task);
  memory_free(handover);
}

/* The error has left a forkJoin if the stack is now no deeper than that forkJoin's frame was. */
bool handovers_unwind(lua_State *L, Job *job) {
  lua_Debug frame;
  Handover *handover = L == job->coroutine ? job->handovers : NULL;
  for (; handover && !lua_getstack(L, handover->depth, &frame); handover = handover->older) {
    handover->is_left = true;
    if (handover->calls) task_set_stop(handover->calls, CAUSE_BULK_CALL);
  }
  return L == job->coroutine && job->handovers && job->handovers->is_left;
}

/* ---- Stand-ins ---- */

static void note(lua_State *L, Context *context, StandIn stand_in) {
  int count = 0;
  while (count < MOST_STAND_INS && transfer_of(context)->stand_ins[count].function) count++;
  if (count == MOST_STAND_INS) luaL_error(L, "MOST_STAND_INS is too low");
  transfer_of(context)->stand_ins[count] = stand_in;
}

void stand_in_install(lua_State *L, State *state, const char *module, const Replacement *list) {
  for (; list->name; list++) {
    lua_getfield(L, -1, list->name);
    state->stock[list->stock] = lua_tocfunction(L, -1);
    lua_pop(L, 1);
    lua_pushcfunction(L, list->function);
    lua_setfield(L, -2, list->name);
    note(L, state->context, (StandIn){list->function, module, list->name});
  }
}
