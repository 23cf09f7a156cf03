#include "shared_objects/synchronizers.h"

#include "platform/memory.h"

/* ---- Latch ---- */

static const ObjectType LATCH = {KIND_LATCH, .clear = NULL};

Latch *latch_new(int64_t count) {
  Latch *latch = object_new(&LATCH, sizeof *latch);
  if (!latch) return NULL;
  latch->count = count;
  monitor_init(&latch->monitor, LOCK_LEAF);
  list_init(&latch->waiters);
  return latch;
}

void latch_count_down(Latch *latch) {
  monitor_lock(&latch->monitor);
  if (latch->count > 0 && --latch->count == 0) monitor_wake_all(&latch->monitor, &latch->waiters);
  monitor_unlock(&latch->monitor);
}

bool latch_try_pass(Latch *latch, Waiter *waiter) {
  if (latch->count == 0 || !waiter) return latch->count == 0;
  monitor_lock(&latch->monitor);
  bool is_open = latch->count == 0;
  if (!is_open) monitor_enlist(&latch->monitor, &latch->waiters, waiter);
  monitor_unlock(&latch->monitor);
  return is_open;
}

/* ---- Semaphore ---- */

Semaphore *semaphore_new(int64_t permits) {
  static const ObjectType SEMAPHORE = {KIND_SEMAPHORE, .clear = NULL};
  Semaphore *semaphore = object_new(&SEMAPHORE, sizeof *semaphore);
  if (!semaphore) return NULL;
  semaphore->permits = permits;
  monitor_init(&semaphore->monitor, LOCK_LEAF);
  list_init(&semaphore->waiters);
  return semaphore;
}

/* A waiter that is woken may give up instead of trying again, so a release wakes them all. */
void semaphore_release(Semaphore *semaphore) {
  monitor_lock(&semaphore->monitor);
  semaphore->permits += semaphore->permits < INT64_MAX;
  monitor_wake_all(&semaphore->monitor, &semaphore->waiters);
  monitor_unlock(&semaphore->monitor);
}

bool semaphore_try_acquire(Semaphore *semaphore, Waiter *waiter) {
  monitor_lock(&semaphore->monitor);
  bool has_permit = semaphore->permits > 0;
  if (has_permit)
    semaphore->permits--;
  else
    monitor_enlist(&semaphore->monitor, &semaphore->waiters, waiter);
  monitor_unlock(&semaphore->monitor);
  return has_permit;
}

/* ---- Blocking queue ---- */

#define FIRST_RING 8

struct Channel {
  Object object;
  size_t capacity; /* immutable */
  Monitor monitor; /* guards the rest */
  bool closed;
  BoxedMessage **ring;
  size_t ring_size, head, size; /* the first is a power of two */
  Link putters, takers;
};

static BoxedMessage **slot(const Channel *channel, size_t index) {
  return &channel->ring[(channel->head + index) & (channel->ring_size - 1)];
}

static void channel_clear(Object *object) {
  Channel *channel = (Channel *)object;
  for (size_t i = 0; i < channel->size; i++) object_release(*slot(channel, i));
  memory_free(channel->ring);
}

static const ObjectType CHANNEL = {KIND_CHANNEL, .clear = channel_clear};

Channel *channel_new(size_t capacity) {
  Channel *channel = object_new(&CHANNEL, sizeof *channel);
  if (!channel) return NULL;
  channel->capacity = capacity;
  monitor_init(&channel->monitor, LOCK_LEAF);
  list_init(&channel->putters);
  list_init(&channel->takers);
  return channel;
}

static bool grow(Channel *channel) {
  size_t ring_size = channel->ring_size ? 2 * channel->ring_size : FIRST_RING;
  BoxedMessage **ring = memory_alloc(ring_size * sizeof(BoxedMessage *));
  if (!ring) return false;
  for (size_t i = 0; i < channel->size; i++) ring[i] = *slot(channel, i);
  memory_free(channel->ring);
  channel->ring = ring;
  channel->ring_size = ring_size;
  channel->head = 0;
  return true;
}

static ChannelResult try_put(Channel *channel, BoxedMessage *box) {
  if (channel->closed) return CHANNEL_CLOSED;
  if (channel->size == channel->capacity) return CHANNEL_WOULD_BLOCK;
  bool has_room = channel->size < channel->ring_size;
  if (!has_room) UNDER_LOCK(has_room = grow(channel)); /* once for each doubling */
  if (!has_room) return CHANNEL_NO_MEMORY;
  *slot(channel, channel->size++) = object_retain(box);
  monitor_wake_one(&channel->monitor, &channel->takers);
  return CHANNEL_OK;
}

static ChannelResult try_take(Channel *channel, BoxedMessage **box) {
  if (channel->size == 0) return channel->closed ? CHANNEL_CLOSED : CHANNEL_WOULD_BLOCK;
  *box = *slot(channel, 0);
  channel->head++;
  channel->size--;
  monitor_wake_one(&channel->monitor, &channel->putters);
  return CHANNEL_OK;
}

ChannelResult channel_put(Channel *channel, BoxedMessage *box, Waiter *waiter) {
  monitor_lock(&channel->monitor);
  ChannelResult result = try_put(channel, box);
  if (result == CHANNEL_WOULD_BLOCK) monitor_enlist(&channel->monitor, &channel->putters, waiter);
  monitor_unlock(&channel->monitor);
  return result;
}

ChannelResult channel_take(Channel *channel, BoxedMessage **box, Waiter *waiter) {
  monitor_lock(&channel->monitor);
  ChannelResult result = try_take(channel, box);
  if (result == CHANNEL_WOULD_BLOCK) monitor_enlist(&channel->monitor, &channel->takers, waiter);
  monitor_unlock(&channel->monitor);
  return result;
}

size_t channel_size(Channel *channel) {
  monitor_lock(&channel->monitor);
  size_t size = channel->size;
  monitor_unlock(&channel->monitor);
  return size;
}

void channel_close(Channel *channel) {
  monitor_lock(&channel->monitor);
  channel->closed = true;
  monitor_wake_all(&channel->monitor, &channel->putters);
  monitor_wake_all(&channel->monitor, &channel->takers);
  monitor_unlock(&channel->monitor);
}

size_t channel_capacity(const Channel *channel) { return channel->capacity; }
