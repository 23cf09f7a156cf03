#include "worker/reports.h"

#include <string.h>

#include "driver/pools.h"
#include "scheduler/control.h"
#include "scheduler/submit.h"
#include "worker/failure.h"
#include "worker/hooks.h"
#include "worker/native.h"

/* The ways to `onError`, in the order in which they are tried. */
typedef enum { BY_OWN_POOL, BY_LAST_REPORTER, BY_NEW_REPORTER, BY_NO_POOL } Way;

/* It has one holder at a time. Each pointer is retained, and may be NULL. */
typedef struct {
  Report report;
  Status status;
  Message *result;
  Blob *name;
  Embedding *embedding;
  Pool *pool;
  Message *hooks; /* the pool's, if they include `onError` */
  Pool *carrier;  /* in which its task waits */
  Way next_way;
  Link link; /* guarded by the lock of `travelling`, in which it is from its first task on */
} UnreadError;

static atomic_bool is_exiting;

/* The errors that are on their way to `onError`. Whoever takes an error out tells the user. */
static struct {
  ProcessLock lock; /* guards the rest */
  uint32_t generation;
  Link errors;
} travelling;

/* A forked child leaves its parent's errors to the parent. */
static void lock_travelling(void) {
  process_lock(&travelling.lock);
  if (travelling.errors.next && travelling.generation == process_generation) return;
  travelling.generation = process_generation;
  list_init(&travelling.errors);
}

/* Whether the caller is to tell the user. */
static bool end_journey(UnreadError *error) {
  if (error->next_way == BY_OWN_POOL) return true;
  lock_travelling();
  bool is_travelling = error->link.next != NULL;
  if (is_travelling) list_remove(&error->link);
  process_unlock(&travelling.lock);
  return is_travelling;
}

static void leave_carrier(UnreadError *error) {
  if (error->carrier) error->carrier->waiting_reports--;
  object_release(error->carrier);
  error->carrier = NULL;
}

static void release_error(void *error) {
  leave_carrier(error);
  object_release(error);
}

/* With a lease, or NULL. */
static Pool *new_reporter(const UnreadError *error) {
  static const Settings SETTINGS = {
      .sizing = {.core = 1, .max = 1, .capacity = CAPACITY_UNLIMITED}};
  const PoolConfig *own = &error->pool->config;
  Blueprint *blueprint = blueprint_copy(blueprint_of(error->pool), error->hooks);
  if (!blueprint) return NULL;
  PoolConfig config = {ORDER_FIFO, .manual = own->manual, .stack_size = own->stack_size,
                       .runner = own->runner, .blueprint = &blueprint->object};
  memcpy(config.name, own->name, sizeof config.name);
  Pool *pool = pools_new(group_of(error->pool), config, &SETTINGS, NULL);
  object_release(blueprint);
  return pool;
}

/* Returns the reporter that the blueprint has after the call, with a reference; or NULL. */
static Pool *keep_reporter(Blueprint *blueprint, Pool *newer) {
  mutex_lock(&blueprint->lock, LOCK_LEAF);
  Pool *older = newer ? blueprint->reporter : NULL;
  if (newer) blueprint->reporter = object_retain(newer);
  Pool *reporter = object_retain(blueprint->reporter);
  mutex_unlock(&blueprint->lock);
  object_release(older);
  return reporter;
}

/* Takes over the error. A task that does not run lets go of it, and so tries the next way. */
static void submit_report(Pool *pool, UnreadError *error) {
  if (!pool) {
    object_release(error);
    return;
  }
  TaskOptions options = {.name = error->name, .is_report = true};
  error->carrier = object_retain(pool);
  pool->waiting_reports++;
  Task *task = native_new(pool, (Native){.argument = error}, release_error, &options, TASK_EXEMPT);
  if (!task) return;
  future_claim_report(&task->future);
  pool_submit_exempt(pool, task);
  object_release(task);
}

/* A collector may free a real pool's future during a simulation. */
static void try_next_way(UnreadError *error) {
  VirtualSystem *system = virtual_current();
  Way way = error->next_way++;
  if (way == BY_OWN_POOL) {
    lock_travelling();
    list_append(&travelling.errors, &error->link);
    process_unlock(&travelling.lock);
  }
  if (object_is_across_simulation(error->pool)) virtual_enter(NULL);
  Pool *made = way == BY_NEW_REPORTER ? new_reporter(error) : NULL;
  Pool *pool = way == BY_OWN_POOL ? object_retain(error->pool)
                                  : keep_reporter(blueprint_of(error->pool), made);
  submit_report(pool, error);
  object_release(pool);
  if (made) pool_end_lease(made);
  virtual_enter(system);
}

static bool may_reach_hook(const UnreadError *error) {
  return error->hooks && error->next_way < BY_NO_POOL && !is_exiting &&
         !(error->pool->object.system && object_is_across_simulation(error->pool));
}

