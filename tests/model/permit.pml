/* permit.pml - lib/shm/permit.c, with one word in the free map, and the ways in which claim.c lets a slot go. */
byte free_map, map_readers;

inline permit_hint(bits)
{
	atomic { free_map = free_map | (bits); map_readers = 0; STEP }
}

/* Each of these leaves ok false if w was out of date. */
inline free_slot()
{
	atomic {
		move((GENERATION(w) + 1) << 10);
		if
		:: ok -> w = 0; STEP
		:: else
		fi
	};
	if
	:: ok -> permit_hint(BIT(s))
	:: else
	fi
}

inline permit_release()
{
	free_slot();
	if
	:: ok -> bell_ring(ROOM); ok = true
	:: else
	fi
}

inline permit_return()
{
	w = state[s];
	do
	:: PHASE(w) == FILLING -> free_slot()
	:: else -> break
	od;
	atomic { s = 0; w = 0; ok = false }
}

/* Leaves ok, and then the slot in s and w. */
inline permit_take()
{
	n = 1;
	do
	:: atomic { untried != 0 ->
		/* Where the cursor wraps, a batch's leader lies before the rest. */
		if
		:: s = (untried & 1 -> 0 : (untried & 2 -> 1 : 2))
		:: batches && (untried & 2) -> s = 1
		fi;
		untried = untried & ~BIT(s)
	   };
		w = state[s];
		if
		:: PHASE(w) == FREE ->
			atomic {
				move(AS(w, FILLING, me));
				if
				:: ok -> STEP
				:: else
				fi
			}
		:: else
		fi;
		if
		:: ok ->
			if
			:: closed -> permit_return()
			:: else
			fi;
			break
		:: else -> atomic { s = 0; w = 0 }
		fi
	:: untried == 0 ->
		if
		:: offered != 0 ->
			atomic {
				if
				:: (map_readers & BIT(me)) || (without == MAP_VERSION && free_map == offered) ->
					free_map = free_map & ~offered;
					map_readers = 0
				:: else
				fi;
				offered = 0;
				STEP
			}
		:: else
		fi;
		if
		:: atomic { n > 0 ->
			n--;
			offered = free_map;
			untried = offered;
			map_readers = (offered != 0 -> map_readers | BIT(me) : map_readers)
		   }
		:: else -> break
		fi
	od;
	n = 0
}

inline hand_over()
{
	atomic {
		move(AS(w, HANDED, 0));
		if
		:: ok -> STEP
		:: else
		fi
	};
	if
	:: ok -> ring_push(INBOX); entry_wake(BROKER); ok = true
	:: else
	fi
}

inline put_back()
{
	atomic {
		move(AS(w, QUEUED, me) | FRONT);
		if
		:: ok -> STEP
		:: else
		fi
	};
	if
	:: ok -> ring_announce(READY); bell_ring(WORK); ok = true
	:: else
	fi
}

inline conclude()
{
	if
	:: w & CALLED ->
		atomic {
			move(AS(w, ANSWERED, caller[s]));
			if
			:: ok -> STEP
			:: else
			fi
		};
		if
		:: ok -> entry_wake(OWNER(w)); ok = true
		:: else
		fi
	:: else -> permit_release()
	fi
}
