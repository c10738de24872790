/* The batch splitter, with Jansson as the judge of what is JSON. */
#include <errno.h>
#include <jansson.h>
#include <string.h>

#include "client/http/split.h"
#include "tests/fuzz/fuzz.h"

#define FLAGS (JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL)

static const struct split_limits limits = { .depth = 8, .elements = 20 };

/* Jansson refuses three things that RFC 8259 allows: huge numbers, lone surrogates, and a NUL in a name. */
static bool
only_jansson_objects(const json_error_t *error)
{
	return json_error_code(error) == json_error_numeric_overflow ||
	    json_error_code(error) == json_error_null_byte_in_key || strstr(error->text, "invalid Unicode") != NULL;
}

static void
check_elements(const struct split *split, const char *text, size_t len, const json_t *array)
{
	const char *floor = text;

	assert(split->count <= limits.elements);
	assert(array == NULL || json_array_size(array) == split->count);
	for (size_t i = 0; i < split->count; i++) {
		const char *start = split->elements[i].iov_base, *end = start + split->elements[i].iov_len;
		json_error_t error;
		json_t *value;

		assert(floor <= start && start < end && end <= text + len);
		assert(strchr(" \t\r\n", start[0]) == NULL && strchr(" \t\r\n", end[-1]) == NULL);
		value = json_loadb(start, end - start, FLAGS, &error);
		assert(value != NULL || only_jansson_objects(&error));
		assert(array == NULL || json_equal(value, json_array_get(array, i)));
		json_decref(value);
		floor = end;
	}
}

static void
check(const char *text, size_t len, enum split_format format)
{
	size_t mark = len >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
	struct split split = { 0 };
	json_error_t error;
	json_t *whole = json_loadb(text + mark, len - mark, FLAGS, &error);
	bool is_array = format == SPLIT_JSON && json_is_array(whole);
	int status = split_batch(&split, text, len, format, &limits);

	if (status == 0) {
		assert(format == SPLIT_LINES || whole != NULL || only_jansson_objects(&error));
		check_elements(&split, text, len, is_array ? whole : NULL);
	} else {
		assert(split.count == 0 && split.problem != NULL && split.offset <= len);
		/* Jansson passes over a NUL that follows a number or a word. */
		assert(!is_array || status != -EINVAL || memchr(text, '\0', len) != NULL);
	}
	json_decref(whole);
	split_free(&split);
}

void
fuzz(const uint8_t *data, size_t len)
{
	check((const char *)data, len, SPLIT_JSON);
	check((const char *)data, len, SPLIT_LINES);
}
