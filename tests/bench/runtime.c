/*
 * runtime.c - the coroutine runtime's side of the comparison with Go. Prints "name metric value unit".
 */
#include <err.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include <weir/coro.h>

enum { WAVE = 1000, MILLION = 1000000, TICKS = 2000 };

struct pair {
	struct weir_chan *ping, *pong;
	struct weir_wg *wg;
	long n;
};

struct node {
	struct weir_chan *parent;
	long first, size;
};

static void
must(int rc)
{
	if (rc < 0)
		errx(1, "%s", strerror(-rc));
}

static void
check(bool ok, const char *what)
{
	if (!ok)
		errx(1, "%s", what);
}

static void
report(const char *probe, const char *metric, double value, const char *unit)
{
	printf("weir-%s/p%d %s %.2f %s\n", probe, weir_coro_procs(), metric, value, unit);
}

static struct weir_chan *
new_chan(size_t capacity)
{
	struct weir_chan *c;

	must(weir_chan_open(&c, sizeof(long), capacity));
	return c;
}

static struct weir_wg *
new_wg(void)
{
	struct weir_wg *wg;

	must(weir_wg_open(&wg));
	return wg;
}

static void
put(struct weir_chan *c, long value)
{
	must(weir_chan_send(c, &value, WEIR_NEVER));
}

static long
get(struct weir_chan *c)
{
	long value;

	must(weir_chan_recv(c, &value, WEIR_NEVER));
	return value;
}

static void
done(void *wg)
{
	weir_wg_done(wg);
}

/* One op: start an empty coroutine and see it finish, in waves of 1000. */
static void
spawn(long n)
{
	struct weir_wg *wave = new_wg();

	for (long i = 0; i < n / WAVE; i++) {
		weir_wg_add(wave, WAVE);
		for (int j = 0; j < WAVE; j++)
			must(weir_go(done, wave, NULL));
		must(weir_wg_wait(wave, WEIR_NEVER));
	}
	weir_wg_close(wave);
}

static void
take_turns(void *arg)
{
	struct pair *pair = arg;

	for (long i = pair->n / 2; i > 0; i--)
		weir_yield();
	weir_wg_done(pair->wg);
}

/* One op: one yield, with two coroutines taking turns. */
static void
yield(long n)
{
	struct pair pair = { .wg = new_wg(), .n = n };

	weir_wg_add(pair.wg, 2);
	must(weir_go(take_turns, &pair, NULL));
	must(weir_go(take_turns, &pair, NULL));
	must(weir_wg_wait(pair.wg, WEIR_NEVER));
	weir_wg_close(pair.wg);
}

static void
echo(void *arg)
{
	struct pair pair = *(struct pair *)arg;

	for (long i = 0; i < pair.n; i++)
		put(pair.pong, get(pair.ping));
}

/* One op: a round trip over two unbuffered channels. */
static void
ping_pong(long n)
{
	struct pair pair = { .ping = new_chan(0), .pong = new_chan(0), .n = n };

	must(weir_go(echo, &pair, NULL));
	for (long i = 0; i < n; i++) {
		put(pair.ping, i);
		check(get(pair.pong) == i, "wrong reply");
	}
	weir_chan_close(pair.ping);
	weir_chan_close(pair.pong);
}

static void
count_up(void *arg)
{
	struct pair pair = *(struct pair *)arg;

	for (long i = 0; i < pair.n; i++)
		put(pair.ping, i);
}

/* One op: a long sent by one coroutine and received by another, capacity 1024. */
static void
buffered(long n)
{
	struct pair pair = { .ping = new_chan(1024), .n = n };

	must(weir_go(count_up, &pair, NULL));
	for (long i = 0; i < n; i++)
		check(get(pair.ping) == i, "out of order");
	weir_chan_close(pair.ping);
}

/* One op: a send to one of four buffered channels, then a select over all four. */
static void
select_four(long n)
{
	struct weir_case cases[4];
	long value;

	for (int i = 0; i < 4; i++)
		cases[i] = (struct weir_case){ new_chan(1), WEIR_RECV, &value, 0 };
	for (long i = 0; i < n; i++) {
		put(cases[i % 4].chan, i);
		check(weir_select(cases, 4, WEIR_NEVER) == i % 4 && value == i, "wrong case");
	}
	for (int i = 0; i < 4; i++)
		weir_chan_close(cases[i].chan);
}

static double
status_bytes(const char *field)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];
	double kib = -1;

	check(status != NULL, "cannot read /proc/self/status");
	while (fgets(line, sizeof(line), status) != NULL)
		if (strncmp(line, field, strlen(field)) == 0)
			kib = strtod(line + strlen(field), NULL);
	fclose(status);
	check(kib >= 0, field);
	return kib * 1024;
}

static void
wait_at_gate(void *arg)
{
	struct pair *pair = arg;

	weir_wg_done(pair->wg);
	get(pair->ping);
}

/* Page tables are no part of the resident size, and stacks that lie far apart need many. */
static void
parked(long n)
{
	static struct pair pair;
	double resident = status_bytes("VmRSS:"), tables = status_bytes("VmPTE:");

	pair = (struct pair){ .ping = new_chan(0), .wg = new_wg() };
	weir_wg_add(pair.wg, (int)n);
	for (long i = 0; i < n; i++)
		must(weir_go(wait_at_gate, &pair, NULL));
	must(weir_wg_wait(pair.wg, WEIR_NEVER));
	check(weir_coro_count() == (size_t)n + 1, "wrong count");
	report("parked", "rss", (status_bytes("VmRSS:") - resident) / n, "B/goroutine");
	report("parked", "page-tables", (status_bytes("VmPTE:") - tables) / n, "B/goroutine");
}

