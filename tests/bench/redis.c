/*
 * Redis over a Unix socket. A job counts once it is acknowledged.
 *   redis-list		LPUSH, BLMOVE, LREM; a batch is one LPUSH, one script and one DEL
 *   redis-stream	pipelined XADD, XREADGROUP COUNT, one XACK
 */
#include <hiredis/hiredis.h>

#include "tests/bench/harness.h"

static const char take_many[] = "local jobs = redis.call('RPOP', KEYS[1], ARGV[1]) "
				"if not jobs then return {} end "
				"redis.call('LPUSH', KEYS[2], unpack(jobs)) return jobs";

static redisContext *redis;
static char own_list[16];
static const char *args[MAX_BATCH + 3];
static size_t lengths[MAX_BATCH + 3];
static int nargs;

/* The next reply, which lives until the one after it. */
static redisReply *
reply(void)
{
	static redisReply *last;

	freeReplyObject(last);
	CHECK(redisGetReply(redis, (void **)&last) == REDIS_OK && last->type != REDIS_REPLY_ERROR);
	return last;
}

#define COMMAND(...) (redisAppendCommand(redis, __VA_ARGS__), reply())

static void
add_bytes(const void *data, size_t len)
{
	args[nargs] = data;
	lengths[nargs++] = len;
}

static void
add_word(const char *word)
{
	add_bytes(word, strlen(word));
}

static redisReply *
send_args(void)
{
	redisAppendCommandArgv(redis, nargs, args, lengths);
	nargs = 0;
	return reply();
}

static void
attach(bool worker, int id)
{
	(void)worker;
	redis = redisConnectUnix(SOCKET_FILE);
	CHECK(redis != NULL && redis->err == 0);
	snprintf(own_list, sizeof(own_list), "held%d", id);
}

static void
start(void)
{
	const char *argv[] = { "redis-server", "--port", "0", "--unixsocket", SOCKET_FILE, "--save", "", "--appendonly",
		mode == DURABLE ? "yes" : "no", "--appendfsync", "always", NULL };

	start_server(argv, 0);
	attach(false, 0);
	COMMAND("XGROUP CREATE stream group $ MKSTREAM");
}

static void
submit_list(const struct job *jobs, int n)
{
	add_word("LPUSH");
	add_word("jobs");
	for (int i = 0; i < n; i++)
		add_bytes(&jobs[i], JOB);
	send_args();
}

static void
work_list(void)
{
	redisReply *taken = shape.batch > 1 ? COMMAND("EVAL %s 2 jobs %s %d", take_many, own_list, shape.batch) : NULL;
	int n = taken != NULL ? taken->elements : 0;

	if (n > 0) {
		for (int i = 0; i < n; i++)
			handle(taken->element[i]->str);
		CHECK(COMMAND("DEL %s", own_list)->integer == 1);
		complete(n);
	} else {
		taken = COMMAND("BLMOVE jobs %s RIGHT LEFT 0", own_list);
		handle(taken->str);
		CHECK(COMMAND("LREM %s 1 %b", own_list, taken->str, JOB)->integer == 1);
		complete(1);
	}
}

static uint64_t
stored_list(void)
{
	return COMMAND("LLEN jobs")->integer;
}

static void
submit_stream(const struct job *jobs, int n)
{
	for (int i = 0; i < n; i++)
		redisAppendCommand(redis, "XADD stream MAXLEN ~ 100000 * p %b", &jobs[i], JOB);
	for (int i = 0; i < n; i++)
		reply();
}

static void
work_stream(void)
{
	redisReply *taken =
	    COMMAND("XREADGROUP GROUP group %s COUNT %d BLOCK 0 STREAMS stream >", own_list, shape.batch);
	redisReply *entries = taken->element[0]->element[1];
	int n = entries->elements;

	add_word("XACK");
	add_word("stream");
	add_word("group");
	for (int i = 0; i < n; i++) {
		redisReply **entry = entries->element[i]->element;

		handle(entry[1]->element[1]->str);
		add_bytes(entry[0]->str, entry[0]->len);
	}
	CHECK(send_args()->integer == n);
	complete(n);
}

const struct peer peers[] = {
	{ "redis-list", true, start, attach, submit_list, NULL, work_list, NULL, NULL, stored_list },
	{ "redis-stream", true, start, attach, submit_stream, NULL, work_stream, NULL, NULL, NULL },
	{ 0 },
};
