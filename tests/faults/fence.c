/* Puts each shared mapping amid more forbidden addresses than any index of 32 bits reaches, so that a stray read
 * faults. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void
begin(void)
{
	unsetenv("LD_PRELOAD");
}

static void *
map(void *address, size_t len, int protection, int flags, int fd, off_t offset)
{
	return (void *)syscall(SYS_mmap, address, len, protection, flags, fd, offset);
}

__attribute__((visibility("default"))) void *
mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
	char *land;

	if (addr != NULL || !(flags & MAP_SHARED) || prot == PROT_NONE)
		return map(addr, len, prot, flags, fd, offset);
	/* Not every processor has room for 4 TiB on each side. */
	for (size_t width = (size_t)1 << 42; width >= len; width /= 2) {
		land = map(NULL, 2 * width + len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (land != MAP_FAILED)
			return map(land + width, len, prot, flags | MAP_FIXED, fd, offset);
	}
	return MAP_FAILED;
}
