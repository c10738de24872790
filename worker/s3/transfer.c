#include <sys/epoll.h>

#include <unistd.h>

#include <weir/coro.h>

#include "worker/s3/transfer.h"

#define EVENTS_AT_ONCE 4

static int
watch_socket(CURL *easy, curl_socket_t fd, int what, void *arg, void *socket_arg)
{
	const struct transfer *transfer = arg;
	struct epoll_event event = {
		.events = (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0),
		.data.fd = fd,
	};

	(void)easy;
	(void)socket_arg;
	if (what == CURL_POLL_REMOVE) {
		epoll_ctl(transfer->epoll, EPOLL_CTL_DEL, fd, NULL);
		return 0;
	}
	if (epoll_ctl(transfer->epoll, EPOLL_CTL_ADD, fd, &event) == 0)
		return 0;
	return epoll_ctl(transfer->epoll, EPOLL_CTL_MOD, fd, &event);
}

int
transfer_open(struct transfer *transfer)
{
	*transfer = (struct transfer){ .easy = curl_easy_init(), .multi = curl_multi_init() };
	if ((transfer->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0)
		return -errno;
	if (transfer->easy == NULL || transfer->multi == NULL)
		return -ENOMEM;
	curl_easy_setopt(transfer->easy, CURLOPT_NOSIGNAL, 1L);
	curl_multi_setopt(transfer->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(transfer->multi, CURLMOPT_SOCKETDATA, transfer);
	return 0;
}

void
transfer_close(struct transfer *transfer)
{
	curl_easy_cleanup(transfer->easy);
	curl_multi_cleanup(transfer->multi);
	if (transfer->epoll >= 0)
		close(transfer->epoll);
}

/* Parks until libcurl has something to do, and lets it. */
static CURLcode
advance(struct transfer *transfer, int *running)
{
	struct epoll_event events[EVENTS_AT_ONCE];
	CURLMcode code = CURLM_OK;
	long msec = -1;
	int ready = 0;

	curl_multi_timeout(transfer->multi, &msec);
	if (msec != 0)
		ready = weir_fd_wait(transfer->epoll, POLLIN, msec < 0 ? WEIR_NEVER : weir_now() + msec * WEIR_MSEC);
	if (weir_context_error(weir_context_current()) != 0)
		return CURLE_ABORTED_BY_CALLBACK;
	if (ready < 0 && ready != -ETIMEDOUT)
		return CURLE_UNRECOVERABLE_POLL;
	if (ready <= 0 || (ready = epoll_wait(transfer->epoll, events, EVENTS_AT_ONCE, 0)) <= 0)
		code = curl_multi_socket_action(transfer->multi, CURL_SOCKET_TIMEOUT, 0, running);
	for (int i = 0; i < ready && code == CURLM_OK; i++)
		code = curl_multi_socket_action(transfer->multi, events[i].data.fd, 0, running);
	return code == CURLM_OK ? CURLE_OK : CURLE_UNRECOVERABLE_POLL;
}

CURLcode
transfer_perform(struct transfer *transfer)
{
	CURLcode code = CURLE_OK;
	int running = 1, left;

	if (curl_multi_add_handle(transfer->multi, transfer->easy) != CURLM_OK)
		return CURLE_OUT_OF_MEMORY;
	while (running > 0 && code == CURLE_OK)
		code = advance(transfer, &running);
	if (code == CURLE_OK)
		code = curl_multi_info_read(transfer->multi, &left)->data.result;
	curl_multi_remove_handle(transfer->multi, transfer->easy);
	return code;
}
