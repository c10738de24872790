/* A worker. A job on "sums" is a file's name, and its result is the file's SHA-256. A job on "nothing" is just that. */
#include <err.h>
#include <limits.h>
#include <sha2.h>
#include <stdbool.h>
#include <stdio.h>

#include <weir/client.h>
#include <weir/worker.h>

/* Plain blocking C: while this waits for a disk or a pipe, the worker's other jobs go on. */
static bool
digest_file(const char *path, char *digest)
{
	FILE *file = fopen(path, "re");
	uint8_t block[16384];
	SHA2_CTX context;
	bool whole;

	if (file == NULL)
		return false;
	SHA256Init(&context);
	for (size_t n; (n = fread(block, 1, sizeof(block), file)) > 0;)
		SHA256Update(&context, block, n);
	whole = !ferror(file);
	fclose(file);
	SHA256End(&context, digest);
	return whole;
}

static int
sum(struct weir_job *job, void *arg)
{
	char path[PATH_MAX], digest[SHA256_DIGEST_STRING_LENGTH];
	size_t len;
	const char *name = weir_job_payload(job, &len);

	(void)arg;
	if (len >= sizeof(path)) {
		weir_job_error(job, "the name is too long");
		return WEIR_JOB_FATAL;
	}
	snprintf(path, sizeof(path), "%.*s", (int)len, name);
	if (!digest_file(path, digest)) {
		weir_job_error(job, "%s: %m", path);
		return -1;
	}
	return weir_job_reply(job, digest, sizeof(digest) - 1);
}

static int
nothing(struct weir_job *job, void *arg)
{
	(void)job;
	(void)arg;
	return 0;
}

int
main(void)
{
	struct weir_worker *worker;
	int rc;

	if ((rc = weir_worker_open(&worker, NULL, NULL)) != 0 ||
	    (rc = weir_worker_handle(worker, "sums", sum, NULL)) != 0 ||
	    (rc = weir_worker_handle(worker, "nothing", nothing, NULL)) != 0 || (rc = weir_worker_run(worker)) != 0)
		errx(1, "%s", weir_strerror(rc));
	weir_worker_close(worker);
	return 0;
}
