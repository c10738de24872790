/* listener.h - the listening socket. Both calls exit if they fail. */
#ifndef WEIR_HTTP_LISTENER_H
#define WEIR_HTTP_LISTENER_H

#include <sys/socket.h>

#include <netdb.h>
#include <stdbool.h>

struct listener {
	struct sockaddr_storage address;
	socklen_t len;
	bool loopback;
	int fd;
	char name[NI_MAXHOST + NI_MAXSERV + 3]; /* ADDR:PORT as bound, once it is open */
};

/* Takes ADDR:PORT, [ADDR]:PORT, or a port alone for loopback. */
void listener_resolve(struct listener *, const char *text);
void listener_open(struct listener *);

#endif
