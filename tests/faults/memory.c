/* Makes an allocation fail. The kinds are "sqlite", for those that it asks for, and "malloc" for all others. */
#include <dlfcn.h>
#include <errno.h>

#include "tests/faults/fuse.h"

#define REPLACES __attribute__((visibility("default")))

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-inconsistent-declaration-parameter-name): libc's names */
void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t);

static void *sqlite_base;

static void *
base_of(const void *address)
{
	struct dl_find_object object;

	return _dl_find_object((void *)address, &object) == 0 ? object.dlfo_map_start : NULL;
}

__attribute__((constructor)) static void
begin(void)
{
	unsetenv("LD_PRELOAD");
	sqlite_base = base_of(dlsym(RTLD_DEFAULT, "sqlite3_step"));
}

static bool
fails(const void *caller)
{
	if (sqlite_base == NULL || !fuse_blows(base_of(caller) == sqlite_base ? "sqlite" : "malloc"))
		return false;
	errno = ENOMEM;
	return true;
}

REPLACES void *
malloc(size_t size)
{
	return fails(__builtin_return_address(0)) ? NULL : __libc_malloc(size);
}

REPLACES void *
calloc(size_t n, size_t size)
{
	return fails(__builtin_return_address(0)) ? NULL : __libc_calloc(n, size);
}

REPLACES void *
realloc(void *old, size_t size)
{
	return fails(__builtin_return_address(0)) ? NULL : __libc_realloc(old, size);
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,readability-inconsistent-declaration-parameter-name) */
