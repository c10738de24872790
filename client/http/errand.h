/*
 * errand.h - runs the part of a request that may wait, for a permit, a sync or an outcome, in a coroutine of its own.
 *
 * Call these from the event loop. A connection has one request at a time, so --max-connections bounds the coroutines.
 */
#ifndef WEIR_HTTP_ERRAND_H
#define WEIR_HTTP_ERRAND_H

#include "client/http/request.h"

/* Returns a descriptor that is readable while errands_collect() has something to return. Exits if it fails. */
int errands_open(void);

/* Once every errand has been collected. */
void errands_close(void);

/* Starts request->errand. Returns 0 or a negative errno value. */
int errand_start(struct request *);

/* Ends its waits. It must still be collected. */
void errand_cancel(struct request *);

/* Calls fn for requests whose errands have ended. */
void errands_collect(void (*fn)(struct request *));

#endif
