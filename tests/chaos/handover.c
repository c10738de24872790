/*
 * handover.c - how long it is from a worker's death until its job starts in another.
 *
 * The broker has its default size and is full. The clock starts just before kill(), so the kernel's work of ending the
 * process counts. Both workers run their handlers in coroutines, and the heir is asleep.
 */
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>

#include <weir/worker.h>

#include "tests/bench/broker.h"
#include "tests/bench/process.h"
#include "tests/bench/shape.h"

enum { DEATHS = 1000, DEFAULT_CAP = 10000, SETTLE_USEC = 5000 };

static struct {
	sem_t ready, started;
	int64_t started_at;
} * news;

static int
start_and_stay(struct weir_job *job, void *arg)
{
	(void)job, (void)arg;
	news->started_at = now_ns();
	sem_post(&news->started);
	for (;;)
		pause();
	return 0;
}

static pid_t
start_worker(void)
{
	pid_t pid = fork_child();
	struct weir_worker *worker;

	if (pid != 0) {
		sem_wait(&news->ready);
		return pid;
	}
	CHECK_WEIR(weir_worker_open(&worker, NULL, NULL));
	CHECK_WEIR(weir_worker_handle(worker, queue_name(0), start_and_stay, NULL));
	sem_post(&news->ready);
	_exit(weir_worker_run(worker));
}

/* It logs every death. */
static void
start_broker_quietly(void)
{
	int ours = dup(STDERR_FILENO), log = open("brokerd.log", O_WRONLY | O_CREAT, 0600);

	CHECK(ours != -1 && dup2(log, STDERR_FILENO) != -1);
	broker_start();
	dup2(ours, STDERR_FILENO);
}

static int
compare(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static double
in_ms(int64_t ns)
{
	return ns / 1e6;
}

int
main(void)
{
	static int64_t took[DEATHS];
	struct weir_job_opts forever = WEIR_JOB_OPTS_INIT;
	struct weir_queue **queues;
	pid_t holder;

	shape.queues = 2;
	forever.attempts = WEIR_ATTEMPTS_FOREVER;
	begin_run();
	news = shared(sizeof(*news));
	sem_init(&news->ready, 1, 0);
	sem_init(&news->started, 1, 0);
	broker_configure(false);
	start_broker_quietly();
	queues = open_queues();
	for (int i = 0; i < DEFAULT_CAP; i++)
		CHECK_WEIR(weir_submit(queues[i > 0], "job", 3, &forever, NULL));
	holder = start_worker();
	sem_wait(&news->started);
	for (int i = 0; i < DEATHS; i++) {
		pid_t heir = start_worker();
		int64_t killed_at;

		/* Of any length, so as not to fall in step with a timer. */
		usleep(SETTLE_USEC + rand() % (4 * SETTLE_USEC));
		killed_at = now_ns();
		kill(holder, SIGKILL);
		sem_wait(&news->started);
		took[i] = news->started_at - killed_at;
		kill_child(holder);
		holder = heir;
	}
	qsort(took, DEATHS, sizeof(*took), compare);
	printf(
	    "from a worker's death to its job starting elsewhere, %d times: p50 %.2f ms, p99 %.2f ms, at most %.2f ms\n",
	    DEATHS, in_ms(took[DEATHS / 2]), in_ms(took[DEATHS * 99 / 100]), in_ms(took[DEATHS - 1]));
	return 0;
}
