/* access.h - who may use this server. */
#ifndef WEIR_HTTP_ACCESS_H
#define WEIR_HTTP_ACCESS_H

#include "client/http/request.h"

/* Loads the token. Exits if the settings would leave an address beyond loopback open by oversight. */
void access_setup(bool loopback);

/* Returns false once it has made the answer that refuses the request. */
bool access_check(struct request *, bool submits);

#endif
