/*
 * io.c - reads, writes and connections that park the coroutine and keep to a deadline.
 *
 * They work on blocking descriptors too, and leave that flag as it was: other processes may share it.
 */
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "lib/coro/runtime.h"

static bool
may_block(int fd)
{
	return (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0;
}

/* Fails with EAGAIN where a blocking call would wait. An error is left for that call to find. */
static bool
is_ready(int fd, short events)
{
	struct pollfd wanted = { fd, events, 0 };

	if (fd < 0 || poll(&wanted, 1, 0) > 0)
		return true;
	errno = EAGAIN;
	return false;
}

/* After a call has failed: 0 to make it again, or the error to return. */
static int
await_retry(int fd, int events, int64_t deadline)
{
	int rc;

	if (errno == EINTR)
		return 0;
	if (errno != EAGAIN)
		return -errno;
	rc = weir_fd_wait(fd, events, deadline);
	return MIN(rc, 0);
}

static ssize_t
read_now(int fd, void *buffer, size_t size)
{
	ssize_t n = recv(fd, buffer, size, MSG_DONTWAIT);

	if (n >= 0 || errno != ENOTSOCK)
		return n;
	return size == 0 || is_ready(fd, POLLIN) ? read(fd, buffer, size) : -1;
}

static ssize_t
write_now(int fd, const void *buffer, size_t size)
{
	ssize_t n = send(fd, buffer, size, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (n >= 0 || errno != ENOTSOCK)
		return n;
	/* A pipe that is ready has room for only so much. What can seek never waits for a reader. */
	if (size > PIPE_BUF && may_block(fd) && lseek(fd, 0, SEEK_CUR) < 0)
		size = PIPE_BUF;
	return size == 0 || is_ready(fd, POLLOUT) ? write(fd, buffer, size) : -1;
}

ssize_t
weir_read(int fd, void *buffer, size_t size, int64_t deadline)
{
	ssize_t n;

	while ((n = read_now(fd, buffer, size)) < 0 && (n = await_retry(fd, POLLIN, deadline)) == 0)
		continue;
	return n;
}

ssize_t
weir_write(int fd, const void *buffer, size_t size, int64_t deadline)
{
	size_t done = 0;

	do {
		ssize_t n = write_now(fd, (const char *)buffer + done, size - done);

		if (n < 0 && (n = await_retry(fd, POLLOUT, deadline)) < 0)
			return done != 0 ? (ssize_t)done : n;
		done += n;
	} while (done < size);
	return done;
}

int
weir_accept(int fd, struct sockaddr *address, socklen_t *length, int64_t deadline)
{
	for (;;) {
		int rc = !may_block(fd) || is_ready(fd, POLLIN) ? accept4(fd, address, length, SOCK_CLOEXEC) : -1;

		if (rc >= 0 || (errno != ECONNABORTED && (rc = await_retry(fd, POLLIN, deadline)) < 0))
			return rc;
	}
}

static int
connect_now(int fd, const struct sockaddr *address, socklen_t length)
{
	int flags = fcntl(fd, F_GETFL), rc;

	if (flags < 0)
		return -errno;
	fcntl(fd, F_SETFL, flags | O_NONBLOCK);
	rc = connect(fd, address, length) == 0 ? 0 : -errno;
	fcntl(fd, F_SETFL, flags);
	return rc;
}

int
weir_connect(int fd, const struct sockaddr *address, socklen_t length, int64_t deadline)
{
	socklen_t size = sizeof(int);
	int rc, error;

	/* A local listener's backlog is full, and no event tells when it has room. */
	while ((rc = connect_now(fd, address, length)) == -EAGAIN && address->sa_family == AF_UNIX) {
		if (deadline <= weir_now())
			return -ETIMEDOUT;
		if ((rc = weir_sleep(WEIR_MSEC)) != 0)
			return rc;
	}
	if (rc != -EINPROGRESS && rc != -EALREADY)
		return rc;
	if ((rc = weir_fd_wait(fd, POLLOUT, deadline)) < 0)
		return rc;
	return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? -error : -errno;
}
