/*
 * search.c - finding the next coroutine when none is at hand, and keeping the choice fair.
 *
 * An M that looks in other Ps' queues is "spinning". While one spins, new work wakes nobody; so the last spinner to
 * find work wakes another if there is more.
 */
#include "lib/coro/runq.h"

enum {
	SPIN_ROUNDS = 8,
	SPIN_PAUSES = 64,
	BRISK = 4, /* switches in one nap */
};
#define NAP (20 * WEIR_USEC)

/* A P's next G is about to run there, with a warm cache. It is stolen only if the P stands still for a whole nap. */
struct suspect {
	struct proc *p;
	uint32_t switches;
};

static struct weir_coro *
fire_any_timer(struct runtime *rt)
{
	struct weir_coro *g = NULL;
	int64_t now = 0;

	for (int i = 0; i < rt->proc_count && g == NULL; i++) {
		if (PEEK(rt->procs[i].next_timer) == WEIR_NEVER)
			continue;
		if (now == 0)
			now = weir_now();
		g = timers_fire(&rt->procs[i], now);
	}
	return g;
}

static void
stop_spinning(struct machine *m)
{
	if (m->spinning) {
		m->spinning = false;
		if (atomic_fetch_sub(&m->rt->spinning, 1) == 1 && atomic_load(&m->rt->idle_count) != 0 &&
		    work_is_queued(m->rt))
			wake_proc(m->rt);
	}
}

/* Gives the P to the first thread of a queue, if there is one. */
static bool
give_way_to(struct machine *m, struct machine_queue *threads)
{
	if (PEEK(threads->count) == 0)
		return false;
	lock(&m->rt->lock);
	if (proc_give_way(m->rt, m->p, threads))
		m->p = NULL;
	sched_unlock(m->rt);
	return m->p == NULL;
}

static bool
take_flag(struct proc *p, unsigned flag)
{
	return (PEEK(p->flags) & flag) != 0 && (atomic_fetch_and(&p->flags, ~flag) & flag) != 0;
}

/* Gives a turn to all that a busy local queue would starve. May give the P away. */
static struct weir_coro *
take_fairly(struct machine *m)
{
	struct runtime *rt = m->rt;
	struct proc *p = m->p;
	struct weir_coro *g, *global;

	if (take_flag(p, P_EXPIRED)) {
		if ((g = runq_take_next(p)) != NULL)
			runq_put(rt, p, g);
		p->until_fair = 0;
	}
	if (take_flag(p, P_LOOK) || p->until_fair == 0) {
		p->until_fair = FAIR_PERIOD - 1;
		if (PEEK(rt->returning.count) != 0)
			atomic_fetch_or(&p->flags, P_RETURN);
		if (!source_poll(m) || (g = runq_take_next(p)) == NULL)
			g = fire_any_timer(rt);
		global = global_take(rt, p, 1);
		if (g != NULL && global != NULL)
			runq_put(rt, p, global);
		if (g != NULL || global != NULL)
			return g != NULL ? g : global;
	}
	if (take_flag(p, P_THAW) && give_way_to(m, &rt->preempted))
		return NULL;
	if (take_flag(p, P_RETURN))
		give_way_to(m, &rt->returning);
	return NULL;
}

static struct weir_coro *
take_from_outside(struct machine *m)
{
	struct runtime *rt = m->rt;
	struct weir_coro *g;

	if ((g = global_take(rt, m->p, RUNQ_SIZE / 2)) != NULL)
		return g;
	if (source_poll(m) && (g = runq_take(m->p)) != NULL)
		return g;
	return fire_any_timer(rt);
}

static struct weir_coro *
steal(struct machine *m, struct suspect *suspect)
{
	struct runtime *rt = m->rt;
	uint32_t first = random_below(&m->random, rt->proc_count);
	struct weir_coro *g;

	for (int i = 0; i < rt->proc_count; i++) {
		struct proc *victim = &rt->procs[(first + i) % rt->proc_count];

		if (victim == m->p)
			continue;
		if ((g = runq_steal(m->p, victim)) != NULL)
			return g;
		if (suspect->p == NULL && PEEK(victim->next) != NULL)
			*suspect = (struct suspect){ victim, PEEK(victim->switches) };
	}
	return NULL;
}

static bool
threads_wait(struct runtime *rt)
{
	return PEEK(rt->returning.count) != 0 || PEEK(rt->preempted.count) != 0 || PEEK(rt->stopping);
}

/*
 * Two coroutines that wake each other would wake an idle P at every turn, only for it to find nothing. So a spinner
 * that has seen such a P goes on spinning, in naps, for as long as that P switches briskly.
 */
static struct weir_coro *
spin(struct machine *m)
{
	struct runtime *rt = m->rt;
	struct suspect suspect = { 0 };
	struct weir_coro *g;
	int rounds = PEEK(source_is_set) ? 1 : SPIN_ROUNDS;

	if (!m->spinning) {
		if (2 * PEEK(rt->spinning) >= rt->proc_count - PEEK(rt->idle_count))
			return NULL;
		m->spinning = true;
		atomic_fetch_add(&rt->spinning, 1);
	}
	while ((g = steal(m, &suspect)) == NULL && !threads_wait(rt)) {
		if (suspect.p != NULL) {
			uint32_t before = suspect.switches;

			nap(NAP);
			suspect.switches = PEEK(suspect.p->switches);
			if (suspect.switches == before && (g = runq_take_next(suspect.p)) != NULL)
				break;
			/* This P is not idle, so there may be no thread watching the descriptors. */
			netpoll_collect(rt, m);
			if ((g = runq_take(m->p)) != NULL)
				break;
			if (suspect.switches - before < BRISK)
				suspect.p = NULL;
		} else if (--rounds > 0) {
			for (int i = 0; i < SPIN_PAUSES; i++)
				cpu_relax();
		} else {
			break;
		}
		if ((g = take_from_outside(m)) != NULL)
			break;
	}
	return g;
}

/* One pass over every place where work may be. May give the P away. */
static struct weir_coro *
search_once(struct machine *m)
{
	struct runtime *rt = m->rt;
	struct weir_coro *g;

	if ((g = take_fairly(m)) == NULL) {
		if (m->p == NULL)
			return NULL;
		if (m->p->until_fair != 0)
			m->p->until_fair--;
		if ((g = take_local(m->p)) != NULL)
			return g;
		if (PEEK(rt->global_count) == 0 && give_way_to(m, &rt->returning))
			return NULL;
		g = take_from_outside(m);
	}
	if (g == NULL) {
		netpoll_collect(rt, m);
		g = runq_take(m->p);
	}
	if (g == NULL && rt->proc_count > 1)
		g = spin(m);
	if (g != NULL)
		slice_restart(m->p);
	return g;
}

/* Returns a G, and a P in m->p, sleeping until there are both. NULL when the runtime stops. */
struct weir_coro *
search(struct machine *m)
{
	struct runtime *rt = m->rt;
	struct weir_coro *g;

	while (!PEEK(rt->stopping)) {
		if (m->p != NULL && (g = search_once(m)) != NULL) {
			stop_spinning(m);
			/* A stop sets flags after stopping, and this pass may have cleared them. */
			return atomic_load(&rt->stopping) ? NULL : g;
		}
		lock(&rt->lock);
		if (m->spinning) {
			m->spinning = false;
			atomic_fetch_sub(&rt->spinning, 1);
		}
		if (m->p != NULL)
			proc_release(rt, m->p);
		m->p = NULL;
		if (!idle_and_unlock(m))
			break;
	}
	return NULL;
}
