/* tables.h - the stats as people read them, for weir stats and weir top. */
#ifndef WEIR_CLI_TABLES_H
#define WEIR_CLI_TABLES_H

#include <stdio.h>

#include <weir/client.h>

/* Totals, a table of queues and one of workers. A table's heading follows an empty line. */
void print_totals(FILE *, const char *broker, const struct weir_stats *);

/* With `before`, taken `elapsed` ago, it gives rates and recent times in place of counts so far. */
void print_tables(FILE *, const struct weir_stats *, const struct weir_stats *before, int64_t elapsed);

#endif
