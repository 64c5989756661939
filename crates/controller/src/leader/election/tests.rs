use std::sync::LazyLock;

use super::*;

/// So many seconds into a test.
fn at(seconds: f64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_secs_f64(seconds)
}

fn timing(seconds: [f64; 3]) -> anyhow::Result<Timing> {
    let [lease, renew, retry] = seconds.map(Duration::from_secs_f64);
    Timing::new(lease, renew, retry)
}

fn candidate(name: &str) -> Election {
    Election::new(name.into(), timing([15.0, 10.0, 2.0]).unwrap(), at(0.0))
}

/// Its holder's wall clock is decades behind.
fn held(holder: &str, seconds: i32, renewal: i64) -> Option<Lease> {
    let spec = LeaseSpec {
        holder_identity: Some(holder.into()),
        lease_duration_seconds: Some(seconds),
        renew_time: Some(MicroTime(Timestamp::from_second(renewal).unwrap())),
        lease_transitions: Some(4),
        ..LeaseSpec::default()
    };
    Some(Lease { spec: Some(spec), ..Lease::default() })
}

/// When a candidate first bids, if `record` gives what it reads at each time.
fn first_bid(record: impl Fn(Instant) -> Option<Lease>) -> Instant {
    let (mut election, mut now) = (candidate("us"), at(0.0));
    loop {
        match election.next(now) {
            Step::Read => election.read(record(now), now),
            Step::Sleep(until) => now = until,
            Step::Write => return now,
            Step::Stop(loss) => panic!("{loss}"),
        }
    }
}

/// Its bid was sent at 0 and answered at 1.
fn leader() -> Election {
    let mut election = candidate("us");
    assert_eq!(election.next(at(0.0)), Step::Read);
    election.read(None, at(0.0));
    assert_eq!(election.next(at(0.0)), Step::Write);
    election.wrote(election.bid(Timestamp::UNIX_EPOCH), at(0.0), at(1.0));
    election
}

#[test]
fn durations_must_leave_room_for_each_other() {
    let cases = [([10.0, 10.0, 2.0], false), ([15.0, 6.0, 5.0], false), ([6.2, 6.1, 5.0], true)];
    for (seconds, is_valid) in cases {
        assert_eq!(timing(seconds).is_ok(), is_valid, "{seconds:?}");
    }
}

#[test]
fn a_missing_released_or_own_lease_is_bid_for_at_once() {
    for record in [None, Some(Lease::default()), held("", 60, 0), held("us", 60, 0)] {
        assert_eq!(first_bid(|_| record.clone()), at(0.0));
    }
}

#[test]
fn a_candidate_waits_for_the_records_own_duration_from_the_last_change_that_it_saw() {
    assert_eq!(first_bid(|_| held("them", 3, 0)), at(3.0));
    assert_eq!(first_bid(|_| held("them", 61, 0)), at(61.0));
    assert_eq!(first_bid(|now| held("them", 15, (now >= at(13.0)).into())), at(29.0));
}

#[test]
fn a_deleted_lease_is_waited_out_and_a_released_one_is_not() {
    assert_eq!(first_bid(|now| held("them", 15, 0).filter(|_| now < at(3.0))), at(19.0));
    assert_eq!(first_bid(|now| held(if now < at(3.0) { "them" } else { "" }, 15, 0)), at(4.0));
}

#[test]
fn a_term_counts_from_when_its_renewal_was_sent() {
    let mut election = leader();
    assert_eq!(election.term_end(), Some(at(10.0)));
    assert_eq!([election.next(at(1.0)), election.next(at(2.0))], [Step::Sleep(at(2.0)), Step::Write]);
    election.wrote(election.bid(Timestamp::UNIX_EPOCH), at(2.0), at(6.0));
    assert_eq!(election.term_end(), Some(at(12.0)));
}

#[test]
fn a_late_reply_neither_reopens_a_term_nor_begins_one() {
    let mut election = leader();
    election.wrote(election.bid(Timestamp::UNIX_EPOCH), at(8.0), at(10.0));
    assert_eq!((election.term_end(), election.next(at(10.0))), (Some(at(10.0)), Step::Stop(Loss::RanOut)));

    let mut election = candidate("us");
    election.wrote(election.bid(Timestamp::UNIX_EPOCH), at(0.0), at(10.0));
    assert_eq!((election.term_end(), election.next(at(10.0))), (None, Step::Write));
}

