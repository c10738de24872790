/* A NATS credentials file: the verdict on it is the same with CRLF line ends. Nothing is contacted. */
#include "client/nats/credentials.h"
#include "tests/fuzz/fuzz.h"

void
fuzz(const uint8_t *data, size_t len)
{
	size_t saved_len;
	const char *saved = with_crlf(data, len, false, &saved_len);
	bool plain_is_whole, saved_is_whole;

	nats_Open(-1);
	plain_is_whole = credentials_are_whole(as_file(data, len));
	saved_is_whole = credentials_are_whole(as_file(saved, saved_len));
	assert(plain_is_whole == saved_is_whole);
}
