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
  list_init(&semaphore->line);
  return semaphore;
}

struct Ticket {
  Object object;
  Semaphore *semaphore; /* immutable, and retained */
  int64_t count;        /* immutable */
  /* Guarded by the semaphore's lock. */
  Link link; /* in the line, while the ticket waits to be served */
  Link waiters;
  bool is_out; /* it is not in the line, and has no permits to hand over */
};

/* With the lock held. */
static void add_permits_and_serve(Semaphore *semaphore, int64_t count) {
  int64_t permits = semaphore->permits > INT64_MAX - count ? INT64_MAX : semaphore->permits + count;
  while (!list_is_empty(&semaphore->line)) {
    Ticket *first = CONTAINER_OF(semaphore->line.next, Ticket, link);
    if (first->count > permits) break;
    permits -= first->count;
    list_remove(&first->link);
    monitor_wake_all(&semaphore->monitor, &first->waiters);
  }
  semaphore->permits = permits;
}

void semaphore_release(Semaphore *semaphore, int64_t count) {
  monitor_lock(&semaphore->monitor);
  add_permits_and_serve(semaphore, count);
  monitor_unlock(&semaphore->monitor);
}

bool semaphore_try_acquire(Semaphore *semaphore, int64_t count) {
  monitor_lock(&semaphore->monitor);
  bool takes = semaphore->permits >= count && list_is_empty(&semaphore->line);
  if (takes) semaphore->permits -= count;
  monitor_unlock(&semaphore->monitor);
  return takes;
}

void ticket_leave_line(Ticket *ticket) {
  Semaphore *semaphore = ticket->semaphore;
  monitor_lock(&semaphore->monitor);
  bool has_permits = !ticket->link.next && !ticket->is_out;
  if (ticket->link.next) list_remove(&ticket->link);
  ticket->is_out = true;
  ASSERT(list_is_empty(&ticket->waiters));
  add_permits_and_serve(semaphore, has_permits ? ticket->count : 0);
  monitor_unlock(&semaphore->monitor);
}

static void ticket_clear(Object *object) {
  ticket_leave_line((Ticket *)object);
  object_release(((Ticket *)object)->semaphore);
}

Ticket *ticket_new(Semaphore *semaphore, int64_t count) {
  static const ObjectType TICKET = {KIND_OPAQUE, .clear = ticket_clear};
  Ticket *ticket = object_new(&TICKET, sizeof *ticket);
  if (!ticket) return NULL;
  ticket->semaphore = object_retain(semaphore);
  ticket->count = count;
  ticket->is_out = true;
  list_init(&ticket->waiters);
  return ticket;
}

bool ticket_redeem(Ticket *ticket, Waiter *waiter) {
  Semaphore *semaphore = ticket->semaphore;
  monitor_lock(&semaphore->monitor);
  if (ticket->is_out) {
    list_append(&semaphore->line, &ticket->link);
    add_permits_and_serve(semaphore, 0);
  }
  bool is_served = ticket->is_out = !ticket->link.next;
  if (!is_served) monitor_enlist(&semaphore->monitor, &ticket->waiters, waiter);
  monitor_unlock(&semaphore->monitor);
  return is_served;
}

/* ---- Blocking queue ---- */

#define FIRST_RING 8

struct Channel {
  Object object;
  size_t capacity; /* immutable */
  bool is_charged; /* immutable: a confined task made it, so its ring counts against an account */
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
  channel->is_charged = memory_account() != NULL;
  monitor_init(&channel->monitor, LOCK_LEAF);
  list_init(&channel->putters);
  list_init(&channel->takers);
  return channel;
}

static bool grow(Channel *channel) {
  size_t ring_size = channel->ring_size ? 2 * channel->ring_size : FIRST_RING;
  Account *account = memory_charge_to(channel->is_charged ? memory_account() : NULL);
  BoxedMessage **ring = memory_alloc(ring_size * sizeof(BoxedMessage *));
  memory_charge_to(account);
  if (!ring) return false;
  for (size_t i = 0; i < channel->size; i++) ring[i] = *slot(channel, i);
  memory_free(channel->ring);
  channel->ring = ring;
  channel->ring_size = ring_size;
  channel->head = 0;
  return true;
}

/* It allocates under the lock, once for each doubling. */
static bool make_room_for_item(Channel *channel) {
  bool has_room = channel->size < channel->ring_size;
  if (!has_room) UNDER_LOCK(has_room = grow(channel));
  return has_room;
}

static ChannelResult try_put(Channel *channel, BoxedMessage *box) {
  if (channel->closed) return CHANNEL_CLOSED;
  if (channel->size >= channel->capacity) return CHANNEL_WOULD_BLOCK;
  if (!make_room_for_item(channel)) return CHANNEL_NO_MEMORY;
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

/* A caller that has been stopped may be the one waiter that was woken, so it wakes the next. */
static ChannelResult end_operation(Channel *channel, ChannelResult result, Link *waiters,
                                   Waiter *waiter) {
  if (result == CHANNEL_WOULD_BLOCK) monitor_enlist(&channel->monitor, waiters, waiter);
  if (result == CHANNEL_STOPPED) monitor_wake_one(&channel->monitor, waiters);
  monitor_unlock(&channel->monitor);
  return result;
}

ChannelResult channel_put(Channel *channel, BoxedMessage *box, Waiter *waiter, StopFlag stop) {
  monitor_lock(&channel->monitor);
  ChannelResult result = stop_flag_is_set(stop) ? CHANNEL_STOPPED : try_put(channel, box);
  return end_operation(channel, result, &channel->putters, waiter);
}

ChannelResult channel_take(Channel *channel, BoxedMessage **box, Waiter *waiter, StopFlag stop) {
  monitor_lock(&channel->monitor);
  ChannelResult result = stop_flag_is_set(stop) ? CHANNEL_STOPPED : try_take(channel, box);
  return end_operation(channel, result, &channel->takers, waiter);
}

bool channel_put_back(Channel *channel, BoxedMessage *box) {
  monitor_lock(&channel->monitor);
  bool has_room = make_room_for_item(channel);
  if (has_room) {
    channel->head--;
    channel->size++;
    *slot(channel, 0) = object_retain(box);
    monitor_wake_one(&channel->monitor, &channel->takers);
  }
  monitor_unlock(&channel->monitor);
  return has_room;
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
