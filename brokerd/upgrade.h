/* upgrade.h - runs the program's file again in this process, which then adopts the segment and the pools. */
#ifndef WEIR_BROKERD_UPGRADE_H
#define WEIR_BROKERD_UPGRADE_H

#include <stdbool.h>

/* Remembers how brokerd was run. True if that was by an upgrade, or by the trial that comes before one. */
bool upgrade_prepare(char **argv);
/* Returns only if the new program fails its trial, and then has changed nothing. */
void upgrade(void);

#endif
