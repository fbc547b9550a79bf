/* Model of keeping the cache across a failover (../README.md), for the SPIN checker. Run ./check.
 * One key, one write, two replicas and two failovers. Each -DBREAK_* removes a safeguard and must fail.
 *
 * Only the old row can break the promise, so only it is tracked, and each log has at most one entry: the write's.
 * A failover starts a new node, and with it a new epoch, from any earlier copy or from nothing. A restart and a backup
 * are the same to the gateways. Old nodes stay writable, as under Sentinel.
 * Time is one rule: Redis waits for a lease for at least as long as its replica believes in it. */
#define EPOCHS 3
#define NONE 7
#define BIT(epoch) (1 << (epoch))
#define BOTH(holds) (holds(0) && holds(1))

/* CLUSTER: the key is on a shard that fails over by itself. MIXED: version 0.1.0 sends the Invalidate. */
mtype = { PLAIN, CLUSTER, MIXED };
mtype fleet;
bool whole;                     /* the write invalidates the namespace, not the key */
byte signer;                    /* the epoch under which the old row enters L2 */
bool written, acknowledged;
bool deleted;                   /* the running try has made its delete */
byte sent_to = NONE;            /* the node that took the running try's append */

typedef Node {
  bool entry;                   /* L2 has the old row */
  bool tail, guard;
  byte parents, parent_tails;   /* sets of epochs; the second has those whose copy had the log entry */
  bool adopted                  /* as published */
}
Node node[EPOCHS], copy;
byte primary, copy_of = NONE;   /* a node's number is its epoch */
/* Under CLUSTER, node 0 stands for the shard that has the entry. */
#define HOLDER(n) node[(fleet == CLUSTER -> 0 : n)]
bool signed_by_failed_shard;

typedef Replica {
  byte epoch; bool cursor;
  bool remembers;               /* it applied the entry, and did not skip it by starting over */
  bool adopted;                 /* whether `signer`'s entry counts for it */
  bool l1 = true;
  byte lease;                   /* the epoch that granted it */
  bool granted = true;          /* whether that epoch really did */
  bool proof;                   /* a guarded lease runs */
  bool reported;                /* the node that took the append knows that it has applied it */
  bool asked;                   /* a reply from the primary is on its way: */
  bool reply_tail, reply_granted, reply_guarded, reply_adopted;
  bool old_lease, old_reply     /* whether they were asked for before the append was confirmed */
}
Replica replica[2];
#define me replica[r]

/* Whether replica r would take the old row from node n. */
#ifdef BREAK_NEW_FLUSH
#define ADOPTS(r, n) replica[r].adopted
#else
#define ADOPTS(r, n) (replica[r].adopted && !(whole && replica[r].cursor))
#endif
#define OWN_ENTRY(r, n) (signer == replica[r].epoch && !(whole && replica[r].cursor))
#if defined(BREAK_OWN_NODE)
#define ACCEPTS(r, n) (SAME_NODE(r, n) && (ADOPTS(r, n) || (!signed_by_failed_shard && OWN_ENTRY(r, n))))
#elif defined(BREAK_READ_NODE)
#define ACCEPTS(r, n) (!signed_by_failed_shard && (ADOPTS(r, n) || (SAME_NODE(r, n) && OWN_ENTRY(r, n))))
#else
#define ACCEPTS(r, n) (!signed_by_failed_shard && SAME_NODE(r, n) && (ADOPTS(r, n) || OWN_ENTRY(r, n)))
#endif
#define SAME_NODE(r, n) (fleet == CLUSTER || n == replica[r].epoch)
#define FINDS(r, n) (HOLDER(n).entry && ACCEPTS(r, n))
#define IN_L2(r) (FINDS(r, primary) || FINDS(r, replica[r].epoch))

#define ANSWERS_RIGHT(r) (replica[r].lease == NONE || !(replica[r].l1 || IN_L2(r)))
proctype Promise() {
end: atomic { acknowledged && !BOTH(ANSWERS_RIGHT) -> assert(false) }
}

inline forget_reply(who) {
  replica[who].asked = false; replica[who].reply_tail = false; replica[who].reply_granted = false;
  replica[who].reply_guarded = false; replica[who].reply_adopted = false; replica[who].old_reply = false
}

/* sync.lua. Redis may refuse the lease for any reason. */
inline ask() {
  me.asked = true; me.reply_tail = node[primary].tail; me.reply_adopted = node[primary].adopted;
  if :: me.epoch == primary -> me.reply_granted = true :: true fi;
  if :: me.reply_guarded = true :: fleet == MIXED fi;     /* unguarded while 0.1.0 is a member */
  node[primary].guard = node[primary].guard || me.reply_guarded
}

