#include "scheduler/mailbox.h"

#include "future/dependencies.h"
#include "scheduler/stats.h"

struct Mailbox {
  Object object;
  atomic_size_t size; /* written under the lock */
  Mutex lock;         /* guards the rest */
  Link entries;
  /* Retained until the mailbox closes, and then NULL, since the queue may hold a pool of the
   * host's. */
  CompletionQueue *completions;
};

typedef struct {
  Link link;
  Task *task, *sender; /* retained; the latter may be NULL */
} MailboxEntry;

static void mailbox_clear(Object *object) {
  ASSERT(((Mailbox *)object)->size == 0);
  object_release(((Mailbox *)object)->completions);
}

Mailbox *mailbox_new(CompletionQueue *completions) {
  static const ObjectType MAILBOX = {KIND_OPAQUE, false, .clear = mailbox_clear};
  Mailbox *mailbox = object_new(&MAILBOX, sizeof *mailbox);
  if (!mailbox) return NULL;
  mailbox->completions = object_retain(completions);
  list_init(&mailbox->entries);
  return mailbox;
}

/* Frees the entry, and returns its reference to the task. */
static Task *unwrap_entry(MailboxEntry *entry) {
  Task *task = entry->task;
  object_release(entry->sender);
  memory_free(entry);
  return task;
}

static void shut_out(Task *task) {
  future_settle(&task->future, STATUS_SHUT_OUT);
  object_release(task);
}

/*
 * An entry whose tag cannot be posted stays, and its task fails. So the host takes entries until it
 * finds a task that is still pending, and no later task is left without a tag.
 */
Verdict mailbox_post(Task *task, Task *sender) {
  Mailbox *mailbox = task_pool(task)->link->mailbox;
  MailboxEntry *entry = memory_alloc(sizeof *entry);
  if (!entry) return VERDICT_NO_MEMORY;
  *entry = (MailboxEntry){.task = object_retain(task), .sender = object_retain(sender)};
  mutex_lock(&mailbox->lock, LOCK_COMPLETIONS);
  CompletionQueue *completions = object_retain(mailbox->completions);
  bool is_open = completions != NULL;
  if (is_open) list_append(&mailbox->entries, &entry->link);
  mailbox->size += is_open;
  mutex_unlock(&mailbox->lock);
  if (!is_open) shut_out(unwrap_entry(entry));
  if (is_open && !completions_post(completions, TAG_MAILBOX) &&
      future_decide(&task->future, STATUS_NO_MEMORY, true))
    future_publish(&task->future);
  object_release(completions);
  return VERDICT_ACCEPTED;
}

Task *mailbox_take(Mailbox *mailbox) {
  for (;;) {
    mutex_lock(&mailbox->lock, LOCK_COMPLETIONS);
    MailboxEntry *entry = (MailboxEntry *)list_pop(&mailbox->entries);
    mailbox->size -= entry != NULL;
    mutex_unlock(&mailbox->lock);
    Task *task = entry ? unwrap_entry(entry) : NULL;
    if (!task || !task_is_done(task)) return task;
    object_release(task);
  }
}

size_t mailbox_size(const Mailbox *mailbox) { return mailbox->size; }

void mailbox_close(Mailbox *mailbox) {
  mutex_lock(&mailbox->lock, LOCK_COMPLETIONS);
  CompletionQueue *completions = mailbox->completions;
  mailbox->completions = NULL;
  mutex_unlock(&mailbox->lock);
  object_release(completions);
  for (Task *task; (task = mailbox_take(mailbox));) shut_out(task);
}

/* How many of the pool's tasks are waiting, with no timeout, for a task that they have sent. */
static size_t count_waiting_senders(Mailbox *mailbox, const Pool *pool) {
  size_t count = 0;
  mutex_lock(&mailbox->lock, LOCK_COMPLETIONS);
  LIST_EACH(link, &mailbox->entries) {
    const MailboxEntry *entry = (MailboxEntry *)link;
    Task *sender = entry->sender;
    if (!sender || task_pool(sender) != pool || task_is_done(entry->task)) continue;
    unsigned state = future_lock(&sender->future);
    count += task_run(sender) && task_run(sender)->examined == &entry->task->future &&
             !(state >> STATE_INTERRUPT_SHIFT);
    future_unlock(&sender->future, state);
  }
  mutex_unlock(&mailbox->lock);
  return count;
}

typedef struct {
  Mailbox *mailbox;
  Pool *pool; /* retained: the last that was looked at, or NULL */
  bool is_pool_blocked;
} PollSearch;

/* A queued Lua task needs the poll too, if every worker of its pool does. */
static bool is_waiting_for_poll(Future *future, void *argument) {
  PollSearch *search = argument;
  const Task *task = task_of(future);
  if (!task || task_status(task) != STATUS_PENDING) return false;
  if (task_continuation(task) && continuation_in(task)->missing > 0) return false;
  if (task->flags & TASK_FOR_HOST) return task_pool(task)->link->mailbox == search->mailbox;
  if (task->flags & (TASK_NATIVE | TASK_LIMITED)) return false;
  Pool *pool = future_home(future);
  if (pool != search->pool) {
    size_t waiting = pool_steals(pool) ? 0 : count_waiting_senders(search->mailbox, pool);
    PoolStats stats = waiting ? pool_stats(pool) : (PoolStats){0};
    search->is_pool_blocked = stats.queued > 0 && waiting >= (size_t)stats.size;
  }
  object_release(search->pool);
  search->pool = pool;
  return search->is_pool_blocked;
}

bool mailbox_blocks_future(Mailbox *mailbox, Future *future) {
  if (mailbox->size == 0 || completions_have_gate(mailbox->completions, future)) return false;
  PollSearch poll = {mailbox, NULL, false};
  DependencySearch search = {.needs_waiter = is_waiting_for_poll, .argument = &poll};
  bool blocks = dependencies_lead_back(&search, future, NULL);
  dependency_search_free(&search);
  object_release(poll.pool);
  return blocks;
}

bool mailbox_blocks_pool(Mailbox *mailbox, const Pool *pool) {
  return mailbox->size > 0 && count_waiting_senders(mailbox, pool) > 0;
}
