/* claim.h - a worker's steps: claim a job, start it, finish it. And its caller's: collect the answer. None waits. */
#ifndef WEIR_SHM_CLAIM_H
#define WEIR_SHM_CLAIM_H

#include "lib/shm/queue.h"
#include "lib/shm/ring.h"

/* A job that this process is running. */
struct claim {
	struct grip grip;
	uint64_t id;
	const void *payload;
	size_t len;
	int64_t started_at; /* if it is sampled or timed */
	int64_t deadline;   /* WEIR_NEVER for none */
	uint32_t queue, token;
	uint8_t rank, weight;
	bool has_reply; /* the slot's is this attempt's */
};

/* What to do about jobs that are to run alone. */
enum suspects { SUSPECTS_REPORT, SUSPECTS_PASS, SUSPECTS_TAKE };
enum prospect { NOTHING, A_JOB, A_SUSPECT, STALE_QUEUE };

/* A_JOB if it has claimed one. If a rate is all that is in the way, *retry_at is lowered. */
enum prospect claim_next(struct segment *, const struct queue_ref *, enum suspects, struct claim *, int64_t *retry_at);
/* What claim_next() would probably give. */
enum prospect claim_look(const struct segment *, const struct queue_ref *, enum suspects, int64_t *retry_at);

/* From here on its timeout runs, and it is a suspect if the process dies. */
void claim_start(struct segment *, struct claim *);
int64_t claim_timeout(const struct segment *, const struct claim *);
int claim_reply(struct segment *, struct claim *, const void *, size_t len);
void claim_error(struct segment *, struct claim *, const char *text, size_t len);

/* 0, -ECANCELED, or -ESHUTDOWN if a stop has taken it. */
int claim_check(const struct segment *, uint64_t ticket);

/* REASON_SEIZED gives it back. Returns what claim_check() would have at that instant. */
int claim_finish(struct segment *, struct claim *, enum reason, int64_t retry_after);

/* For whoever owns the slot: passes it to brokerd, and puts it back at the front. False if *state was out of date. */
bool hand_over(struct segment *, uint32_t index, uint64_t *state, enum reason, uint64_t flags);
bool put_back(struct segment *, uint32_t index, uint64_t *state, uint64_t flags);
/* Ends the job: answers its caller, or else frees the permit. */
bool conclude(struct segment *, uint32_t index, uint64_t *state, enum weir_state outcome);

enum answer { ANSWER_PENDING, ANSWER_READY, ANSWER_GONE };
enum answer answer_look(const struct segment *, uint64_t ticket);
/* Leaves the job to run without a caller. False if the answer is ready after all. */
bool answer_abandon(struct segment *, uint64_t ticket);
void answer_release(struct segment *, uint64_t ticket);

#endif
