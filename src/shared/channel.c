#include "shared/channel.h"

#include "platform/memory.h"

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

static const ObjectType CHANNEL = {KIND_CHANNEL, false, .clear = channel_clear};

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
