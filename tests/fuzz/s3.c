/* weir-s3's target. The input's lines are the address, the endpoint and the region. Nothing is contacted. */
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "worker/s3/target.h"

enum { ADDRESS, ENDPOINT, REGION, FIELDS };

static bool
ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* The prefix must stay in the path, and the host must be Amazon's unless the user named another. */
static void
check_url(const struct target *target, bool has_endpoint)
{
	const char *prefix = strchr(target->address + strlen("s3://"), '/');
	char *host = NULL, *path = NULL, *decoded;
	CURLU *url = curl_url();
	CURLUcode rc = curl_url_set(url, CURLUPART_URL, target->url, CURLU_PATH_AS_IS);

	assert(rc == CURLUE_OK && strpbrk(target->url, "?#@") == NULL && !has_control(target->url));
	curl_url_get(url, CURLUPART_HOST, &host, 0);
	curl_url_get(url, CURLUPART_PATH, &path, 0);
	decoded = curl_easy_unescape(NULL, has_endpoint ? strchr(strstr(target->url, "//") + 2, '/') : path, 0, NULL);
	assert(has_endpoint || ends_with(host, ".amazonaws.com") || ends_with(host, ".amazonaws.com.cn"));
	assert(memmem(decoded, strlen(decoded), prefix, strlen(prefix)) != NULL || strstr(target->url, "%00") != NULL);
	curl_free(decoded);
	curl_free(path);
	curl_free(host);
	curl_url_cleanup(url);
}

void
fuzz(const uint8_t *data, size_t len)
{
	static struct target target;
	char *fields[FIELDS], *variables[] = { "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=key", NULL, NULL, NULL };
	char **environment = environ;

	as_fields(data, len, '\n', fields, FIELDS);
	if (asprintf(&variables[2], "AWS_ENDPOINT_URL=%s", fields[ENDPOINT]) == -1 ||
	    asprintf(&variables[3], "AWS_REGION=%s", fields[REGION]) == -1)
		abort();
	for_good(variables[2]);
	for_good(variables[3]);
	target = (struct target){ 0 };
	environ = variables;
	if (setjmp(on_refusal) == 0) {
		target_load(&target, fields[ADDRESS]);
		check_url(&target, fields[ENDPOINT][strspn(fields[ENDPOINT], " \t\r\f\v")] != '\0');
	}
	environ = environment;
	target_free(&target);
}
