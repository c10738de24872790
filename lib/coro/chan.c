/*
 * chan.c - channels.
 */
#include <stdlib.h>

#include "lib/coro/chan.h"

int
weir_chan_open(struct weir_chan **cp, size_t elem_size, size_t capacity)
{
	struct weir_chan *c;
	size_t bytes;

	if (__builtin_mul_overflow(elem_size, capacity, &bytes) || bytes > SIZE_MAX / 2 ||
	    (c = malloc(sizeof(*c) + bytes)) == NULL)
		return -ENOMEM;
	*c = (struct weir_chan){ .capacity = capacity, .elem_size = elem_size };
	*cp = c;
	return 0;
}

int
weir_chan_send(struct weir_chan *c, const void *elem, int64_t deadline)
{
	struct sleeper *partner = NULL;
	struct machine *m;
	int rc;

	if (unlikely(c == NULL || (elem == NULL && c->elem_size != 0)))
		return -EINVAL;
	m = runtime_enter();
	lock(&c->lock);
	if ((rc = chan_try_send(c, elem, &partner)) == -EAGAIN)
		return wait_in(m, &c->lock, &c->senders, (void *)elem, deadline, "chan send");
	unlock(&c->lock);
	wake(m, partner);
	runtime_leave(m);
	return rc;
}

int
weir_chan_recv(struct weir_chan *c, void *elem, int64_t deadline)
{
	struct sleeper *partner = NULL;
	struct machine *m;
	int rc;

	if (unlikely(c == NULL))
		return -EINVAL;
	m = runtime_enter();
	lock(&c->lock);
	if ((rc = chan_try_recv(c, elem, &partner)) == -EAGAIN)
		return wait_in(m, &c->lock, &c->receivers, elem, deadline, "chan receive");
	unlock(&c->lock);
	wake(m, partner);
	runtime_leave(m);
	return rc;
}

size_t
weir_chan_len(struct weir_chan *c)
{
	return __atomic_load_n(&c->count, __ATOMIC_RELAXED);
}

int
weir_chan_shut(struct weir_chan *c)
{
	struct sleeper *claimed;
	struct machine *m;
	int rc;

	if (c == NULL)
		return -EINVAL;
	m = runtime_enter();
	lock(&c->lock);
	rc = c->shut ? -EPIPE : 0;
	c->shut = true;
	claimed = waitq_claim_all(&c->receivers, -EPIPE, waitq_claim_all(&c->senders, -EPIPE, NULL));
	unlock(&c->lock);
	wake_all(m, claimed);
	runtime_leave(m);
	return rc;
}

void
weir_chan_close(struct weir_chan *c)
{
	weir_chan_shut(c);
	free(c);
}