#[test]
fn a_failing_leader_retries_and_wakes_for_the_end_of_its_term() {
    let mut election = leader();
    assert_eq!(election.next(at(2.0)), Step::Write);
    election.failed(false, at(2.0));
    assert_eq!([election.next(at(2.0)), election.next(at(9.0))], [Step::Sleep(at(4.0)), Step::Read]);
    election.failed(false, at(9.0));
    assert_eq!([election.next(at(9.0)), election.next(at(10.0))], [Step::Sleep(at(10.0)), Step::Stop(Loss::RanOut)]);
}

#[test]
fn a_conflict_is_looked_into_at_once_but_not_in_a_loop() {
    for record in [held("us", 15, 0), None] {
        let mut election = leader();
        assert_eq!(election.next(at(2.0)), Step::Write);
        election.failed(true, at(2.0));
        assert_eq!(election.next(at(2.0)), Step::Read);
        election.read(record, at(2.0));
        assert_eq!(election.next(at(2.0)), Step::Write);
        election.failed(true, at(2.0));
        assert_eq!(election.next(at(2.0)), Step::Sleep(at(4.0)));
    }
}

#[test]
fn a_leader_that_finds_another_holder_stops_and_leaves_the_lease_alone() {
    let mut election = leader();
    assert_eq!(election.resignation().unwrap().spec.unwrap().holder_identity.unwrap(), "");
    election.read(held("them", 15, 0), at(2.0));
    assert_eq!((election.next(at(2.0)), election.resignation()), (Step::Stop(Loss::TakenBy("them".into())), None));
}

#[test]
fn a_bid_counts_only_changes_of_holder_and_rounds_its_duration_up() {
    for (record, transitions) in [(None, 0), (held("us", 15, 0), 4), (held("them", 15, 0), 5), (held("", 1, 0), 5)] {
        let mut election = Election::new("us".into(), timing([2.5, 2.2, 1.0]).unwrap(), at(0.0));
        election.read(record, at(0.0));
        let spec = election.bid(Timestamp::UNIX_EPOCH).spec.unwrap();
        assert_eq!((spec.lease_transitions, spec.lease_duration_seconds), (Some(transitions), Some(3)));
    }
}

/// One of three replicas moves at a time, so each is often held up, before a call or before its answer.
#[test]
fn terms_never_overlap_however_calls_are_delayed_or_lost() {
    enum Call {
        Read,
        Write(Lease, Instant),
        Answer(Option<Lease>, Option<Instant>),
    }
    let version = |lease: &Lease| lease.metadata.resource_version.clone();
    let (mut random, mut stored, mut now, mut terms) = (fastrand::Rng::with_seed(1), None::<Lease>, at(0.0), 0);
    let mut replicas = ["a", "b", "c"].map(|name| (candidate(name), None));
    for tick in 0..200_000 {
        now += Duration::from_millis(if random.u8(..100) == 0 { random.u64(..20_000) } else { random.u64(..300) });
        let (election, call) = &mut replicas[random.usize(..3)];
        match call.take() {
            Some(_) if random.u8(..10) == 0 => election.failed(false, now),
            Some(Call::Read) => *call = Some(Call::Answer(stored.clone(), None)),
            Some(Call::Write(mut bid, sent)) if version(&bid) == stored.as_ref().and_then(version) => {
                bid.metadata.resource_version = Some(tick.to_string());
                stored = Some(bid);
                *call = Some(Call::Answer(stored.clone(), Some(sent)));
            }
            Some(Call::Write(..)) => election.failed(true, now),
            Some(Call::Answer(Some(record), Some(sent))) => election.wrote(record, sent, now),
            Some(Call::Answer(record, _)) => election.read(record, now),
            None => match election.next(now) {
                Step::Read => *call = Some(Call::Read),
                Step::Write => *call = Some(Call::Write(election.bid(Timestamp::from_second(tick).unwrap()), now)),
                Step::Sleep(_) => {}
                Step::Stop(_) => (*election, terms) = (candidate(&tick.to_string()), terms + 1),
            },
        }
        assert!(replicas.iter().filter(|(election, _)| election.term_end() > Some(now)).count() <= 1, "tick {tick}");
    }
    assert!(terms > 100, "there were only {terms} terms");
}
