/*
 * idle.c - matching Ps with threads, and what threads do when they have none.
 *
 * While a P is idle, one thread waits in the source and another for descriptors, if there are any. These are the
 * watches. The first of them also minds every P's timers. Whichever wakes takes the idle P and runs the work itself.
 * Another takes its place: at once, or by the monitor's next look if the source's work has lately been brief.
 * Other threads sleep in a cache until they are offered a P or a watch.
 *
 * Wake-ups are noted under the scheduler's lock and sent after it. On one core the woken thread would otherwise run at
 * once, and find the lock held.
 */
#include "lib/coro/runq.h"

#define BRIEF_WORK (250 * WEIR_USEC)

enum { FEW_THREADS = 2 };
enum { KICK_SOURCE = 1 << WATCH_SOURCE, KICK_POLLER = 1 << WATCH_POLLER, KICK_MONITOR = 4, KICK_JANITOR = 8 };

static void
rouse(struct machine *m)
{
	atomic_store(&m->woken, 1);
	futex_wake(&m->woken);
}

void
sched_unlock(struct runtime *rt)
{
	struct machine *m = rt->to_wake, *next;
	unsigned kicks = rt->to_kick;

	rt->to_wake = NULL;
	rt->to_kick = 0;
	unlock(&rt->lock);
	for (; m != NULL; m = next) {
		next = m->next_to_wake;
		rouse(m);
	}
	if (kicks & KICK_SOURCE)
		source_interrupt();
	if (kicks & KICK_POLLER)
		netpoll_interrupt(rt);
	if (kicks & KICK_MONITOR)
		bell_ring(&monitor_bell);
	if (kicks & KICK_JANITOR)
		bell_ring(&rt->janitor_bell);
}

static void
wake_later(struct machine *m)
{
	m->next_to_wake = m->rt->to_wake;
	m->rt->to_wake = m;
}

/* Sleeps until woken, and takes the P if one came with that. False if the runtime has stopped. */
bool
await_offer(struct machine *m)
{
	while (atomic_exchange(&m->woken, 0) == 0 && !atomic_load(&m->rt->stopping))
		futex_wait(&m->woken, 0, WEIR_NEVER);
	if (atomic_load(&m->rt->stopping))
		return false;
	m->p = atomic_exchange(&m->offer, NULL);
	return true;
}

void
machine_enqueue(struct machine_queue *q, struct machine *m)
{
	m->next = NULL;
	if (q->first == NULL)
		q->first = m;
	else
		q->last->next = m;
	q->last = m;
	POKE(q->count, PEEK(q->count) + 1);
}

static struct machine *
take_idle_thread(struct runtime *rt)
{
	struct machine *m = rt->idle_threads;

	if (m != NULL) {
		rt->idle_threads = m->next;
		rt->idle_thread_count--;
	}
	if (rt->idle_thread_count < FEW_THREADS && rt->thread_count < rt->max_threads &&
	    !atomic_exchange(&rt->threads_wanted, true))
		rt->to_kick |= KICK_JANITOR;
	return m;
}

/* Makes m the P's holder. To the monitor that is a new slice. */
static void
proc_assign(struct proc *p, struct machine *m)
{
	slice_restart(p);
	POKE(p->switches, PEEK(p->switches) + 1);
	atomic_store_explicit(&p->m, m, memory_order_release);
}

void
monitor_wake_locked(struct runtime *rt)
{
	if (rt->monitor_asleep) {
		rt->monitor_asleep = false;
		rt->to_kick |= KICK_MONITOR;
	}
}

static struct proc *
take_idle_proc(struct runtime *rt)
{
	struct proc *p = rt->idle_procs;

	rt->idle_procs = p->next_idle;
	POKE(rt->idle_count, PEEK(rt->idle_count) - 1);
	rt->activations++;
	monitor_wake_locked(rt);
	return p;
}

