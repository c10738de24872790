/*
 * spin.c - waiting briefly without sleeping, where that has lately paid.
 *
 * A spin must outlast the other side's wake-up, or two processes that have both gone to sleep never get out of it. One
 * that long would be dear at a modest rate of jobs, so each failure doubles the number of spins left out.
 */
#include <sched.h>

#include "lib/shm/clock.h"
#include "lib/shm/slot.h"
#include "lib/shm/spin.h"

#define SPIN_BUDGET (80 * WEIR_USEC)
#define YIELD_EVERY (15 * WEIR_USEC)
#define LONE_YIELD (1500)	     /* a yield that took longer ran another thread */
#define COSTLY_YIELD (1 * WEIR_MSEC) /* and one this long gave a stranger its whole time slice */
#define GIVE_WAY (2 * WEIR_USEC)

enum { MAX_FAILURES = 8, EAGER_LOOKS = 16 };

static int64_t
relax_until(int64_t deadline)
{
	int64_t now;

	do
		cpu_relax();
	while ((now = clock_now()) < deadline);
	return now;
}

void
give_way(void)
{
	relax_until(clock_now() + GIVE_WAY);
}

static bool
look_eagerly(bool (*ready)(void *), void *arg)
{
	for (int i = 0; i < EAGER_LOOKS; i++) {
		if (ready(arg))
			return true;
		cpu_relax();
	}
	return false;
}

static void
remember(struct spinner *spinner, bool paid)
{
	unsigned failures = peek(&spinner->failures);

	if (!paid) {
		poke(&spinner->skips, (1 << failures) - 1);
		poke(&spinner->failures, MIN(failures + 1, MAX_FAILURES));
	} else if (failures != 0) {
		poke(&spinner->failures, failures / 2);
	}
}

bool
spin_until(struct spinner *spinner, int64_t gap, bool (*ready)(void *), void *arg)
{
	unsigned skips = peek(&spinner->skips);
	bool crowded = peek(&spinner->crowded), found = false;
	int64_t start, now, yielded;

	if (skips != 0) {
		poke(&spinner->skips, skips - 1);
		return false;
	}
	for (start = now = yielded = clock_now(); !found && now - start < SPIN_BUDGET;) {
		if (crowded || now - yielded >= YIELD_EVERY) {
			sched_yield();
			yielded = clock_now();
			poke(&spinner->crowded, crowded = yielded - now > LONE_YIELD);
			now = yielded;
			found = ready(arg);
		} else if (gap != SPIN_EAGER) {
			now = relax_until(now + gap);
			found = ready(arg);
		} else if (!(found = look_eagerly(ready, arg))) {
			now = clock_now();
		}
	}
	remember(spinner, found && now - start < COSTLY_YIELD);
	return found;
}
