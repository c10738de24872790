#define LIBBSD_NETBSD_VIS /* <bsd/vis.h> warns unless one of its two strnvis() is chosen */
#include <bsd/vis.h>
#include <stdlib.h>
#include <wchar.h>

#include "client/common/escape.h"

char *
escape(const void *bytes, size_t len)
{
	int flags = VIS_CSTYLE | VIS_OCTAL | VIS_TAB | VIS_NL;
	const char *rest = bytes;
	mbstate_t state = { 0 };
	char *text = calloc(len + 1, 4);

	if (text == NULL || len == 0)
		return text;
	/* Left to itself, strvisx() passes a stray high byte through as if it were a Latin-1 letter. */
	if (mbsnrtowcs(NULL, &rest, len, 0, &state) == (size_t)-1)
		flags |= VIS_NOLOCALE;
	strvisx(text, bytes, len, flags);
	return text;
}
