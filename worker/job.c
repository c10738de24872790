/* job.c - a job, as its handler sees it. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weir/client.h>

#include "lib/shm/clock.h"
#include "worker/worker.h"

/* Replies leave as fast as their readers take them, so a full room is mostly a matter of a moment. */
#define REPLY_PATIENCE (5 * WEIR_SEC)

static struct segment *
segment_of(const struct weir_job *job)
{
	return peek(&job->link)->seg;
}

static const struct slot *
slot_of(const struct weir_job *job)
{
	return &segment_of(job)->slots[job->claim.grip.index];
}

static const struct queue *
queue_of(const struct weir_job *job)
{
	return &segment_of(job)->queues[job->claim.queue];
}

static RARE void
leave_error(struct weir_job *job, int status)
{
	char text[ERROR_MAX];
	bool late = job->claim.deadline != WEIR_NEVER && clock_now() >= job->claim.deadline;
	int len;

	if (late && job->error != NULL && strstr(job->error, "timed out") == NULL)
		len = snprintf(text, sizeof(text), "timed out: %s", job->error);
	else if (job->error != NULL || late)
		len = snprintf(text, sizeof(text), "%s", job->error != NULL ? job->error : "timed out");
	else if (status == WEIR_JOB_FATAL)
		len = snprintf(text, sizeof(text), "the handler returned WEIR_JOB_FATAL");
	else
		len = snprintf(text, sizeof(text), "the handler returned %d", status);
	claim_error(segment_of(job), &job->claim, text, MIN((size_t)len, sizeof(text) - 1));
}

int
job_end(struct weir_job *job, int status)
{
	enum reason reason = REASON_DONE;
	int rc;

	if (unlikely(status == WEIR_JOB_RETURN)) {
		reason = REASON_SEIZED;
	} else if (unlikely(status != 0)) {
		reason = status == WEIR_JOB_FATAL ? REASON_FATAL : REASON_FAILED;
		if (claim_check(segment_of(job), job->ticket) != -ESHUTDOWN)
			leave_error(job, status);
	}
	/* Before the slot moves on, or the watcher could take that for a stop's seizing it. */
	poke(&job->ticket, 0);
	poke(&job->id, 0);
	rc = claim_finish(segment_of(job), &job->claim, reason, job->retry_after);
	dispatch_end(job);
	job->retry_after = 0;
	if (unlikely(job->error != NULL || job->key != NULL)) {
		free(job->error);
		free(job->key);
		job->error = job->key = NULL;
	}
	return rc;
}

const void *
weir_job_payload(const struct weir_job *job, size_t *len)
{
	if (len != NULL)
		*len = job->claim.len;
	return job->claim.payload;
}

uint64_t
weir_job_id(const struct weir_job *job)
{
	return job->claim.id;
}

const char *
weir_job_identity(const struct weir_job *job)
{
	return segment_of(job)->identity;
}

const char *
weir_job_queue(const struct weir_job *job)
{
	return job->service->name;
}

const char *
weir_job_key(struct weir_job *job)
{
	struct weir_worker *worker = job->worker;
	struct weir_job_info *info;
	int rc = 0;

	if (!(slot_of(job)->flags & SLOT_KEYED))
		return "";
	if (job->key != NULL)
		return job->key;
	pthread_mutex_lock(&worker->lock);
	if (worker->client == NULL)
		rc = weir_open(&worker->client, worker->address.name);
	pthread_mutex_unlock(&worker->lock);
	if (rc == 0 && weir_show(worker->client, job->claim.id, &info) == 0) {
		job->key = strdup(info->key);
		weir_job_info_close(info);
	}
	return job->key;
}

int
weir_job_priority(const struct weir_job *job)
{
	return priority_of(job->claim.rank);
}

int
weir_job_imported(const struct weir_job *job)
{
	return (slot_of(job)->flags & SLOT_IMPORTED) != 0;
}

uint32_t
weir_job_attempt(const struct weir_job *job)
{
	return slot_of(job)->attempts + 1;
}

uint32_t
weir_job_max_attempts(const struct weir_job *job)
{
	uint32_t own = slot_of(job)->max_attempts, queues = peek(&queue_of(job)->attempts);

	if (own != 0)
		return own;
	if (queues != 0 && queues != DEFAULT_ATTEMPTS)
		return queues;
	/* Nobody chose a number, so a relay leaves that to whoever gets the job. */
	return job->worker->relays && weir_job_attempt(job) == 1 ? 0 : DEFAULT_ATTEMPTS;
}

int64_t
weir_job_timeout(const struct weir_job *job)
{
	return claim_timeout(segment_of(job), &job->claim);
}

int64_t
weir_job_kill_after(const struct weir_job *job)
{
	int64_t kill_after = peek(&queue_of(job)->kill_after);

	return kill_after != 0 ? kill_after : DEFAULT_KILL_AFTER;
}

int
weir_job_cancelled(const struct weir_job *job)
{
	int rc = claim_check(segment_of(job), job->ticket);

	return rc == 0 && job->claim.deadline != WEIR_NEVER && clock_now() >= job->claim.deadline ? -ETIMEDOUT : rc;
}

struct weir_context *
weir_job_context(struct weir_job *job)
{
	job->lent = true;
	return job->current;
}

int
weir_job_wants_reply(const struct weir_job *job)
{
	return (atomic_load(&slot_of(job)->state) & (CALLED | WATCHED)) != 0;
}

int
weir_job_reply(struct weir_job *job, const void *reply, size_t len)
{
	int64_t deadline = 0;
	int rc;

	if (unlikely(claim_check(segment_of(job), job->ticket) == -ESHUTDOWN))
		return -ESHUTDOWN;
	while (unlikely((rc = claim_reply(segment_of(job), &job->claim, reply, len)) == -EBUSY)) {
		int64_t now = clock_now();

		if (!weir_job_wants_reply(job))
			return 0;
		if (deadline == 0)
			deadline = now + REPLY_PATIENCE;
		if (now >= deadline || (rc = pause_until(now + WEIR_MSEC, "room for a reply")) != 0)
			break;
	}
	return rc;
}

void
weir_job_error(struct weir_job *job, const char *format, ...)
{
	va_list args;
	char *error;

	va_start(args, format);
	if (vasprintf(&error, format, args) != -1) {
		free(job->error);
		job->error = error;
	}
	va_end(args);
}

void
weir_job_retry_after(struct weir_job *job, int64_t delay)
{
	job->retry_after = delay > 0 ? delay : WEIR_NOWAIT;
}
