#include <sys/param.h>

#include <errno.h>
#include <sha2.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weir/base.h>

#include "worker/s3/client.h"
#include "worker/s3/transfer.h"

#define CONNECT_SECONDS 10L
#define STALL_SECONDS 30L /* with no byte moving, after which the attempt fails */
#define RETRY_AFTER_MAX 300

struct s3_client {
	const struct target *target;
	const char *content_type;
	struct transfer transfer;
	char curl_error[CURL_ERROR_SIZE];
	char response[2048]; /* the start of its body, with a NUL after it */
	size_t response_len;
};

/* S3's error codes that come with a status of 4xx, and yet may pass. */
static const char *const passing_codes[] = { "BadDigest", "ConditionalRequestConflict", "ExpiredToken",
	"IncompleteBody", "OperationAborted", "RequestLimitExceeded", "RequestTimeTooSkewed", "RequestTimeout",
	"SlowDown", "Throttling", "ThrottlingException", "TokenRefreshRequired", "XAmzContentSHA256Mismatch", NULL };

static size_t
keep_response(char *bytes, size_t size, size_t count, void *arg)
{
	struct s3_client *client = arg;
	size_t len = MIN(size * count, sizeof(client->response) - 1 - client->response_len);

	memcpy(client->response + client->response_len, bytes, len);
	client->response_len += len;
	return size * count;
}

static bool
configure(struct s3_client *client)
{
	const struct target *target = client->target;
	CURL *easy = client->transfer.easy;
	char signing[128];

	snprintf(signing, sizeof(signing), "aws:amz:%s:s3", target->region);
	curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, client->curl_error);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, keep_response);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, client);
	/* These copy their strings, so they can fail. */
	return curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, "PUT") == CURLE_OK &&
	    curl_easy_setopt(easy, CURLOPT_USERAGENT, "weir-s3/" PACKAGE_VERSION) == CURLE_OK &&
	    curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, signing) == CURLE_OK &&
	    curl_easy_setopt(easy, CURLOPT_USERNAME, target->access_key) == CURLE_OK &&
	    curl_easy_setopt(easy, CURLOPT_PASSWORD, target->secret_key) == CURLE_OK &&
	    (target->ca_bundle == NULL || curl_easy_setopt(easy, CURLOPT_CAINFO, target->ca_bundle) == CURLE_OK);
}

int
s3_open(struct s3_client **clientp, const struct target *target, const char *content_type)
{
	struct s3_client *client = calloc(1, sizeof(*client));
	int error;

	if (client == NULL)
		return -ENOMEM;
	client->target = target;
	client->content_type = content_type;
	if ((error = transfer_open(&client->transfer)) < 0 || !configure(client)) {
		s3_close(client);
		return error < 0 ? error : -ENOMEM;
	}
	*clientp = client;
	return 0;
}

void
s3_close(struct s3_client *client)
{
	if (client != NULL)
		transfer_close(&client->transfer);
	free(client);
}

static bool
add_header(struct curl_slist **headers, const char *name, const char *value)
{
	struct curl_slist *longer;
	char *line;

	if (asprintf(&line, "%s: %s", name, value) < 0)
		return false;
	if ((longer = curl_slist_append(*headers, line)) != NULL)
		*headers = longer;
	free(line);
	return longer != NULL;
}

static CURLcode
send_object(struct s3_client *client, const char *url, const void *bytes, size_t len)
{
	const char *token = client->target->session_token;
	CURL *easy = client->transfer.easy;
	char digest[SHA256_DIGEST_STRING_LENGTH];
	struct curl_slist *headers = NULL;
	CURLcode code = CURLE_OUT_OF_MEMORY;

	/* S3 requires the digest, and checks the body against it. libcurl signs this header, but 7.88 never adds it. */
	if (add_header(&headers, "x-amz-content-sha256", SHA256Data(bytes, len, digest)) &&
	    add_header(&headers, "Content-Type", client->content_type) &&
	    (token == NULL || add_header(&headers, "x-amz-security-token", token)) &&
	    (code = curl_easy_setopt(easy, CURLOPT_URL, url)) == CURLE_OK) {
		curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
		curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)len);
		curl_easy_setopt(easy, CURLOPT_POSTFIELDS, len > 0 ? bytes : "");
		code = transfer_perform(&client->transfer);
	}
	curl_slist_free_all(headers);
	return code;
}

