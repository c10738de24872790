#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "client/nats/log.h"
#include "client/nats/message.h"
#include "lib/util/units.h"

#define PRIORITY_HEADER "Weir-Priority"
#define ATTEMPTS_HEADER "Weir-Attempts"
#define TIMEOUT_HEADER "Weir-Timeout"
#define KEY_HEADER "Weir-Key"

static const char *const priorities[] = { "low", "normal", "high" }; /* from WEIR_PRIORITY_LOW */

size_t
message_add(natsMsg *message, const char *name, const char *value)
{
	must(natsMsgHeader_Add(message, name, value));
	return strlen(name) + strlen(value) + sizeof(": \r\n") - 1;
}

/* A header cannot hold a line end and is trimmed of blanks, so all but visible ASCII is written as %XX. */
static const char *
encode_key(const char *key, char *text)
{
	char *end = text;

	for (const unsigned char *p = (const unsigned char *)key; *p != '\0'; p++)
		end += sprintf(end, isgraph(*p) && *p != '%' ? "%c" : "%%%02X", *p);
	return text;
}

static bool
decode_key(const char *text, char key[WEIR_KEY_MAX + 1])
{
	size_t len = 0;

	for (; *text != '\0' && len < WEIR_KEY_MAX; text++) {
		char byte = *text;

		if (byte == '%' && isxdigit((unsigned char)text[1]) && isxdigit((unsigned char)text[2])) {
			byte = (char)strtol((char[]){ text[1], text[2], '\0' }, NULL, 16);
			text += 2;
		}
		if ((key[len++] = byte) == '\0')
			return false;
	}
	key[len] = '\0';
	return *text == '\0';
}

natsMsg *
message_from_job(struct weir_job *job, const char *key, const char *subject, const char *reply, size_t *size)
{
	const void *payload = weir_job_payload(job, size);
	uint32_t attempts = weir_job_max_attempts(job), used = weir_job_attempt(job) - 1;
	int64_t timeout = weir_job_timeout(job);
	int priority = weir_job_priority(job);
	char text[3 * WEIR_KEY_MAX + 1];
	natsMsg *message;

	must(natsMsg_Create(&message, subject, reply, payload, (int)*size));
	snprintf(text, sizeof(text), "%s-%" PRIu64, weir_job_identity(job), weir_job_id(job));
	*size += MESSAGE_FRAME + message_add(message, MESSAGE_ID_HEADER, text);
	if (attempts != 0) {
		snprintf(text, sizeof(text), "%" PRIu32, attempts > used ? attempts - used : 1);
		*size += message_add(message, ATTEMPTS_HEADER, attempts == WEIR_ATTEMPTS_FOREVER ? "forever" : text);
	}
	if (priority != WEIR_PRIORITY_NORMAL)
		*size += message_add(message, PRIORITY_HEADER, priorities[priority - WEIR_PRIORITY_LOW]);
	if (timeout != WEIR_NEVER) {
		snprintf(text, sizeof(text), "%" PRId64 "ms", (MIN(timeout, DURATION_MAX) + WEIR_MSEC - 1) / WEIR_MSEC);
		*size += message_add(message, TIMEOUT_HEADER, text);
	}
	if (key[0] != '\0')
		*size += message_add(message, KEY_HEADER, encode_key(key, text));
	return message;
}

static bool
parse_priority(const char *text, int32_t *priority)
{
	for (*priority = WEIR_PRIORITY_LOW; *priority <= WEIR_PRIORITY_HIGH; (*priority)++)
		if (strcasecmp(text, priorities[*priority - WEIR_PRIORITY_LOW]) == 0)
			return true;
	return false;
}

/* Returns NULL, or what the value should have been. */
static const char *
read_header(const char *name, const char *value, struct weir_job_opts *options, char key[WEIR_KEY_MAX + 1])
{
	if (strcasecmp(name, ATTEMPTS_HEADER) == 0)
		return parse_attempts(value, &options->attempts) == 0 ? NULL : "a number from 1, or forever";
	if (strcasecmp(name, PRIORITY_HEADER) == 0)
		return parse_priority(value, &options->priority) ? NULL : "high, normal or low";
	if (strcasecmp(name, TIMEOUT_HEADER) == 0)
		return parse_duration(value, &options->timeout) == 0 ? NULL : "a duration such as " DURATION_EXAMPLES;
	if (strcasecmp(name, KEY_HEADER) == 0) {
		options->key = key;
		return decode_key(value, key) ? NULL : "at most 255 bytes, none of them NUL";
	}
	return NULL;
}

bool
message_options(natsMsg *message, struct weir_job_opts *options, char key[WEIR_KEY_MAX + 1], char reason[REASON_MAX])
{
	const char **names, *value, *expected = NULL;
	int n;

	/* Headers that libnats cannot read, such as a last one with no value, count as none. */
	if (natsMsgHeader_Keys(message, &names, &n) != NATS_OK)
		return true;
	for (int i = 0; i < n && expected == NULL; i++)
		if (natsMsgHeader_Get(message, names[i], &value) == NATS_OK &&
		    (expected = read_header(names[i], value, options, key)) != NULL)
			snprintf(reason, REASON_MAX, "%s must be %s, not \"%.80s\"", names[i], expected, value);
	free(names);
	return expected == NULL;
}
