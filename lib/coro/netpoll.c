/*
 * netpoll.c - waiting for descriptors.
 *
 * Each wait arms a one-shot registration. That is a system call more than Go makes, but it needs no hook on close(): a
 * descriptor may be closed by any code, and its number used again.
 */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <unistd.h>

#include "lib/coro/wait.h"

enum { EVENT_BATCH = 128 };

_Static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLERR == EPOLLERR && POLLHUP == EPOLLHUP, "same bits");

int
netpoll_open(struct runtime *rt)
{
	if ((rt->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
	    (rt->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
		return -errno;
	return 0;
}

void
netpoll_close(struct runtime *rt)
{
	if (rt->epoll_fd >= 0)
		close(rt->epoll_fd);
	if (rt->wake_fd >= 0)
		close(rt->wake_fd);
}

static int
poll_until(struct pollfd *fds, nfds_t n, int64_t deadline)
{
	int64_t left = deadline - weir_now();
	struct timespec span = to_timespec(MAX(left, 0));

	return ppoll(fds, n, deadline == WEIR_NEVER ? NULL : &span, NULL);
}

void
netpoll_interrupt(struct runtime *rt)
{
	eventfd_write(rt->wake_fd, 1);
}

/* A waiter's tag is its descriptor, and its data the events that it wants. Needs the bucket's lock. */
static int
arm(struct runtime *rt, struct fd_bucket *bucket, int fd, int events)
{
	struct epoll_event event = { .events = events, .data.fd = fd };
	int saved = errno, rc = 0;

	for (struct waiter *w = bucket->waiters.first; w != NULL; w = w->next)
		if (w->tag == fd)
			event.events |= *(int *)w->data;
	if (event.events == 0)
		return 0;
	event.events |= EPOLLONESHOT;
	if (epoll_ctl(rt->epoll_fd, EPOLL_CTL_MOD, fd, &event) != 0 &&
	    (errno != ENOENT || epoll_ctl(rt->epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0))
		rc = -errno;
	errno = saved;
	return rc;
}

static struct sleeper *
claim_ready(struct runtime *rt, int fd, int ready, struct sleeper *claimed)
{
	struct fd_bucket *bucket = &rt->fds[fd % FD_BUCKETS];

	lock(&bucket->lock);
	for (struct waiter *w = bucket->waiters.first, *next; w != NULL; w = next) {
		int news = ready & (*(int *)w->data | POLLERR | POLLHUP);

		next = w->next;
		if (w->tag == fd && news != 0 && waiter_claim(&bucket->waiters, w, news)) {
			w->sleeper->next = claimed;
			claimed = w->sleeper;
		}
	}
	arm(rt, bucket, fd, 0);
	unlock(&bucket->lock);
	return claimed;
}

static void
collect(struct runtime *rt, struct machine *m)
{
	struct epoll_event events[EVENT_BATCH];
	struct sleeper *claimed = NULL;
	int n = epoll_wait(rt->epoll_fd, events, EVENT_BATCH, 0);

	while (n-- > 0)
		claimed = claim_ready(rt, events[n].data.fd, (int)events[n].events, claimed);
	if (m != NULL)
		m->quiet = claimed != NULL && claimed->next == NULL;
	wake_all(m, claimed);
	if (m != NULL)
		m->quiet = false;
}

/* Wakes the coroutines whose descriptors are ready. m is NULL for the monitor. */
void
netpoll_collect(struct runtime *rt, struct machine *m)
{
	if (PEEK(rt->fd_waiters) != 0)
		collect(rt, m);
}

/* True if descriptors are ready. It leaves their events for a thread that has a P. */
bool
netpoll_wait(struct runtime *rt, int64_t deadline)
{
	struct pollfd fds[] = { { rt->epoll_fd, POLLIN, 0 }, { rt->wake_fd, POLLIN, 0 } };
	eventfd_t count;

	poll_until(fds, 2, deadline);
	if (fds[0].revents != 0 && PEEK(rt->fd_waiters) == 0)
		collect(rt, NULL); /* left armed by a wait that ended otherwise; nobody else would clear it */
	if (fds[1].revents != 0)
		eventfd_read(rt->wake_fd, &count);
	return fds[0].revents != 0;
}

static int
wait_as_thread(int fd, int events, int64_t deadline)
{
	struct pollfd wanted = { fd, (short)events, 0 };
	int n;

	while ((n = poll_until(&wanted, 1, deadline)) < 0)
		if (errno != EINTR)
			return -errno;
	return n == 0 ? -ETIMEDOUT : wanted.revents & POLLNVAL ? -EBADF : wanted.revents;
}

int
weir_fd_wait(int fd, int events, int64_t deadline)
{
	struct fd_bucket *bucket;
	struct runtime *rt;
	struct machine *m;
	struct waiter w;
	int rc;

	if (fd < 0)
		return -EBADF;
	if (events == 0 || (events & ~(POLLIN | POLLOUT | POLLPRI)) != 0)
		return -EINVAL;
	if (weir_coro_self() == NULL || (deadline != WEIR_NEVER && deadline <= weir_now()))
		return wait_as_thread(fd, events, deadline);

	m = runtime_enter();
	rt = m->rt;
	bucket = &rt->fds[fd % FD_BUCKETS];
	lock(&bucket->lock);
	if ((rc = arm(rt, bucket, fd, events)) != 0) {
		unlock(&bucket->lock);
		runtime_leave(m);
		return rc == -EPERM ? events : rc; /* epoll refuses a regular file, which is always ready */
	}
	atomic_fetch_add(&rt->fd_waiters, 1);
	waitq_add(&bucket->waiters, &w, sleeper_arm(m, &m->g->sleeper), &events, fd);
	unlock(&bucket->lock);
	rc = park(&m, w.sleeper, deadline, "descriptor");
	waitq_withdraw(&bucket->lock, &bucket->waiters, &w);
	atomic_fetch_sub(&rt->fd_waiters, 1);
	runtime_leave(m);
	return rc;
}
