/*
 * The tasks that a host's state is to run in its `poll`. For each, a tag goes to the completion
 * queue that `poll` takes from, which wakes the host's loop. Any thread; only the host takes tasks.
 */
#ifndef SCHEDULER_MAILBOX_H
#define SCHEDULER_MAILBOX_H

#include "scheduler/submit.h"
#include "shared/completion_queue.h"

/* builtin/poll.lua knows it too. */
#define TAG_MAILBOX (-1)

typedef struct Mailbox Mailbox;

/* NULL when out of memory. */
INTERNAL Mailbox *mailbox_new(CompletionQueue *completions);

/*
 * To the mailbox of the task's pool, which takes a reference. If the host has closed, the task is
 * cancelled. `sender` is the task that may wait for it, or NULL. ACCEPTED or NO_MEMORY.
 */
INTERNAL Verdict mailbox_post(Task *task, Task *sender);

/* The oldest task, with a reference; or NULL. */
INTERNAL Task *mailbox_take(Mailbox *mailbox);
INTERNAL size_t mailbox_size(const Mailbox *mailbox);

/* These three are for the host too. The first cancels the waiting tasks, and every later one. */
INTERNAL void mailbox_close(Mailbox *mailbox);

/* Whether the future cannot finish, or the pool cannot terminate, before the host polls. */
INTERNAL bool mailbox_blocks_future(Mailbox *mailbox, Future *future);
INTERNAL bool mailbox_blocks_pool(Mailbox *mailbox, const Pool *pool);

#endif
