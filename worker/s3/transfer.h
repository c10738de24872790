/* transfer.h - curl_easy_perform() for coroutines: while it waits it holds no thread, and a context can cancel it. */
#ifndef WEIR_S3_TRANSFER_H
#define WEIR_S3_TRANSFER_H

#include <curl/curl.h>

/* It keeps its connection open from one transfer to the next. One coroutine at a time may use it. */
struct transfer {
	CURL *easy; /* for the caller to set up */
	CURLM *multi;
	int epoll; /* libcurl's sockets, of which there are several while it connects */
};

/* 0 or a negative errno value. Either way it needs transfer_close(). */
int transfer_open(struct transfer *);
void transfer_close(struct transfer *);

/* CURLE_ABORTED_BY_CALLBACK means that the coroutine's context ended. */
CURLcode transfer_perform(struct transfer *);

#endif
