/* Submits 64-byte jobs to a queue, one at a time, for a second or until the broker says that it is busy. */
#include <err.h>
#include <errno.h>
#include <stdio.h>

#include <weir/client.h>

int
main(int argc, char **argv)
{
	static const char payload[64];
	struct weir_queue *queue;
	struct weir *weir;
	int64_t start;
	long accepted = 0;
	int rc;

	if (argc != 2)
		errx(64, "usage: flood QUEUE");
	if ((rc = weir_open(&weir, NULL)) != 0 || (rc = weir_queue(weir, argv[1], &queue)) != 0)
		errx(1, "%s", weir_strerror(rc));
	start = weir_now();
	while ((rc = weir_submit(queue, payload, sizeof(payload), NULL, NULL)) == 0)
		if (++accepted % 1024 == 0 && weir_now() - start > WEIR_SEC)
			break;
	if (rc == -EBUSY)
		printf("%ld jobs accepted, then \"busy\" after %.0f ms\n", accepted,
		    (double)(weir_now() - start) / WEIR_MSEC);
	else if (rc == 0 && (rc = weir_wait_queue(queue, WEIR_NEVER)) == 0)
		printf("%ld jobs done, at %.0f jobs per second\n", accepted,
		    (double)accepted * WEIR_SEC / (weir_now() - start));
	else
		errx(1, "%s", weir_strerror(rc));
	weir_close(weir);
	return 0;
}