static const char *place_of(const Pool *pool) { return pool ? pool->config.name : "a future"; }

/* When the process exits, the host may have freed what its callback needs. */
static void unread_error_clear(Object *object) {
  UnreadError *error = (UnreadError *)object;
  if (error->report.is_due && may_reach_hook(error)) {
    object_init(object, object->type, 1);
    try_next_way(error);
    return;
  }
  if (error->report.is_due && end_journey(error))
    failure_print(is_exiting ? NULL : error->embedding, place_of(error->pool), error->name,
                  error->status, error->result);
  message_release(error->result);
  message_release(error->hooks);
  object_release(error->name);
  object_release(error->embedding);
  object_release(error->pool);
  memory_free(error);
}

/* False if no error was on its way. A worker may free the error meanwhile. */
static bool print_travelling_error(void) {
  lock_travelling();
  Link *link = list_pop(&travelling.errors);
  const UnreadError *error = link ? CONTAINER_OF(link, UnreadError, link) : NULL;
  Status status = error ? error->status : STATUS_OK;
  Pool *pool = error ? object_retain(error->pool) : NULL;
  Blob *name = error ? object_retain(error->name) : NULL;
  Message *result = error && error->result ? message_share(error->result) : NULL;
  process_unlock(&travelling.lock);
  if (link) failure_print(NULL, place_of(pool), name, status, result);
  message_release(result);
  object_release(name);
  object_release(pool);
  return link != NULL;
}

static void report_at_exit(void) {
  is_exiting = true;
  while (print_travelling_error()) continue;
  failures_report_all(NULL);
}

/* The pool whose hooks hear of the future's errors, with a reference; or NULL. */
static Pool *reporting_pool(Future *future) {
  Object *owner = future_owner(future);
  Pool *pool = owner && owner->type->kind == KIND_POOL ? object_retain(owner) : future_home(future);
  if (!pool || !pool->config.only_times) return pool;
  object_release(pool);
  return NULL;
}

/* Whether the watchdog has settled a task with no reader, which its worker may never report. */
static bool is_overdue_and_unread(Future *future, FailureRole role) {
  const Task *task = task_of(future);
  return role == AS_OUTCOME && task && future_is_done(future) && future->state & STATE_EXECUTING &&
         (task->flags & TASK_DETACHED || task_options(task)->period);
}

/* Whoever has called shutdownNow needs no report for each task that it has stopped. */
static Report *make_report(Future *future, Status status, const Message *result, FailureRole role) {
  static const ObjectType UNREAD_ERROR = {KIND_OPAQUE, .clear = unread_error_clear,
                                          .frees_itself = true};
  static atomic_flag has_exit_handler = ATOMIC_FLAG_INIT;
  Pool *pool = reporting_pool(future);
  Blueprint *blueprint = pool ? blueprint_of(pool) : NULL;
  Embedding *embedding = blueprint ? blueprint->embedding : (Embedding *)future_owner(future);
  Blob *name = task_options(task_of(future))->name;
  bool is_urgent = is_overdue_and_unread(future, role),
       has_hook = blueprint && blueprint->has_on_error && role != AS_RELAYED;
  bool is_wanted = status != STATUS_INTERRUPTED || (is_urgent && has_hook);
  UnreadError *error = is_wanted ? object_new(&UNREAD_ERROR, sizeof *error) : NULL;
  if (!error) {
    if (is_wanted && status != STATUS_NO_MEMORY)
      failure_print(embedding, place_of(pool), name, status, result);
    object_release(pool);
    return NULL;
  }
  if (!atomic_flag_test_and_set(&has_exit_handler)) process_at_exit(report_at_exit);
  error->report.group = pool ? group_of(pool) : NULL;
  error->report.is_urgent = is_urgent;
  error->report.waits_for_group = has_hook && group_of(pool)->simulation;
  error->status = status;
  error->result = result ? message_share(result) : NULL;
  error->name = object_retain(name);
  error->embedding = object_retain(embedding);
  error->pool = pool;
  error->hooks = has_hook ? blueprint_share_hooks(blueprint) : NULL;
  return &error->report;
}

void reports_begin(void) { failures_use(make_report); }

Outcome reports_run(State *state, Task *task) {
  Native native;
  memcpy(&native, message_bytes(task->values), sizeof native);
  UnreadError *error = native.argument;
  error->report.is_due = false;
  task_pool(task)->begun_reports++;
  leave_carrier(error);
  future_propose(&task->future, error->result ? message_share(error->result) : NULL);
  future_settle(&task->future, error->status);
  if (end_journey(error)) hooks_report(state, task, error->status, error->result);
  native_release_argument(task);
  return (Outcome){.status = STATUS_OK};
}
