/* weir-nats - shares queues between hosts through NATS JetStream. */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sysexits.h>

#include "client/common/status.h"
#include "client/nats/aside.h"
#include "client/nats/bridge.h"
#include "lib/util/units.h"

#define USAGE                                                       \
	"usage: weir-nats [-b BROKER] [--grace DURATION] -c FILE\n" \
	"       weir-nats -c FILE --check | --list-aside | --retry-aside\n"

#define TICK (100 * WEIR_MSEC)

enum { SMALL_BLOCK = 20 * sizeof(size_t), KEPT_BYTES = 8 << 20 };
enum action { RUN = 256, CHECK, LIST_ASIDE, RETRY_ASIDE };

struct arguments {
	enum action action;
	const char *broker, *file;
	int64_t grace;
};

static struct arguments
parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{ "broker", required_argument, NULL, 'b' },
		{ "config", required_argument, NULL, 'c' },
		{ "grace", required_argument, NULL, 'g' },
		{ "check", no_argument, NULL, CHECK },
		{ "list-aside", no_argument, NULL, LIST_ASIDE },
		{ "retry-aside", no_argument, NULL, RETRY_ASIDE },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	struct arguments arguments = { .action = RUN, .grace = 30 * WEIR_SEC };
	int option;

	while ((option = getopt_long(argc, argv, "b:c:h", options, NULL)) != -1) {
		switch (option) {
		case 'b':
			arguments.broker = optarg;
			break;
		case 'c':
			arguments.file = optarg;
			break;
		case 'g':
			if (parse_duration(optarg, &arguments.grace) != 0)
				errx(EX_USAGE, "--grace takes a duration such as " DURATION_EXAMPLES);
			break;
		case CHECK:
		case LIST_ASIDE:
		case RETRY_ASIDE:
			if (arguments.action != RUN)
				errx(EX_USAGE, "give only one of --check, --list-aside and --retry-aside");
			arguments.action = option;
			break;
		case 'h':
			fputs(USAGE "Shares queues between hosts through NATS JetStream. See weir-nats(8).\n", stdout);
			exit(EX_OK);
		case 'V':
			printf("weir-nats %s\n", weir_version());
			exit(EX_OK);
		default:
			fputs(USAGE, stderr);
			exit(EX_USAGE);
		}
	}
	if (optind < argc || arguments.file == NULL) {
		fputs(USAGE, stderr);
		exit(EX_USAGE);
	}
	return arguments;
}

static sigset_t
stop_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	return signals;
}

/* Waits for a moment, and returns whether a stop was asked for. */
static bool
tick(void)
{
	sigset_t signals = stop_signals();

	return sigtimedwait(&signals, NULL, &(struct timespec){ .tv_nsec = TICK }) > 0;
}

static void
publish_figures(struct bridge *bridge, struct lane *lanes, size_t n)
{
	static const struct {
		const char *name;
		enum mode lacking; /* the mode that has no use for it */
	} series[FIGURES] = {
		[EXPORTED] = { "exported_total", MODE_IMPORT },
		[STREAM_FULL] = { "stream_full_total", MODE_IMPORT },
		[IMPORTED] = { "imported_total", MODE_EXPORT },
		[REDELIVERED] = { "redelivered_total", MODE_EXPORT },
		[UNACKNOWLEDGED] = { "unacknowledged", MODE_EXPORT },
		[SET_ASIDE] = { "set_aside_total", 0 },
	};
	char name[128];

	weir_metric_set(bridge->weir, "weir_nats_connected", server_epoch(bridge->server) != 0);
	for (struct lane *lane = lanes; n > 0; lane++, n--) {
		for (int i = 0; i < FIGURES; i++) {
			snprintf(name, sizeof(name), "weir_nats_%s{queue=\"%s\"}", series[i].name, lane->route->queue);
			if (series[i].lacking != lane->route->mode)
				weir_metric_set(bridge->weir, name, lane->figures[i]);
		}
	}
}

/* False if a stop came first. */
static bool
await_server(struct bridge *bridge)
{
	natsStatus status;

	for (int tries = 0; (status = server_connect(bridge->server)) != NATS_OK; tries++) {
		if (tries == 0)
			say("cannot reach NATS at the url under [nats] (%s); trying again until it answers",
			    natsStatus_GetText(status));
		publish_figures(bridge, NULL, 0);
		if (tick())
			return false;
	}
	return true;
}

