/* What Weir's three libraries have in common: time. */
#ifndef WEIR_BASE_H
#define WEIR_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEIR_API __attribute__((visibility("default")))

/* Times are nanoseconds. A deadline is absolute, on weir_now()'s clock. */
#define WEIR_USEC INT64_C(1000)
#define WEIR_MSEC INT64_C(1000000)
#define WEIR_SEC INT64_C(1000000000)

/* Both serve as a deadline and as a timeout. Zero is left to mean "the default". */
#define WEIR_NEVER INT64_MAX
#define WEIR_NOWAIT INT64_C(-1)

/* CLOCK_MONOTONIC. libweir and libweir-coro each define it, so that either links alone. */
WEIR_API int64_t weir_now(void);

#ifdef __cplusplus
}
#endif

#endif
