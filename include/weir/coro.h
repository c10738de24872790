/*
 * Coroutines for plain blocking C, scheduled as Go schedules goroutines. See weir-coro(7).
 *
 * Calls return 0 or a negative errno value. A wait ends with -ETIMEDOUT at its deadline, and with -ECANCELED when the
 * coroutine's context ends. Any thread may use channels, wait groups, mutexes and contexts; outside a coroutine, a wait
 * blocks the thread.
 */
#ifndef WEIR_CORO_H
#define WEIR_CORO_H

#include <sys/socket.h>
#include <sys/types.h>

#include <errno.h>
#include <poll.h>

#include <weir/base.h>

#ifdef __cplusplus
extern "C" {
#endif

struct weir_chan;
struct weir_context;
struct weir_mutex;
struct weir_timer;
struct weir_wg;

/*
 * A coroutine may resume on another thread, and compilers keep the address of libc's errno across calls. This one is
 * looked up at every use.
 */
WEIR_API int *weir_errno(void);
#undef errno
#define errno (*weir_errno())

/* The runtime. One runs at a time. */

struct weir_coro_opts {
	uint32_t size;
	uint32_t procs;		 /* coroutines that run at once; default $WEIR_MAXPROCS, else the usable cores */
	uint32_t max_threads;	 /* default 10,000 */
	uint32_t max_coroutines; /* default: as many as there are stacks for */
	size_t stack_size;	 /* how deep a stack may grow; default 256 KiB */
};
#define WEIR_CORO_OPTS_INIT                               \
	{                                                 \
		sizeof(struct weir_coro_opts), 0, 0, 0, 0 \
	}

/* Runs fn as the main coroutine, then exits with its value. */
WEIR_API __attribute__((noreturn)) void weir_main(int (*fn)(void *), void *arg, const struct weir_coro_opts *);
/* The same, but abandons the other coroutines and returns. value may be NULL. */
WEIR_API int weir_coro_run(int (*fn)(void *), void *arg, const struct weir_coro_opts *, int *value);
WEIR_API size_t weir_coro_count(void);
WEIR_API uint64_t weir_coro_id(void); /* 0 outside a coroutine */
WEIR_API int weir_coro_procs(void);

/* Coroutines */

struct weir_go_opts {
	size_t size;
	const char *name;	      /* for dumps, traces and reports; the first 31 bytes are copied */
	size_t stack_size;	      /* default: the runtime's */
	struct weir_context *context; /* default: none */
};
#define WEIR_GO_OPTS_INIT                                  \
	{                                                  \
		sizeof(struct weir_go_opts), NULL, 0, NULL \
	}

WEIR_API int weir_go(void (*fn)(void *), void *arg, const struct weir_go_opts *);
WEIR_API void weir_yield(void);
WEIR_API int weir_sleep(int64_t ns);
WEIR_API int weir_sleep_until(int64_t deadline);

/* Gives the coroutine its thread to itself, for thread-locals and pthread mutexes held across a wait. Pins nest. */
WEIR_API int weir_pin(void);
WEIR_API void weir_unpin(void);

/* Defer, panic and recover. A scope is a coroutine's function, a job's handler, or a function run by weir_scope(). */

#define WEIR_RECOVERED (-EINTR) /* the value of a scope that was cut short by a panic, and recovered */

WEIR_API int weir_scope(int (*fn)(void *), void *arg);
WEIR_API int weir_defer(void (*fn)(void *), void *arg);
WEIR_API __attribute__((noreturn, format(printf, 1, 2))) void weir_panic(const char *format, ...);
WEIR_API const char *weir_recover(void); /* in a deferred call: ends the panic and returns its message, or NULL */

/* Channels */

enum { WEIR_SEND = 1, WEIR_RECV = 2 };

struct weir_case {
	struct weir_chan *chan; /* NULL: never ready */
	int op;			/* WEIR_SEND or WEIR_RECV */
	void *elem;
	int status; /* set in the chosen case: 0 or -EPIPE */
};

WEIR_API int weir_chan_open(struct weir_chan **, size_t elem_size, size_t capacity);
WEIR_API int weir_chan_send(struct weir_chan *, const void *elem, int64_t deadline);
WEIR_API int weir_chan_recv(struct weir_chan *, void *elem, int64_t deadline); /* -EPIPE once shut and drained */
WEIR_API size_t weir_chan_len(struct weir_chan *);
WEIR_API int weir_chan_shut(struct weir_chan *);
WEIR_API void weir_chan_close(struct weir_chan *);
WEIR_API int weir_select(struct weir_case *, size_t n, int64_t deadline); /* the index chosen, fairly */

/* Timers. The channel carries the int64_t time at which each tick was due. A period of 0 ticks once. */

WEIR_API int weir_timer_open(struct weir_timer **, int64_t delay, int64_t period);
WEIR_API struct weir_chan *weir_timer_chan(struct weir_timer *);
WEIR_API int weir_timer_reset(struct weir_timer *, int64_t delay, int64_t period); /* WEIR_NEVER stops it */
WEIR_API void weir_timer_close(struct weir_timer *);

/* Wait groups and mutexes */

WEIR_API int weir_wg_open(struct weir_wg **);
WEIR_API void weir_wg_add(struct weir_wg *, int n);
WEIR_API void weir_wg_done(struct weir_wg *);
WEIR_API int weir_wg_wait(struct weir_wg *, int64_t deadline);
WEIR_API void weir_wg_close(struct weir_wg *);

WEIR_API int weir_mutex_open(struct weir_mutex **);
WEIR_API int weir_mutex_lock(struct weir_mutex *, int64_t deadline);
WEIR_API void weir_mutex_unlock(struct weir_mutex *);
WEIR_API void weir_mutex_close(struct weir_mutex *);

/* Contexts. One ends when it is cancelled, at its deadline, or with its parent. NULL is the context that never ends. */

WEIR_API int weir_context_open(struct weir_context **, struct weir_context *parent, int64_t deadline);
WEIR_API void weir_context_cancel(struct weir_context *);
WEIR_API int weir_context_error(const struct weir_context *); /* 0, -ECANCELED or -ETIMEDOUT */
WEIR_API int64_t weir_context_deadline(const struct weir_context *);
WEIR_API struct weir_context *weir_context_current(void);
WEIR_API struct weir_context *weir_context_use(struct weir_context *); /* returns the coroutine's former context */
WEIR_API void weir_context_close(struct weir_context *); /* cancels it; it is freed once nothing uses it */

/* Descriptors. These wait on epoll, where the plain calls would hold a thread. */

WEIR_API int weir_fd_wait(int fd, int events, int64_t deadline); /* POLLIN, POLLOUT; returns those that are ready */
WEIR_API ssize_t weir_read(int fd, void *, size_t, int64_t deadline);
WEIR_API ssize_t weir_write(int fd, const void *, size_t, int64_t deadline); /* short only if an error follows */
WEIR_API int weir_accept(int fd, struct sockaddr *, socklen_t *, int64_t deadline);
WEIR_API int weir_connect(int fd, const struct sockaddr *, socklen_t, int64_t deadline);

#ifdef __cplusplus
}
#endif

#endif
