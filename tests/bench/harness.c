#include <semaphore.h>
#include <time.h>

#include "tests/bench/harness.h"

#define SECOND INT64_C(1000000000)
#define SETTLE_USEC 100000
#define STEADY_SETTLE_USEC 500000
#define BACKLOG_CAP 10000
#define WARMUP_CALLS 200
#define MAX_SAMPLES (1 << 22)
#define MAX_TALLIES 16384

/* The tallies of the producers' threads, or of the workers'. */
struct side {
	atomic_int ntallies;
	struct tally tallies[MAX_TALLIES];
};

struct total {
	uint64_t count, sum;
};

static struct {
	struct side sent, done;
	_Alignas(128) atomic_bool stop;
	_Alignas(128) sem_t ready;
	sem_t go, finished;
} * run;

enum mode mode;
_Thread_local struct tally *own_tally;

static const struct peer *peer;
static struct side *own_side;
static uint64_t sequence; /* of this producer's jobs */
static char label[128];

struct tally *
claim_tally(void)
{
	int index = atomic_fetch_add(&own_side->ntallies, 1);

	CHECK(index < MAX_TALLIES);
	own_tally = &own_side->tallies[index];
	return own_tally;
}

static struct total
total(const struct side *side)
{
	struct total all = { 0, 0 };

	for (int i = 0, n = side->ntallies; i < n; i++) {
		all.count += side->tallies[i].count;
		all.sum += side->tallies[i].sum;
	}
	return all;
}

static int64_t
backlog(void)
{
	return total(&run->sent).count - total(&run->done).count;
}

static inline word_pair
next_seed(void)
{
	uint64_t x = ++sequence * 0x9e3779b97f4a7c15;

	return (word_pair){ x, x ^ x >> 29 };
}

static inline void
fill(void *job, word_pair seed)
{
	word_pair *to = job;

	to[0] = seed;
	to[1] = seed + 1;
	to[2] = seed + 2;
	to[3] = seed + 3;
}

void
fill_large(void *payload)
{
	word_pair seed = next_seed(), sum = { 0, 0 };

	for (char *at = payload, *end = at + shape.size; at < end; at += JOB, seed += 4) {
		fill(at, seed);
		sum += fold(at);
	}
	tally_add(&tally()->sum, sum[0] + sum[1]);
}

void
handle_large(const void *payload)
{
	word_pair sum = { 0, 0 };

	for (const char *at = payload, *end = at + shape.size; at < end; at += JOB)
		sum += fold(at);
	tally_add(&tally()->sum, sum[0] + sum[1]);
}

void
transform(struct job *job)
{
	for (int i = 0; i < 8; i++)
		job->word[i] = ~job->word[i];
}

static inline void
submit_next(void)
{
	static struct job jobs[MAX_BATCH];

	if (shape.size > (int)JOB) {
		peer->submit_large();
	} else {
		for (int i = 0; i < shape.batch; i++) {
			fill(&jobs[i], next_seed());
			handle(&jobs[i]);
		}
		peer->submit(jobs, shape.batch);
	}
	complete(shape.batch);
}

static void
produce_flat_out(void)
{
	bool capped = peer->unbounded && mode == TPUT;
	int64_t submits = mode == DURABLE && shape.cap > 0 ? shape.cap / shape.producers / shape.batch : INT64_MAX;

	while (!run->stop && submits > 0) {
		if (capped && backlog() >= BACKLOG_CAP) {
			usleep(1000);
		} else {
			submit_next();
			submits--;
		}
	}
}

static struct timespec
timespec_of(int64_t ns)
{
	return (struct timespec){ ns / SECOND, ns % SECOND };
}

/* An idle run has one job too, so that what is measured is a system that has gone back to rest. */
static void
produce_steadily(void)
{
	int64_t due = now_ns();

	submit_next();
	while (shape.rate > 0 && !run->stop) {
		struct timespec wake;

		due += SECOND * shape.producers * shape.batch / shape.rate;
		wake = timespec_of(due);
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
		submit_next();
	}
}

static int
ascending(const void *a, const void *b)
{
	uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;

	return (x > y) - (x < y);
}

static void
time_calls(void)
{
	static uint32_t samples[MAX_SAMPLES];
	int n, median, tail;

	for (n = -WARMUP_CALLS; n < MAX_SAMPLES && !run->stop; n++) {
		struct job job, want;
		int64_t start;

		fill(&job, next_seed());
		want = job;
		transform(&want);
		start = now_ns();
		peer->call(&job);
		if (n >= 0)
			samples[n] = now_ns() - start;
		CHECK(memcmp(&job, &want, JOB) == 0);
	}
	CHECK(n >= 100);
	qsort(samples, n, sizeof(*samples), ascending);
	median = n / 2;
	tail = n - 1 - n / 100;
	printf("%s p50 %.3f us\n", label, samples[median] / 1e3);
	printf("%s p99 %.3f us\n", label, samples[tail] / 1e3);
	fflush(stdout);
}

