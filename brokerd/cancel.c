#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "brokerd/cancel.h"
#include "brokerd/enforce.h"
#include "brokerd/era.h"
#include "brokerd/fate.h"
#include "brokerd/outcome.h"
#include "brokerd/pack.h"
#include "brokerd/seats.h"
#include "brokerd/timebase.h"
#include "brokerd/waits.h"

enum { PIECE = 500 };

/* A call's work: the jobs that it meant when it came. Each is looked at again when its turn comes. */
struct chore {
	bool (*act)(uint64_t id);
	size_t next, n;
	int64_t count;
	uint64_t ids[];
};

static struct calls chores;

static enum durability
durability_of(const char *queue)
{
	return config_queue(brokerd.config, queue)->settings.durable ? SYNCED : UNSYNCED;
}

/* The flag in the slot makes it final while the segment lasts; the row does so beyond that. */
static void
finish_cancel(struct call *call, const struct job_view *was)
{
	enum durability durability = durability_of(ledger_at(was->queue)->name);
	struct job_view job;
	int rc = 0;

	if (seat_find(was->id, &job) && job.phase == RUNNING && !(was->state & CANCEL))
		enforce_cancel_later(&job);
	else if (seat_find(was->id, &job) && job.phase == HELD)
		seat_set_alarm(job.index, 0);
	outcomes_catch_up();
	if (seat_find(was->id, &job) && (job.flags & SLOT_HAS_ROW)) {
		db_begin(durability);
		pack_open(&job);
		store_mark_cancelling(job.id);
		db_force_sync();
		rc = db_end();
		STEP("cancel.noted");
	}
	if (rc != 0 && durability == SYNCED)
		call_refuse(call, rc, "it is cancelled, but a loss of power would undo that, because %s", db_fault());
	else
		call_done(call, 0);
}

static void
cancel_stored(struct call *call, uint64_t id)
{
	enum durability durability = UNSYNCED;
	bool found, issued;
	struct row row;
	int rc;

	db_begin(UNSYNCED);
	if ((found = store_find_stored(id, WITHOUT_PAYLOAD, &row)))
		durability = durability_of(row.queue);
	issued = found || era_history(id) == ID_ISSUED;
	if ((rc = db_end()) == 0 && found && (!row_has_ended(&row) || row.state == ROW_CANCELLED)) {
		db_begin(durability);
		if (store_find_stored(id, WITHOUT_PAYLOAD, &row) && !row_has_ended(&row))
			fate_end_waiting(&row, ROW_CANCELLED, CANCELLED_BY_REQUEST);
		else
			db_force_sync();
		rc = fate_commit();
		STEP("cancel.committed");
		row.state = ROW_CANCELLED;
	}
	if (rc != 0)
		call_refuse(call, rc, "%s", db_fault());
	else if (!issued)
		refuse_unknown_job(call, id);
	else if (found && row.state == ROW_CANCELLED)
		call_done(call, 0);
	else
		call_refuse(call, -EALREADY, "job %" PRIu64 " is already %s", id,
		    found && row.state == ROW_DEAD ? "dead" : "done");
}

void
serve_cancel(struct call *call)
{
	uint64_t id = call->request.head.id;
	struct job_view job;

	/* An outcome that has already been reported comes first. */
	outcomes_catch_up();
	if (seat_find(id, &job) && broker_cancel(brokerd.segment, job.ticket))
		finish_cancel(call, &job);
	else
		cancel_stored(call, id);
}

static void
begin_chore(struct call *call, struct numbers *ids, bool (*act)(uint64_t))
{
	struct chore *chore;
	int rc;

	if ((rc = db_end()) != 0) {
		call_refuse(call, rc, "%s", db_fault());
	} else {
		call->work = chore = must(malloc(sizeof(*chore) + ids->n * sizeof(uint64_t)));
		*chore = (struct chore){ .act = act, .n = ids->n };
		if (ids->n != 0)
			memcpy(chore->ids, ids->at, ids->n * sizeof(uint64_t));
		call_park(call, &chores);
	}
	numbers_free(ids);
}

static bool
purge_slot(const struct job_view *job)
{
	bool idle = job->phase == HELD && (job->reason == REASON_RETRYING || job->reason == REASON_SEIZED);

	if (!(idle ? broker_cancel(brokerd.segment, job->ticket) : broker_cancel_queued(brokerd.segment, job->ticket)))
		return false;
	seat_set_alarm(job->index, 0);
	return true;
}

static bool
purge_job(uint64_t id)
{
	struct job_view job;
	struct row row;

	if (seat_find(id, &job))
		return purge_slot(&job);
	if (!store_find_stored(id, WITHOUT_PAYLOAD, &row))
		return false;
	if (row_has_ended(&row))
		return row.state == ROW_CANCELLED; /* as the dependent of one before it */
	fate_end_waiting(&row, ROW_CANCELLED, CANCELLED_BY_REQUEST);
	return true;
}