/* The text that follows an opening tag of S3's error document, or "". */
static void
element(char *text, size_t size, const char *document, const char *tag)
{
	const char *start = strstr(document, tag);

	start = start != NULL ? start + strlen(tag) : "";
	snprintf(text, size, "%.*s", (int)strcspn(start, "<"), start);
}

static bool
may_pass(long status, const char *code)
{
	for (const char *const *passing = passing_codes; *passing != NULL; passing++)
		if (strcmp(code, *passing) == 0)
			return true;
	return status >= 500 || status == 307 || status == 408 || status == 429;
}

static const char *
remedy(long status, const char *code)
{
	if (status == 301 || strcmp(code, "AuthorizationHeaderMalformed") == 0)
		return "; set AWS_REGION to the bucket's region";
	if (strcmp(code, "NoSuchBucket") == 0)
		return "; create the bucket";
	if (status == 403 && !may_pass(status, code))
		return "; check the credentials, and that they may write to the bucket";
	return "";
}

static void
judge_response(struct s3_client *client, struct s3_outcome *outcome)
{
	char code[64], message[256];
	curl_off_t seconds = 0;
	long status = 0;

	curl_easy_getinfo(client->transfer.easy, CURLINFO_RESPONSE_CODE, &status);
	if (status >= 200 && status < 300) {
		outcome->verdict = S3_STORED;
		return;
	}
	client->response[client->response_len] = '\0';
	element(code, sizeof(code), client->response, "<Code>");
	element(message, sizeof(message), client->response, "<Message>");
	curl_easy_getinfo(client->transfer.easy, CURLINFO_RETRY_AFTER, &seconds);
	outcome->verdict = may_pass(status, code) ? S3_TRY_AGAIN : S3_HOPELESS;
	outcome->retry_after = MAX(0, MIN(seconds, RETRY_AFTER_MAX)) * WEIR_SEC;
	snprintf(outcome->message, sizeof(outcome->message), "S3 answered %ld%s%s%s%s%s", status, code[0] ? " " : "",
	    code, message[0] ? ": " : "", message, remedy(status, code));
}

static void
judge_silence(struct s3_client *client, CURLcode code, struct s3_outcome *outcome)
{
	long sent = 0;

	curl_easy_getinfo(client->transfer.easy, CURLINFO_REQUEST_SIZE, &sent);
	if (code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY ||
	    code == CURLE_COULDNT_CONNECT || (code == CURLE_OPERATION_TIMEDOUT && sent == 0))
		outcome->verdict = S3_UNREACHABLE;
	else
		outcome->verdict = S3_TRY_AGAIN;
	snprintf(outcome->message, sizeof(outcome->message), "no answer from S3: %s",
	    client->curl_error[0] != '\0' ? client->curl_error : curl_easy_strerror(code));
}

void
s3_put(struct s3_client *client, const char *name, const void *bytes, size_t len, struct s3_outcome *outcome)
{
	CURLcode code = CURLE_OUT_OF_MEMORY;
	char *url;

	*outcome = (struct s3_outcome){ 0 };
	client->response_len = 0;
	client->curl_error[0] = '\0';
	if (asprintf(&url, "%s%s", client->target->url, name) >= 0) {
		code = send_object(client, url, bytes, len);
		free(url);
	}
	if (code == CURLE_OK)
		judge_response(client, outcome);
	else
		judge_silence(client, code, outcome);
}
