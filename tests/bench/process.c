#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <arpa/inet.h>
#include <err.h>
#include <ftw.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <time.h>

#include "tests/bench/process.h"
#include "tests/bench/shape.h"

#define TIMEOUT_SECONDS 30

static char scratch[PATH_MAX];
static pid_t parent, children[MAX_PROCESSES];
static int nchildren;

void
fail(const char *what, const char *file, int line)
{
	warn("%s:%d: failed: %s; last error", file, line, what);
	if (getpid() == parent)
		exit(1);
	kill(parent, SIGTERM);
	_exit(1);
}

/* The parent only waits, so it is as good as safe to leave from a handler. */
static void
abandon(int signo)
{
	errx(1, "abandoned: %s", strsignal(signo));
}

static int
remove_entry(const char *path, const struct stat *status, int type, struct FTW *position)
{
	(void)status, (void)type, (void)position;
	return remove(path);
}

void
end_children(void)
{
	/* Stopped first, so that none sees its partner die. */
	for (int i = 0; i < nchildren; i++)
		kill(children[i], SIGSTOP);
	for (int i = 0; i < nchildren; i++)
		kill(children[i], SIGKILL);
	while (nchildren > 0)
		reap_child(children[0]);
}

static void
end_run(void)
{
	if (getpid() != parent)
		return;
	end_children();
	nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void
begin_run(void)
{
	const char *base = getenv("TMPDIR");
	const struct sigaction action = { .sa_handler = abandon };

	parent = getpid();
	snprintf(scratch, sizeof(scratch), "%s/weir-bench-XXXXXX", base != NULL ? base : "/var/tmp");
	CHECK(mkdtemp(scratch) != NULL && chdir(scratch) == 0 && getcwd(scratch, sizeof(scratch)) != NULL);
	atexit(end_run);
	sigaction(SIGALRM, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGINT, &action, NULL);
	alarm(TIMEOUT_SECONDS + shape.milliseconds / 1000);
}

pid_t
fork_child(void)
{
	pid_t pid;

	CHECK(nchildren < MAX_PROCESSES);
	fflush(stdout);
	pid = fork();
	CHECK(pid >= 0);
	if (pid > 0) {
		children[nchildren++] = pid;
	} else {
		signal(SIGTERM, SIG_DFL);
		signal(SIGINT, SIG_DFL);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	}
	return pid;
}

pid_t
spawn_child(const char *const argv[])
{
	pid_t pid = fork_child();

	if (pid == 0) {
		CHECK(freopen("server.log", "a", stdout) != NULL);
		execvp(argv[0], (char *const *)argv);
		fail(argv[0], __FILE__, __LINE__);
	}
	return pid;
}

void
reap_child(pid_t pid)
{
	waitpid(pid, NULL, 0);
	for (int i = 0; i < nchildren; i++)
		if (children[i] == pid)
			children[i] = children[--nchildren];
}

void
kill_child(pid_t pid)
{
	kill(pid, SIGKILL);
	reap_child(pid);
}

static int64_t
read_clock(clockid_t clock)
{
	struct timespec time;

	CHECK(clock_gettime(clock, &time) == 0);
	return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

int64_t
now_ns(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

int64_t
children_cpu_ns(void)
{
	int64_t total = 0;
	clockid_t clock;

	for (int i = 0; i < nchildren; i++) {
		CHECK(clock_getcpuclockid(children[i], &clock) == 0);
		total += read_clock(clock);
	}
	return total;
}

int64_t
children_private_bytes(void)
{
	int64_t total = 0;
	char line[256];
	long kib;

	for (int i = 0; i < nchildren; i++) {
		FILE *file;

		snprintf(line, sizeof(line), "/proc/%d/status", children[i]);
		file = fopen(line, "r");
		CHECK(file != NULL);
		while (fgets(line, sizeof(line), file) != NULL)
			if (sscanf(line, "RssAnon: %ld", &kib) == 1)
				total += kib * 1024;
		fclose(file);
	}
	return total;
}

void *
shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

static struct sockaddr_in
loopback(int port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };

	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	return address;
}

int
free_port(void)
{
	struct sockaddr_in address = loopback(0);
	socklen_t len = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	CHECK(bind(fd, (struct sockaddr *)&address, len) == 0);
	CHECK(getsockname(fd, (struct sockaddr *)&address, &len) == 0);
	close(fd);
	return ntohs(address.sin_port);
}

int
dial(int port)
{
	struct sockaddr_in inet = loopback(port);
	struct sockaddr_un local = { AF_UNIX, SOCKET_FILE };
	int fd = socket(port != 0 ? AF_INET : AF_UNIX, SOCK_STREAM, 0), rc;

	if (port != 0) {
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
		rc = connect(fd, (struct sockaddr *)&inet, sizeof(inet));
	} else {
		rc = connect(fd, (struct sockaddr *)&local, sizeof(local));
	}
	if (rc == 0)
		return fd;
	close(fd);
	return -1;
}

void
start_server(const char *const argv[], int port)
{
	int fd;

	spawn_child(argv);
	while ((fd = dial(port)) < 0)
		usleep(5000);
	close(fd);
}
