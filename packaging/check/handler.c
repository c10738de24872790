/* Replies to each job of the queue "c" with its payload. It is built against an installed libweir-worker. */
#include <err.h>

#include <weir/client.h>
#include <weir/coro.h>
#include <weir/worker.h>

static int
echo(struct weir_job *job, void *arg)
{
	size_t len;
	const void *payload = weir_job_payload(job, &len);

	(void)arg;
	weir_yield();
	return weir_job_reply(job, payload, len);
}

int
main(void)
{
	struct weir_worker *worker = NULL;
	int rc = weir_worker_open(&worker, NULL, NULL);

	if (rc == 0)
		rc = weir_worker_handle(worker, "c", echo, NULL);
	if (rc == 0)
		rc = weir_worker_run(worker);
	if (rc != 0)
		errx(1, "%s", weir_strerror(rc));
	weir_worker_close(worker);
	return 0;
}
