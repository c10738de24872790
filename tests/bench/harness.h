/*
 * One harness puts Weir and each of its peers through the same work. A driver only fills in peers[].
 *
 *   DRIVER [options] PEER tput		jobs a second, from the first submit to the last completion
 *   DRIVER [options] PEER rtt		round trips, with one job in flight
 *   DRIVER [options] PEER durable	acknowledged submits with no worker, until the time is up or the cap is reached
 *   DRIVER [options] PEER steady	the share of a core that all processes use at -r jobs a second; 0 is idle
 *
 * It prints lines of "name metric value unit", and exits non-zero if a count or a checksum is wrong.
 */
#ifndef BENCH_HARNESS_H
#define BENCH_HARNESS_H

#include <stdatomic.h>

#include "tests/bench/process.h"
#include "tests/bench/shape.h"

enum mode { TPUT, RTT, DURABLE, STEADY };
extern enum mode mode;

struct job {
	uint64_t word[8];
};
#define JOB sizeof(struct job)

struct peer {
	const char *name;
	bool unbounded;			     /* it has no backpressure, so the harness caps the backlog */
	void (*start)(void);		     /* once, before any fork */
	void (*attach)(bool worker, int id); /* once in each child */
	void (*submit)(const struct job *, int n);
	void (*submit_large)(void); /* one job of shape.size bytes, written by fill_large() */
	void (*work)(void);	    /* takes jobs: handle(), acknowledge, complete() */
	void (*call)(struct job *); /* sends one job and overwrites it with the reply */
	void (*serve)(void);	    /* answers calls with transform() */
	uint64_t (*stored)(void);   /* jobs in the store after a durable run */
};

extern const struct peer peers[]; /* ends with a null name */

/* Each thread has a tally of its own, in shared memory, so that counting needs no locked instruction. */
struct tally {
	_Alignas(128) _Atomic uint64_t count;
	_Atomic uint64_t sum;
};

extern _Thread_local struct tally *own_tally;
struct tally *claim_tally(void);

static inline struct tally *
tally(void)
{
	return own_tally != NULL ? own_tally : claim_tally();
}

static inline void
tally_add(_Atomic uint64_t *to, uint64_t n)
{
	atomic_store_explicit(to, atomic_load_explicit(to, memory_order_relaxed) + n, memory_order_release);
}

/* Jobs are read and written as whole vectors: word stores would stall the wide copy that every peer does next. */
typedef uint64_t word_pair __attribute__((vector_size(16), aligned(1), may_alias));

static inline word_pair
fold(const void *job)
{
	const word_pair *from = job;

	return from[0] + from[1] + from[2] + from[3];
}

static inline void
handle(const void *job)
{
	word_pair sum = fold(job);

	tally_add(&tally()->sum, sum[0] + sum[1]);
}

static inline void
complete(int n)
{
	tally_add(&tally()->count, n);
}

/* These write, and read, every one of shape.size bytes. */
void fill_large(void *payload);
void handle_large(const void *payload);

void transform(struct job *);

#endif
