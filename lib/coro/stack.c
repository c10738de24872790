/*
 * stack.c - pools of Gs and stacks.
 *
 * A stack cannot move, so its whole size is reserved and pages arrive as it deepens. Stacks and Gs are made together,
 * in slabs, and a pool has a stack for every G. So weir_go() is where running out shows, although a G takes its stack
 * only when it first runs. That way a thousand queued coroutines that never wait share two warm stacks.
 *
 * A guard from MADV_GUARD_INSTALL (Linux 6.13) is an entry in a page table. One from mprotect() costs two of the
 * process's mappings, and stacks may have only three quarters of those.
 */
#include <sys/mman.h>

#include <stdlib.h>
#include <unistd.h>

#include "lib/coro/checkers.h"
#include "lib/coro/runtime.h"

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#endif
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

enum {
	DEFAULT_STACK = 256 * 1024,
	LEAST_POOL = 14,
	SLAB_COROS = 64,
	SLAB_BYTES = 32 * 1024 * 1024,
	CORO_CACHE = 128,
	STACK_CACHE = 16,
	STACK_CACHE_BYTES = 4 * 1024 * 1024, /* what a P keeps is never given back */
	TRIM_BATCH = 256,
	USUAL_MAX_MAPPINGS = 65530,
};

/* One mapping: guard and stack by turns, then this, the Gs, and the stacks' records. */
struct slab {
	struct slab *next;
	char *start;
	size_t length, coro_count, stack_count;
	struct stack *stacks;
	struct weir_coro coros[];
};

int
pools_init(struct runtime *rt, size_t size)
{
	size_t page = sysconf(_SC_PAGESIZE);
	char text[32];

	if (size > (size_t)1 << (STACK_POOLS - 1))
		return -EINVAL;
	size = size == 0 ? DEFAULT_STACK : MAX(size, (size_t)1 << LEAST_POOL);
	rt->pools[0].size = roundup(size, page);
	for (int i = LEAST_POOL; i < STACK_POOLS; i++)
		rt->pools[i].size = MAX((size_t)1 << i, page);
	rt->stack_cache = MIN(STACK_CACHE, STACK_CACHE_BYTES / rt->pools[0].size);
	rt->mappings_left = (read_text("/proc/sys/vm/max_map_count", text, sizeof(text)) ? strtol(text, NULL, 10) :
											   USUAL_MAX_MAPPINGS) /
	    4 * 3;
	return 0;
}

int
pool_for(struct runtime *rt, size_t size)
{
	if (size == 0 || size == rt->pools[0].size)
		return 0;
	for (int i = LEAST_POOL; i < STACK_POOLS; i++)
		if (size <= rt->pools[i].size)
			return i;
	return -EINVAL;
}

static bool
install_guards(struct runtime *rt, char *start, size_t stride, size_t n)
{
	/* An emulator may accept advice that it ignores. Faulting the guard in must fail. */
	bool light = madvise(start, GUARD_SIZE, MADV_GUARD_INSTALL) == 0 &&
	    madvise(start, GUARD_SIZE, MADV_POPULATE_READ) != 0 && !RUNNING_ON_VALGRIND;
	long mappings = light ? 0 : 2 * (long)n;
	bool done = atomic_fetch_sub(&rt->mappings_left, mappings) >= mappings;

	for (size_t i = light; i < n && done; i++) {
		char *guard = start + i * stride;

		done = (light ? madvise(guard, GUARD_SIZE, MADV_GUARD_INSTALL) :
				mprotect(guard, GUARD_SIZE, PROT_NONE)) == 0;
	}
	if (!done)
		atomic_fetch_add(&rt->mappings_left, mappings);
	return done;
}

static struct slab *
slab_map(struct runtime *rt, int index, size_t coros, size_t stacks)
{
	size_t size = rt->pools[index].size, stride = GUARD_SIZE + size;
	size_t length =
	    stacks * (stride + sizeof(struct stack)) + sizeof(struct slab) + coros * sizeof(struct weir_coro);
	char *start = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	struct slab *slab;

	if (start == MAP_FAILED)
		return NULL;
	madvise(start, length, MADV_NOHUGEPAGE);
	if (!install_guards(rt, start, stride, stacks)) {
		munmap(start, length);
		return NULL;
	}
	slab = (struct slab *)(start + stacks * stride);
	*slab = (struct slab){ NULL, start, length, coros, stacks, (struct stack *)&slab->coros[coros] };
	for (size_t i = 0; i < coros; i++) {
		slab->coros[i].sleeper.rt = rt;
		slab->coros[i].pool = index;
		slab->coros[i].next = &slab->coros[i + 1];
	}
	for (size_t i = 0; i < stacks; i++) {
		char *base = start + i * stride + GUARD_SIZE;

		slab->stacks[i] =
		    (struct stack){ &slab->stacks[i + 1], base, VALGRIND_STACK_REGISTER(base, base + size) };
	}
	return slab;
}

