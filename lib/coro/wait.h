/*
 * wait.h - how a wait begins and ends.
 *
 * A sleeper arms itself, shows itself to all that may end its wait (queues, a timer, its context), and parks. Of those,
 * the one that claims it may fill in its result, and must then wake it. The sleeper withdraws from the rest.
 *
 * Others touch a sleeper only under the lock of the place where they found it, or between a claim and its wake. So no
 * attempt to end one wait can reach the next.
 */
#ifndef WEIR_CORO_WAIT_H
#define WEIR_CORO_WAIT_H

#include "lib/coro/runtime.h"

/* A sleeper's entry in one queue. It lives on the sleeper's stack. */
struct waiter {
	struct waiter *next, *before;
	struct sleeper *sleeper;
	void *data;
	int tag;
	_Atomic bool queued; /* clearing it is the last that another thread does to an unclaimed waiter */
};

int park(struct machine **, struct sleeper *, int64_t deadline, const char *why);
int wait_in(struct machine *, struct lock *, struct waitq *, void *data, int64_t deadline, const char *why);
void waitq_withdraw(struct lock *, struct waitq *, struct waiter *);
struct sleeper *waitq_claim_all(struct waitq *, int result, struct sleeper *claimed);
void wake_all(struct machine *, struct sleeper *claimed);

/* The running G's sleeper, or else the one that the caller has on its stack for a plain thread. */
static inline struct sleeper *
sleeper_arm(struct machine *m, struct sleeper *plain)
{
	struct sleeper *s = plain;

	if (likely(m != NULL && m->g != NULL))
		s = &m->g->sleeper;
	else
		s->rt = NULL;
	POKE(s->state, PARKING);
	atomic_store_explicit(&s->claimable, true, memory_order_release);
	return s;
}

/* A coroutine that its runtime has abandoned cannot be claimed, so nothing is ever sent to one. */
static inline bool
sleeper_claim(struct sleeper *s, int result)
{
	if (unlikely(s->rt != NULL && PEEK(s->rt->stopping)) || !atomic_exchange(&s->claimable, false))
		return false;
	s->result = result;
	return true;
}

/* Ends a claimed wait. Returns the G if the caller must now see that it runs. */
static inline struct weir_coro *
sleeper_release(struct sleeper *s)
{
	if (unlikely(s->rt == NULL)) {
		atomic_store(&s->state, WOKEN);
		futex_wake(&s->state);
		return NULL;
	}
	if (likely(atomic_load_explicit(&s->state, memory_order_acquire) == PARKED))
		POKE(s->state, WOKEN);
	else if (atomic_exchange(&s->state, WOKEN) != PARKED)
		return NULL; /* its thread is still leaving it, and will queue it */
	return (struct weir_coro *)s;
}

static inline void
wake(struct machine *m, struct sleeper *s)
{
	struct weir_coro *g;

	if (s != NULL && (g = sleeper_release(s)) != NULL)
		make_runnable(m, g);
}

static inline void
waitq_add(struct waitq *q, struct waiter *w, struct sleeper *s, void *data, int tag)
{
	*w = (struct waiter){ .before = q->last, .sleeper = s, .data = data, .tag = tag, .queued = true };
	*(q->last != NULL ? &q->last->next : &q->first) = w;
	q->last = w;
}

static inline void
waitq_unlink(struct waitq *q, struct waiter *w)
{
	*(w->before != NULL ? &w->before->next : &q->first) = w->next;
	*(w->next != NULL ? &w->next->before : &q->last) = w->before;
}

/* Takes a waiter off its queue, and tries to claim it. */
static inline bool
waiter_claim(struct waitq *q, struct waiter *w, int result)
{
	bool claimed = sleeper_claim(w->sleeper, result);

	if (claimed)
		w->sleeper->tag = w->tag;
	waitq_unlink(q, w);
	atomic_store_explicit(&w->queued, false, memory_order_release);
	return claimed;
}

/* The first waiter that can still be claimed, if any. */
static inline struct waiter *
waitq_claim(struct waitq *q, int result)
{
	struct waiter *w;

	while ((w = q->first) != NULL && !waiter_claim(q, w, result))
		continue;
	return w;
}

#endif
