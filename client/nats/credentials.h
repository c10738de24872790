/*
 * credentials.h - a NATS credentials file: a user's JWT, and the seed that proves it. libnats's own reader takes a
 * carriage return for part of the seed, and finds a wrong file only once a server has answered.
 */
#ifndef WEIR_NATS_CREDENTIALS_H
#define WEIR_NATS_CREDENTIALS_H

#include <stdbool.h>

#include <nats/nats.h>

bool credentials_are_whole(const char *path); /* once libnats has been started */

/* The file is read at each connection, so it may be replaced meanwhile. `path` must outlast the options. */
natsStatus credentials_use(natsOptions *, char *path);

#endif
