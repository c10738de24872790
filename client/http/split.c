/*
 * split.c - a scanner for RFC 8259 that builds no values.
 *
 * A JSON library would hand back its own spelling of each element, and refuse numbers too large for a machine word.
 * Each scan_*() function starts on its construct's first byte, and either stops just past it or fails on the first byte
 * that cannot belong to it.
 */
#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "client/http/split.h"

#define END (-1)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct scanner {
	const char *at, *end;
	size_t depth;
	const struct split_limits *limits;
	struct split *split;
	bool found_payloads;
	int error;
};

static bool scan_value(struct scanner *);

static int
peek(const struct scanner *s)
{
	return s->at < s->end ? (unsigned char)*s->at : END;
}

static bool
take(struct scanner *s, int c)
{
	if (peek(s) != c)
		return false;
	s->at++;
	return true;
}

static bool
take_text(struct scanner *s, const char *text)
{
	size_t len = strlen(text);

	if ((size_t)(s->end - s->at) < len || memcmp(s->at, text, len) != 0)
		return false;
	s->at += len;
	return true;
}

static bool
fail(struct scanner *s, int error, const char *problem)
{
	s->error = error;
	s->split->problem = problem;
	return false;
}

static bool
malformed(struct scanner *s, const char *problem)
{
	return fail(s, -EINVAL, peek(s) == END ? "the JSON ends too soon" : problem);
}

static void
skip_space(struct scanner *s)
{
	for (int c = peek(s); c == ' ' || c == '\n' || c == '\r' || c == '\t'; c = peek(s))
		s->at++;
}

static bool
scan_digits(struct scanner *s)
{
	if (!isdigit(peek(s)))
		return malformed(s, "expected a digit");
	while (isdigit(peek(s)))
		s->at++;
	return true;
}

static bool
scan_number(struct scanner *s)
{
	take(s, '-');
	if (take(s, '0')) {
		if (isdigit(peek(s)))
			return malformed(s, "a number may not have a leading zero");
	} else if (!scan_digits(s))
		return false;
	if (take(s, '.') && !scan_digits(s))
		return false;
	if (!take(s, 'e') && !take(s, 'E'))
		return true;
	if (!take(s, '+'))
		take(s, '-');
	return scan_digits(s);
}

static bool
scan_escape(struct scanner *s)
{
	s->at++;
	if (take(s, 'u')) {
		for (int i = 0; i < 4; i++, s->at++)
			if (!isxdigit(peek(s)))
				return malformed(s, "\\u needs four hexadecimal digits");
		return true;
	}
	if (peek(s) <= 0 || strchr("\"\\/bfnrt", peek(s)) == NULL)
		return malformed(s, "unknown escape; write a backslash as \\\\");
	s->at++;
	return true;
}

/* The second byte's range rules out overlong forms, surrogates and whatever is past U+10FFFF. */
static bool
scan_multibyte(struct scanner *s)
{
	int lead = peek(s);
	int len = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
	int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
	int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
	bool valid = lead >= 0xc2 && lead <= 0xf4 && s->end - s->at >= len;

	for (int i = 1; valid && i < len; i++, low = 0x80, high = 0xbf)
		valid = (unsigned char)s->at[i] >= low && (unsigned char)s->at[i] <= high;
	if (!valid)
		return malformed(s, "this is not UTF-8; convert the text to it");
	s->at += len;
	return true;
}

static bool
stands_for_itself(unsigned char c)
{
	return c >= ' ' && c < 0x80 && c != '"' && c != '\\';
}

static bool
scan_string(struct scanner *s)
{
	s->at++;
	for (;;) {
		const char *at = s->at;

		while (at < s->end && stands_for_itself(*at))
			at++;
		s->at = at;
		if (take(s, '"'))
			return true;
		if (peek(s) < ' ')
			return malformed(s, "a line break or other control character in a string must be escaped");
		if (!(peek(s) == '\\' ? scan_escape(s) : scan_multibyte(s)))
			return false;
	}
}

/* An array or an object, with scan_item for each of its items. */
static bool
scan_list(struct scanner *s, bool (*scan_item)(struct scanner *))
{
	int closer = peek(s) == '[' ? ']' : '}';

	if (++s->depth > s->limits->depth)
		return fail(s, -ELOOP, "arrays and objects are nested too deeply");
	s->at++;
	skip_space(s);
	while (!take(s, closer)) {
		if (!scan_item(s))
			return false;
		skip_space(s);
		if (take(s, ',')) {
			skip_space(s);
			if (peek(s) == closer)
				return malformed(s, "JSON allows no comma after the last item");
		} else if (peek(s) != closer)
			return malformed(s, closer == ']' ? "expected ',' or ']'" : "expected ',' or '}'");
	}
	s->depth--;
	return true;
}

