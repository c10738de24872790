/*
 * A trial fills the queue to its cap, as a burst would, and then offers jobs at a steady rate without waiting for
 * room. The broker's histograms are too coarse to hold against a target, so a few threads time jobs themselves: each
 * accepted job is handed to one, if one is idle.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sysexits.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/cli.h"
#include "client/cli/trial.h"

#define PATIENCE (60 * WEIR_SEC) /* for a job to end */
#define LOOK (20 * WEIR_MSEC)	 /* between two looks at the stats */

enum { TIMERS = 32, SAMPLES_MAX = 65536, ROUNDS_MIN = 4 /* of jobs through every place */ };

struct ticket {
	uint64_t id;
	int64_t submitted;
};

struct timing {
	struct weir *weir;
	int64_t limit; /* past which a job is not waited for */
	int tickets[2];
	pthread_t threads[TIMERS];
	atomic_int idle;
	atomic_bool cut_short;
	atomic_size_t count;
	int64_t samples[SAMPLES_MAX];
};

static void *
time_jobs(void *arg)
{
	struct timing *timing = arg;
	struct ticket ticket;

	while (read(timing->tickets[0], &ticket, sizeof(ticket)) == sizeof(ticket)) {
		if (weir_wait(timing->weir, ticket.id, ticket.submitted + timing->limit, NULL) != 0)
			timing->cut_short = true;
		timing->samples[timing->count++ % SAMPLES_MAX] = weir_now() - ticket.submitted;
		timing->idle++;
	}
	return NULL;
}

static struct timing *
timing_start(const struct rig *rig)
{
	struct timing *timing = calloc(1, sizeof(*timing));

	if (timing == NULL || pipe2(timing->tickets, O_CLOEXEC) == -1)
		err(EX_OSERR, NULL);
	timing->weir = rig->weir;
	timing->limit = MAX(2 * rig->workload->target, rig->workload->duration);
	timing->idle = TIMERS;
	for (int i = 0; i < TIMERS; i++)
		if ((errno = pthread_create(&timing->threads[i], NULL, time_jobs, timing)) != 0)
			err(EX_OSERR, "cannot start a thread");
	return timing;
}

static int
compare_times(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static void
timing_finish(struct timing *timing, struct measures *measures)
{
	size_t n;

	close(timing->tickets[1]);
	for (int i = 0; i < TIMERS; i++)
		pthread_join(timing->threads[i], NULL);
	close(timing->tickets[0]);
	n = MIN(timing->count, SAMPLES_MAX);
	qsort(timing->samples, n, sizeof(timing->samples[0]), compare_times);
	measures->median = timing->samples[n / 2];
	measures->p99 = timing->samples[n * 99 / 100];
	measures->cut_short = timing->cut_short && measures->p99 >= timing->limit;
	free(timing);
}

_Noreturn static void
give_up(struct rig *rig, const char *why)
{
	char text[2048] = "";

	if (pread(rig->log, text, sizeof(text) - 1, 0) > 0)
		print_lines(stderr, text, 0);
	/* The handle stays open, since threads may be waiting on it. */
	child_kill(&rig->worker);
	private_broker_remove(&rig->broker);
	errx(EXIT_FAILURE, "%s", why);
}

static uint64_t
jobs_done(struct rig *rig)
{
	struct weir_stats *stats = read_stats(rig->weir);
	uint64_t done = stats->counts->done, dead = stats->counts->dead;

	weir_stats_close(stats);
	if (dead > 0)
		give_up(rig, "a job failed; give a --payload that the command succeeds on");
	if (child_has_ended(&rig->worker, 0))
		give_up(rig, "the worker has exited; with --worker, CMD must go on serving $WEIR_BROKER");
	return done;
}

/* Returns the job's id, or 0 for busy. */
static uint64_t
offer(struct rig *rig, int64_t admit_timeout)
{
	struct weir_job_opts opts = WEIR_JOB_OPTS_INIT;
	const char *payload = rig->workload->payload;
	uint64_t id = 0;
	int rc;

	opts.attempts = 1;
	opts.admit_timeout = admit_timeout;
	if ((rc = weir_submit(rig->queue, payload, strlen(payload), &opts, &id)) != 0 && rc != -EBUSY)
		status_die(rc, "cannot submit to the private broker");
	return id;
}

static void
sleep_until(int64_t deadline)
{
	clock_nanosleep(
	    CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){ deadline / WEIR_SEC, deadline % WEIR_SEC }, NULL);
}

