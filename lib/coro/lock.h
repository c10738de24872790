/*
 * lock.h - the runtime's own locks and sleeps. All are async-signal-safe, and leave errno alone.
 */
#ifndef WEIR_CORO_LOCK_H
#define WEIR_CORO_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

/* For words that have one writer at a time, and readers that can bear a stale value. */
#define PEEK(word) atomic_load_explicit(&(word), memory_order_relaxed)
#define POKE(word, value) atomic_store_explicit(&(word), (value), memory_order_relaxed)

/* Zeroed is free. A coroutine takes one only inside runtime_enter(), so that no holder is ever frozen. */
struct lock {
	uintptr_t held;
};

void lock_contended(struct lock *);
void futex_wait(_Atomic uint32_t *, uint32_t expected, int64_t deadline);
void futex_wake(_Atomic uint32_t *);
void bell_ring(_Atomic uint32_t *); /* ends a futex_wait() for the value read before */
void nap(int64_t ns);

static inline void
cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("isb");
#endif
}

static inline void
lock(struct lock *l)
{
	if (unlikely(__atomic_exchange_n(&l->held, 1, __ATOMIC_ACQUIRE)))
		lock_contended(l);
}

/* One store, so the next holder may free the lock at once. */
static inline void
unlock(struct lock *l)
{
	__atomic_store_n(&l->held, 0, __ATOMIC_RELEASE);
}

#endif
