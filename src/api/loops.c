/* The parallel-for of C. */
#include "api/api.h"
#include "runtime/loop.h"

#include <string.h>

executors_status executors_parallel_for(executors_pool *pool, size_t begin, size_t end,
                                        executors_slice slice, void *arg,
                                        const executors_loop_options *options) {
  executors_loop_options chosen;
  if (!api_read_options(&chosen, sizeof chosen, options) || !api_is_usable(pool))
    return EXECUTORS_INVALID;
  if (!slice) return api_fail(EXECUTORS_INVALID, "the slice's function is NULL");
  if (begin >= end) return EXECUTORS_OK;
  LoopPlan plan = {begin, end, chosen.grain ? chosen.grain : 1, chosen.lanes, slice, arg, NULL};
  if (chosen.name && !(plan.name = blob_new(chosen.name, strlen(chosen.name))))
    return api_no_memory();
  Outcome outcome = loop_run((Pool *)pool, &plan);
  executors_status status =
      api_status_of(outcome.status, outcome.status == STATUS_FAILED ? outcome.result : NULL);
  message_release(outcome.result);
  object_release(plan.name);
  return status;
}
