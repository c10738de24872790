#include <sys/param.h>

#include "client/nats/quota.h"

/* The last quarter holds the shares of 16 exporters, and under the default max_jobs those of 122. */
enum { SHARES = 64, SHARE_JOBS_MAX = 2048 };

static int64_t
share_of(int64_t limit, uint64_t used, int64_t most)
{
	if (limit <= 0)
		return most;
	return MIN(MIN(limit - limit / 4 - (int64_t)used, MAX(limit / SHARES, 1)), most);
}

bool
quota_renew(struct quota *quota, struct stream *stream)
{
	const jsStreamConfig *config;
	jsStreamInfo *info;

	if (stream->replicas == 1 && !stream->bounds_bytes) {
		*quota = (struct quota){ INT64_MAX, INT64_MAX };
		return true;
	}
	if (js_GetStreamInfo(&info, stream->server->jetstream, stream->route->stream, NULL, NULL) != NATS_OK)
		return false;
	config = info->Config;
	quota->jobs = share_of(config->Replicas > 1 ? config->MaxMsgs : 0, info->State.Msgs, SHARE_JOBS_MAX);
	quota->bytes = share_of(config->MaxBytes, info->State.Bytes, INT64_MAX);
	jsStreamInfo_Destroy(info);
	return true;
}

void
quota_spend(struct quota *quota, size_t message_size)
{
	quota->jobs--;
	quota->bytes -= (int64_t)message_size + RECORD_FRAMING;
}

bool
quota_is_spent(const struct quota *quota)
{
	return quota->jobs <= 0 || quota->bytes <= 0;
}