/* Takes an idle P for the calling thread, if there is one. */
bool
proc_acquire(struct machine *m)
{
	if (m->rt->idle_procs == NULL || PEEK(m->rt->stopping))
		return false;
	m->p = take_idle_proc(m->rt);
	proc_assign(m->p, m);
	return true;
}

/* m is in await_offer(), or on its way there. */
void
proc_offer(struct machine *m, struct proc *p)
{
	proc_assign(p, m);
	atomic_store(&m->offer, p);
	wake_later(m);
}

/* Offers the P to the first thread of a queue, if there is one. */
bool
proc_give_way(struct runtime *rt, struct proc *p, struct machine_queue *q)
{
	struct machine *m = q->first;

	if (m == NULL || PEEK(rt->stopping))
		return false;
	q->first = m->next;
	POKE(q->count, PEEK(q->count) - 1);
	atomic_fetch_and(&p->flags, ~(P_EXPIRED | P_RETURN | (q == &rt->preempted ? P_THAW : 0)));
	proc_offer(m, p);
	if (q == &rt->preempted)
		POKE(p->thaws, PEEK(p->thaws) + 1);
	return true;
}

static bool
give_way_to_any(struct runtime *rt, struct proc *p)
{
	/* The P's last turn at the preempted threads may be long past, if many keep returning. */
	if ((PEEK(p->flags) & P_THAW) && proc_give_way(rt, p, &rt->preempted))
		return true;
	return proc_give_way(rt, p, &rt->returning) || proc_give_way(rt, p, &rt->preempted);
}

/*
 * Offers a P that has work to a spare thread. Without one it goes to a frozen thread, which may hold the very lock that
 * the others, and pthread_create(), are waiting for. False if there is neither.
 */
bool
proc_pass(struct runtime *rt, struct proc *p)
{
	struct machine *m = take_idle_thread(rt);

	if (m == NULL)
		return give_way_to_any(rt, p);
	atomic_fetch_or(&p->flags, P_LOOK);
	proc_offer(m, p);
	return true;
}

/* The caller sees to the watches afterwards. */
void
proc_release(struct runtime *rt, struct proc *p)
{
	if (give_way_to_any(rt, p))
		return;
	if (PEEK(p->flags) != 0 && !PEEK(rt->stopping))
		atomic_store(&p->flags, 0);
	POKE(p->m, NULL);
	p->next_idle = rt->idle_procs;
	rt->idle_procs = p;
	atomic_fetch_add(&rt->idle_count, 1); /* a full barrier, which pairs with stop_spinning()'s */
}

static void
interrupt_watch(struct runtime *rt, enum watch w)
{
	if (rt->watch_until[w] != 0) {
		rt->watch_until[w] = 0;
		rt->to_kick |= 1U << w;
	}
}

/* Sets an idle P looking for work, unless one is already. */
void
proc_wake_locked(struct runtime *rt)
{
	struct machine *m;

	if (rt->idle_procs == NULL || atomic_load(&rt->spinning) != 0 || PEEK(rt->stopping))
		return;
	if ((m = take_idle_thread(rt)) != NULL) {
		m->spinning = true;
		atomic_fetch_add(&rt->spinning, 1);
		proc_offer(m, take_idle_proc(rt));
	} else {
		interrupt_watch(rt, rt->watcher[WATCH_POLLER] != NULL ? WATCH_POLLER : WATCH_SOURCE);
	}
}

void
wake_proc(struct runtime *rt)
{
	lock(&rt->lock);
	proc_wake_locked(rt);
	sched_unlock(rt);
}

static enum watch
timer_watch(void)
{
	return PEEK(source_is_set) ? WATCH_SOURCE : WATCH_POLLER;
}

static bool
watch_is_needed(struct runtime *rt, enum watch w)
{
	if (rt->idle_procs == NULL)
		return false;
	if (w == WATCH_SOURCE)
		return PEEK(source_is_set);
	return PEEK(rt->fd_waiters) != 0 || (timer_watch() == w && timers_earliest(rt) != WEIR_NEVER);
}

