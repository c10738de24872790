/* split.h - checks a batch of JSON payloads and finds each one's bytes, which it never rewrites. */
#ifndef WEIR_HTTP_SPLIT_H
#define WEIR_HTTP_SPLIT_H

#include <sys/uio.h>

#include <stddef.h>

/* The scanner recurses once for each level, so no caller may allow more. */
#define SPLIT_DEPTH_MAX 4096

enum split_format {
	SPLIT_JSON,  /* an array, or an object whose "payloads" member is one */
	SPLIT_LINES, /* a JSON value on each line that is not blank */
};

struct split_limits {
	size_t depth; /* arrays and objects open at once, the outermost included */
	size_t elements;
};

struct split {
	struct iovec *elements; /* they point into the text */
	size_t count, room;

	/* After a failure: why, and where. Lines and columns count from 1, columns in characters. */
	const char *problem;
	size_t offset, line, column;
};

/*
 * Fills a zeroed struct split, which needs split_free() whatever the outcome. Returns 0, -EINVAL for malformed text,
 * -ELOOP or -E2BIG for text past the limit on depth or elements, or -ENOMEM. A failure leaves no elements.
 */
int split_batch(struct split *, const char *text, size_t len, enum split_format, const struct split_limits *);
void split_free(struct split *);

#endif
