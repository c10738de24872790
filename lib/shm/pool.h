/* pool.h - room for the payloads and replies that do not fit in a slot. */
#ifndef WEIR_SHM_POOL_H
#define WEIR_SHM_POOL_H

#include "lib/shm/slot.h"

static inline uint32_t
pool_units(size_t len)
{
	return howmany(len, POOL_UNIT);
}

/* NULL unless the block lies within the pool. */
static inline void *
pool_at(const struct pool *pool, uint32_t block, size_t len)
{
	if (block >= pool->units || len > (size_t)(pool->units - block) * POOL_UNIT)
		return NULL;
	return pool->bytes + (size_t)block * POOL_UNIT;
}

/* The block is the ticket's until its slot is freed. With ticket 0, only tells whether there is room. */
bool pool_take(const struct segment *, const struct pool *, size_t len, uint64_t ticket, uint32_t *block);
/* Gives back sooner whatever of the block the ticket has. */
void pool_give(const struct pool *, uint32_t block, size_t len, uint64_t ticket);
uint64_t pool_bytes_used(const struct segment *, const struct pool *);

/* These check the slot's figures: NULL if those are out of range. */
const void *slot_payload(const struct segment *, const struct slot *, size_t *len);
const void *slot_reply(const struct segment *, const struct slot *, size_t *len);
/* For the slot's owner: forgets the reply of an earlier attempt, and replaces one. -EBUSY leaves it empty. */
void slot_clear_reply(struct slot *);
int slot_set_reply(struct segment *, uint64_t ticket, const void *, size_t len);
/* As much of the text as there is room for. */
void slot_set_error(struct segment *, uint64_t ticket, const char *text, size_t len);

#endif
