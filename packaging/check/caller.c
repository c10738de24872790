/* caller QUEUE PAYLOAD prints the reply. It is built against an installed libweir alone. */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include <weir/client.h>

int
main(int argc, char **argv)
{
	struct weir *weir = NULL;
	struct weir_queue *queue = NULL;
	struct weir_result *result = NULL;
	size_t len;
	int rc;

	if (argc != 3)
		errx(2, "usage: caller queue payload");
	rc = weir_open(&weir, NULL);
	if (rc == 0)
		rc = weir_queue(weir, argv[1], &queue);
	if (rc == 0)
		rc = weir_call(queue, argv[2], strlen(argv[2]), NULL, weir_now() + 30 * WEIR_SEC, &result);
	if (rc != 0)
		errx(1, "%s", weir_strerror(rc));
	puts(weir_result_data(result, &len));
	weir_result_close(result);
	weir_close(weir);
	return 0;
}
