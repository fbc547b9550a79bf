/* Model of the invalidation promise in ../README.md, for the SPIN checker. Run ./check.
 * One key, one writer, and one replica with two overlapping loads (replicas meet only in Redis, where
 * another replica's load looks like one of these). Each -DBREAK_* removes a safeguard and must fail.
 * Time is one rule: a replica's own view of its lease ends no later than Redis's view.
 * Redis may lose everything once. Only safety is checked. failover.pml has rollback; neither has split brain.
 * The writer may also return after a whole lease, as version 0.1.0 does. */
#define NONE 255

byte origin, acknowledged;      /* the row's version; the newest one whose Invalidate returned OK */

byte l2 = NONE, token = NONE;   /* Redis: the entry, and which load may fill it */
byte log_tail, epoch, acked;
bool member;                    /* Redis's view of the lease */
bool orphan;                    /* a lease that Redis has forgotten and that may still run */

bool leased, renewing;          /* the replica's own view */
bool old_lease, old_renewal;    /* whether they were asked for before the last append */
byte cursor, seen_epoch, generation;
byte l1 = NONE, l1_generation;

/* `owed` is the newest acknowledged version that any caller of this load has a right to. */
active [2] proctype Load() {
  byte started, owed, value;
  started = generation;
  /* A caller that came before a read takes its result whatever the lease and the counter say. */
  atomic { owed = acknowledged; if :: l2 != NONE -> value = l2 :: else -> value = NONE; token = _pid fi }
  if
  :: value == NONE ->
     atomic { owed = acknowledged; value = origin }
#ifdef BREAK_TOKEN
     l2 = value
#else
     atomic { if :: token == _pid -> l2 = value; token = NONE :: else fi }
#endif
  :: else
  fi;
  atomic {                      /* the last moment at which a Get can join */
    if
#ifdef BREAK_JOIN
    :: leased -> owed = acknowledged
#else
    :: leased && started == generation -> owed = acknowledged
#endif
    :: else
    fi;
    assert(value >= owed)
  }
#ifdef BREAK_GENERATION
  started = generation;
#endif
  atomic { l1 = value; l1_generation = started }
}

active proctype Hit() {
end: atomic {
#ifdef BREAK_LEASE
    l1 != NONE && l1_generation == generation ->
#else
    leased && l1 != NONE && l1_generation == generation ->
#endif
    assert(l1 >= acknowledged)
  }
}

active proctype Sync() {
  byte tail, e;
end: do
  :: atomic {                   /* one script: report the cursor, renew the lease, read what is new */
       acked = (seen_epoch == epoch -> cursor : 0);
       member = true; renewing = true; old_renewal = false; tail = log_tail; e = epoch }
#ifdef BREAK_APPLY_FIRST
     leased = leased || renewing;
#endif
     atomic {
       if :: tail != cursor || e != seen_epoch -> generation++ :: else fi;
       cursor = tail; seen_epoch = e; tail = 0; e = 0 }
     atomic { old_lease = (renewing -> old_renewal : old_lease); leased = leased || renewing; renewing = false }
  od
}

active proctype Faults() {
end: do
  :: atomic { leased = false; renewing = false; member = false; orphan = false }  /* the lease runs out */
  :: atomic { epoch == 0 ->     /* FLUSHALL, or a restart with no data */
       epoch = 1; l2 = NONE; token = NONE; log_tail = 0; acked = 0; orphan = member; member = false }
  od
}

#define SETTLED (!member || (e == epoch && acked >= position))
/* All that is certain once a whole lease has passed since the append. */
#define OUTWAITED (!(leased && old_lease) && !(renewing && old_renewal))
active proctype Writer() {
  byte position, e;
end: do
  :: origin < 2 ->
     origin++;
#ifndef BREAK_ORDER
     atomic { l2 = NONE; token = NONE }
#endif
     atomic { log_tail++; position = log_tail; e = epoch; old_lease = true; old_renewal = true }
#ifdef BREAK_ORDER
     atomic { l2 = NONE; token = NONE }
#endif
end_wait: atomic {
#if defined(BREAK_WAIT)
       true ->
#elif defined(BREAK_EPOCH_WAIT)
       SETTLED || OUTWAITED ->
#else
       (SETTLED && !orphan) || OUTWAITED ->
#endif
       acknowledged = origin; position = 0; e = 0
     }
  od
}
