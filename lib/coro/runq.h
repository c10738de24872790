/*
 * runq.h - the run queues: a ring for each P, and a global list that takes what overflows or comes from outside.
 */
#ifndef WEIR_CORO_RUNQ_H
#define WEIR_CORO_RUNQ_H

#include "lib/coro/runtime.h"

bool runq_spill(struct runtime *, struct proc *, uint32_t head);
struct weir_coro *runq_steal(struct proc *thief, struct proc *victim);
void global_put(struct runtime *, struct weir_coro *);
struct weir_coro *global_take(struct runtime *, struct proc *, size_t most);
bool work_is_queued(struct runtime *);

static inline bool
runq_is_empty(struct proc *p)
{
	return PEEK(p->head) == PEEK(p->tail) && PEEK(p->next) == NULL;
}

static inline void
runq_put(struct runtime *rt, struct proc *p, struct weir_coro *g)
{
	uint32_t head, tail = PEEK(p->tail);

	/* The acquire orders a taker's read of a cell before its reuse here. */
	do
		head = atomic_load_explicit(&p->head, memory_order_acquire);
	while (unlikely(tail - head == RUNQ_SIZE) && !runq_spill(rt, p, head));
	POKE(p->queue[tail % RUNQ_SIZE], g);
	atomic_store_explicit(&p->tail, tail + 1, memory_order_release);
}

static inline void
runq_put_next(struct runtime *rt, struct proc *p, struct weir_coro *g)
{
	/* Others only ever empty the slot, so an empty one needs no exchange. */
	if (PEEK(p->next) == NULL)
		atomic_store_explicit(&p->next, g, memory_order_release);
	else if ((g = atomic_exchange(&p->next, g)) != NULL)
		runq_put(rt, p, g);
}

static inline struct weir_coro *
runq_take_next(struct proc *p)
{
	return PEEK(p->next) != NULL ? atomic_exchange(&p->next, NULL) : NULL;
}

/* For the holder. A G from the ring starts a new slice. */
static inline struct weir_coro *
runq_take(struct proc *p)
{
	struct weir_coro *g = runq_take_next(p);

	if (g != NULL)
		return g;
	for (uint32_t head = PEEK(p->head); head != PEEK(p->tail);) {
		g = PEEK(p->queue[head % RUNQ_SIZE]);
		if (atomic_compare_exchange_weak(&p->head, &head, head + 1)) {
			slice_restart(p);
			return g;
		}
	}
	return NULL;
}

/*
 * Due timers come before the queue. After a long run of them the two take turns, so that coroutines which sleep very
 * briefly cannot starve the rest.
 */
static inline struct weir_coro *
take_local(struct proc *p)
{
	struct weir_coro *g;

	if (PEEK(p->next_timer) != WEIR_NEVER) {
		if (p->timer_streak >= FAIR_PERIOD) {
			p->timer_streak--;
		} else if ((g = timers_fire(p, weir_now())) != NULL) {
			p->timer_streak++;
			slice_restart(p);
			return g;
		} else {
			p->timer_streak = 0;
		}
	}
	return runq_take(p);
}

#endif
