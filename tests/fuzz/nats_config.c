/* The bridge's configuration: each route that is accepted is complete, and its names are safe in a NATS command. */
#include <string.h>

#include "client/nats/config.h"
#include "tests/fuzz/fuzz.h"

static bool
is_word(const char *text, const char *forbidden)
{
	return text[0] != '\0' && !has_control(text) && strpbrk(text, forbidden) == NULL;
}

void
fuzz(const uint8_t *data, size_t len)
{
	const char *path = as_file(data, len);
	char error[INI_ERROR_MAX] = "";
	struct config config;

	if (config_read(&config, path, error) != 0) {
		assert(strncmp(error, path, strlen(path)) == 0 && !has_control(error));
	} else {
		assert(config.url != NULL && config.nroutes > 0 && (config.user == NULL) == (config.password == NULL));
		for (const struct route *route = config.routes; route < config.routes + config.nroutes; route++) {
			assert(route->mode >= MODE_EXPORT && route->mode <= MODE_OVERFLOW);
			assert(is_word(route->queue, " .*>") && is_word(route->subject, " *>"));
			assert(is_word(route->stream, " .*>") && is_word(route->consumer, " .*>"));
		}
	}
	config_free(&config);
}