static bool
pool_grow(struct runtime *rt, int index)
{
	struct pool *pool = &rt->pools[index];
	size_t coros = MAX(1, MIN(SLAB_COROS, SLAB_BYTES / pool->size)), stacks = coros;
	int saved = errno;
	struct slab *slab;

	lock(&pool->grow_lock);
	/* The first slab also makes up for the stacks that Ps keep, and for the one that the janitor is trimming. */
	if (PEEK(pool->slabs) == NULL)
		stacks += 1 + (index == 0 ? rt->proc_count * rt->stack_cache : 0);
	if ((slab = slab_map(rt, index, coros, stacks)) != NULL) {
		slab->next = PEEK(pool->slabs);
		atomic_store(&pool->slabs, slab);
		lock(&pool->lock);
		slab->stacks[stacks - 1].next = pool->cold;
		pool->cold = slab->stacks;
		slab->coros[coros - 1].next = pool->coros;
		pool->coros = slab->coros;
		unlock(&pool->lock);
	}
	unlock(&pool->grow_lock);
	errno = saved;
	return slab != NULL;
}

static void
pool_put_coros(struct pool *pool, struct weir_coro *first, struct weir_coro *last)
{
	lock(&pool->lock);
	last->next = pool->coros;
	pool->coros = first;
	unlock(&pool->lock);
}

/* The last resort: the free Gs that idle Ps have kept. */
static bool
reclaim_coros(struct runtime *rt)
{
	bool found = false;

	lock(&rt->lock);
	for (struct proc *p = rt->idle_procs; p != NULL; p = p->next_idle) {
		for (struct weir_coro *g; (g = p->free_coros) != NULL; found = true) {
			p->free_coros = g->next;
			pool_put_coros(&rt->pools[0], g, g);
		}
		p->free_coro_count = 0;
	}
	unlock(&rt->lock);
	return found;
}

/* Takes a list of up to *n Gs, and sets *n to its length. */
static struct weir_coro *
pool_take_coros(struct runtime *rt, int index, unsigned *n)
{
	struct pool *pool = &rt->pools[index];
	struct weir_coro *first, *last;
	unsigned most = *n;

	for (lock(&pool->lock); (first = pool->coros) == NULL; lock(&pool->lock)) {
		unlock(&pool->lock);
		if (!pool_grow(rt, index) && !(index == 0 && reclaim_coros(rt))) {
			*n = 0;
			return NULL;
		}
	}
	for (*n = 1, last = first; *n < most && last->next != NULL; ++*n)
		last = last->next;
	pool->coros = last->next;
	unlock(&pool->lock);
	last->next = NULL;
	return first;
}

struct weir_coro *
coro_alloc(struct runtime *rt, struct proc *p, int index)
{
	struct weir_coro *g;
	unsigned one = 1;

	if (unlikely(p == NULL || index != 0))
		return pool_take_coros(rt, index, &one);
	if (unlikely(p->free_coros == NULL)) {
		p->free_coro_count = CORO_CACHE / 2;
		if ((p->free_coros = pool_take_coros(rt, 0, &p->free_coro_count)) == NULL)
			return NULL;
	}
	g = p->free_coros;
	p->free_coros = g->next;
	p->free_coro_count--;
	return g;
}

static struct stack *
pool_take_stack(struct pool *pool)
{
	struct stack *stack;

	lock(&pool->lock);
	if ((stack = pool->warm) != NULL) {
		pool->warm = stack->next;
		pool->warm_count--;
		pool->warm_least = MIN(pool->warm_least, pool->warm_count);
		pool->warm_unused = MIN(pool->warm_unused, pool->warm_count);
	} else {
		stack = pool->cold;
		pool->cold = stack->next;
	}
	unlock(&pool->lock);
	return stack;
}