/* A member as far as its value. */
static bool
scan_name(struct scanner *s)
{
	if (peek(s) != '"')
		return malformed(s, "expected a member's name in double quotes");
	if (!scan_string(s))
		return false;
	skip_space(s);
	if (!take(s, ':'))
		return malformed(s, "expected ':'");
	skip_space(s);
	return true;
}

static bool
scan_member(struct scanner *s)
{
	return scan_name(s) && scan_value(s);
}

static bool
scan_value(struct scanner *s)
{
	int c = peek(s);

	if (c == '"')
		return scan_string(s);
	if (c == '{')
		return scan_list(s, scan_member);
	if (c == '[')
		return scan_list(s, scan_value);
	if (c == '-' || isdigit(c))
		return scan_number(s);
	return take_text(s, "true") || take_text(s, "false") || take_text(s, "null") ||
	    malformed(s, "expected a JSON value");
}

/* A value that becomes a job. */
static bool
scan_element(struct scanner *s)
{
	struct split *split = s->split;
	const char *start = s->at;

	if (!scan_value(s))
		return false;
	if (split->count == s->limits->elements) {
		s->at = start;
		return fail(s, -E2BIG, "the batch has too many elements");
	}
	if (split->count == split->room) {
		size_t room = split->room == 0 ? 8 : 2 * split->room;
		struct iovec *grown = reallocarray(split->elements, room, sizeof(*grown));

		if (grown == NULL)
			return fail(s, -ENOMEM, "out of memory");
		split->elements = grown;
		split->room = room;
	}
	split->elements[split->count++] = (struct iovec){ (void *)start, s->at - start };
	return true;
}

/* Whether a string that has been scanned spells "payloads", in any letter case and with any escapes. */
static bool
names_payloads(const char *string)
{
	const char *at = string + 1;

	for (const char *letter = "payloads"; *letter != '\0'; letter++) {
		long c = (unsigned char)*at++;

		if (c == '\\' && *at == 'u') {
			c = strtol((char[]){ at[1], at[2], at[3], at[4], '\0' }, NULL, 16);
			at += 5;
		}
		if ((c | ('a' - 'A')) != *letter)
			return false;
	}
	return *at == '"';
}

/* A member of the outermost object. */
static bool
scan_envelope_member(struct scanner *s)
{
	const char *name = s->at;

	if (!scan_name(s))
		return false;
	if (!names_payloads(name))
		return scan_value(s);
	if (s->found_payloads) {
		s->at = name;
		return malformed(s, "a second \"payloads\" member; send only one");
	}
	s->found_payloads = true;
	return peek(s) == '[' ? scan_list(s, scan_element) : malformed(s, "\"payloads\" must be an array");
}

static bool
scan_document(struct scanner *s)
{
	const char *start;

	skip_space(s);
	start = s->at;
	if (peek(s) == END)
		return fail(s, -EINVAL, "the body is empty; send a JSON array");
	if (peek(s) != '[' && peek(s) != '{')
		return malformed(s, "expected an array, or an object with a \"payloads\" array");
	if (!scan_list(s, *start == '[' ? scan_element : scan_envelope_member))
		return false;
	skip_space(s);
	if (peek(s) != END)
		return malformed(s, "more follows the JSON; for a value on each line, send it as application/x-ndjson");
	if (*start == '[' || s->found_payloads)
		return true;
	s->at = start;
	return malformed(s, "the object has no \"payloads\" member; to submit it as one job, post it to .../jobs");
}

static bool
scan_lines(struct scanner *s)
{
	const char *end = s->end;

	for (; s->at < end; s->at += s->at < end) {
		const char *newline = memchr(s->at, '\n', end - s->at);

		s->end = newline != NULL ? newline : end;
		skip_space(s);
		if (peek(s) != END && !scan_element(s))
			return false;
		skip_space(s);
		if (peek(s) != END)
			return malformed(s, "more follows the value; put each on a line of its own");
	}
	return true;
}

static void
locate(struct split *split, const char *from, const char *to)
{
	split->line = split->column = 1;
	for (; from < to; from++) {
		if (*from == '\n') {
			split->line++;
			split->column = 1;
		} else if ((*from & 0xc0) != 0x80)
			split->column++;
	}
}

int
split_batch(
    struct split *split, const char *text, size_t len, enum split_format format, const struct split_limits *limits)
{
	struct scanner s = { .at = text, .end = text + len, .limits = limits, .split = split };
	const char *start = take_text(&s, BYTE_ORDER_MARK) ? s.at : text;

	if (take_text(&s, "\xff\xfe") || take_text(&s, "\xfe\xff")) {
		s.at = start;
		fail(&s, -EINVAL, "this is UTF-16; convert the text to UTF-8");
	} else if (format == SPLIT_LINES ? scan_lines(&s) : scan_document(&s))
		return 0;
	split->count = 0;
	split->offset = s.at - text;
	locate(split, start, s.at);
	return s.error;
}

void
split_free(struct split *split)
{
	free(split->elements);
	*split = (struct split){ 0 };
}
