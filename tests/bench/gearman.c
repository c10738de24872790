/*
 * gearmand's background jobs, on 127.0.0.1 as it has no Unix socket. This speaks the protocol itself and pipelines
 * both sides, because libgearman's worker takes one job at a time.
 */
#include <arpa/inet.h>

#include "tests/bench/harness.h"

#define BODY_MAX 256
#define FUNCTION "f"

enum packet {
	CAN_DO = 1,
	PRE_SLEEP = 4,
	NOOP = 6,
	JOB_CREATED = 8,
	GRAB_JOB = 9,
	NO_JOB = 10,
	JOB_ASSIGN = 11,
	WORK_COMPLETE = 13,
	SUBMIT_JOB_BG = 18,
};

static int port;
static FILE *in, *out;

static void
start(void)
{
	char text[8];
	const char *argv[] = { "gearmand", "-L", "127.0.0.1", "-p", text, "-l", "none", "-P", "server.pid", "-t", "0",
		"--hashtable-buckets", "65521", NULL };

	port = free_port();
	snprintf(text, sizeof(text), "%d", port);
	start_server(argv, port);
}

static void
send_header(enum packet type, size_t size)
{
	fwrite("\0REQ", 4, 1, out);
	fwrite((uint32_t[]){ htonl(type), htonl(size) }, 8, 1, out);
}

static enum packet
receive(char body[static BODY_MAX])
{
	uint32_t header[3];
	size_t size;

	CHECK(fread(header, sizeof(header), 1, in) == 1);
	size = ntohl(header[2]);
	CHECK(size <= BODY_MAX && fread(body, 1, size, in) == size);
	return ntohl(header[1]);
}

static void
attach(bool worker, int id)
{
	static char buffer[1 << 17];
	int fd = dial(port);

	(void)id;
	in = fdopen(fd, "r");
	out = fdopen(fd, "w");
	CHECK(in != NULL && out != NULL);
	setvbuf(out, buffer, _IOFBF, sizeof(buffer));
	if (worker) {
		send_header(CAN_DO, strlen(FUNCTION));
		fputs(FUNCTION, out);
	}
}

static void
submit(const struct job *jobs, int n)
{
	static const char function_and_no_key[] = FUNCTION "\0";
	char body[BODY_MAX];

	for (int i = 0; i < n; i++) {
		send_header(SUBMIT_JOB_BG, sizeof(function_and_no_key) + JOB);
		fwrite(function_and_no_key, sizeof(function_and_no_key), 1, out);
		fwrite(&jobs[i], JOB, 1, out);
	}
	fflush(out);
	for (int i = 0; i < n; i++)
		CHECK(receive(body) == JOB_CREATED);
}

/* Completions get no reply, so they travel with the next round's requests. */
static void
work(void)
{
	char body[BODY_MAX];
	int n = 0;

	for (int i = 0; i < shape.batch; i++)
		send_header(GRAB_JOB, 0);
	fflush(out);
	for (int i = 0; i < shape.batch; i++) {
		enum packet type = receive(body);
		size_t id_size;

		if (type == NO_JOB)
			continue;
		CHECK(type == JOB_ASSIGN);
		id_size = strlen(body) + 1;
		handle(body + id_size + sizeof(FUNCTION));
		send_header(WORK_COMPLETE, id_size);
		fwrite(body, id_size, 1, out);
		n++;
	}
	complete(n);
	if (n == 0) {
		send_header(PRE_SLEEP, 0);
		fflush(out);
		CHECK(receive(body) == NOOP);
	}
}

const struct peer peers[] = {
	{ .name = "gearman", .unbounded = true, .start = start, .attach = attach, .submit = submit, .work = work },
	{ 0 },
};
