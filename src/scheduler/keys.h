/*
 * Private to the scheduler.
 * The tasks that hold their keys, in a hash table that is chained through the tasks themselves, so
 * that a key which no task uses takes no memory. All of it needs the pool's lock.
 */
#ifndef SCHEDULER_KEYS_H
#define SCHEDULER_KEYS_H

#include "scheduler/task.h"

#define FEW_KEY_BUCKETS 8

/* Zeroed when empty. */
typedef struct {
  size_t count, bucket_count; /* the latter is 0 while `few` is in use */
  Task **buckets, *few[FEW_KEY_BUCKETS];
} Keys;

/* The holder of the task's key, or NULL. */
INTERNAL Task *keys_find(Keys *keys, const Task *task);

/* For a key that has no holder. Without memory the table only gets slower. */
INTERNAL void keys_add(Keys *keys, Task *task);

/* Takes the holder out, and unless `heir` is NULL puts that task in its place. */
INTERNAL void keys_replace(Keys *keys, Task *holder, Task *heir);

#endif