static void
launch(bool worker, int id)
{
	if (fork_child() != 0) {
		sem_wait(&run->ready);
		return;
	}
	own_side = worker ? &run->done : &run->sent;
	sequence = (uint64_t)id << 40;
	if (peer->attach != NULL)
		peer->attach(worker, id);
	sem_post(&run->ready);
	sem_wait(&run->go);
	if (worker)
		for (;;)
			(mode == RTT ? peer->serve : peer->work)();
	(mode == RTT ? time_calls : mode == STEADY ? produce_steadily : produce_flat_out)();
	sem_post(&run->finished);
	for (;;)
		pause(); /* a library may still be flushing */
}

/* Lets the producers work until their time is up, or they have no more to do. */
static void
await_producers(int64_t deadline)
{
	struct timespec until = timespec_of(deadline);
	int working = shape.producers;

	while (working > 0 && sem_clockwait(&run->finished, CLOCK_MONOTONIC, &until) == 0)
		working--;
	run->stop = true;
	while (working-- > 0)
		sem_wait(&run->finished);
}

static void
drain_and_verify(void)
{
	struct total sent, done;

	while (backlog() > 0)
		usleep(200);
	sent = total(&run->sent);
	done = total(&run->done);
	CHECK(sent.count > 0 && done.count == sent.count && done.sum == sent.sum);
}

static void
measure_steady_cpu(void)
{
	int64_t start, cpu, elapsed;
	uint64_t jobs;

	usleep(STEADY_SETTLE_USEC);
	start = now_ns();
	jobs = total(&run->done).count;
	cpu = children_cpu_ns();
	usleep(shape.milliseconds * 1000);
	cpu = children_cpu_ns() - cpu;
	jobs = total(&run->done).count - jobs;
	elapsed = now_ns() - start;
	await_producers(0);
	drain_and_verify();
	printf("%s cpu %.4f %%\n", label, 100.0 * cpu / elapsed);
	printf("%s rate %.0f jobs/s\n", label, 1e9 * jobs / elapsed);
}

static void
measure_rate(int64_t start)
{
	int64_t cpu = children_cpu_ns(), elapsed;
	uint64_t jobs;

	await_producers(start + shape.milliseconds * (SECOND / 1000));
	if (mode == TPUT)
		drain_and_verify();
	elapsed = now_ns() - start;
	cpu = children_cpu_ns() - cpu;
	jobs = total(&run->sent).count;
	if (mode == DURABLE)
		CHECK(jobs > 0 && peer->stored() == jobs);
	printf("%s rate %.0f jobs/s\n", label, 1e9 * jobs / elapsed);
	printf("%s cpu %.1f ns/job\n", label, (double)cpu / jobs);
}

static bool
choose(const char *name, const char *work)
{
	for (peer = peers; peer->name != NULL && strcmp(peer->name, name) != 0; peer++)
		continue;
	if (strcmp(work, "tput") == 0 && peer->work != NULL)
		mode = TPUT;
	else if (strcmp(work, "steady") == 0 && peer->work != NULL)
		mode = STEADY;
	else if (strcmp(work, "rtt") == 0 && peer->call != NULL && shape.producers == 1)
		mode = RTT;
	else if (strcmp(work, "durable") == 0 && peer->stored != NULL)
		mode = DURABLE;
	else
		return false;
	if (mode == DURABLE)
		shape.workers = 0;
	snprintf(label, sizeof(label), "%s/%s/%dto%d/b%d%s", name, work, shape.producers, shape.workers, shape.batch,
	    shape.one_core ? "/1core" : "");
	return shape.size == JOB || (peer->submit_large != NULL && shape.batch == 1 && mode != RTT);
}

int
main(int argc, char **argv)
{
	int64_t start;

	if (!parse_shape(argc, argv) || argc - optind != 2 || !choose(argv[optind], argv[optind + 1])) {
		fprintf(stderr, "usage: %s " SHAPE_USAGE " peer tput|rtt|durable|steady\n", argv[0]);
		fputs("Not every peer can do every work. The peers here:", stderr);
		for (peer = peers; peer->name != NULL; peer++)
			fprintf(stderr, " %s", peer->name);
		fputc('\n', stderr);
		return 2;
	}
	begin_run();
	run = shared(sizeof(*run));
	sem_init(&run->ready, 1, 0);
	sem_init(&run->go, 1, 0);
	sem_init(&run->finished, 1, 0);
	if (peer->start != NULL)
		peer->start();
	for (int i = 0; i < shape.workers; i++)
		launch(true, i);
	for (int i = 0; i < shape.producers; i++)
		launch(false, i);
	usleep(SETTLE_USEC);

	start = now_ns();
	for (int i = 0; i < shape.workers + shape.producers; i++)
		sem_post(&run->go);
	if (mode == STEADY)
		measure_steady_cpu();
	else if (mode == RTT)
		await_producers(start + shape.milliseconds * (SECOND / 1000));
	else
		measure_rate(start);
	return 0;
}
