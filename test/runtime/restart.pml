/* The restart protocol of runtime/net, for three ranks on three hosts.
 *
 * A rank sends each peer the latest of its counts, so a link is modelled by what
 * has arrived of them: a delivery copies the sender's counts to the receiver's
 * mirror, at any time or, after a cut, never. A call posts its data, reads
 * everyone's, finishes, and returns once all have finished.
 *
 * Defining one of the BREAK_ macros leaves out a rule, and spin must object. */

#define RANKS 3
/* CALLS, CUTS and RETRIES come from the command line. */

/* A count with its epoch in the high bits, as in RankState.h. */
#define STAMP(epoch, count) ((epoch) * 4 + (count))
#define COUNT(value) ((value) % 4)
#define EPOCH(value) ((value) / 4)

#define NEXT(r) (((r) + 1) % RANKS)
#define PREVIOUS(r) (((r) + 2) % RANKS)
#define AT(r, peer) ((r) * RANKS + (peer))
#define BOTH_PEERS(test, r) (test(r, NEXT(r)) && test(r, PREVIOUS(r)))

mtype = { outside, inside, parked, gone };

/* The calling thread. */
mtype caller[RANKS] = outside;
byte published[RANKS], finished[RANKS], returned[RANKS];
/* The call whose data is in the rank's slot, and the last of which it has the
 * whole output. */
byte slot[RANKS], output[RANKS];

/* The network's thread. */
byte epoch[RANKS], report[RANKS], finishedByAll[RANKS];
bool paused[RANKS];

/* What rank r knows of a peer, and whether their link is cut. */
byte seenPublished[RANKS * RANKS], seenSlot[RANKS * RANKS], seenFinished[RANKS * RANKS];
bool cut[RANKS * RANKS];
byte cuts;

/* Failure is final, and reaches all ranks: by a note, or by their own deadlines. */
bool failed;

#ifdef BREAK_EPOCH_CHECK
#define HAS_PUBLISHED(r, peer) (COUNT(seenPublished[AT(r, peer)]) >= round)
#else
#define HAS_PUBLISHED(r, peer) (seenPublished[AT(r, peer)] >= STAMP(own, round))
#endif
#define HAS_FINISHED(r, peer) (seenFinished[AT(r, peer)] >= STAMP(own, call))
/* A departing rank's last note says which calls it has returned from. */
#define HAS_RETURNED(r, peer) (caller[peer] == gone && returned[peer] >= call)
#define ANY_RETURNED(r) (HAS_RETURNED(r, NEXT(r)) || HAS_RETURNED(r, PREVIOUS(r)))

active [RANKS] proctype caller_thread() {
  byte call, round, own;
#define me _pid

next:
  atomic {
    if
    :: call == CALLS -> goto done
    :: call < CALLS && failed -> goto done
    :: call < CALLS && !failed && !paused[me] -> call++
    fi;
attempt:
    caller[me] = inside;
    round = (own == epoch[me] -> round + 1 : 1);
    own = epoch[me];
    output[me] = call - 1;
    finished[me] = STAMP(own, call - 1);
    slot[me] = STAMP(own, call);
    published[me] = STAMP(own, round)
  }
  atomic {
    if
    :: BOTH_PEERS(HAS_PUBLISHED, me) ->
       /* No stale data is accepted. */
       assert(seenSlot[AT(me, NEXT(me))] == STAMP(own, call) &&
              seenSlot[AT(me, PREVIOUS(me))] == STAMP(own, call));
       output[me] = call;
       finished[me] = STAMP(own, call)
    :: paused[me] -> goto park
    :: failed -> goto done
    fi
  }
  atomic {
    if
#ifdef BREAK_COMMIT
    :: true -> goto succeed
#endif
    :: BOTH_PEERS(HAS_FINISHED, me) || ANY_RETURNED(me) -> goto succeed
    :: paused[me] -> skip
    :: failed -> goto done
    fi;
park:
    caller[me] = parked;
    if
    :: finishedByAll[me] >= call || ANY_RETURNED(me) -> skip
    :: !paused[me] && finishedByAll[me] < call && !ANY_RETURNED(me) ->
       /* Nobody reruns a call from which another has returned. */
       assert(returned[NEXT(me)] < call && returned[PREVIOUS(me)] < call);
       goto attempt
    :: failed -> goto done
    fi;
succeed:
    /* Success means a whole output, here and on every rank. */
    assert(output[0] >= call && output[1] >= call && output[2] >= call);
    returned[me] = call;
    caller[me] = outside;
    goto next
  }

done:
  /* It may never call again, and may or may not destroy its communicator. */
  atomic {
    /* Without a reason to fail, all calls succeed. */
    assert(failed || returned[me] == CALLS);
    if
    :: caller[me] = gone
    :: caller[me] = outside
    fi
  }
}

