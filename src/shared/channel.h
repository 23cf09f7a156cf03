/* The blocking queue that scripts share: boxed messages, first in, first out. Any thread. */
#ifndef SHARED_CHANNEL_H
#define SHARED_CHANNEL_H

#include "base/message.h"
#include "base/monitor.h"

typedef struct Channel Channel;

typedef enum { CHANNEL_OK, CHANNEL_WOULD_BLOCK, CHANNEL_CLOSED, CHANNEL_NO_MEMORY } ChannelResult;

INTERNAL Channel *channel_new(size_t capacity);

/* With CHANNEL_WOULD_BLOCK, these two have enlisted the waiter, which may be NULL. */

/* The channel takes a reference of its own. */
INTERNAL ChannelResult channel_put(Channel *channel, BoxedMessage *box, Waiter *waiter);

/* CHANNEL_CLOSED only once it is empty too. */
INTERNAL ChannelResult channel_take(Channel *channel, BoxedMessage **box, Waiter *waiter);
INTERNAL size_t channel_size(Channel *channel);
INTERNAL size_t channel_capacity(const Channel *channel);
INTERNAL void channel_close(Channel *channel);

#endif
