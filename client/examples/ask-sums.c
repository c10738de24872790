/* Reads file names, each ended by a NUL, and has the queue "sums" checksum them, many at once. Prints as sha256sum -z.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include <weir/client.h>
#include <weir/coro.h>

enum { AT_ONCE = 32 };

static struct weir_queue *queue;
static struct weir_wg *callers;

/* A call parks only the coroutine that makes it. */
static void
caller(void *arg)
{
	struct weir_result *result;
	char *name = NULL;
	size_t size = 0;
	ssize_t len;
	int rc;

	(void)arg;
	while ((len = getdelim(&name, &size, '\0', stdin)) > 0) {
		if ((rc = weir_call(queue, name, len - (name[len - 1] == '\0'), NULL, WEIR_NEVER, &result)) != 0)
			errx(1, "%s: %s", name, weir_strerror(rc));
		if (weir_result_outcome(result) != WEIR_DONE)
			errx(1, "%s", weir_result_error(result));
		printf("%s  %s%c", (const char *)weir_result_data(result, NULL), name, '\0');
		weir_result_close(result);
	}
	free(name);
	weir_wg_done(callers);
}

static int
start(void *arg)
{
	struct weir *weir;
	int rc;

	(void)arg;
	if ((rc = weir_open(&weir, NULL)) != 0 || (rc = weir_queue(weir, "sums", &queue)) != 0 ||
	    (rc = weir_wg_open(&callers)) != 0)
		errx(1, "%s", weir_strerror(rc));
	weir_wg_add(callers, AT_ONCE);
	for (int i = 0; i < AT_ONCE; i++)
		if ((rc = weir_go(caller, NULL, NULL)) != 0)
			errx(1, "%s", weir_strerror(rc));
	weir_wg_wait(callers, WEIR_NEVER);
	weir_wg_close(callers);
	weir_close(weir);
	return 0;
}

int
main(void)
{
	weir_main(start, NULL, NULL);
}
