/* start.h - comes by a segment, by adopting the one that is there or making one, and brings the store's jobs into it.
 */
#ifndef WEIR_BROKERD_START_H
#define WEIR_BROKERD_START_H

#include "brokerd/config.h"

/* Both set brokerd.segment, or exit. An adopted one may have to be replaced: see start_objection(). */
void start_segment(void);
void start_new_segment(void);

/* Why the segment cannot serve under this configuration and is to be rebuilt, or NULL. */
const char *start_objection(const struct config *);

#endif
