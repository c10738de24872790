#include <sys/param.h>

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include <bsd/libutil.h>

#include <weir/client.h>

#include "lib/util/units.h"

#define DIGITS "0123456789"
#define MINUTE (60 * WEIR_SEC)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

struct unit {
	const char *name;
	uint64_t value;
};

static const struct unit time_units[] = { { "ns", 1 }, { "us", WEIR_USEC }, { "ms", WEIR_MSEC }, { "s", WEIR_SEC },
	{ "sec", WEIR_SEC }, { "m", MINUTE }, { "min", MINUTE }, { "h", HOUR }, { "d", DAY }, { NULL, 0 } };

static const struct unit size_units[] = { { "", 1 }, { "b", 1 }, { "k", 1 << 10 }, { "kb", 1 << 10 },
	{ "kib", 1 << 10 }, { "m", 1 << 20 }, { "mb", 1 << 20 }, { "mib", 1 << 20 }, { "g", 1 << 30 },
	{ "gb", 1 << 30 }, { "gib", 1 << 30 }, { NULL, 0 } };

/* Each take_ function moves *text past what it has read. */
static bool
take_unit(const char **text, const struct unit *units, uint64_t *value)
{
	const char *word = *text + strspn(*text, " ");
	size_t len = 0;

	while (isalpha((unsigned char)word[len]))
		len++;
	for (; units->name != NULL; units++) {
		if (strlen(units->name) == len && strncasecmp(units->name, word, len) == 0) {
			*value = units->value;
			*text = word + len + strspn(word + len, " ");
			return true;
		}
	}
	return false;
}

/* Not strtod(), which follows the locale and takes signs, exponents and "nan". */
static bool
take_decimal(const char **text, long double *value)
{
	const char *p = *text;
	long double scale = 1;

	for (*value = 0; isdigit((unsigned char)*p); p++)
		*value = *value * 10 + (*p - '0');
	if (p[0] == '.' && isdigit((unsigned char)p[1])) {
		for (p++; isdigit((unsigned char)*p); p++) {
			scale /= 10;
			*value += (*p - '0') * scale;
		}
	}
	if (p == *text)
		return false;
	*text = p;
	return true;
}

int
parse_duration(const char *text, int64_t *ns)
{
	long double total = 0, count;
	uint64_t unit, previous = UINT64_MAX;

	if (strcasecmp(text, "forever") == 0) {
		*ns = WEIR_NEVER;
		return 0;
	}
	if (strcmp(text, "0") == 0)
		text = "0s";
	do {
		if (!take_decimal(&text, &count) || !take_unit(&text, time_units, &unit) || unit >= previous)
			return -EINVAL;
		total += count * unit;
		previous = unit;
	} while (*text != '\0');
	if (total > DURATION_MAX)
		return -ERANGE;
	*ns = (int64_t)(total + 0.5L);
	return 0;
}

int
parse_size(const char *text, uint64_t *bytes)
{
	long double count;
	uint64_t unit;
	bool whole = strchr(text, '.') == NULL;

	if (!take_decimal(&text, &count) || !take_unit(&text, size_units, &unit) || *text != '\0')
		return -EINVAL;
	if (unit == 1 && !whole)
		return -EINVAL;
	if (count * unit > UINT64_C(1) << 52)
		return -ERANGE;
	*bytes = (uint64_t)(count * unit + 0.5L);
	return 0;
}

int
parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *number)
{
	uintmax_t value;

	if (text[0] == '\0' || text[strspn(text, DIGITS)] != '\0')
		return -EINVAL;
	errno = 0;
	value = strtoumax(text, NULL, 10);
	if (errno != 0 || value < min || value > max)
		return -ERANGE;
	*number = value;
	return 0;
}

int
parse_attempts(const char *text, uint32_t *attempts)
{
	uint64_t value = WEIR_ATTEMPTS_FOREVER;
	int rc;

	if (strcasecmp(text, "forever") != 0 && (rc = parse_number(text, 1, INT32_MAX, &value)) != 0)
		return rc;
	*attempts = value;
	return 0;
}

int
parse_rate(const char *text, int64_t *interval)
{
	long double count, each;
	uint64_t unit;
	int64_t period;
	int rc;

	if (!take_decimal(&text, &count))
		return -EINVAL;
	text += strspn(text, " ");
	if (*text++ != '/')
		return -EINVAL;
	text += strspn(text, " ");
	if (take_unit(&text, time_units, &unit)) {
		if (*text != '\0')
			return -EINVAL;
		period = (int64_t)unit;
	} else if ((rc = parse_duration(text, &period)) != 0) {
		return rc;
	}
	if (count == 0 || period == WEIR_NEVER || (each = period / count) < 1 || each > DURATION_MAX)
		return -ERANGE;
	*interval = (int64_t)(each + 0.5L);
	return 0;
}

int
parse_switch(const char *text, bool *on)
{
	static const char *const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };

	for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++) {
		if (strcasecmp(text, words[i]) == 0) {
			*on = i % 2 == 1;
			return 0;
		}
	}
	return -EINVAL;
}

static void
format_tenths(char *text, int64_t ns, int64_t unit, const char *name)
{
	int tenths = (int)((ns * 10 + unit / 2) / unit);

	if (tenths % 10 == 0 || tenths >= 1000)
		snprintf(text, UNITS_TEXT_MAX, "%d%s", (tenths + 5) / 10, name);
	else
		snprintf(text, UNITS_TEXT_MAX, "%d.%d%s", tenths / 10, tenths % 10, name);
}

static void
format_pair(char *text, int64_t ns, int64_t major, int64_t minor, const char names[2])
{
	int rest = (int)(ns % major / minor);

	if (rest == 0)
		snprintf(text, UNITS_TEXT_MAX, "%d%c", (int)(ns / major), names[0]);
	else
		snprintf(text, UNITS_TEXT_MAX, "%d%c%02d%c", (int)(ns / major), names[0], rest, names[1]);
}

char *
format_duration(char text[UNITS_TEXT_MAX], int64_t ns)
{
	if (ns == WEIR_NEVER)
		snprintf(text, UNITS_TEXT_MAX, "forever");
	else if (ns <= 0)
		snprintf(text, UNITS_TEXT_MAX, "0s");
	else if (ns < WEIR_USEC)
		format_tenths(text, ns, 1, "ns");
	else if (ns < WEIR_MSEC)
		format_tenths(text, ns, WEIR_USEC, "us");
	else if (ns < WEIR_SEC)
		format_tenths(text, ns, WEIR_MSEC, "ms");
	else if (ns < MINUTE)
		format_tenths(text, ns, WEIR_SEC, "s");
	else if (ns < HOUR)
		format_pair(text, ns, MINUTE, WEIR_SEC, "ms");
	else if (ns < DAY)
		format_pair(text, ns, HOUR, MINUTE, "hm");
	else
		format_pair(text, ns, DAY, HOUR, "dh");
	return text;
}

char *
format_size(char text[UNITS_TEXT_MAX], uint64_t bytes)
{
	size_t len;

	/* The room given to humanize_number() sets how many digits it shows: three, a letter and the NUL. */
	humanize_number(text, 5, (int64_t)MIN(bytes, UINT64_C(1) << 56), "", HN_AUTOSCALE, HN_NOSPACE | HN_DECIMAL);
	if ((len = strlen(text)) == 4 && strncmp(text + 1, ".0", 2) == 0)
		memmove(text + 1, text + 3, len - 2);
	return text;
}