static void
sum_leaves(void *arg)
{
	struct node node = *(struct node *)arg, children[10];
	struct weir_chan *results;
	long sum = 0;

	if (node.size == 1) {
		put(node.parent, node.first);
		return;
	}
	results = new_chan(10);
	for (int i = 0; i < 10; i++) {
		children[i] = (struct node){ results, node.first + i * node.size / 10, node.size / 10 };
		must(weir_go(sum_leaves, &children[i], NULL));
	}
	for (int i = 0; i < 10; i++)
		sum += get(results);
	weir_chan_close(results);
	put(node.parent, sum);
}

/* A ten-way tree of coroutines sums the numbers of its million leaves. */
static void
skynet(long leaves)
{
	int64_t start = weir_now();
	struct node root = { new_chan(0), 0, leaves };

	must(weir_go(sum_leaves, &root, NULL));
	check(get(root.parent) == leaves * (leaves - 1) / 2, "wrong sum");
	report("skynet", "time", (double)(weir_now() - start) / WEIR_MSEC, "ms");
	weir_chan_close(root.parent);
}

static void
spin(void *arg)
{
	(void)arg;
	for (;;)
		__asm__ volatile("");
}

static int
ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Lateness runs from when a tick was due to when its receiver runs, with every P spinning. */
static void
ticker(long most)
{
	static double late[TICKS];
	struct weir_timer *ticks;
	long n = 0;

	for (int i = 0; i < weir_coro_procs(); i++)
		must(weir_go(spin, NULL, NULL));
	must(weir_timer_open(&ticks, WEIR_MSEC, WEIR_MSEC));
	for (int64_t due, end = weir_now() + most * WEIR_MSEC; n < most && weir_now() < end;) {
		must(weir_chan_recv(weir_timer_chan(ticks), &due, WEIR_NEVER));
		late[n++] = (double)(weir_now() - due) / WEIR_MSEC;
	}
	weir_timer_close(ticks);
	qsort(late, n, sizeof(*late), ascending);
	report("ticker", "p50", late[n / 2], "ms");
	report("ticker", "p99", late[n - 1 - n / 100], "ms");
	report("ticker", "delivered", (double)n, "ticks/2000");
}

static void
spin_until_told(void *told)
{
	while (!atomic_load((atomic_bool *)told))
		continue;
}

static void
read_byte(void *fd)
{
	char byte;

	check(read(*(int *)fd, &byte, 1) == 1, "the read was interrupted");
}

/* How long a coroutine waits behind one that spins and one that is blocked in read(). Meant for one P. */
static void
delay(long n)
{
	static double waited[TICKS];
	static atomic_bool told;
	int ends[2];

	check(pipe(ends) == 0, "no pipe");
	for (long i = 0; i < n; i++) {
		int64_t start = weir_now();

		atomic_store(&told, false);
		must(weir_go(read_byte, &ends[0], NULL));
		must(weir_go(spin_until_told, &told, NULL));
		weir_yield();
		waited[i] = (double)(weir_now() - start) / WEIR_MSEC;
		atomic_store(&told, true);
		check(write(ends[1], "", 1) == 1, "cannot write");
		while (weir_coro_count() > 1)
			weir_sleep(WEIR_MSEC);
	}
	qsort(waited, n, sizeof(*waited), ascending);
	report("delay", "p50", waited[n / 2], "ms");
	report("delay", "max", waited[n - 1], "ms");
}

static void
sleep_parked(void *wg)
{
	must(weir_sleep(100 * WEIR_MSEC));
	weir_wg_done(wg);
}

static void
sleep_blocked(void *wg)
{
	check(usleep(100000) == 0, "the sleep was interrupted");
	weir_wg_done(wg);
}

static double
time_all(void (*fn)(void *), long n)
{
	struct weir_wg *wg = new_wg();
	int64_t start = weir_now();

	weir_wg_add(wg, (int)n);
	for (long i = 0; i < n; i++)
		must(weir_go(fn, wg, NULL));
	must(weir_wg_wait(wg, WEIR_NEVER));
	weir_wg_close(wg);
	return (double)(weir_now() - start) / WEIR_MSEC;
}

/* The time for a thousand sleeps of 100 ms: in the runtime, and then in the kernel, with a thread for each. */
static void
sleepers(long n)
{
	report("sleepers", "weir_sleep", time_all(sleep_parked, n), "ms");
	report("sleepers", "usleep", time_all(sleep_blocked, n), "ms");
}

static const struct probe {
	const char *name;
	void (*body)(long);
	long n;
	bool per_op;
} probes[] = {
	{ "spawn", spawn, 2L * MILLION, true },
	{ "yield", yield, 5L * MILLION, true },
	{ "pingpong", ping_pong, 2L * MILLION, true },
	{ "buffered", buffered, 20L * MILLION, true },
	{ "select", select_four, 5L * MILLION, true },
	{ "parked", parked, MILLION, false },
	{ "skynet", skynet, MILLION, false },
	{ "ticker", ticker, TICKS, false },
	{ "delay", delay, 100, false },
	{ "sleepers", sleepers, 1000, false },
};

static int
measure(void *arg)
{
	const struct probe *probe = arg;
	int64_t start = weir_now();

	probe->body(probe->n);
	if (probe->per_op)
		report(probe->name, "time", (double)(weir_now() - start) / probe->n, "ns/op");
	return 0;
}

int
main(int argc, char **argv)
{
	for (size_t i = 0; argc == 2 && i < sizeof(probes) / sizeof(*probes); i++)
		if (strcmp(argv[1], probes[i].name) == 0)
			weir_main(measure, (void *)&probes[i], NULL);
	fputs("usage: runtime (spawn | yield | pingpong | buffered | select | parked | skynet | ticker |\n"
	      "    delay | sleepers)\n",
	    stderr);
	return EX_USAGE;
}