struct measures
rig_measure(struct rig *rig, uint32_t cap, double rate)
{
	struct measures measures = { .concurrency = rig->concurrency, .cap = cap };
	struct timing *timing = timing_start(rig);
	uint64_t offered = 0, accepted = 0, before, done;
	int64_t start, now, looked, moved;
	int rc = weir_set_cap(rig->weir, cap);

	if (rc != 0)
		status_die(rc, "cannot set the private broker's cap");
	for (uint32_t i = 0; i < cap && offer(rig, WEIR_NOWAIT) != 0; i++)
		continue;
	done = before = jobs_done(rig);
	start = looked = moved = weir_now();
	while (looked - start < rig->workload->duration || accepted == 0 ||
	    done - before < ROUNDS_MIN * MIN(cap, rig->concurrency)) {
		int64_t due = rate > 0 ? start + (int64_t)((double)offered * WEIR_SEC / rate) : 0;
		struct ticket ticket = { .submitted = now = weir_now() };

		if (now - looked >= LOOK) {
			uint64_t latest = jobs_done(rig);

			looked = weir_now();
			moved = latest > done || due - moved > PATIENCE / 2 ? looked : moved;
			done = latest;
			if (looked - moved > PATIENCE)
				give_up(rig, "no job has ended for a minute; does the worker serve that queue?");
		} else if (now < due) {
			sleep_until(MIN(due, looked + LOOK));
		} else {
			offered++;
			ticket.id = offer(rig, rate > 0 ? WEIR_NOWAIT : LOOK);
		}
		accepted += ticket.id != 0;
		if (ticket.id != 0 && timing->idle > 0 && write(timing->tickets[1], &ticket, sizeof(ticket)) > 0)
			timing->idle--;
	}
	measures.throughput = (double)(done - before) * WEIR_SEC / (double)(looked - start);
	measures.refused = (double)(offered - accepted) / (double)offered;
	timing_finish(timing, &measures);
	return measures;
}

/* The command itself, or a `weir work` that runs it. */
static char *const *
worker_command(const struct rig *rig, const char *queue)
{
	static char slots[16];
	char *const *command = rig->workload->command;
	char *const work[] = { sibling_program("weir"), "work", (char *)queue, "-j", slots, "--" };
	size_t n = 0, prefix = sizeof(work) / sizeof(work[0]);
	char **argv;

	if (rig->workload->worker_queue != NULL)
		return command;
	while (command[n] != NULL)
		n++;
	snprintf(slots, sizeof(slots), "%u", rig->concurrency);
	argv = for_good(calloc(prefix + n + 1, sizeof(*argv)));
	memcpy(argv, work, sizeof(work));
	memcpy(argv + prefix, command, n * sizeof(*argv));
	return argv;
}

/* So that no trial counts the worker's start-up. */
static void
run_first_job(struct rig *rig)
{
	uint64_t id = offer(rig, WEIR_NEVER);
	int64_t deadline = weir_now() + PATIENCE;

	while (jobs_done(rig) == 0) {
		if (weir_now() > deadline)
			give_up(rig, "no job has ended for a minute; does the worker serve that queue?");
		weir_wait(rig->weir, id, weir_now() + LOOK, NULL);
	}
}

void
rig_start(struct rig *rig, const struct workload *workload, uint32_t concurrency)
{
	const char *queue = workload->worker_queue ?: "tune";
	char limit[32] = "";
	int rc;

	*rig = (struct rig){ .workload = workload, .concurrency = concurrency };
	if (workload->worker_queue != NULL)
		snprintf(limit, sizeof(limit), "concurrency = %u", concurrency);
	private_broker_start(
	    &rig->broker, "[broker]\nmax_cap = %d\nmax_queues = 8\n[queue %s]\n%s\n", TRIAL_CAP_MAX, queue, limit);
	if ((rig->log = memfd_create("worker.log", MFD_CLOEXEC)) == -1 ||
	    setenv("WEIR_BROKER", rig->broker.folder, 1) == -1)
		err(EX_OSERR, NULL);
	child_start(&rig->worker, worker_command(rig, queue), rig->log, NULL, NULL);
	if ((rc = weir_open(&rig->weir, rig->broker.folder)) != 0)
		status_die(rc, "cannot attach to the private broker");
	rig->queue = open_queue(rig->weir, queue);
	run_first_job(rig);
}

void
rig_remove(struct rig *rig)
{
	weir_close(rig->weir);
	child_kill(&rig->worker);
	private_broker_remove(&rig->broker);
	close(rig->log);
}
