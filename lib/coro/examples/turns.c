/*
 * turns.c - two coroutines print in turn, by passing a number to and fro over a channel.
 *
 *	cc turns.c $(pkg-config --cflags --libs weir-coro)
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include <weir/coro.h>

enum { LAST_TURN = 10 };

static struct weir_chan *table;
static struct weir_wg *players;

static void
check(int rc)
{
	if (rc < 0)
		errx(1, "%s", strerror(-rc));
}

static void
play(void *name)
{
	int turn;

	while (weir_chan_recv(table, &turn, WEIR_NEVER) == 0) {
		printf("%s %d\n", (const char *)name, turn);
		if (turn++ == LAST_TURN)
			weir_chan_shut(table);
		else
			check(weir_chan_send(table, &turn, WEIR_NEVER));
	}
	weir_wg_done(players);
}

static int
match(void *unused)
{
	int first = 1;

	(void)unused;
	check(weir_chan_open(&table, sizeof(int), 0));
	check(weir_wg_open(&players));
	weir_wg_add(players, 2);
	check(weir_go(play, "ping", NULL));
	check(weir_chan_send(table, &first, WEIR_NEVER));
	check(weir_go(play, "pong", NULL));
	check(weir_wg_wait(players, WEIR_NEVER));
	weir_wg_close(players);
	weir_chan_close(table);
	return 0;
}

int
main(void)
{
	weir_main(match, NULL, NULL);
}
