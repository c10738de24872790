/*
 * tenant.c - a user of the libraries that does one thing for each line of its input, and answers with one line: the
 * call's result, and a job's id or a pid. It serves and submits to the queue that its argument names.
 */
#include <err.h>
#include <grp.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <weir/client.h>
#include <weir/worker.h>

#define PATIENCE (30 * WEIR_SEC)

static const char *queue_name;
static struct weir *weir;
static struct weir_queue *queue;
static struct weir_reservation *reservation;
static size_t reserved_len;
static struct weir_worker *worker;
static struct weir_job *job;
static uint64_t value;

static int
open_client(const char *arg)
{
	int rc = weir_open(&weir, NULL);

	(void)arg;
	return rc != 0 ? rc : weir_queue(weir, queue_name, &queue);
}

static int
close_client(const char *arg)
{
	(void)arg;
	weir_close(weir);
	return 0;
}

static int
submit_with(const char *payload, int64_t admit_timeout, const char *key)
{
	struct weir_job_opts opts = { .size = sizeof(opts), .admit_timeout = admit_timeout, .key = key };

	return weir_submit(queue, payload, strlen(payload), &opts, &value);
}

static int
submit(const char *payload)
{
	return submit_with(payload, PATIENCE, NULL);
}

static int
offer(const char *payload)
{
	return submit_with(payload, WEIR_NOWAIT, NULL);
}

/* A key takes it through the control socket. */
static int
submit_keyed(const char *payload)
{
	return submit_with(payload, PATIENCE, payload);
}

static int
reserve(const char *payload)
{
	void *place;
	int rc = weir_reserve(queue, reserved_len = strlen(payload), NULL, &reservation, &place);

	if (rc == 0)
		memcpy(place, payload, reserved_len);
	return rc;
}

static int
commit(const char *arg)
{
	(void)arg;
	return weir_commit(reservation, reserved_len, &value);
}

static int
abort_reservation(const char *arg)
{
	(void)arg;
	weir_abort(reservation);
	return 0;
}

static int
take(const char *arg)
{
	int rc;

	(void)arg;
	if (worker == NULL &&
	    ((rc = weir_worker_open(&worker, NULL, NULL)) != 0 || (rc = weir_worker_join(worker, queue_name)) != 0))
		return rc;
	if ((rc = weir_worker_take(worker, weir_now() + PATIENCE, &job)) == 0)
		value = weir_job_id(job);
	return rc;
}

static int
finish(const char *arg)
{
	(void)arg;
	return weir_job_finish(job, 0);
}

/* The child goes on with the descriptor given as its input and output. */
static int
split(const char *descriptor)
{
	int fd = (int)strtol(descriptor, NULL, 10);
	pid_t child = fork();

	if (child == -1 || (child == 0 && (dup2(fd, STDIN_FILENO) == -1 || dup2(fd, STDOUT_FILENO) == -1)))
		err(EXIT_FAILURE, "fork");
	close(fd);
	value = child;
	return 0;
}

/* As a daemon does when it starts; and then the numbers come to mean other files. */
static int
close_descriptors(const char *arg)
{
	(void)arg;
	closefrom(STDERR_FILENO + 1);
	for (int i = 0; i < 8; i++)
		if (dup(STDOUT_FILENO) == -1)
			err(EXIT_FAILURE, "dup");
	return 0;
}

static int
become(const char *user)
{
	uid_t id = strtoul(user, NULL, 10);

	return setgroups(0, NULL) || setgid(id) || setuid(id);
}

static int
run_another_program(const char *arg)
{
	(void)arg;
	return execlp("sh", "sh", "-c", "echo 0 0; exec cat", NULL);
}

static int
tell_pid(const char *arg)
{
	(void)arg;
	value = getpid();
	return 0;
}

static const struct {
	const char *name;
	int (*run)(const char *arg);
} commands[] = {
	{ "open", open_client },
	{ "close", close_client },
	{ "submit", submit },
	{ "offer", offer },
	{ "keyed", submit_keyed },
	{ "reserve", reserve },
	{ "commit", commit },
	{ "abort", abort_reservation },
	{ "take", take },
	{ "finish", finish },
	{ "fork", split },
	{ "closefrom", close_descriptors },
	{ "become", become },
	{ "exec", run_another_program },
	{ "pid", tell_pid },
};

static int
obey(const char *name, const char *arg)
{
	for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++)
		if (strcmp(name, commands[i].name) == 0)
			return commands[i].run(arg);
	errx(EXIT_FAILURE, "no such command: %s", name);
}

int
main(int argc, char **argv)
{
	char line[256];

	if (argc != 2)
		errx(EXIT_FAILURE, "usage: tenant QUEUE");
	queue_name = argv[1];
	while (fgets(line, sizeof(line), stdin) != NULL) {
		char *rest = line, *name = strsep(&rest, " \n");
		int rc;

		value = 0;
		rc = obey(name, strsep(&rest, "\n"));
		printf("%d %" PRIu64 "\n", rc, value);
		fflush(stdout);
	}
	/* With whatever it holds: that is for brokerd to take back. */
	_exit(EXIT_SUCCESS);
}
