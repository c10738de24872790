/*
 * chan.h - a channel, and the steps that sends, receives, selects and timers share. All need the channel's lock.
 *
 * Receivers wait only while the buffer is empty, and senders only while it is full. Whoever comes second does the
 * copying, straight to or from the other's stack, so a woken coroutine has no more to do with the channel.
 */
#ifndef WEIR_CORO_CHAN_H
#define WEIR_CORO_CHAN_H

#include <string.h>

#include "lib/coro/wait.h"

struct weir_chan {
	struct lock lock;
	size_t count, capacity, elem_size;
	size_t oldest; /* an index into buffer */
	bool shut;
	struct waitq senders, receivers;
	char buffer[];
};

static inline void
chan_copy(const struct weir_chan *c, void *to, const void *from)
{
	if (to == NULL)
		return;
	if (c->elem_size == 8)
		memcpy(to, from, 8);
	else if (c->elem_size == 4)
		memcpy(to, from, 4);
	else if (c->elem_size != 0)
		memcpy(to, from, c->elem_size);
}

static inline void
chan_push(struct weir_chan *c, const void *elem)
{
	size_t i = c->oldest + c->count++;

	chan_copy(c, c->buffer + (i < c->capacity ? i : i - c->capacity) * c->elem_size, elem);
}

/* These return 0, -EPIPE, or -EAGAIN if the caller must wait. It wakes *partner once it has let go of the lock. */
static inline int
chan_try_send(struct weir_chan *c, const void *elem, struct sleeper **partner)
{
	struct waiter *receiver;

	if (unlikely(c->shut))
		return -EPIPE;
	if ((receiver = waitq_claim(&c->receivers, 0)) != NULL) {
		chan_copy(c, receiver->data, elem);
		*partner = receiver->sleeper;
	} else if (c->count < c->capacity) {
		chan_push(c, elem);
	} else {
		return -EAGAIN;
	}
	return 0;
}

static inline int
chan_try_recv(struct weir_chan *c, void *elem, struct sleeper **partner)
{
	struct waiter *sender = waitq_claim(&c->senders, 0);

	if (c->count != 0) {
		chan_copy(c, elem, c->buffer + c->oldest * c->elem_size);
		c->oldest = c->oldest + 1 < c->capacity ? c->oldest + 1 : 0;
		c->count--;
		if (sender != NULL)
			chan_push(c, sender->data);
	} else if (sender != NULL) {
		chan_copy(c, elem, sender->data);
	} else {
		return c->shut ? -EPIPE : -EAGAIN;
	}
	if (sender != NULL)
		*partner = sender->sleeper;
	return 0;
}

#endif
