/*
 * source.c - calling the embedder's hooks, so that they can be removed at any time.
 */
#include "lib/coro/runtime.h"

_Atomic bool source_is_set;
static struct weir_source source; /* changes only while it is not set and no hook runs */
static _Atomic int hooks_running;

static bool
hook_begin(void)
{
	atomic_fetch_add(&hooks_running, 1);
	return atomic_load(&source_is_set);
}

static void
hook_end(void)
{
	atomic_fetch_sub(&hooks_running, 1);
}

bool
source_poll(struct machine *m)
{
	bool found;

	if (!PEEK(source_is_set))
		return false;
	m->quiet = true;
	found = hook_begin() && source.poll(source.arg);
	hook_end();
	m->quiet = false;
	return found;
}

void
source_wait(int64_t deadline)
{
	if (hook_begin())
		source.wait(source.arg, deadline);
	hook_end();
}

void
source_interrupt(void)
{
	int saved = errno;

	if (hook_begin())
		source.interrupt(source.arg);
	hook_end();
	errno = saved;
}

/* For the child of a fork, which has none of the threads. */
void
source_forget(void)
{
	source_is_set = false;
	hooks_running = 0;
}

void
weir_source_set(const struct weir_source *new)
{
	struct machine *m = runtime_enter();
	struct runtime *rt = runtime_get();

	if (atomic_exchange(&source_is_set, false)) {
		source.interrupt(source.arg);
		while (atomic_load(&hooks_running) != 0)
			nap(50 * WEIR_USEC);
	}
	if (new != NULL) {
		source = *new;
		atomic_store(&source_is_set, true);
	}
	if (rt != NULL) {
		lock(&rt->lock);
		sched_review(rt);
		sched_unlock(rt);
	}
	runtime_leave(m);
	runtime_put(rt);
}
