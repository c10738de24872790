/*
 * runq.c - moving coroutines between run queues.
 */
#include "lib/coro/runq.h"

static void
global_append(struct runtime *rt, struct weir_coro *first, struct weir_coro *last, size_t n)
{
	last->next = NULL;
	lock(&rt->lock);
	if (rt->global_first == NULL)
		rt->global_first = first;
	else
		rt->global_last->next = first;
	rt->global_last = last;
	POKE(rt->global_count, PEEK(rt->global_count) + n);
	proc_wake_locked(rt);
	sched_unlock(rt);
}

void
global_put(struct runtime *rt, struct weir_coro *g)
{
	global_append(rt, g, g, 1);
}

/* Moves the older half of a full ring to the global queue. False if a thief made room first. */
bool
runq_spill(struct runtime *rt, struct proc *p, uint32_t head)
{
	struct weir_coro *first, *last;

	if (!atomic_compare_exchange_strong(&p->head, &head, head + RUNQ_SIZE / 2))
		return false;
	first = last = PEEK(p->queue[head % RUNQ_SIZE]);
	for (uint32_t i = 1; i < RUNQ_SIZE / 2; i++) {
		last->next = PEEK(p->queue[(head + i) % RUNQ_SIZE]);
		last = last->next;
	}
	global_append(rt, first, last, RUNQ_SIZE / 2);
	return true;
}

/* Takes this P's share, up to most. Returns the first, and queues the rest, for which the ring must have room. */
struct weir_coro *
global_take(struct runtime *rt, struct proc *p, size_t most)
{
	struct weir_coro *first, *g;
	uint32_t tail = PEEK(p->tail);
	size_t count, n;

	if (PEEK(rt->global_count) == 0)
		return NULL;
	lock(&rt->lock);
	count = PEEK(rt->global_count);
	n = MIN(MIN(count, count / rt->proc_count + 1), most);
	if ((first = rt->global_first) != NULL) {
		g = first->next;
		for (size_t i = 1; i < n; i++, g = g->next)
			POKE(p->queue[tail++ % RUNQ_SIZE], g);
		rt->global_first = g;
		POKE(rt->global_count, count - n);
		atomic_store_explicit(&p->tail, tail, memory_order_release);
	}
	unlock(&rt->lock);
	return first;
}

/* Moves half of the victim's ring to the thief's empty one, and returns one of those. */
struct weir_coro *
runq_steal(struct proc *thief, struct proc *victim)
{
	uint32_t own = PEEK(thief->tail);

	for (;;) {
		uint32_t head = atomic_load_explicit(&victim->head, memory_order_acquire);
		uint32_t n = atomic_load_explicit(&victim->tail, memory_order_acquire) - head;
		struct weir_coro *first;

		if (n == 0)
			return NULL;
		if (n > RUNQ_SIZE) /* head moved between the two loads */
			continue;
		n -= n / 2;
		first = PEEK(victim->queue[head % RUNQ_SIZE]);
		for (uint32_t i = 1; i < n; i++)
			POKE(thief->queue[(own + i - 1) % RUNQ_SIZE], PEEK(victim->queue[(head + i) % RUNQ_SIZE]));
		if (atomic_compare_exchange_strong(&victim->head, &head, head + n)) {
			atomic_store_explicit(&thief->tail, own + n - 1, memory_order_release);
			return first;
		}
	}
}

bool
work_is_queued(struct runtime *rt)
{
	for (int i = 0; i < rt->proc_count; i++)
		if (!runq_is_empty(&rt->procs[i]))
			return true;
	return PEEK(rt->global_count) != 0;
}