static void
pool_put_stack(struct runtime *rt, struct pool *pool, struct stack *stack)
{
	lock(&pool->lock);
	stack->next = pool->warm;
	pool->warm = stack;
	pool->warm_count++;
	unlock(&pool->lock);
	if (!PEEK(rt->trimming) && !atomic_exchange(&rt->trimming, true))
		bell_ring(&rt->janitor_bell);
}

void
coro_bind_stack(struct runtime *rt, struct proc *p, struct weir_coro *g)
{
	struct pool *pool = &rt->pools[g->pool];
	struct stack *stack = p->free_stacks;

	if (likely(stack != NULL && g->pool == 0)) {
		p->free_stacks = stack->next;
		p->free_stack_count--;
	} else {
		stack = pool_take_stack(pool);
	}
	g->stack = stack;
	registers_init(&g->registers, stack->base, pool->size, coro_entry);
}

void
coro_free(struct runtime *rt, struct proc *p, struct weir_coro *g)
{
	struct pool *pool = &rt->pools[g->pool];
	struct stack *stack = g->stack;
	bool cached = p != NULL && g->pool == 0;

	g->id = 0;
	g->stack = NULL;
	if (likely(cached && p->free_stack_count < rt->stack_cache)) {
		stack->next = p->free_stacks;
		p->free_stacks = stack;
		p->free_stack_count++;
	} else {
		pool_put_stack(rt, pool, stack);
	}
	if (unlikely(!cached)) {
		pool_put_coros(pool, g, g);
		return;
	}
	g->next = p->free_coros;
	p->free_coros = g;
	if (unlikely(++p->free_coro_count == CORO_CACHE)) {
		struct weir_coro *last = g;

		for (int i = 1; i < CORO_CACHE / 2; i++)
			last = last->next;
		p->free_coros = last->next;
		p->free_coro_count -= CORO_CACHE / 2;
		pool_put_coros(pool, g, last);
	}
}

/* Takes no lock and stops nothing, so a G may change while it is visited. Its memory stays. */
void
coros_visit(struct runtime *rt, void (*visit)(const struct weir_coro *))
{
	for (int i = 0; i < STACK_POOLS; i++)
		for (struct slab *slab = atomic_load(&rt->pools[i].slabs); slab != NULL; slab = slab->next)
			for (size_t j = 0; j < slab->coro_count; j++)
				if (slab->coros[j].id != 0)
					visit(&slab->coros[j]);
}

/* Marks for trimming as many stacks as have lain unused since the last call. True if any others are warm. */
bool
pools_age(struct runtime *rt)
{
	bool more = false;

	for (struct pool *pool = rt->pools; pool < rt->pools + STACK_POOLS; pool++) {
		lock(&pool->lock);
		pool->warm_unused = pool->warm_least;
		pool->warm_least = pool->warm_count;
		more |= pool->warm_count > pool->warm_unused;
		unlock(&pool->lock);
	}
	return more;
}

static bool
pool_trim_one(struct pool *pool)
{
	struct stack *stack = NULL;

	lock(&pool->lock);
	if (pool->warm_unused != 0) {
		stack = pool->warm;
		pool->warm = stack->next;
		pool->warm_unused--;
		pool->warm_count--;
		pool->warm_least -= pool->warm_least != 0;
	}
	unlock(&pool->lock);
	if (stack == NULL)
		return false;
	madvise(stack->base, pool->size, MADV_DONTNEED);
	lock(&pool->lock);
	stack->next = pool->cold;
	pool->cold = stack;
	unlock(&pool->lock);
	return true;
}

/* Gives back the pages of some marked stacks. True if there may be more. */
bool
pools_trim(struct runtime *rt)
{
	int left = TRIM_BATCH;

	for (struct pool *pool = rt->pools; pool < rt->pools + STACK_POOLS; pool++)
		while (left > 0 && pool_trim_one(pool))
			left--;
	return left == 0;
}

/* For when no thread is left. The stacks of abandoned coroutines must stay: channels and the like point into them. */
void
pools_release(struct runtime *rt, bool unmap)
{
	for (struct pool *pool = rt->pools; pool < rt->pools + STACK_POOLS; pool++) {
		pool->warm_unused = unmap ? 0 : pool->warm_count;
		while (pool_trim_one(pool))
			continue;
		for (struct slab *slab = pool->slabs, *next; unmap && slab != NULL; slab = next) {
			next = slab->next;
			for (size_t i = 0; i < slab->stack_count; i++)
				VALGRIND_STACK_DEREGISTER(slab->stacks[i].valgrind_id);
			munmap(slab->start, slab->length);
		}
	}
}