void
serve_purge(struct call *call)
{
	const struct ledger *ledger = ledger_find_for(call);
	struct numbers ids = { 0 };
	struct job_view job;

	if (ledger == NULL)
		return;
	outcomes_catch_up();
	/* Those in the store first, or they would take the permits of the others, and might start. */
	db_begin(UNSYNCED);
	store_ids(ledger->name, ROW_BLOCKED, &ids);
	store_ids(ledger->name, ROW_WAITING, &ids);
	for (uint32_t i = 0, n = slots_used(brokerd.segment); i < n; i++)
		if (job_view(brokerd.segment, i, &job) && job.queue == ledger->index && job.phase != RUNNING)
			numbers_add(&ids, job.id);
	begin_chore(call, &ids, purge_job);
}

/* The queue of the dead letter with this id, or NULL if there is none. */
static struct ledger *
find_dead_letter(uint64_t id, struct row *row)
{
	return store_find_stored(id, WITHOUT_PAYLOAD, row) && row->state == ROW_DEAD && row->expires == 0 ?
	    ledger_find(row->queue) :
	    NULL;
}

static uint64_t
key_holder(const struct row *row)
{
	return row->key_len != 0 ? store_find_key(row) : 0;
}

static bool
retry_dead_letter(uint64_t id)
{
	struct row row;
	struct ledger *ledger = find_dead_letter(id, &row);
	int64_t due = store_stamp();

	if (ledger == NULL || key_holder(&row) != 0)
		return false;
	store_revive(id, due);
	ledger->change.dead_letters--;
	ledger->change.delayed++;
	ledger->change.accepted++;
	ledger->next_due = MIN(ledger->next_due, due);
	return true;
}

static bool
drop_dead_letter(uint64_t id)
{
	struct row row;
	struct ledger *ledger = find_dead_letter(id, &row);

	if (ledger == NULL)
		return false;
	store_bury(id, deadline_after(store_now(), brokerd.config->keep_for));
	ledger->change.dead_letters--;
	return true;
}

/* Refuses the call unless its id is a dead letter that can be dealt with as it asks. */
static bool
check_dead_letter(struct call *call)
{
	const struct control_request *head = &call->request.head;
	const struct ledger *ledger;
	uint64_t holder = 0;
	struct row row;
	int rc;

	db_begin(UNSYNCED);
	if ((ledger = find_dead_letter(head->id, &row)) != NULL && head->op == CONTROL_DEAD_RETRY)
		holder = key_holder(&row);
	if ((rc = db_end()) != 0)
		call_refuse(call, rc, "%s", db_fault());
	else if (ledger == NULL || (head->queue[0] != '\0' && strcmp(ledger->name, head->queue) != 0))
		call_refuse(
		    call, -ENOENT, "there is no dead letter %" PRIu64 "; `weir dead list` shows them", head->id);
	else if (holder != 0)
		call_refuse(call, -EALREADY, "job %" PRIu64 " now has its key; wait for that, or cancel it", holder);
	else
		return true;
	return false;
}

void
serve_dead(struct call *call)
{
	const struct control_request *head = &call->request.head;
	const struct ledger *only = NULL, *ledger;
	struct numbers ids = { 0 };

	if (head->id != 0 ? !check_dead_letter(call) : head->queue[0] != '\0' && (only = ledger_find_for(call)) == NULL)
		return;
	db_begin(UNSYNCED);
	if (head->id != 0)
		numbers_add(&ids, head->id);
	for (uint32_t i = 0; head->id == 0 && i < queues_count(); i++)
		if ((ledger = ledger_if_named(i)) != NULL && (only == NULL || ledger == only))
			store_ids(ledger->name, ROW_DEAD, &ids);
	begin_chore(call, &ids, head->op == CONTROL_DEAD_RETRY ? retry_dead_letter : drop_dead_letter);
}

int64_t
chores_work(int64_t now)
{
	struct call *call = TAILQ_FIRST(&chores);
	struct chore *chore;
	size_t end;
	int rc;

	if (call == NULL)
		return WEIR_NEVER;
	chore = call->work;
	end = MIN(chore->next + PIECE, chore->n);
	db_begin(end == chore->n ? SYNCED : UNSYNCED);
	while (chore->next < end && !db_failed())
		chore->count += chore->act(chore->ids[chore->next++]);
	if (end > PIECE)
		db_force_sync(); /* for the pieces before the last */
	rc = fate_commit();
	STEP("chore.committed");
	if (rc != 0 || (rc = outcomes_catch_up()) != 0)
		call_refuse(call, rc, "%s", db_fault());
	else if (end == chore->n)
		call_done(call, chore->count);
	else
		call_park(call, &chores);
	return now;
}
