/* server.h - the connection to NATS. libnats mends it when it breaks; a refusal ends the program. */
#ifndef WEIR_NATS_SERVER_H
#define WEIR_NATS_SERVER_H

#include <stdatomic.h>

#include <nats/nats.h>

#include "client/nats/config.h"

struct server {
	natsOptions *options;
	natsConnection *connection;
	jsCtx *jetstream;
	bool tls;
	_Atomic uint64_t reconnections;
	_Atomic bool closing;
};

struct server *server_open(const struct config *);
natsStatus server_connect(struct server *); /* one try; an error means that no server could be reached */
void server_close(struct server *);

/* 0 while there is no connection. When it changes, whatever was on its way may have been lost. */
uint64_t server_epoch(struct server *);

/* Where one thread hears the answers to its requests, which it tells apart by a serial number. */
struct inbox {
	natsInbox *prefix;
	natsSubscription *subscription;
};

enum { INBOX_SUBJECT_MAX = 64 };

void inbox_open(struct inbox *, struct server *);
void inbox_close(struct inbox *);
const char *inbox_subject(const struct inbox *, uint64_t serial, char subject[INBOX_SUBJECT_MAX]);
uint64_t inbox_serial(const struct inbox *, const natsMsg *); /* 0 if it is no answer */

/*
 * For a thread that expects many messages soon. To be woken for each costs more than all else that is done with it,
 * and makes for small writes, which the server pays for too.
 */
enum { INBOX_MANY = 64 };
void inbox_let_fill(void);

/* Waits for up to `wait` nanoseconds. NATS_NO_RESPONDERS stands for some request that nobody heard. */
natsStatus inbox_next(struct inbox *, int64_t wait, natsMsg **);

#endif
