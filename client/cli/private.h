/* private.h - a broker for one process's own use, which goes away with that process. */
#ifndef WEIR_CLI_PRIVATE_H
#define WEIR_CLI_PRIVATE_H

#include "client/cli/child.h"

struct private_broker {
	char folder[64]; /* its address; holds its configuration and state too */
	int lock;
	struct child brokerd;
};

/* Returns once it is up, and exits if it cannot be. Forks, so call it while there are no threads. */
void private_broker_start(struct private_broker *, const char *configuration, ...)
    __attribute__((format(printf, 2, 3)));

/* Its jobs are lost. */
void private_broker_remove(struct private_broker *);

#endif
