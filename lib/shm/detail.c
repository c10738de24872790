#include <stdarg.h>
#include <stdio.h>

#include "lib/shm/detail.h"

static _Thread_local char detail[512];

int
fail_with(int error, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(detail, sizeof(detail), format, args);
	va_end(args);
	return error;
}

const char *
error_detail(void)
{
	return detail;
}

void
clear_detail(void)
{
	detail[0] = '\0';
}
