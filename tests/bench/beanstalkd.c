/* beanstalkd over a Unix socket: put, reserve, delete. A batch is pipelined. A job counts once it is deleted. */
#include "tests/bench/harness.h"

static FILE *in, *out;
static char line[256];

static void
start(void)
{
	static const char address[] = "unix:" SOCKET_FILE;

	start_server((const char *[]){ "beanstalkd", "-l", address, NULL }, 0);
}

static void
attach(bool worker, int id)
{
	static char buffer[1 << 17];
	int fd = dial(0);

	(void)worker, (void)id;
	in = fdopen(fd, "r");
	out = fdopen(fd, "w");
	CHECK(in != NULL && out != NULL);
	setvbuf(out, buffer, _IOFBF, sizeof(buffer));
}

static bool
reply_is(const char *prefix)
{
	CHECK(fflush(out) == 0 && fgets(line, sizeof(line), in) != NULL);
	return strncmp(line, prefix, strlen(prefix)) == 0;
}

/* Reads the reply to a reserve: the job's id, or 0 if the tube was empty. */
static unsigned long
reserved(struct job *job)
{
	unsigned long id;

	if (reply_is("TIMED_OUT"))
		return 0;
	CHECK(sscanf(line, "RESERVED %lu", &id) == 1);
	CHECK(fread(job, JOB, 1, in) == 1 && fread(line, 2, 1, in) == 1);
	return id;
}

static void
submit(const struct job *jobs, int n)
{
	for (int i = 0; i < n; i++) {
		fprintf(out, "put 0 0 60 %zu\r\n", JOB);
		fwrite(&jobs[i], JOB, 1, out);
		fputs("\r\n", out);
	}
	for (int i = 0; i < n; i++)
		CHECK(reply_is("INSERTED"));
}

static void
work(void)
{
	unsigned long ids[MAX_BATCH];
	struct job job;
	int n = 0;

	for (int i = 0; i < shape.batch; i++)
		fputs(i > 0 ? "reserve-with-timeout 0\r\n" : "reserve\r\n", out);
	for (int i = 0; i < shape.batch; i++) {
		ids[n] = reserved(&job);
		if (ids[n] != 0) {
			handle(&job);
			n++;
		}
	}
	for (int i = 0; i < n; i++)
		fprintf(out, "delete %lu\r\n", ids[i]);
	for (int i = 0; i < n; i++)
		CHECK(reply_is("DELETED"));
	complete(n);
}

const struct peer peers[] = {
	{ .name = "beanstalkd", .unbounded = true, .start = start, .attach = attach, .submit = submit, .work = work },
	{ 0 },
};
