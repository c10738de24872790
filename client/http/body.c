#include <sys/param.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/http/body.h"
#include "client/http/settings.h"

/* A request this small never waits for large ones: --max-connections is its bound. */
#define ALLOWANCE 8192

static size_t spent;
static const struct body *overdrawn;
static bool room_made;

bool
body_charge(struct body *body, size_t size)
{
	if (spent + size > settings.max_buffered && body->charged + size > ALLOWANCE) {
		if (overdrawn != NULL && overdrawn != body)
			return false;
		overdrawn = body;
	}
	body->charged += size;
	spent += size;
	return true;
}

int
body_append(struct body *body, const char *data, size_t len)
{
	if (len > body->limit - body->len)
		return -EMSGSIZE;
	if (len > body->room - body->len) {
		size_t room = MIN(MAX(body->len + len, 2 * body->room), body->limit);
		char *grown;

		if (!body_charge(body, room - body->room))
			return -EAGAIN;
		if ((grown = realloc(body->data, room)) == NULL)
			return -ENOMEM;
		body->data = grown;
		body->room = room;
	}
	memcpy(body->data + body->len, data, len);
	body->len += len;
	return 0;
}

void
body_free(struct body *body)
{
	if (overdrawn == body)
		overdrawn = NULL;
	room_made |= body->charged > 0;
	spent -= body->charged;
	free(body->data);
	*body = (struct body){ 0 };
}

bool
body_room_was_made(void)
{
	bool made = room_made;

	room_made = false;
	return made;
}
