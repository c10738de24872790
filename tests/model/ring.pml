/* ring.pml - lib/shm/ring.c, for one ready ring and the inbox. A position is lap * ring_size + index. */
#define READY 0
#define INBOX 1

byte cells[2 * MAX_RING], head[2], tail[2], loose_readers[2];
bit loose[2];

#define WAITING(lane) (lane == READY -> QUEUED : HANDED)
#define CELL(lane, position) cells[lane * MAX_RING + (position) % ring_size]
#define CELL_FOR(position, ticket) (((position) / ring_size + 1) << 5 | (ticket) & 31)
#define LAPS_AHEAD(value, position) (((value) >> 5) - (position) / ring_size)
#define HAS_CELL(lane) (LAPS_AHEAD(CELL(lane, head[lane]), head[lane]) != 0)
#define WAITS(lane, word) (PHASE(word) == WAITING(lane))
#define IS_LIVE(lane, value, word) (GENERATION(word) == ((value) & 31) >> 2 && !((word) & FRONT) && WAITS(lane, word))

inline ring_announce(lane)
{
	atomic { loose[lane] = 1; loose_readers[lane] = 0; STEP }
}

/* Of the job that w and s name. */
inline ring_loosen(lane)
{
	atomic {
		ok = (WAITS(lane, state[s]) && GENERATION(state[s]) == GENERATION(w));
		if
		:: ok -> state[s] = state[s] | FRONT; STEP
		:: else
		fi
	};
	if
	:: ok -> ring_announce(lane)
	:: else
	fi
}

inline ring_push(lane)
{
	at = tail[lane];
	do
	:: cell = CELL(lane, at);
		if
		:: at >= head[lane] + ring_size && without != ROOM_IN_RING -> ring_loosen(lane); break
		:: else
		fi;
		if
		:: LAPS_AHEAD(cell, at) == 0 ->
			atomic {
				ok = (CELL(lane, at) == cell);
				if
				:: ok -> CELL(lane, at) = CELL_FOR(at, TICKET(w, s)); cell = 0; STEP
				:: else -> cell = CELL(lane, at)
				fi
			};
			if
			:: ok -> atomic { tail[lane] = at + 1; STEP }; break
			:: else
			fi
		:: else
		fi;
		atomic {
			other = (LAPS_AHEAD(cell, at) == 1 -> tail[lane] : head[lane]);
			if
			:: LAPS_AHEAD(cell, at) != 0 || without == FILL_EVERY_CELL -> at = (other > at -> other : at + 1)
			:: else
			fi;
			other = 0;
			cell = 0
		}
	od;
	atomic { at = 0; cell = 0; ok = 0 }
}

/* No first run passes an earlier job of the same producer that waits its turn. */
#define EARLIER(job) ((job) - 1 & ((job) < 16 -> 15 : 240) & ~rerun)
#define IS_PASSED(i) (PHASE(state[i]) == QUEUED && !(state[i] & FRONT) && (payload[i] & EARLIER(payload[s])))

/* Call it within an atomic. */
inline claim(lane)
{
	if
	:: lane == READY -> move(AS(w, RUNNING, me))
	:: else -> move(AS(w, HELD, 0))
	fi;
	if
	:: ok && lane == READY ->
		assert((accepted & payload[s]) && !((ended | in_handler) & payload[s]));
		in_handler = in_handler | payload[s];
		job = payload[s]
	:: else
	fi
}

inline advance(lane)
{
	head[lane] = (head[lane] == at -> at + 1 : head[lane]);
	at = head[lane]
}

