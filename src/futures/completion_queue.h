/*
 * A set of watched futures, and the tags of those that have finished, in that order. It serves
 * asCompleted, poll and the tasks of a view. Any thread; only one at a time, the taker, takes tags.
 */
#ifndef FUTURES_COMPLETION_QUEUE_H
#define FUTURES_COMPLETION_QUEUE_H

#include "futures/future.h"

typedef struct CompletionQueue CompletionQueue;

/* One future being watched. The taker may keep it until its tag is taken or the queue is closed. */
typedef struct Watch Watch;

/* A tag that is never delivered: the future is only a member until it finishes. */
#define TAG_NONE 0

INTERNAL CompletionQueue *completions_new(void);

/* Which future's end cancels those that are still watched, memory permitting. */
typedef enum { STOP_NEVER, STOP_AT_SUCCESS, STOP_AT_FAILURE } StopRule;

/* Before the queue watches any future. */
INTERNAL void completions_set_rule(CompletionQueue *queue, StopRule rule);

/* NULL when out of memory. With TAG_NONE, the watch may be gone already. */
INTERNAL Watch *completions_watch(CompletionQueue *queue, Future *future, int64_t tag);

/* For the taker: the watch's tag will not be delivered, and the watch is gone. */
INTERNAL void completions_withdraw(CompletionQueue *queue, Watch *watch);

/* Delivers a tag that has no future. False when out of memory. */
INTERNAL bool completions_post(CompletionQueue *queue, int64_t tag);

/* The next tag, or TAG_NONE. Makes no system call when there is none. */
INTERNAL int64_t completions_take(CompletionQueue *queue);

/* A gate: a future that finishes once there is a tag to take. NULL when out of memory. */
INTERNAL Future *completions_gate(CompletionQueue *queue);

INTERNAL bool completions_have_gate(const CompletionQueue *queue, const Future *future);

/* The watched futures that have not finished, oldest first; or NULL when out of memory. */
INTERNAL FutureList *completions_members(CompletionQueue *queue);

/* Cancels the watched futures, and returns how many; or -1 when out of memory. */
INTERNAL ptrdiff_t completions_cancel_all(CompletionQueue *queue, bool interrupt);

/* Says whether the taker has other work, which wakes its loop just as a tag does. */
INTERNAL void completions_set_other_work(CompletionQueue *queue, bool has_other_work);

/* A descriptor that is readable while the taker has work, or minus an errno value. */
INTERNAL int completions_descriptor(CompletionQueue *queue);

/* `wake` is called on any thread, with no lock held, when the taker has work and had none. */
INTERNAL void completions_on_arrival(CompletionQueue *queue, void (*wake)(void *), void *argument);

/* Stops watching. Once this returns, `wake` is not running and will not be called. */
INTERNAL void completions_close(CompletionQueue *queue);

#endif