#define COPY_HAS_ENTRY ((node[primary].parent_tails & BIT(me.epoch)) != 0)
/* adoption.rs, for the one key. */
inline adopt() {
  me.adopted = me.adopted || me.epoch == signer;
  if
#if defined(BREAK_LOST_KEYS)
  :: !whole && me.cursor && !COPY_HAS_ENTRY && !me.remembers -> me.adopted = false
#elif defined(BREAK_REACH_BACK)
  :: !whole && me.cursor && !COPY_HAS_ENTRY && me.remembers -> me.adopted = false
#elif defined(BREAK_LOST_IN_OLDER_EPOCHS)
  :: !whole && me.cursor && !COPY_HAS_ENTRY -> me.adopted = me.adopted && me.epoch != signer
#else
  :: !whole && me.cursor && !COPY_HAS_ENTRY -> me.adopted = false
#endif
#if defined(BREAK_LOST_FLUSH)
  :: whole && COPY_HAS_ENTRY -> me.adopted = false
#elif defined(BREAK_FLUSH_IN_OLDER_EPOCHS)
  :: whole && (me.cursor || COPY_HAS_ENTRY) -> me.adopted = me.adopted && me.epoch != signer
#else
  :: whole && (me.cursor || COPY_HAS_ENTRY) -> me.adopted = false
#endif
  :: else
  fi
}

#if defined(BREAK_RUNNING_LEASE)
#define MAY_KEEP_CACHE (node[primary].parents & BIT(me.epoch))
#elif defined(BREAK_PARENT)
#define MAY_KEEP_CACHE me.proof
#elif defined(BREAK_GUARDED_LEASE)
#define MAY_KEEP_CACHE (me.lease != NONE && (node[primary].parents & BIT(me.epoch)))
#else
#define MAY_KEEP_CACHE (me.proof && (node[primary].parents & BIT(me.epoch)))
#endif
inline forget_unread_node(n) {
  if :: fleet != CLUSTER && n < primary && replica[0].epoch != n && replica[1].epoch != n -> node[n].entry = false :: else fi
}

/* reader.rs, once the node is confirmed as the primary. */
inline read_reply() {
  if
  :: me.epoch == primary ->
     if :: me.reply_tail && !me.cursor -> me.cursor = true; me.remembers = true; me.l1 = false :: else fi;
     me.adopted = me.adopted || me.reply_adopted;
     if
#ifdef BREAK_GRANT
     :: true ->
#else
     :: me.reply_granted ->
#endif
        me.lease = primary; me.granted = me.reply_granted; me.proof = me.proof || me.reply_guarded;
        me.old_lease = me.old_reply;
        node[primary].adopted = node[primary].adopted || me.adopted
     :: else
     fi
  :: me.epoch != primary && MAY_KEEP_CACHE ->
     adopt(); me.epoch = primary; me.remembers = false;
#ifdef BREAK_FROM_START
     me.cursor = me.reply_tail
#else
     me.cursor = false
#endif
  :: else ->
     me.epoch = primary; me.cursor = me.reply_tail; me.remembers = false; me.adopted = me.reply_adopted;
#ifndef BREAK_PROOF_ENDS
     me.proof = false;
#endif
     me.l1 = !written           /* until the write, any load brings the old row back */
  fi;
  forget_unread_node(0); forget_unread_node(1)
}

/* To keep the search small, only replica 0 has replies that are slow to come. */
proctype Member(bit r) {
end: do
  :: atomic { !me.asked -> ask(); if :: r == 1 -> read_reply(); forget_reply(r) :: else fi }
  :: d_step { me.asked -> read_reply(); forget_reply(r) }
  :: d_step { me.epoch == sent_to && me.cursor -> me.reported = true }
  /* A fill token is deleted and copied with the entry, so a slow fill can do no more than one that comes at once. */
  :: d_step { !written && me.epoch == signer -> HOLDER(primary).entry = true; signed_by_failed_shard = false }
  :: d_step { !me.l1 && IN_L2(r) -> me.l1 = true }                                      /* a load */
  :: d_step { me.lease != NONE -> me.lease = NONE; me.proof = false; me.granted = true; me.old_lease = false }
  :: d_step { me.reply_granted -> forget_reply(r) }                                     /* too late to count */
  :: d_step { me.proof && fleet == MIXED -> me.proof = false }                            /* later leases were unguarded */
  od
}

inline end_try() {
  sent_to = NONE; replica[0].reported = false; replica[1].reported = false;
  replica[0].old_lease = false; replica[0].old_reply = false; replica[1].old_lease = false; replica[1].old_reply = false
}

#ifdef BREAK_NO_TIMER
#define USES_TIMER true
#else
#define USES_TIMER (fleet == MIXED)
#endif
inline promote() {
  forget_reply(0); forget_reply(1);   /* the node before is no longer confirmed */
#ifndef BREAK_SAME_EPOCH
  deleted = false;                    /* the append will be refused */
#endif
#ifndef BREAK_STILL_PRIMARY
  if :: !USES_TIMER -> end_try() :: else fi;
#endif
  /* Nobody reads these again, and clearing them keeps the search small. */
  node[primary].parents = 0; node[primary].parent_tails = 0; node[primary].adopted = false;
  node[primary].tail = false; node[primary].guard = false;
  primary++
}