static enum watch
vacant_watch(struct runtime *rt)
{
	enum watch w = 0;

	while (w < WATCHES && (rt->watcher[w] != NULL || !watch_is_needed(rt, w)))
		w++;
	return w;
}

bool
watch_is_vacant(struct runtime *rt)
{
	return vacant_watch(rt) != WATCH_NONE;
}

/*
 * Fills the watches, and wakes one that would sleep past a timer. Adding a timer or a descriptor does not call this:
 * either that P soon goes idle, which does, or the monitor does.
 */
void
sched_review(struct runtime *rt)
{
	struct machine *m;
	enum watch w;

	if (rt->idle_procs == NULL || PEEK(rt->stopping))
		return;
	while ((w = vacant_watch(rt)) != WATCH_NONE && (m = take_idle_thread(rt)) != NULL) {
		POKE(rt->watcher[w], m);
		m->watch = w;
		wake_later(m);
	}
	w = timer_watch();
	if (timers_earliest(rt) < rt->watch_until[w])
		interrupt_watch(rt, w);
}

/* Drops the lock while it waits. True if there may be work. */
static bool
keep_watch(struct machine *m, enum watch w)
{
	struct runtime *rt = m->rt;
	int64_t until = w == timer_watch() ? timers_earliest(rt) : WEIR_NEVER;
	bool work = true;

	POKE(rt->watcher[w], m);
	rt->watch_until[w] = until;
	sched_review(rt);
	sched_unlock(rt);
	if (w == WATCH_SOURCE)
		source_wait(until);
	else
		work = netpoll_wait(rt, until) || timers_earliest(rt) <= weir_now();
	lock(&rt->lock);
	POKE(rt->watcher[w], NULL);
	rt->watch_until[w] = 0;
	return work;
}

/* Returns once the thread has a P and a reason to use it, or false if the runtime has stopped. */
bool
idle_and_unlock(struct machine *m)
{
	struct runtime *rt = m->rt;
	bool keeps_place = false;
	enum watch w;

	if (m->left_source_at != 0) {
		rt->source_is_brief = weir_now() - m->left_source_at < BRIEF_WORK;
		m->left_source_at = 0;
	}
	while (!PEEK(rt->stopping)) {
		if (m->watch != WATCH_NONE) {
			POKE(rt->watcher[m->watch], NULL);
			m->watch = WATCH_NONE;
		}
		if (rt->idle_procs != NULL && atomic_load(&rt->spinning) == 0 && work_is_queued(rt)) {
			proc_acquire(m);
			m->spinning = true;
			atomic_fetch_add(&rt->spinning, 1);
			break;
		}
		if ((w = vacant_watch(rt)) != WATCH_NONE) {
			if (!keep_watch(m, w) || !proc_acquire(m))
				continue;
			if (w == WATCH_SOURCE) {
				m->p->until_fair = 0;
				m->left_source_at = weir_now();
				keeps_place = rt->source_is_brief;
				rt->source_is_brief = false;
			}
			break;
		}
		sched_review(rt);
		m->next = rt->idle_threads;
		rt->idle_threads = m;
		rt->idle_thread_count++;
		sched_unlock(rt);
		if (!await_offer(m))
			return false;
		if (m->p != NULL)
			return true;
		lock(&rt->lock);
	}
	if (!keeps_place)
		sched_review(rt);
	sched_unlock(rt);
	return m->p != NULL;
}

/* No coroutine is resumed after this. Frozen threads go free, since they may hold libc's locks. */
void
sched_stop(struct runtime *rt)
{
	atomic_store(&rt->stopping, true);
	for (int i = 0; i < rt->proc_count; i++)
		atomic_fetch_or(&rt->procs[i].flags, P_LOOK);
	for (struct machine *m = rt->threads; m != NULL; m = m->next_made)
		rouse(m);
	for (enum watch w = 0; w < WATCHES; w++)
		interrupt_watch(rt, w);
	rt->to_kick |= KICK_MONITOR | KICK_JANITOR;
}
