/* Users' bytes on their way to a terminal or into JSON. */
#include <locale.h>
#include <string.h>

#include "client/common/escape.h"
#include "client/common/report.h"
#include "tests/fuzz/fuzz.h"

static void
check(const uint8_t *data, size_t len)
{
	const char *shown = for_good(escape(data, len));
	json_t *text = report_text(as_text(data, len)), *object = json_object();
	int rc = report_set_bytes(object, "payload", data, len);

	assert(!has_control(shown) && strlen(shown) <= 4 * len);
	/* Nor the C1 controls, which a terminal obeys too. */
	for (const char *c = shown; (c = strchr(c, '\xc2')) != NULL; c++)
		assert((unsigned char)c[1] >= 0xa0);
	assert(text != NULL && rc == 0 && json_object_size(object) == 1);
	json_decref(text);
	json_decref(object);
}

void
fuzz(const uint8_t *data, size_t len)
{
	setlocale(LC_CTYPE, len % 2 == 0 ? "C.UTF-8" : "C");
	check(data, len);
}