/* Beside 0.1.0, Redis is assumed not to return to the epoch before last. */
inline forget_unusable_copy() {
  if
  :: primary == EPOCHS - 1 || fleet == MIXED ->
     copy_of = NONE; copy.tail = false; copy.guard = false; copy.parents = 0; copy.parent_tails = 0;
     if :: fleet != CLUSTER -> copy.entry = false :: else fi
  :: else
  fi
}

/* 0.1.0 drops the guard one lease after it was last extended. */
#define HAS_NO_PROOF(r) (!replica[r].proof && !(replica[r].reply_granted && replica[r].reply_guarded))
proctype Faults() {
end: do
  :: d_step { primary < EPOCHS - 1 ->
       copy_of = primary; copy.tail = node[primary].tail; copy.guard = node[primary].guard;
       copy.parents = node[primary].parents; copy.parent_tails = node[primary].parent_tails;
       if :: fleet != CLUSTER -> copy.entry = node[primary].entry :: else fi }
  :: d_step { copy_of != NONE ->
       promote();
       if :: fleet != CLUSTER -> node[primary].entry = copy.entry :: else fi;
       if
       :: copy.guard ->         /* begin_epoch in control.lua */
          node[primary].parents = copy.parents | BIT(copy_of);
          node[primary].parent_tails = copy.parent_tails | (copy.tail -> BIT(copy_of) : 0);
#ifndef BREAK_INHERITED_GUARD
          node[primary].guard = true
#endif
       :: else
       fi;
       forget_unusable_copy() }
  :: d_step { primary < EPOCHS - 1 -> promote(); forget_unusable_copy() }
  :: d_step { fleet == CLUSTER -> node[0].entry = true; signed_by_failed_shard = true }   /* it loses the delete */
#ifdef BREAK_GUARD
  :: d_step { fleet == MIXED -> node[primary].guard = false }
#else
  :: d_step { fleet == MIXED && BOTH(HAS_NO_PROOF) -> node[primary].guard = false }
#endif
  od
}

/* What the node that took the append waits for. A lease of an earlier epoch stands for "the epoch is not yet one lease old". */
#define IS_MEMBER(r) ((replica[r].lease == sent_to && replica[r].granted) || (sent_to == primary && replica[r].reply_granted))
#ifdef BREAK_EPOCH_WAIT
#define HAS_SETTLED(r) (!IS_MEMBER(r) || replica[r].reported)
#else
#define HAS_SETTLED(r) (replica[r].lease >= sent_to && (!IS_MEMBER(r) || replica[r].reported))
#endif
/* All that is certain once a whole lease has passed. */
#define IS_OUTWAITED(r) (!replica[r].old_lease && !(replica[r].old_reply && replica[r].reply_granted))
#define START_TIMER(r) replica[r].old_lease = replica[r].lease != NONE; replica[r].old_reply = replica[r].asked

/* The sender, or another after its death, may start over at any step. An append is confirmed at once, or never. */
proctype Writer() {
  written = true;
end: do
  :: d_step { end_try(); deleted = true; if :: !whole -> HOLDER(primary).entry = false :: else fi }
  :: d_step { deleted && (fleet != MIXED || !node[primary].guard) ->
       deleted = false; sent_to = primary; node[primary].tail = true;
       if :: USES_TIMER -> START_TIMER(0); START_TIMER(1) :: else fi }
  :: atomic { sent_to != NONE && (BOTH(HAS_SETTLED) || (USES_TIMER && BOTH(IS_OUTWAITED))) ->
       acknowledged = true; end_try(); break }
  od
}

init {
  atomic {
    /* A removed safeguard is looked for only where it matters, which saves time. */
#if defined(BREAK_OWN_NODE)
    fleet = CLUSTER;
#elif defined(BREAK_GUARD) || defined(BREAK_GUARDED_LEASE) || defined(BREAK_INHERITED_GUARD) || defined(BREAK_PROOF_ENDS)
    fleet = MIXED;
#elif defined(BREAK_LOST_FLUSH) || defined(BREAK_NEW_FLUSH) || defined(BREAK_FLUSH_IN_OLDER_EPOCHS)
    fleet = PLAIN; whole = true;
#else
    if :: fleet = PLAIN :: fleet = PLAIN; whole = true :: fleet = CLUSTER :: fleet = MIXED fi;
#endif
    if :: signer = 0 :: fleet != MIXED -> signer = 1 fi;
    node[0].entry = signer == 0; node[0].guard = true; replica[0].proof = true; replica[1].proof = true;
    run Promise(); run Member(0); run Member(1); run Faults(); run Writer()
  }
}
