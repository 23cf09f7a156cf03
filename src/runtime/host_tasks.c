#include "runtime/host_tasks.h"

#include "context/handle.h"
#include "driver/manual.h"
#include "runtime/outside.h"
#include "runtime/task.h"

bool host_run_next(lua_State *L, Context *context) {
  Mailbox *mailbox = context_mailbox(context);
  if (!mailbox) return false;
  Handle *box = handle_new(L, context, KIND_OPAQUE);
  lua_toclose(L, -1);
  Task *task = box->object = mailbox_take(mailbox);
  if (task) task_run_in_caller(L, context, task);
  Status status = task ? task_status(task) : STATUS_OK;
  if (status > STATUS_OK && !status_is_cancelled(status) && task->flags & TASK_DETACHED)
    outside_report(task, "the host's state", status, future_result(&task->future));
  lua_pop(L, 1);
  return task != NULL;
}

/* The innermost `poll` of this thread that is giving turns to manual pools. */
typedef struct {
  lua_State *L;
  Context *context;
} Polling;

static THREAD_LOCAL const Polling *polling;

void host_poll_manual_pools(lua_State *L, Context *context, Nanos deadline) {
  const Polling *outer = polling;
  polling = &(Polling){L, context};
  manual_poll(context->group, context->completions, deadline);
  polling = outer;
}

static int run_next_protected(lua_State *L) {
  host_run_next(L, lua_touserdata(L, 1));
  return 0;
}

void host_serve_waiter(Future *awaited) {
  const Polling *poll = polling;
  Mailbox *mailbox = poll ? context_mailbox(poll->context) : NULL;
  if (!mailbox || !lua_checkstack(poll->L, 2)) return;
  Worker *worker = worker_act_as(NULL);
  polling = NULL;
  for (int status = LUA_OK; status == LUA_OK && mailbox_blocks_future(mailbox, awaited);) {
    lua_pushcfunction(poll->L, run_next_protected);
    lua_pushlightuserdata(poll->L, poll->context);
    status = lua_pcall(poll->L, 1, 0, 0);
    if (status != LUA_OK) lua_pop(poll->L, 1);
  }
  polling = poll;
  worker_act_as(worker);
}
