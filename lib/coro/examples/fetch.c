/*
 * fetch.c - fetches every URL given, all at once, with libcurl's plain blocking call.
 *
 * libcurl knows nothing of coroutines. When it blocks, the runtime hands its P to the next one.
 *
 *	cc fetch.c $(pkg-config --cflags --libs weir-coro libcurl)
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include <curl/curl.h>
#include <weir/coro.h>

struct outcome {
	const char *url;
	CURLcode code;
	long status;
	size_t bytes;
};

static struct weir_chan *outcomes;

static void
check(int rc)
{
	if (rc < 0)
		errx(1, "%s", strerror(-rc));
}

static size_t
count_bytes(char *data, size_t size, size_t n, void *outcome)
{
	(void)data;
	((struct outcome *)outcome)->bytes += size * n;
	return size * n;
}

static void
fetch(void *url)
{
	struct outcome outcome = { .url = url, .code = CURLE_OUT_OF_MEMORY };
	CURL *curl = curl_easy_init();

	if (curl != NULL) {
		curl_easy_setopt(curl, CURLOPT_URL, outcome.url);
		curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L); /* as in any program with threads */
		curl_easy_setopt(curl, CURLOPT_TIMEOUT, 60L);
		curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, count_bytes);
		curl_easy_setopt(curl, CURLOPT_WRITEDATA, &outcome);
		outcome.code = curl_easy_perform(curl);
		curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &outcome.status);
		curl_easy_cleanup(curl);
	}
	check(weir_chan_send(outcomes, &outcome, WEIR_NEVER));
}

static int
fetch_all(void *urls)
{
	int started = 0, status = 0;

	check(weir_chan_open(&outcomes, sizeof(struct outcome), 0));
	for (char **url = urls; *url != NULL; url++, started++)
		check(weir_go(fetch, *url, NULL));
	while (started-- > 0) {
		struct outcome outcome;

		check(weir_chan_recv(outcomes, &outcome, WEIR_NEVER));
		if (outcome.code == CURLE_OK) {
			printf("%ld %zu %s\n", outcome.status, outcome.bytes, outcome.url);
		} else {
			warnx("%s: %s", outcome.url, curl_easy_strerror(outcome.code));
			status = 1;
		}
	}
	weir_chan_close(outcomes);
	return status;
}

int
main(int argc, char **argv)
{
	if (argc < 2)
		errx(64, "usage: fetch URL...");
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		errx(1, "cannot start libcurl");
	weir_main(fetch_all, argv + 1, NULL);
}
