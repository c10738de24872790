/* detail.h - the sentence that goes with an errno value, kept for each thread. */
#ifndef WEIR_SHM_DETAIL_H
#define WEIR_SHM_DETAIL_H

/* Returns `error`. */
int fail_with(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *error_detail(void);
void clear_detail(void);

#endif
