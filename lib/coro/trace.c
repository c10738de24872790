/*
 * trace.c - $WEIR_TRACE: a timeline in Chrome's trace format, with a track for each P and a span for each run of a G.
 *
 * Spans are written from signal handlers and from the scheduler, which rules out a JSON library and stdio streams. The
 * format allows the closing bracket to be missing, so the trace of a process that was killed still opens.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/coro/runtime.h"

enum { EVENT_SIZE = 1024 };

static struct {
	struct lock lock;
	struct runtime *rt; /* NULL when closed */
	int fd, pid;
	int64_t start;
	size_t used;
	char buffer[64 * 1024];
} trace;

static void
flush(void)
{
	int saved = errno;

	for (size_t done = 0; done < trace.used;) {
		ssize_t n = write(trace.fd, trace.buffer + done, trace.used - done);

		if (n < 0 && errno != EINTR)
			break;
		done += MAX(n, 0);
	}
	trace.used = 0;
	errno = saved;
}

static __attribute__((format(printf, 1, 2))) void
emit(const char *format, ...)
{
	va_list args;
	int n;

	if (sizeof(trace.buffer) - trace.used < EVENT_SIZE)
		flush();
	va_start(args, format);
	n = vsnprintf(trace.buffer + trace.used, EVENT_SIZE, format, args);
	va_end(args);
	trace.used += MIN(n, EVENT_SIZE - 1);
}

static const char *
escape(const char *text, char escaped[6 * NAME_SIZE])
{
	char *to = escaped;

	for (int i = 0; i < NAME_SIZE - 1 && text[i] != '\0'; i++) {
		if ((unsigned char)text[i] < ' ' || text[i] == '"' || text[i] == '\\')
			to += snprintf(to, sizeof("\\u0000"), "\\u%04x", (unsigned char)text[i]);
		else
			*to++ = text[i];
	}
	*to = '\0';
	return escaped;
}

static void
end_span(struct proc *p, int64_t now, const char *why)
{
	const struct weir_coro *g = p->traced.g;
	int64_t since = p->traced.since - trace.start, length = now - p->traced.since;
	char name[6 * NAME_SIZE], reason[6 * NAME_SIZE], job[48] = "";
	const _Atomic uint64_t *label;

	if (g == NULL)
		return;
	if (g->name[0] != '\0')
		escape(g->name, name);
	else
		snprintf(name, sizeof(name), "coroutine %" PRIu64, g->id);
	if ((label = g->label) != NULL && atomic_load(label) != 0)
		snprintf(job, sizeof(job), ",\"job\":\"%" PRIu64 "\"", atomic_load(label));
	emit(",\n{\"name\":\"%s\",\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"ts\":%" PRId64 ".%03d,\"dur\":%" PRId64
	     ".%03d,\"args\":{\"coroutine\":%" PRIu64 ",\"until\":\"%s\"%s}}",
	    name, trace.pid, (int)(p - trace.rt->procs) + 1, since / 1000, (int)(since % 1000), length / 1000,
	    (int)(length % 1000), g->id, escape(why != NULL ? why : "", reason), job);
}

/* Ends the P's span, for the reason given, and begins next's unless that is NULL. */
void
trace_switch(struct runtime *rt, struct proc *p, const struct weir_coro *next, const char *why)
{
	lock(&trace.lock);
	if (trace.rt == rt) {
		int64_t now = weir_now();

		end_span(p, now, why);
		p->traced.g = next;
		p->traced.since = now;
	}
	unlock(&trace.lock);
}

int
trace_open(struct runtime *rt)
{
	const char *name = secure_getenv("WEIR_TRACE"), *mark;
	char path[PATH_MAX];

	if (name == NULL || *name == '\0')
		return 0;
	trace.pid = getpid();
	if ((mark = strstr(name, "%p")) != NULL) {
		if (snprintf(path, sizeof(path), "%.*s%d%s", (int)(mark - name), name, trace.pid, mark + 2) >= PATH_MAX)
			return -ENAMETOOLONG;
		name = path;
	}
	if ((trace.fd = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) < 0)
		return -errno;
	trace.lock = (struct lock){ 0 }; /* this may be the child of a fork */
	trace.used = 0;
	trace.start = weir_now();
	trace.rt = rt;
	rt->tracing = true;
	emit("[{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"name\":\"weir\"}}", trace.pid);
	for (int i = 0; i < rt->proc_count; i++)
		emit(",\n{\"name\":\"thread_name\",\"ph\":\"M\",\"pid\":%d,\"tid\":%d,\"args\":{\"name\":\"P%d\"}}",
		    trace.pid, i + 1, i);
	flush();
	return 0;
}

void
trace_close(struct runtime *rt)
{
	struct machine *m = runtime_enter();

	lock(&trace.lock);
	if (trace.rt == rt) {
		for (int i = 0; i < rt->proc_count; i++)
			end_span(&rt->procs[i], weir_now(), "exit");
		emit("]\n");
		flush();
		close(trace.fd);
		trace.rt = NULL;
	}
	unlock(&trace.lock);
	runtime_leave(m);
}
