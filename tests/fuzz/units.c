/* Durations, sizes, counts and rates: in range, in any letter case, and read back from how they are shown. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weir/client.h>

#include "lib/util/units.h"
#include "tests/fuzz/fuzz.h"

enum { UNTOUCHED = -7 };

struct reading {
	int64_t duration, interval, size, number;
	uint32_t attempts;
	int on;
};

static void
check(int rc, int64_t value, int64_t min, int64_t max)
{
	assert(rc == 0 ? value >= min && value <= max : (rc == -EINVAL || rc == -ERANGE) && value == UNTOUCHED);
}

static struct reading
read_all(const char *text)
{
	struct reading r = { UNTOUCHED, UNTOUCHED, UNTOUCHED, UNTOUCHED, 0, UNTOUCHED };
	bool on;
	int rc;

	rc = parse_duration(text, &r.duration);
	check(rc, r.duration, 0, strcasecmp(text, "forever") == 0 ? WEIR_NEVER : DURATION_MAX);
	rc = parse_rate(text, &r.interval);
	check(rc, r.interval, 1, DURATION_MAX);
	rc = parse_size(text, (uint64_t *)&r.size);
	check(rc, r.size, 0, INT64_C(1) << 52);
	rc = parse_number(text, 3, INT64_MAX, (uint64_t *)&r.number);
	check(rc, r.number, 3, INT64_MAX);
	rc = parse_attempts(text, &r.attempts);
	assert((rc == 0) == (r.attempts != 0));
	if (parse_switch(text, &on) == 0)
		r.on = on;
	return r;
}

static void
check_shown(const char *text, const struct reading *r)
{
	char shown[UNITS_TEXT_MAX];

	if (r->duration != UNTOUCHED)
		assert(llabs(read_all(format_duration(shown, r->duration)).duration - r->duration) <= r->duration / 20);
	/* Terabytes are shown, and no setting takes so many. */
	if (r->size != UNTOUCHED && r->size < INT64_C(900) << 30)
		assert(llabs(read_all(format_size(shown, r->size)).size - r->size) <= r->size / 16);
	if (r->number != UNTOUCHED) {
		snprintf(shown, sizeof(shown), "%" PRId64, r->number);
		assert(strcmp(shown, text + strspn(text, "0")) == 0);
	}
}

void
fuzz(const uint8_t *data, size_t len)
{
	char *text = as_text(data, len);
	struct reading first = read_all(text), upper;

	check_shown(text, &first);
	for (char *c = text; *c != '\0'; c++)
		*c = (char)toupper((unsigned char)*c);
	upper = read_all(text);
	assert(memcmp(&first, &upper, sizeof(first)) == 0);
}
