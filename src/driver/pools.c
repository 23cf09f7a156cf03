#include "driver/pools.h"

#include "driver/manual.h"
#include "driver/threads.h"
#include "scheduler/tuning.h"

#include <inttypes.h>
#include <stdio.h>

static atomic_bool all_are_manual;
static _Atomic uint64_t last_unnamed;

void pools_make_all_manual(bool all) { all_are_manual = all; }
bool pools_are_all_manual(void) { return !SYSTEM_HAS_THREADS || all_are_manual; }

static void member_clear(Object *object) {
  Member *member = (Member *)object;
  object_release(member->owner);
  object_release(member->link.group);
}

static const ObjectType MEMBER = {KIND_OPAQUE, false, .clear = member_clear};

static Member *member_new(PoolGroup *group, bool is_manual, CompletionQueue *owner) {
  Member *member = object_new(&MEMBER, sizeof *member);
  if (!member) return NULL;
  member->link.relay.notify = is_manual ? manual_notify : NULL;
  member->link.driver = is_manual ? &MANUAL_DRIVER : &THREAD_DRIVER;
  member->link.group = object_retain(group);
  member->link.mailbox = group->mailbox;
  member->owner = is_manual ? object_retain(owner) : NULL;
  list_init(&member->carriers);
  return member;
}

/* A simulation numbers its own pools, so that one seed always gives the same names. */
Pool *pools_new(PoolGroup *group, PoolConfig config, const Settings *settings,
                CompletionQueue *owner) {
  config.manual |= pools_are_all_manual();
  if (config.manual) manual_pools_have_existed = true;
  config.spin = config.spin && !config.manual && !group->simulation && processors_allowed() > 1;
  if (!config.name[0])
    snprintf(config.name, sizeof config.name, "pool-%" PRIu64 "-thread",
             ++*(group->simulation ? &group->last_unnamed : &last_unnamed));
  bool can_have_workers = thread_set_pointer(worker_current());
  Member *member = can_have_workers ? member_new(group, config.manual, owner) : NULL;
  Pool *pool = member ? member->pool = pool_new(&member->link, &config, settings) : NULL;
  if (pool) group_add(group, member);
  object_release(member);
  return pool;
}
