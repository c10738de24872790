#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include <bsd/string.h>
#include <ini.h>

#include "lib/util/ini.h"

#define BLANKS " \t\r\n\f\v"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

enum { HEADING_MAX = 49 }; /* inih cuts a longer one */

struct reader {
	FILE *stream;
	ini_entry_fn *fn;
	void *arg;
	struct ini_entry entry;
	bool at_heading; /* the last line of the file that inih was given is one */
	bool announcing; /* inih has been given a dummy setting, since it reports no heading by itself */
	int rc;
};

int
ini_refuse(const struct ini_entry *entry, const char *format, ...)
{
	int len = snprintf(entry->error, INI_ERROR_MAX, "%.200s:%d: ", entry->file, entry->line);
	va_list args;

	va_start(args, format);
	vsnprintf(entry->error + len, INI_ERROR_MAX - len, format, args);
	va_end(args);
	for (char *p = entry->error; *p != '\0'; p++)
		if (iscntrl((unsigned char)*p))
			*p = '?';
	return -EINVAL;
}

static int
check_line(struct reader *reader, const char *line, size_t len)
{
	const char *end, *rest;

	if (strlen(line) != len)
		return ini_refuse(&reader->entry, "this line holds a NUL byte; save the file as UTF-8, not UTF-16");
	if (len > INI_LINE_MAX)
		return ini_refuse(&reader->entry, "a line may be at most %d bytes long", INI_LINE_MAX);
	if ((end = strchr(line, '\r')) != NULL && end[strspn(end, BLANKS)] != '\0')
		return ini_refuse(&reader->entry, "a bare CR ends this line; save the file with LF or CRLF line ends");
	if (reader->entry.line == 1 && strncmp(line, BYTE_ORDER_MARK, 3) == 0)
		line += 3;
	line += strspn(line, BLANKS);
	if (*line != '[' || (end = strchr(line, ']')) == NULL)
		return 0;
	if (end - line - 1 > HEADING_MAX)
		return ini_refuse(&reader->entry, "a heading may be at most %d bytes long", HEADING_MAX);
	rest = end + 1 + strspn(end + 1, BLANKS);
	if (*rest != '\0' && *rest != ';' && *rest != '#')
		return ini_refuse(&reader->entry, "text follows the heading; give each setting a line of its own");
	reader->at_heading = true;
	return 0;
}

static char *
next_line(char *line, int size, void *arg)
{
	struct reader *reader = arg;
	int len = 0, c = 0;

	if ((reader->announcing = reader->at_heading)) {
		reader->at_heading = false;
		strlcpy(line, "heading =", size);
		return line;
	}
	while (len < size - 1 && c != '\n' && (c = getc(reader->stream)) != EOF)
		line[len++] = (char)c;
	line[len] = '\0';
	if (ferror(reader->stream)) {
		reader->rc = -errno;
		snprintf(reader->entry.error, INI_ERROR_MAX, "cannot read %s: %m", reader->entry.file);
		return NULL;
	}
	if (len == 0)
		return NULL;
	reader->entry.line++;
	return (reader->rc = check_line(reader, line, len)) == 0 ? line : NULL;
}

static char *
lower(char *text)
{
	for (char *p = text; *p != '\0'; p++)
		*p = (char)tolower((unsigned char)*p);
	return text;
}

static int
on_setting(void *arg, const char *section, const char *key, const char *value)
{
	struct reader *reader = arg;
	struct ini_entry entry = reader->entry;
	char heading[HEADING_MAX + 1], folded[INI_LINE_MAX + 1], *name;
	size_t len;

	strlcpy(heading, section + strspn(section, BLANKS), sizeof(heading));
	for (len = strlen(heading); len > 0 && isspace((unsigned char)heading[len - 1]); len--)
		heading[len - 1] = '\0';
	name = heading + strcspn(heading, BLANKS);
	if (*name != '\0')
		*name++ = '\0';
	strlcpy(folded, key, sizeof(folded));
	entry.type = lower(heading);
	entry.name = name + strspn(name, BLANKS);
	entry.key = reader->announcing ? NULL : lower(folded);
	entry.value = value;
	if (strstr(section, NO_BREAK_SPACE) != NULL || strstr(key, NO_BREAK_SPACE) != NULL ||
	    strstr(value, NO_BREAK_SPACE) != NULL)
		reader->rc = ini_refuse(&entry, "this line holds a no-break space; type a plain one in its place");
	else if (entry.key != NULL && *entry.type == '\0')
		reader->rc = ini_refuse(&entry, "\"%s\" needs a [heading] above it", key);
	else
		reader->rc = reader->fn(&entry, reader->arg);
	return reader->rc == 0;
}

int
ini_read_stream(FILE *stream, const char *file, ini_entry_fn *fn, void *arg, char error[INI_ERROR_MAX])
{
	static char comment_prefixes[] = ";#";
	struct reader reader = { .stream = stream, .fn = fn, .arg = arg, .entry = { .file = file, .error = error } };

	ini_allow_multiline = false;
	ini_allow_bom = true;
	ini_inline_comment_prefixes = comment_prefixes;
	ini_use_stack = true;
	ini_max_line = INI_LINE_MAX + 2;
	ini_stop_on_first_error = true;
	if (ini_parse_stream(next_line, &reader, on_setting, &reader) != 0 && reader.rc == 0)
		return ini_refuse(&reader.entry, "expected \"[heading]\" or \"key = value\"");
	return reader.rc;
}

int
ini_read(const char *path, ini_entry_fn *fn, void *arg, char error[INI_ERROR_MAX])
{
	FILE *stream = fopen(path, "re");
	int rc;

	if (stream == NULL) {
		rc = -errno;
		snprintf(error, INI_ERROR_MAX, "cannot read %s: %m", path);
		return rc;
	}
	rc = ini_read_stream(stream, path, fn, arg, error);
	fclose(stream);
	return rc;
}
