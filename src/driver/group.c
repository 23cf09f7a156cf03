#include "driver/group.h"

#include "scheduler/control.h"

static void group_clear(Object *object) {
  object_release(((PoolGroup *)object)->promised);
  object_release(((PoolGroup *)object)->mailbox);
}

static const ObjectType GROUP = {KIND_OPAQUE, .clear = group_clear};

PoolGroup *group_new(void) {
  process_enter();
  PoolGroup *group = object_new(&GROUP, sizeof *group);
  if (!group) return process_leave(), NULL;
  group->simulation = simulation_current();
  monitor_init(&group->monitor, LOCK_LEAF);
  list_init(&group->members);
  event_init(&group->changes);
  event_init(&group->rests);
  event_init(&group->turns);
  if (!group->simulation || (group->promised = task_set_new(STOP_NEVER, NULL))) return group;
  object_release(group);
  return process_leave(), NULL;
}

/* A simulation's pools are leased, so that no collector can change the order of its events. */
bool group_add(PoolGroup *group, Member *member) {
  if (group->simulation)
    pool_lease(member->pool);
  else
    object_retain(member->pool);
  if (member->pool->config.manual) group->has_had_manual_pool = true;
  monitor_lock(&group->monitor);
  bool is_open = !group->is_sealed;
  if (is_open) list_append(&group->members, &member->group_link);
  member->number = ++group->last_number;
  monitor_unlock(&group->monitor);
  if (!is_open) object_release(member->pool);
  return is_open;
}

void group_remove(Member *member) {
  Pool *pool = member->pool;
  PoolGroup *group = group_of(pool);
  monitor_lock(&group->monitor);
  TaskSet *owner = member->owner;
  member->owner = NULL;
  list_remove(&member->group_link);
  monitor_unlock(&group->monitor);
  event_signal(&group->rests);
  event_signal(&group->turns);
  object_release(owner);
  if (group->simulation)
    pool_end_lease(pool);
  else
    object_release(pool);
}

Pool *group_seal(PoolGroup *group) {
  monitor_lock(&group->monitor);
  group->is_sealed = true;
  monitor_unlock(&group->monitor);
  return group_next_pool(group, NULL);
}

/* From the start again if `previous` has left the group. */
Pool *group_next_pool(PoolGroup *group, Pool *previous) {
  monitor_lock(&group->monitor);
  Link *link = previous ? member_of(previous)->group_link.next : NULL;
  if (!link) link = group->members.next;
  Pool *pool = link == &group->members ? NULL : object_retain(member_at(link)->pool);
  monitor_unlock(&group->monitor);
  object_release(previous);
  return pool;
}

void group_each_pool(PoolGroup *group, void (*change)(Pool *pool)) {
  for (Pool *pool = NULL; (pool = group_next_pool(group, pool));) change(pool);
}

static bool is_owned_by(const Pool *pool, const TaskSet *owner) {
  monitor_lock(&group_of(pool)->monitor);
  bool is_owned = member_of(pool)->owner == owner;
  monitor_unlock(&group_of(pool)->monitor);
  return is_owned;
}

static Survey observe_pools(PoolGroup *group, const TaskSet *but_for) {
  Survey survey = {0};
  for (Pool *pool = NULL; (pool = group_next_pool(group, pool));)
    if (!but_for || !is_owned_by(pool, but_for)) pool_observe(pool, &survey);
  return survey;
}

static bool may_wake(const Survey *survey) {
  return survey->working || survey->may_resume || survey->timers_heard;
}

bool group_is_asleep(PoolGroup *group, const TaskSet *but_for) {
  Survey first = observe_pools(group, but_for);
  if (may_wake(&first)) return false;
  Survey second = observe_pools(group, but_for);
  if (may_wake(&second) || first.progress != second.progress) return false;
  if (second.full) group_each_pool(group, pool_start_blindly);
  return !second.full;
}

bool group_start_thread(PoolGroup *group, size_t stack_size, void *(*body)(void *),
                        void *argument) {
  ASSERT(group->simulation == simulation_current());
  if (group->simulation)
    return simulation_start_thread(group->simulation, stack_size, body, argument);
  return thread_start(stack_size, body, argument);
}

/* With the lock held. */
static ThreadEnd take_ended(PoolGroup *group) {
  ThreadEnd end = {group->ended, group->has_ended ? END_JOIN : END_NOTHING};
  group->has_ended = false;
  return end;
}

ThreadEnd group_note_ending(PoolGroup *group) {
  if (group->simulation) return (ThreadEnd){.duty = END_NOTHING};
  monitor_lock(&group->monitor);
  ThreadEnd end = group->is_closed ? (ThreadEnd){thread_self(), END_DETACH} : take_ended(group);
  group->ended = thread_self();
  group->has_ended = !group->is_closed;
  monitor_unlock(&group->monitor);
  return end;
}

void group_end_thread(ThreadEnd end) {
  if (end.duty == END_JOIN) thread_join(end.thread);
  if (end.duty == END_DETACH) thread_detach(end.thread);
}

void group_join_threads(PoolGroup *group, bool closes) {
  monitor_lock(&group->monitor);
  ThreadEnd end = take_ended(group);
  group->is_closed |= closes;
  monitor_unlock(&group->monitor);
  group_end_thread(end);
}
