use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn latency_is_taken_for_each_record_that_has_a_time() {
    let (mut ledger, mut times) = (Ledger::default(), EventTimes::default());
    let ahead_of_our_clock = Some(i64::MAX);
    for timestamp in [Some(9_999_900), Some(9_999_900), None, Some(9_999_899), ahead_of_our_clock, Some(0)] {
        times.note(timestamp);
    }
    ledger.add(&Tally::default(), &Breakdown::default(), &times, 10_000_000);
    let filled = Vec::from_iter(ledger.latency.buckets().filter(|&(_, count)| count > 0));
    assert_eq!(filled, [(0.005, 1), (0.1, 2), (0.25, 1), (f64::INFINITY, 1)]);
    assert!((ledger.latency.sum - 10_000.301).abs() < 1e-6);
}

#[test]
fn each_record_of_a_side_counts_once_and_for_its_own_join() {
    let join = |with| format!("join: {{with: {with}, into: {with}, after: 1m}}");
    let parts = crate::task::tests::parts(&format!("steps: [{}, {}]", join("other"), join("third")));
    let ledgers = Vec::from_iter(parts.iter().map(|part| {
        let (filtered, dead_letters, joined, turned_away) = match (part.part, part.side_of) {
            (0, None) => (1, 2, [[0; 2]; 2], [[0; 2]; 2]),
            (0, Some(1)) => (3, 4, [[0; 2]; 2], [[0; 2]; 2]),
            (0, _) => (5, 6, [[0; 2]; 2], [[0; 2]; 2]),
            (1, _) => (7, 68, [[11, 12], [13, 14]], [[10, 20], [30, 40]]),
            _ => (9, 999, [[21, 22], [23, 24]], [[100, 200], [300, 400]]),
        };
        let breakdown = Breakdown { joined, turned_away, ..Breakdown::default() };
        Ledger { tally: Tally { filtered, dead_letters, ..Tally::default() }, breakdown, ..Ledger::default() }
    }));
    let parts = Vec::from_iter(parts.iter().map(Arc::as_ref).zip(&ledgers));
    let of_join = |number| {
        join_sides::outcomes(&parts, number).map(|it| [it.unmatched, it.matched, it.late, it.dead_letters, it.filtered])
    };
    assert_eq!(of_join(1), [[11, 12, 10, 22, 1], [13, 14, 30, 44, 3]]);
    assert_eq!(of_join(2), [[21, 22, 100, 208, 7], [23, 24, 300, 406, 5]]);
}

#[test]
fn a_long_gap_shows_while_it_lasts_and_for_a_minute_or_two_after() {
    let (start, mut vitals) = (Instant::now(), Vitals::default());
    vitals.note(Pulse::default(), start);
    assert_eq!(vitals.longest_gap(start + 7 * SECOND), 7 * SECOND);
    let gaps = Vec::from_iter((9..=130).map(|second| {
        vitals.note(Pulse::default(), start + second * SECOND);
        vitals.longest_gap(start + second * SECOND).as_secs()
    }));
    assert_eq!((gaps[0], gaps[60], gaps[120]), (9, 9, 1));
}

#[test]
fn only_a_worker_that_has_begun_and_fallen_silent_is_stuck() {
    let (start, mut vitals) = (Instant::now(), Vitals::default());
    assert_eq!(vitals.check_alive(start + 900 * SECOND), Ok(()));
    vitals.note(Pulse::default(), start);
    assert_eq!(vitals.check_alive(start + 299 * SECOND), Ok(()));
    assert_eq!(vitals.check_alive(start + 300 * SECOND).unwrap_err(), "has not polled for 300 s");
}

#[test]
fn a_worker_is_ready_with_a_producer_and_a_group_until_it_stops() {
    let ready = |has_producer, has_joined, is_stopping| {
        let mut vitals = Vitals::default();
        vitals.note(Pulse { has_producer, has_joined, is_stopping, ..Pulse::default() }, Instant::now());
        vitals.check_ready()
    };
    assert_eq!(ready(false, true, false).unwrap_err(), "has no producer");
    assert_eq!(ready(true, false, false).unwrap_err(), "has not joined its group");
    assert_eq!(ready(true, true, false), Ok(()));
    assert_eq!(ready(true, true, true).unwrap_err(), "is stopping");
}
