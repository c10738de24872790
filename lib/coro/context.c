/*
 * context.c - cancellation.
 *
 * A context lists the coroutines that use it, so a wait need not register. Its deadline needs no timer of its own: each
 * wait takes the earlier of the two. One lock guards every context, since they change far less often than they are
 * read.
 */
#include <stdlib.h>

#include "lib/coro/wait.h"

struct weir_context {
	_Atomic int error;
	int64_t deadline;
	unsigned references; /* its opener, each user, and each coroutine that was started with it */
	bool has_parent;     /* only until either is cancelled */
	LIST_ENTRY(weir_context) link;
	LIST_HEAD(context_list, weir_context) children;
	LIST_HEAD(, weir_coro) users;
};

static struct lock contexts_lock;

int
weir_context_open(struct weir_context **cp, struct weir_context *parent, int64_t deadline)
{
	struct weir_context *c = calloc(1, sizeof(*c));
	struct machine *m;

	if (c == NULL)
		return -ENOMEM;
	c->references = 1;
	c->deadline = MIN(deadline != 0 ? deadline : WEIR_NEVER, weir_context_deadline(parent));
	if (parent != NULL) {
		m = runtime_enter();
		lock(&contexts_lock);
		POKE(c->error, PEEK(parent->error));
		if ((c->has_parent = PEEK(c->error) == 0))
			LIST_INSERT_HEAD(&parent->children, c, link);
		unlock(&contexts_lock);
		runtime_leave(m);
	}
	*cp = c;
	return 0;
}

bool
context_is_cancelled(const struct weir_context *c)
{
	return atomic_load(&c->error) != 0;
}

int
weir_context_error(const struct weir_context *c)
{
	int error = c != NULL ? atomic_load(&c->error) : 0;

	return error == 0 && c != NULL && c->deadline != WEIR_NEVER && c->deadline <= weir_now() ? -ETIMEDOUT : error;
}

int64_t
weir_context_deadline(const struct weir_context *c)
{
	return c != NULL ? c->deadline : WEIR_NEVER;
}

void
weir_context_cancel(struct weir_context *c)
{
	struct context_list pending = LIST_HEAD_INITIALIZER(pending);
	struct sleeper *claimed = NULL;
	struct weir_context *child;
	struct weir_coro *g;
	struct machine *m;

	if (c == NULL)
		return;
	m = runtime_enter();
	lock(&contexts_lock);
	for (; c != NULL; c = LIST_FIRST(&pending)) {
		int error = weir_context_error(c);

		if (c->has_parent)
			LIST_REMOVE(c, link);
		c->has_parent = false;
		atomic_store(&c->error, error != 0 ? error : -ECANCELED);
		LIST_FOREACH(g, &c->users, context_link) {
			if (sleeper_claim(&g->sleeper, -ECANCELED)) {
				g->sleeper.next = claimed;
				claimed = &g->sleeper;
			}
		}
		while ((child = LIST_FIRST(&c->children)) != NULL) {
			LIST_REMOVE(child, link);
			LIST_INSERT_HEAD(&pending, child, link);
		}
	}
	unlock(&contexts_lock);
	wake_all(m, claimed);
	runtime_leave(m);
}

static void
context_release(struct weir_context *c)
{
	struct machine *m;
	bool last;

	if (c == NULL)
		return;
	m = runtime_enter();
	lock(&contexts_lock);
	last = --c->references == 0;
	unlock(&contexts_lock);
	runtime_leave(m);
	if (last)
		free(c);
}

void
weir_context_close(struct weir_context *c)
{
	weir_context_cancel(c);
	context_release(c);
}

/* Leaves the reference to the former context for the caller to release. */
static void
context_join(struct weir_coro *g, struct weir_context *c, unsigned references)
{
	struct machine *m = runtime_enter();

	lock(&contexts_lock);
	if (g->context != NULL)
		LIST_REMOVE(g, context_link);
	if ((g->context = c) != NULL) {
		LIST_INSERT_HEAD(&c->users, g, context_link);
		c->references += references;
	}
	unlock(&contexts_lock);
	runtime_leave(m);
}

/* A coroutine can always go back to its first context, although whoever opened that may have closed it. */
void
context_adopt(struct weir_coro *g, struct weir_context *c)
{
	g->first_context = c;
	context_join(g, c, 2);
}

void
context_abandon(struct weir_coro *g)
{
	weir_context_use(NULL);
	context_release(g->first_context);
	g->first_context = NULL;
}

struct weir_context *
weir_context_current(void)
{
	struct weir_coro *g = weir_coro_self();

	return g != NULL ? g->context : NULL;
}

struct weir_context *
weir_context_use(struct weir_context *c)
{
	struct weir_coro *g = weir_coro_self();
	struct weir_context *former = g != NULL ? g->context : NULL;

	if (g != NULL && c != former) {
		g->adorned = true;
		context_join(g, c, 1);
		context_release(former);
	}
	return former; /* NOLINT(clang-analyzer-unix.Malloc): if its opener has closed it, it is only to compare */
}
