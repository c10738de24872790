/*
 * fuse.h - which call is to fail. $FAULT is "KIND FIRST LAST": the calls of that kind with those numbers, from 1.
 * Once one has failed, the file $BLOWN exists.
 */
#ifndef WEIR_TESTS_FUSE_H
#define WEIR_TESTS_FUSE_H

#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static inline bool
fuse_blows(const char *kind)
{
	static atomic_long calls;
	const char *fault = getenv("FAULT"), *blown = getenv("BLOWN");
	size_t len = strlen(kind);
	long call;
	char *last;

	if (fault == NULL || blown == NULL || strncmp(fault, kind, len) != 0 || fault[len] != ' ')
		return false;
	call = ++calls;
	if (call < strtol(fault + len, &last, 10) || call > strtol(last, NULL, 10))
		return false;
	close(creat(blown, 0600));
	return true;
}

#endif
