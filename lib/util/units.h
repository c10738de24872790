/* units.h - durations, sizes and counts, as users write them and as they are shown. */
#ifndef WEIR_UTIL_UNITS_H
#define WEIR_UTIL_UNITS_H

#include <stdbool.h>
#include <stdint.h>

/* For messages. */
#define DURATION_EXAMPLES "250ms, 10s, 5m, 2h or 7d"
#define SIZE_EXAMPLES "512, 64k or 1M"

#define DURATION_MAX (INT64_C(36500) * 86400 * 1000000000) /* a century: it can be added to any clock */

/* Each takes any letter case, and gives 0, -EINVAL for what is malformed or -ERANGE for what is out of range. */
int parse_duration(const char *, int64_t *ns); /* 250ms, 1.5s, 1h30m, 0; forever is WEIR_NEVER */
int parse_size(const char *, uint64_t *bytes); /* 512, 64k, 1.5M, 2GiB: powers of 1024 */
int parse_number(const char *, uint64_t min, uint64_t max, uint64_t *); /* decimal digits */
int parse_attempts(const char *, uint32_t *);				/* from 1; forever is WEIR_ATTEMPTS_FOREVER */
int parse_rate(const char *, int64_t *interval); /* 500/s, 10/m, 3/250ms: the nanoseconds between two */
int parse_switch(const char *, bool *);		 /* yes or no, true or false, on or off, 1 or 0 */

/* These round for the reader, as in 1.5s, 2h05m and 24M, and return `text`. */
#define UNITS_TEXT_MAX 24
char *format_duration(char text[UNITS_TEXT_MAX], int64_t ns);
char *format_size(char text[UNITS_TEXT_MAX], uint64_t bytes);

#endif
