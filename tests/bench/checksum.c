/* A worker that only sums its payloads' bytes. It prints "ready", and after SIGTERM its count of jobs and their sum. */
#include <err.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include <weir/client.h>
#include <weir/worker.h>

static _Atomic uint64_t jobs, total;

static int
checksum(struct weir_job *job, void *arg)
{
	size_t len;
	const unsigned char *payload = weir_job_payload(job, &len);
	uint64_t sum = 0;

	(void)arg;
	for (size_t i = 0; i < len; i++)
		sum += payload[i];
	atomic_fetch_add_explicit(&total, sum, memory_order_relaxed);
	atomic_fetch_add_explicit(&jobs, 1, memory_order_relaxed);
	return 0;
}

int
main(int argc, char **argv)
{
	struct weir_worker *worker;
	int error;

	if (argc != 2)
		errx(2, "usage: checksum QUEUE");
	if ((error = weir_worker_open(&worker, NULL, NULL)) < 0 ||
	    (error = weir_worker_handle(worker, argv[1], checksum, NULL)) < 0)
		errx(1, "%s", weir_strerror(error));
	puts("ready");
	fflush(stdout);
	if ((error = weir_worker_run(worker)) < 0)
		errx(1, "%s", weir_strerror(error));
	weir_worker_close(worker);
	printf("%" PRIu64 " %" PRIu64 "\n", jobs, total);
	return 0;
}
