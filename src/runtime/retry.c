#include "runtime/retry.h"

#include "driver/group.h"
#include "runtime/hooks.h"
#include "transfer/decode.h"
#include "transfer/prelude.h"

#include <math.h>

typedef struct {
  const Job *job;
  bool says_yes;
} RetryQuestion;

static const Retry *retry_of(const Job *job) { return &task_limits(job->task)->retry; }

static int call_when(lua_State *L) {
  RetryQuestion *question = lua_touserdata(L, 1);
  const Job *job = question->job;
  prelude_decode(L, job->context, message_in(retry_of(job)->when));
  decode_error(L, job->context, job->outcome.status, job->outcome.result);
  lua_call(L, 1, 1);
  question->says_yes = lua_toboolean(L, -1);
  return 0;
}

/* From -1 to 1. In a simulation the seed chooses. */
static double random_spread(const Job *job) {
  Simulation *simulation = group_of(job->run->worker->pool)->simulation;
  uint64_t bits =
      simulation ? simulation_random(simulation) : (uint64_t)clock_real() ^ (uintptr_t)job->task;
  return (double)(bits * 0x9E3779B97F4A7C15U >> 11) / (double)(UINT64_C(1) << 52) - 1;
}

void retry_consider(Job *job) {
  const Retry *retry = retry_of(job);
  Status status = job->outcome.status;
  bool has_failed =
      status == STATUS_FAILED || status == STATUS_TIME_LIMIT || status == STATUS_MEMORY_LIMIT;
  RetryQuestion question = {job, !retry->when};
  if (!has_failed || task_is_done(job->task) || pool_state(job->run->worker->pool) >= POOL_STOP)
    return;
  if (retry->when) hooks_run(job->state, call_when, &question);
  if (!question.says_yes) return;
  double seconds =
      retry->delay ? retry->delay * pow(retry->factor, task_hold(job->task)->failures) : 0;
  job->outcome.again = true;
  job->run->retry_pause = nanos_from_seconds(
      retry->jitter ? seconds * (1 + retry->jitter * random_spread(job)) : seconds);
}
