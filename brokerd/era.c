#include <stdlib.h>
#include <string.h>

#include <bsd/stdlib.h>

#include "brokerd/era.h"
#include "brokerd/store.h"

#define LEASE (UINT64_C(1) << 27) /* half is more than one slot can use between two renewals */

enum fate { ERA_OPEN = 0, ERA_STOPPED = 1, ERA_LOST = 2 };

struct era {
	uint64_t first, bound; /* generations; the bound is past the last */
	uint64_t next_number;
	uint32_t slots; /* how many it had used when it stopped */
	enum fate fate;
};

static struct era latest;
static char identity[IDENTITY_LEN + 1];

static bool
find_era(uint64_t generation, struct era *era)
{
	sqlite3_stmt *cursor = db_query("SELECT first, bound, next_number, slots, fate FROM era WHERE first <= ? "
					"ORDER BY first DESC LIMIT 1",
	    WITH(NUMBER(generation)));

	if (!db_step(cursor))
		return false;
	*era = (struct era){ sqlite3_column_int64(cursor, 0), sqlite3_column_int64(cursor, 1),
		sqlite3_column_int64(cursor, 2), sqlite3_column_int(cursor, 3), sqlite3_column_int(cursor, 4) };
	return true;
}

static void
write_era(const struct era *era)
{
	db_run("REPLACE INTO era VALUES (?, ?, ?, ?, ?)",
	    WITH(NUMBER(era->first), NUMBER(era->bound), NUMBER(era->next_number), NUMBER(era->slots),
		NUMBER(era->fate)));
}

void
era_load(void)
{
	store_text_setting("identity", identity, sizeof(identity));
	if (identity[0] == '\0') {
		snprintf(identity, sizeof(identity), "%08x%08x", arc4random(), arc4random());
		store_set_text("identity", identity);
	}
	if (!find_era(INT64_MAX, &latest))
		latest = (struct era){ .bound = 1, .fate = ERA_STOPPED };
}

bool
era_owns(const struct segment *segment)
{
	return strcmp(segment->identity, identity) == 0 && broker_first_generation(segment) == latest.first;
}

bool
era_is_open(void)
{
	return latest.fate == ERA_OPEN;
}

bool
era_begin(struct segment_plan *plan)
{
	bool lost;

	era_load();
	if ((lost = era_is_open())) {
		latest.fate = ERA_LOST;
		write_era(&latest);
	}
	latest = (struct era){ .first = latest.bound, .bound = latest.bound + LEASE, .next_number = latest.bound };
	write_era(&latest);
	plan->identity = identity;
	plan->first_generation = latest.first;
	plan->generation_limit = latest.bound;
	return lost;
}

/* Past the bound only if the segment is damaged. */
static uint64_t
greatest_used(void)
{
	uint64_t generation = greatest_generation(brokerd.segment);

	return MAX(generation, latest.next_number);
}

void
era_close(void)
{
	struct era closed = latest;
	uint64_t used = greatest_used();

	closed.bound = MIN(latest.bound, used + 1);
	closed.slots = slots_used(brokerd.segment);
	closed.fate = ERA_STOPPED;
	write_era(&closed);
}

void
era_abandon(void)
{
	db_run("DELETE FROM era WHERE first = ?", WITH(NUMBER(latest.first)));
}

void
era_renew(void)
{
	struct era longer = latest;
	uint64_t used = greatest_used();

	if (used <= latest.bound && latest.bound - used < LEASE / 2) {
		longer.bound = used + LEASE;
		db_begin(SYNCED);
		write_era(&longer);
		if (db_end() == 0)
			latest = longer;
		STEP("lease.committed");
	}
	broker_set_generation_limit(brokerd.segment, latest.bound);
}

uint64_t
era_take_ids(uint32_t n)
{
	uint64_t first = latest.next_number;

	if (n > latest.bound - first)
		return 0;
	latest.next_number += n;
	db_run(
	    "UPDATE era SET next_number = ? WHERE first = ?", WITH(NUMBER(latest.next_number), NUMBER(latest.first)));
	return TICKET(first, STORE_INDEX);
}

bool
era_is_past(uint64_t id)
{
	return TICKET_GENERATION(id) < latest.first;
}

enum id_history
era_history(uint64_t id)
{
	uint64_t generation = TICKET_GENERATION(id);
	struct era era = latest;
	bool issued;

	if ((era_is_past(id) && !find_era(generation, &era)) || generation >= era.bound)
		return ID_UNISSUED;
	if (era.fate == ERA_LOST)
		return ID_MAYBE_LOST;
	if (TICKET_INDEX(id) == STORE_INDEX)
		issued = generation < era.next_number;
	else if (era_is_past(id))
		issued = TICKET_INDEX(id) < era.slots;
	else
		issued = broker_has_ended(brokerd.segment, id);
	return issued ? ID_ISSUED : ID_UNISSUED;
}
