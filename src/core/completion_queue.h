/*
 * A set of watched futures, and the tags of those that have finished, in that order. It serves
 * asCompleted, poll and the tasks of a view. Any thread; one at a time takes from it.
 */
#ifndef CORE_COMPLETION_QUEUE_H
#define CORE_COMPLETION_QUEUE_H

#include "core/pool.h"

typedef struct CompletionQueue CompletionQueue;

/* One future being watched. The taker may keep it until its tag is taken, or the completion queue
 * closed. */
typedef struct Watch Watch;

/* A tag that is never delivered: the future is only a member until it finishes. */
#define TAG_NONE 0

CompletionQueue *completions_new(void);

/* Which future's end cancels those that are still watched, memory permitting. */
typedef enum { STOP_NEVER, STOP_AT_SUCCESS, STOP_AT_FAILURE } StopRule;

/* Before it watches any. */
void completions_set_rule(CompletionQueue *queue, StopRule rule);

/* NULL when out of memory. With TAG_NONE, the watch may be gone already. */
Watch *completions_watch(CompletionQueue *queue, Future *future, int64_t tag);

/* For the taker: the watch's tag will not be delivered, and the watch is gone. */
void completions_withdraw(CompletionQueue *queue, Watch *watch);

/* The next tag, or TAG_NONE. Makes no system call when there is none. */
int64_t completions_take(CompletionQueue *queue);

/* A new future that finishes once there is a tag to take, or NULL when out of memory. */
Future *completions_gate(CompletionQueue *queue);

/* The watched futures that have not finished, or NULL when out of memory. */
TaskList *completions_members(CompletionQueue *queue);

/* Cancels them, and returns how many; or -1 when out of memory. */
ptrdiff_t completions_cancel_all(CompletionQueue *queue, bool interrupt);

/* A descriptor that is readable while there is a tag to take, or minus an errno value. */
int completions_descriptor(CompletionQueue *queue);

/* `wake` is called on any thread, with no lock held, when the first tag arrives. */
void completions_on_arrival(CompletionQueue *queue, void (*wake)(void *), void *argument);

/* Stops watching. Once this returns, `wake` is not running and will not be called. */
void completions_close(CompletionQueue *queue);

#endif
