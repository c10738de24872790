/* promote.h - gives permits to the jobs in the store that have come due. */
#ifndef WEIR_BROKERD_PROMOTE_H
#define WEIR_BROKERD_PROMOTE_H

#include <stdbool.h>
#include <stdint.h>

int64_t promote_work(int64_t now); /* returns when to call it again */
/* True while due jobs wait for the cap: the next permits are theirs. */
bool promotion_is_starved(void);

#endif
