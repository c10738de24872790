/*
 * select.c - waiting for the first of several channel operations.
 *
 * It picks at random among the cases that look ready without their locks, and locks just that channel. Only when it may
 * have to wait does it lock them all, in the order of their addresses.
 */
#include <limits.h>
#include <stdlib.h>

#include "lib/coro/chan.h"

#define GLANCE(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)

enum { FEW_CASES = 8 };

struct entry {
	struct waiter waiter;
	struct weir_chan *nth_lowest; /* unrelated to this entry's case; NULL ones come first */
};

static bool
looks_ready(const struct weir_case *k)
{
	struct weir_chan *c = k->chan;

	if (c == NULL)
		return false;
	if (k->op == WEIR_SEND)
		return GLANCE(c->count) < c->capacity || GLANCE(c->receivers.first) != NULL || GLANCE(c->shut);
	return GLANCE(c->count) != 0 || GLANCE(c->senders.first) != NULL || GLANCE(c->shut);
}

/* Each ready case is equally likely. -1 if there is none. */
static int
pick(const struct weir_case *cases, int n, uint32_t *random)
{
	int chosen = -1;

	for (int i = 0, ready = 0; i < n; i++)
		if (looks_ready(&cases[i]) && (++ready == 1 || random_below(random, ready) == 0))
			chosen = i;
	return chosen;
}

static bool
try_case(struct weir_case *k, struct sleeper **partner)
{
	int rc =
	    k->op == WEIR_SEND ? chan_try_send(k->chan, k->elem, partner) : chan_try_recv(k->chan, k->elem, partner);

	if (rc != -EAGAIN)
		k->status = rc;
	return rc != -EAGAIN;
}

static struct waitq *
queue_of(const struct weir_case *k)
{
	return k->op == WEIR_SEND ? &k->chan->senders : &k->chan->receivers;
}

static int
by_address(const void *a, const void *b)
{
	uintptr_t x = (uintptr_t)((const struct entry *)a)->nth_lowest;
	uintptr_t y = (uintptr_t)((const struct entry *)b)->nth_lowest;

	return (x > y) - (x < y);
}

static void
each_lock(const struct entry *entries, int n, void (*action)(struct lock *))
{
	for (int i = 0; i < n; i++)
		if (entries[i].nth_lowest != (i > 0 ? entries[i - 1].nth_lowest : NULL))
			action(&entries[i].nth_lowest->lock);
}

static int
select_locked(struct weir_case *cases, struct entry *entries, int n, int64_t deadline)
{
	struct machine *m = runtime_enter();
	struct sleeper plain, *s, *partner = NULL;
	uint32_t seed = m != NULL ? 0 : (uint32_t)weir_now() | 1;
	int chosen;

	each_lock(entries, n, lock);
	/* A failed try has cleared that queue of those who had stopped waiting, so this ends. */
	while ((chosen = pick(cases, n, m != NULL ? &m->random : &seed)) >= 0 && !try_case(&cases[chosen], &partner))
		continue;
	if (chosen >= 0 || deadline == WEIR_NOWAIT) {
		each_lock(entries, n, unlock);
		wake(m, partner);
		runtime_leave(m);
		return chosen >= 0 ? chosen : -ETIMEDOUT;
	}

	s = sleeper_arm(m, &plain);
	for (int i = 0; i < n; i++)
		if (cases[i].chan != NULL)
			waitq_add(queue_of(&cases[i]), &entries[i].waiter, s, cases[i].elem, i);
	each_lock(entries, n, unlock);
	chosen = park(&m, s, deadline, "select");
	for (int i = 0; i < n; i++)
		if (cases[i].chan != NULL)
			waitq_withdraw(&cases[i].chan->lock, queue_of(&cases[i]), &entries[i].waiter);
	if (chosen == 0 || chosen == -EPIPE) {
		cases[s->tag].status = chosen;
		chosen = s->tag;
	}
	runtime_leave(m);
	return chosen;
}

/* Outside the runtime, because it may call malloc. */
static __attribute__((noinline)) int
select_slowly(struct weir_case *cases, int n, int64_t deadline)
{
	struct entry few[FEW_CASES], *entries = n <= FEW_CASES ? few : reallocarray(NULL, n, sizeof(*entries));
	int chosen;

	if (entries == NULL)
		return -ENOMEM;
	if (entries == few) {
		for (int i = 0, j; i < n; i++) {
			for (j = i; j > 0 && (uintptr_t)few[j - 1].nth_lowest > (uintptr_t)cases[i].chan; j--)
				few[j].nth_lowest = few[j - 1].nth_lowest;
			few[j].nth_lowest = cases[i].chan;
		}
	} else {
		for (int i = 0; i < n; i++)
			entries[i].nth_lowest = cases[i].chan;
		qsort(entries, n, sizeof(*entries), by_address);
	}
	chosen = select_locked(cases, entries, n, deadline);
	if (entries != few)
		free(entries);
	return chosen;
}

static bool
is_valid(const struct weir_case *k)
{
	return k->chan == NULL || k->op == WEIR_RECV ||
	    (k->op == WEIR_SEND && (k->elem != NULL || k->chan->elem_size == 0));
}

int
weir_select(struct weir_case *cases, size_t n, int64_t deadline)
{
	struct sleeper *partner = NULL;
	struct machine *m;
	bool done = false;
	int chosen = -1;

	if (n > INT_MAX)
		return -EINVAL;
	for (size_t i = 0; i < n; i++)
		if (unlikely(!is_valid(&cases[i])))
			return -EINVAL;
	if ((m = runtime_enter()) != NULL && (chosen = pick(cases, n, &m->random)) >= 0) {
		lock(&cases[chosen].chan->lock);
		done = try_case(&cases[chosen], &partner);
		unlock(&cases[chosen].chan->lock);
		wake(m, partner);
	}
	runtime_leave(m);
	return done ? chosen : select_slowly(cases, n, deadline);
}
