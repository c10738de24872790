#include <sys/param.h>

#define LIBBSD_NETBSD_VIS /* <bsd/vis.h> warns unless one of its two strnvis() is chosen */
#include <bsd/vis.h>
#include <stdbool.h>
#include <stdlib.h>
#include <wchar.h>

#include "client/common/escape.h"

static bool
is_text(const char *bytes, size_t len)
{
	mbstate_t state = { 0 };

	for (size_t at = 0, n; at < len; at += MAX(n, 1))
		if ((n = mbrlen(bytes + at, len - at, &state)) > len - at)
			return false;
	return true;
}

char *
escape(const void *bytes, size_t len)
{
	int flags = VIS_CSTYLE | VIS_OCTAL | VIS_TAB | VIS_NL;
	char *text = calloc(len + 1, 4);

	if (text == NULL || len == 0)
		return text;
	/* Left to itself, strvisx() passes a stray high byte through as if it were a Latin-1 letter. */
	if (!is_text(bytes, len))
		flags |= VIS_NOLOCALE;
	strvisx(text, bytes, len, flags);
	return text;
}