/* Leaves ok, and then the slot in s and w. */
inline ring_take(lane)
{
	at = head[lane];
	do
	:: cell = CELL(lane, at);
		if
		:: LAPS_AHEAD(cell, at) == 0 -> break
		:: else
		fi;
		atomic {
			s = INDEX(cell);
			w = state[s];
			n = (LAPS_AHEAD(cell, at) == 1 && IS_LIVE(lane, cell, w));
			cell = 0
		};
		if
		:: n && without == CLAIM_FIRST -> atomic { advance(lane); STEP }; atomic { claim(lane) }
		:: n && without != CLAIM_FIRST ->
			atomic {
				claim(lane);
				if
				:: ok ->
					assert(lane == INBOX || (rerun & job) || !(IS_PASSED(0) || IS_PASSED(1) || IS_PASSED(2)));
					STEP
				:: else
				fi
			};
			if
			:: ok -> atomic { advance(lane); STEP }
			:: else -> at = head[lane]
			fi
		:: else -> atomic { s = 0; w = 0; advance(lane); STEP }
		fi;
		if
		:: ok -> break
		:: else -> atomic { s = 0; w = 0; n = 0 }
		fi
	od;
	atomic { at = 0; cell = 0; n = 0 }
}

inline scan_loose(lane, claiming)
{
	do
	:: atomic { cell = loose[lane]; loose_readers[lane] = loose_readers[lane] | BIT(me); n = 0; at = 0 };
		do
		:: atomic { at < slots ->
			if
			:: (state[at] & FRONT) && WAITS(lane, state[at]) -> n++; s = at; w = state[at]
			:: else
			fi;
			at++
		   }
		:: else -> break
		od;
		if
		:: n > 0 && claiming ->
			atomic {
				claim(lane);
				if
				:: ok -> STEP
				:: else
				fi
			};
			if
			:: ok -> break
			:: else
			fi
		:: else -> break
		fi
	od;
	atomic {
		if
		:: n <= claiming && cell && ((loose_readers[lane] & BIT(me)) || without == ANNOUNCE_ANEW) ->
			loose[lane] = 0;
			loose_readers[lane] = 0
		:: else -> FORGET(loose_readers[lane])
		fi;
		at = 0; cell = 0; n = 0;
		STEP
	}
}

/* Leaves the first empty position in at, and takes the slots that it finds named out of set. */
inline ring_walk(lane)
{
	atomic { at = head[lane]; other = at };
	do
	:: at < other + ring_size ->
		cell = CELL(lane, at);
		if
		:: LAPS_AHEAD(cell, at) == 0 -> break
		:: atomic { LAPS_AHEAD(cell, at) == 1 ->
			if
			:: IS_LIVE(lane, cell, state[INDEX(cell)]) ->
				set = (lane == READY && !n && (rerun & payload[INDEX(cell)]) && without != DOUBT_FIRST_CELL ->
				    set : set & ~BIT(INDEX(cell)));
				n = 1
			:: else
			fi;
			at++;
			cell = 0
		   }
		:: atomic { LAPS_AHEAD(cell, at) > 1 -> assert(head[lane] > at); at = head[lane]; cell = 0 }
		fi
	:: else -> break
	od;
	atomic { cell = 0; n = 0 }
}

/* other is the head that it saw, n is where it reads and at where it writes. */
inline ring_compact(lane)
{
	ring_walk(lane);
	atomic { n = at; ok = (at <= other + ring_size) };
	do
	:: ok && n > other ->
		atomic { n--; cell = CELL(lane, n); ok = (LAPS_AHEAD(cell, n) == 1) };
		if
		:: ok && IS_LIVE(lane, cell, state[INDEX(cell)]) ->
			atomic { at--; set = CELL(lane, at) };
			atomic {
				ok = (LAPS_AHEAD(set, at) == 1 && CELL(lane, at) == set);
				CELL(lane, at) = (ok -> CELL_FOR(at, cell) : CELL(lane, at));
				set = 0; cell = 0;
				STEP
			}
		:: else
		fi
	:: else -> break
	od;
	atomic {
		head[lane] = (ok && head[lane] < at -> at : head[lane]);
		at = 0; cell = 0; other = 0; n = 0; ok = 0;
		STEP
	}
}
