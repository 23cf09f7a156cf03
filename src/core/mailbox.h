/*
 * A set of watched futures, and the tags of those that have finished, in that order. It serves
 * asCompleted, poll and the tasks of a view. Any thread; one at a time takes from it.
 */
#ifndef CORE_MAILBOX_H
#define CORE_MAILBOX_H

#include "core/pool.h"

typedef struct Mailbox Mailbox;

/* One future being watched. The taker may keep it until its tag is taken, or the mailbox closed. */
typedef struct Letter Letter;

/* A tag that is never delivered: the future is only a member until it finishes. */
#define TAG_NONE 0

Mailbox *mailbox_new(void);

/* Which future's end cancels those that are still watched, memory permitting. */
typedef enum { STOP_NEVER, STOP_AT_SUCCESS, STOP_AT_FAILURE } StopRule;

/* Before it watches any. */
void mailbox_set_rule(Mailbox *mailbox, StopRule rule);

/* NULL when out of memory. With TAG_NONE, the letter may be gone already. */
Letter *mailbox_watch(Mailbox *mailbox, Future *future, int64_t tag);

/* For the taker: the letter's tag will not be delivered, and the letter is gone. */
void mailbox_withdraw(Mailbox *mailbox, Letter *letter);

/* The next tag, or TAG_NONE. Makes no system call when there is none. */
int64_t mailbox_take(Mailbox *mailbox);

/* A new future that finishes once there is a tag to take, or NULL when out of memory. */
Future *mailbox_gate(Mailbox *mailbox);

/* The watched futures that have not finished, or NULL when out of memory. */
TaskList *mailbox_members(Mailbox *mailbox);

/* Cancels them, and returns how many; or -1 when out of memory. */
ptrdiff_t mailbox_cancel_all(Mailbox *mailbox, bool interrupt);

/* A descriptor that is readable while there is a tag to take, or minus an errno value. */
int mailbox_descriptor(Mailbox *mailbox);

/* `wake` is called on any thread, with no lock held, when the first tag arrives. */
void mailbox_on_arrival(Mailbox *mailbox, void (*wake)(void *), void *argument);

/* Stops watching. Once this returns, `wake` is not running and will not be called. */
void mailbox_close(Mailbox *mailbox);

#endif
