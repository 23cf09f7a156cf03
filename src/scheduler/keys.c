#include "scheduler/keys.h"

#include <string.h>

static Task **bucket_for_key(Keys *keys, const Task *task) {
  uint64_t hash = task_limits(task)->key_hash;
  return keys->bucket_count ? &keys->buckets[hash & (keys->bucket_count - 1)]
                            : &keys->few[hash % FEW_KEY_BUCKETS];
}

static bool have_same_key(const Task *one, const Task *other) {
  const Limits *first = task_limits(one), *second = task_limits(other);
  return first->key == second->key ||
         (first->key_hash == second->key_hash && first->key->size == second->key->size &&
          memcmp(first->key->bytes, second->key->bytes, first->key->size) == 0);
}

Task *keys_find(Keys *keys, const Task *task) {
  Task *holder = *bucket_for_key(keys, task);
  while (holder && !have_same_key(holder, task)) holder = task_hold(holder)->next_in_bucket;
  return holder;
}

static void link_holder(Keys *keys, Task *task) {
  Task **bucket = bucket_for_key(keys, task);
  task_hold(task)->next_in_bucket = *bucket;
  *bucket = task;
}

/* The table allocates under the lock, once each time that its size has changed fourfold. */
static void rehash(Keys *keys, size_t bucket_count) {
  Keys resized = {.count = keys->count};
  if (bucket_count > FEW_KEY_BUCKETS) {
    UNDER_LOCK(resized.buckets = memory_zeroed(bucket_count * sizeof *resized.buckets));
    if (!resized.buckets) return;
    resized.bucket_count = bucket_count;
  }
  Task **old = keys->bucket_count ? keys->buckets : keys->few;
  for (size_t i = 0; i < (keys->bucket_count ? keys->bucket_count : FEW_KEY_BUCKETS); i++)
    for (Task *task = old[i], *next; task; task = next) {
      next = task_hold(task)->next_in_bucket;
      link_holder(&resized, task);
    }
  UNDER_LOCK(memory_free(keys->buckets));
  *keys = resized;
}

void keys_add(Keys *keys, Task *task) {
  size_t bucket_count = keys->bucket_count ? keys->bucket_count : FEW_KEY_BUCKETS;
  link_holder(keys, task);
  if (++keys->count > bucket_count) rehash(keys, 4 * bucket_count);
}

void keys_replace(Keys *keys, Task *holder, Task *heir) {
  Task **place = bucket_for_key(keys, holder);
  while (*place != holder) place = &task_hold(*place)->next_in_bucket;
  *place = task_hold(holder)->next_in_bucket;
  if (heir)
    link_holder(keys, heir);
  else if (--keys->count < keys->bucket_count / 16)
    rehash(keys, keys->count ? keys->bucket_count / 4 : 0);
}
