/*
 * segment.pml - the shared state, the slot's word (slot.h), and what is remembered only to judge them.
 *
 * Each access to the segment is one step, as in the C, whose names the inlines keep. A counter that only makes a CAS
 * fail after any write is modelled as the set of processes whose copy is still current, which is exact and smaller.
 */
#define MAX_SLOTS 3
#define MAX_RING 3
#define ENTRIES 6
#define BIT(n) (1 << (n))

#define BROKER 1
#define FIRST_PRODUCER 2
#define FIRST_WORKER 4
#define WORKERS (BIT(FIRST_WORKER) | BIT(FIRST_WORKER + 1))

#define FREE 0
#define FILLING 1
#define COMMITTED 2
#define QUEUED 3
#define RUNNING 4
#define HANDED 5
#define HELD 6
#define ANSWERED 7
#define SEALED 8

#define FRONT 16
#define DOUBTED 16
#define CANCEL 32
#define CALLED 64

#define PHASE(word) ((word) & 15)
#define OWNER(word) ((word) >> 7 & 7)
#define GENERATION(word) ((word) >> 10)
#define AS(word, phase, owner) (GENERATION(word) << 10 | (owner) << 7 | (word) & (CANCEL | CALLED) | (phase))
#define HOLDS_JOB(word) (PHASE(word) >= QUEUED && PHASE(word) <= HELD)
#define TICKET(word, index) (GENERATION(word) << 2 | (index))
#define INDEX(ticket) ((ticket) & 3)

short state[MAX_SLOTS];
byte payload[MAX_SLOTS]; /* a job is one bit */
byte leader[MAX_SLOTS];	 /* 1 + the ticket that commits this use of the slot, or 0 */
byte caller[MAX_SLOTS];
bit closed;
byte registered, locked; /* sets of entries */

/* The judge's: sets of jobs, and then of entries. */
byte accepted, ended, in_handler, rerun;
byte frozen, dawdling;
bit time_has_passed, admission_has_ended;

/* A process's registers. Each inline clears those that it has finished with, so that equal states look equal. */
#define REGISTERS short w; byte s, at, cell, other, set, n; bit ok

/* Follows each write. To be killed or frozen after a read is the same to the others as just before it. */
#define STEP \
	if \
	:: faults > 0 && (victims & BIT(me)) -> faults--; goto struck \
	:: true \
	fi

inline end_job(job)
{
	assert((accepted & job) && !(ended & job));
	ended = ended | job
}

/* slot_move(): a CAS of slot s from w. Call it within an atomic. */
inline move(to)
{
	d_step {
		ok = (state[s] == w);
		if
		:: ok -> state[s] = to;
			if
			:: HOLDS_JOB(w) && !HOLDS_JOB(state[s]) -> end_job(payload[s])
			:: else
			fi;
			if
			:: PHASE(state[s]) == FREE -> payload[s] = 0; leader[s] = 0; caller[s] = 0
			:: else
			fi
		:: else
		fi;
		w = state[s]
	}
}
