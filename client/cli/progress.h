/* progress.h - weir run's progress bar: the last line of standard error, if that is a terminal. One thread at a time.
 */
#ifndef WEIR_CLI_PROGRESS_H
#define WEIR_CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
	bool enabled, drawn;
	bool mid_line; /* set by the caller: what was last printed on the terminal did not end its line */
	int64_t started;
};

struct progress_figures {
	uint64_t ended, failed, total;
	enum { TOTAL_AT_LEAST, TOTAL_ABOUT, TOTAL_EXACT } certainty;
};

void progress_start(struct progress *);
void progress_draw(struct progress *, const struct progress_figures *);
void progress_erase(struct progress *);

/* Also ends a line that was left open. */
void progress_make_way(struct progress *);

#endif
