/* Prints a number that crossed a channel. It is built against an installed libweir-coro alone. */
#include <stdio.h>

#include <weir/coro.h>

static void
send_answer(void *channel)
{
	weir_chan_send(channel, &(int){ 42 }, WEIR_NEVER);
}

static int
start(void *arg)
{
	struct weir_chan *channel;
	int answer;

	(void)arg;
	if (weir_chan_open(&channel, sizeof(answer), 0) != 0 || weir_go(send_answer, channel, NULL) != 0 ||
	    weir_chan_recv(channel, &answer, weir_now() + 30 * WEIR_SEC) != 0)
		return 1;
	printf("%d\n", answer);
	return 0;
}

int
main(void)
{
	weir_main(start, NULL, NULL);
}
