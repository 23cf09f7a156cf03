#include "core/channel.h"

#include "platform/memory.h"

#define FIRST_RING 8

struct Channel {
  Object object;
  size_t capacity; /* immutable */
  Mutex lock;      /* guards the rest */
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

static const ObjectType CHANNEL = {KIND_CHANNEL, false, channel_clear};

Channel *channel_new(size_t capacity) {
  Channel *channel = object_new(&CHANNEL, sizeof *channel);
  if (!channel) return NULL;
  channel->capacity = capacity;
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

static ChannelResult try_put(Channel *channel, BoxedMessage *boxed) {
  if (channel->closed) return CHANNEL_CLOSED;
  if (channel->size == channel->capacity) return CHANNEL_WOULD_BLOCK;
  if (channel->size == channel->ring_size && !grow(channel)) return CHANNEL_NO_MEMORY;
  *slot(channel, channel->size++) = object_retain(boxed);
  waiters_wake_one(&channel->takers);
  return CHANNEL_OK;
}

static ChannelResult try_take(Channel *channel, BoxedMessage **boxed) {
  if (channel->size == 0) return channel->closed ? CHANNEL_CLOSED : CHANNEL_WOULD_BLOCK;
  *boxed = *slot(channel, 0);
  channel->head++;
  channel->size--;
  waiters_wake_one(&channel->putters);
  return CHANNEL_OK;
}

/* A waiter always tries again before it gives up, so waking just one loses nothing. */
ChannelResult channel_put(Channel *channel, BoxedMessage *boxed, Wait wait) {
  mutex_lock(&channel->lock, LOCK_LEAF);
  if (channel->size == channel->capacity && !channel->closed)
    waiters_wait(&channel->putters, &channel->lock, wait);
  ChannelResult result = try_put(channel, boxed);
  mutex_unlock(&channel->lock);
  return result;
}

ChannelResult channel_take(Channel *channel, BoxedMessage **boxed, Wait wait) {
  mutex_lock(&channel->lock, LOCK_LEAF);
  if (channel->size == 0 && !channel->closed) waiters_wait(&channel->takers, &channel->lock, wait);
  ChannelResult result = try_take(channel, boxed);
  mutex_unlock(&channel->lock);
  return result;
}

size_t channel_size(Channel *channel) {
  mutex_lock(&channel->lock, LOCK_LEAF);
  size_t size = channel->size;
  mutex_unlock(&channel->lock);
  return size;
}

void channel_close(Channel *channel) {
  mutex_lock(&channel->lock, LOCK_LEAF);
  channel->closed = true;
  waiters_wake_all(&channel->putters);
  waiters_wake_all(&channel->takers);
  mutex_unlock(&channel->lock);
}