static pthread_t
start(void *(*run)(void *), struct lane *lane)
{
	pthread_t thread;
	int error = pthread_create(&thread, NULL, run, lane);

	if (error != 0)
		fail(EX_OSERR, "cannot start a thread: %s", strerror(error));
	return thread;
}

static void
serve(struct bridge *bridge, const struct config *config, int64_t grace)
{
	struct lane *lanes = must_allocate(config->nroutes * sizeof(*lanes));
	pthread_t *threads = must_allocate(2 * config->nroutes * sizeof(*threads));
	size_t nthreads = 0;

	/* Every conflict that can be seen now stops the bridge before it has any job in hand. */
	for (size_t i = 0; i < config->nroutes; i++) {
		struct stream stream;

		lanes[i].bridge = bridge;
		lanes[i].route = &config->routes[i];
		stream_init(&stream, &lanes[i], config->routes[i].mode != MODE_EXPORT);
		stream_ready(&stream);
	}
	for (size_t i = 0; i < config->nroutes; i++) {
		if (config->routes[i].mode != MODE_IMPORT)
			threads[nthreads++] = start(export_run, &lanes[i]);
		if (config->routes[i].mode != MODE_EXPORT)
			threads[nthreads++] = start(import_run, &lanes[i]);
	}
	say("connected to NATS");
	while (nthreads > 0) {
		publish_figures(bridge, lanes, config->nroutes);
		/* A second signal ends the grace. */
		if (tick())
			bridge->stop_by = weir_now() + (bridge->stop_by == 0 ? MIN(grace, DURATION_MAX) : 0);
		while (nthreads > 0 && pthread_tryjoin_np(threads[nthreads - 1], NULL) == 0)
			nthreads--;
	}
	free(threads);
	free(lanes);
}

/*
 * libnats hands each message from thread to thread, and even frees it on one of its own. So a thread that is woken
 * should not displace its waker, a lock is not worth spinning for, and freed memory is best kept for the next message.
 */
static void
favour_throughput(void)
{
	if (sched_getscheduler(0) == SCHED_OTHER)
		sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 });
	mallopt(M_MXFAST, SMALL_BLOCK);
	mallopt(M_MMAP_THRESHOLD, KEPT_BYTES);
	mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
	must(nats_Open(0));
}

static void
run_bridge(const struct arguments *arguments, const struct config *config)
{
	struct bridge bridge = { .broker = arguments->broker };
	sigset_t signals = stop_signals();
	int rc;

	/* Before libnats starts its threads, which inherit the mask. */
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	signal(SIGPIPE, SIG_IGN);
	favour_throughput();
	if ((rc = weir_open(&bridge.weir, bridge.broker)) != 0)
		status_die(rc, "cannot attach to the broker");
	bridge.server = server_open(config);
	if (await_server(&bridge))
		serve(&bridge, config, arguments->grace);
	server_close(bridge.server);
	weir_close(bridge.weir);
}

static void
visit_asides(const struct config *config, bool retry)
{
	struct server *server = server_open(config);
	natsStatus status = server_connect(server);

	if (status != NATS_OK)
		fail(EX_UNAVAILABLE, "cannot reach NATS (%s); check url under [nats]", natsStatus_GetText(status));
	for (size_t i = 0; i < config->nroutes; i++)
		aside_visit(server, &config->routes[i], retry);
	server_close(server);
}

static void
check(const struct config *config)
{
	server_close(server_open(config)); /* which reads the credentials and the certificates */
	config_print(config);
}

int
main(int argc, char **argv)
{
	struct arguments arguments = parse_arguments(argc, argv);
	char error[INI_ERROR_MAX];
	struct config config;

	if (config_read(&config, arguments.file, error) != 0)
		fail(EX_CONFIG, "%s", error);
	if (arguments.action == RUN)
		run_bridge(&arguments, &config);
	else if (arguments.action == CHECK)
		check(&config);
	else
		visit_asides(&config, arguments.action == RETRY_ASIDE);
	config_free(&config);
	if (fflush(stdout) != 0)
		err(EX_IOERR, "cannot write");
	return EX_OK;
}