#define MAY_DELIVER(r, peer)                                                   \
  (!cut[AT(r, peer)] && !paused[r] && !paused[peer] && epoch[r] == epoch[peer] && \
   EPOCH(published[peer]) == epoch[r] &&                                       \
   (seenPublished[AT(r, peer)] != published[peer] ||                           \
    seenFinished[AT(r, peer)] != finished[peer]))

/* The slot and its count come first; the count of finished calls may lag. */
inline deliver(r, peer) {
  if
  :: seenPublished[AT(r, peer)] != published[peer] ->
     seenSlot[AT(r, peer)] = slot[peer];
     seenPublished[AT(r, peer)] = published[peer];
     seenFinished[AT(r, peer)] = STAMP(epoch[r], COUNT(slot[peer]) - 1)
  :: else -> seenFinished[AT(r, peer)] = finished[peer]
  fi
}

inline beginEpoch(r, number) {
  /* However many ranks notice it, a cut costs one retry. */
  assert(number <= cuts);
  if
  :: number > RETRIES -> failed = true
  :: else -> epoch[r] = number; paused[r] = true
  fi
}

#define IS_IN_EPOCH(r, peer) (epoch[peer] == epoch[r])
#define HAS_REPORTED(r, peer) (EPOCH(report[peer]) == epoch[r])
#define LEAST(a, b) (COUNT(a) < COUNT(b) -> COUNT(a) : COUNT(b))
#ifdef BREAK_QUIET
#define IS_QUIET(r) true
#else
#define IS_QUIET(r) (caller[r] != inside)
#endif

active [RANKS] proctype network_thread() {
#define r (_pid - RANKS)
#define ALIVE (caller[r] != gone && !failed)
end:
  do
  :: d_step { ALIVE && MAY_DELIVER(r, NEXT(r)) -> deliver(r, NEXT(r)) }
  :: d_step { ALIVE && MAY_DELIVER(r, PREVIOUS(r)) -> deliver(r, PREVIOUS(r)) }
  /* A link is cut, in one direction, while traffic flows or during a retry. */
  :: d_step { ALIVE && cuts < CUTS && !cut[AT(r, NEXT(r))] -> cut[AT(r, NEXT(r))] = true; cuts++ }
  /* Either end notices. */
  :: d_step {
       ALIVE && (!paused[r] || HAS_REPORTED(r, r)) &&
       ((cut[AT(r, NEXT(r))] && IS_IN_EPOCH(r, NEXT(r))) ||
        (cut[AT(PREVIOUS(r), r)] && IS_IN_EPOCH(r, PREVIOUS(r)) && (!paused[PREVIOUS(r)] || HAS_REPORTED(r, PREVIOUS(r))))) ->
       beginEpoch(r, epoch[r] + 1)
     }
  /* A Pause arrives. */
  :: d_step { ALIVE && epoch[NEXT(r)] > epoch[r] -> beginEpoch(r, epoch[NEXT(r)]) }
  :: d_step { ALIVE && epoch[PREVIOUS(r)] > epoch[r] -> beginEpoch(r, epoch[PREVIOUS(r)]) }
  /* With new links, and its caller stopped, it says how far it came. */
  :: d_step {
       ALIVE && paused[r] && !HAS_REPORTED(r, r) && BOTH_PEERS(IS_IN_EPOCH, r) && IS_QUIET(r) ->
       cut[AT(r, NEXT(r))] = false;
       report[r] = STAMP(epoch[r], COUNT(finished[r]))
     }
  :: d_step {
       ALIVE && paused[r] && HAS_REPORTED(r, r) && BOTH_PEERS(HAS_REPORTED, r) ->
       finishedByAll[r] = LEAST(LEAST(report[0], report[1]), report[2]);
       paused[r] = false
     }
  od
}
