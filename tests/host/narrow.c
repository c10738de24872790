/* narrow.c - submits one job, and says what came of it. The test builds it, with libweir's sources, for 32 bits. */
#include <bsd/stdlib.h>
#include <bsd/string.h>
#include <stdio.h>

#include <weir/client.h>

/* A 64-bit host has no 32-bit libbsd. */
size_t
strlcpy(char *dst, const char *src, size_t siz)
{
	return snprintf(dst, siz, "%s", src);
}

const char *
getprogname(void)
{
	return "narrow";
}

int
main(void)
{
	struct weir *weir = NULL;
	struct weir_queue *queue;
	int rc;

	if ((rc = weir_open(&weir, NULL)) == 0 && (rc = weir_queue(weir, "q", &queue)) == 0)
		rc = weir_submit(queue, "narrow", 6, NULL, NULL);
	printf("%d %s\n", rc, weir_error_detail());
	weir_close(weir);
	return 0;
}
