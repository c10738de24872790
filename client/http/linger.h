/*
 * linger.h - the end of a connection that was answered while its body was still arriving.
 *
 * Closing a socket with unread input resets it, and most clients then report that instead of the answer. So the socket
 * stays open for a moment, and a bounded amount of what follows is thrown away.
 */
#ifndef WEIR_HTTP_LINGER_H
#define WEIR_HTTP_LINGER_H

#include <poll.h>
#include <stddef.h>
#include <stdint.h>

#define LINGER_MAX 128

/* Keeps a copy of the descriptor, unless LINGER_MAX are kept already. */
void linger_add(int fd);

/* Fills in up to LINGER_MAX entries for poll(), and returns how many. linger_run() takes them back. */
size_t linger_watch(struct pollfd *);
void linger_run(const struct pollfd *, size_t n, int64_t now);

#endif
