//! The tracker on surveys that are written out. The simulator runs it among faults.

use std::sync::Arc;

use super::*;
use crate::stored::offset_metadata::OffsetMetadata;
use crate::stored::progress::WaitingRun;
use crate::stored::windows::WindowProgress;
use crate::task::Position;
use crate::tests::compatibility::plan;

const NOW_MS: i64 = 1_000_000;
const ONE_STAGE: &str = "name: t
stages:
  s: {from: in, steps: [key: value.k, aggregate: {window: {tumbling: 1m}, fields: {n: count()}}], to: out}";

struct Chain(Tracker);

/// An upstream partition's offset, its end, and the time that it has sent.
type Upstream = (i64, i64, i64);

impl Chain {
    fn new() -> Chain {
        Chain(Tracker::new(&Arc::clone(plan(ONE_STAGE).stages[1].time.clock.as_ref().unwrap())))
    }

    fn facts(&self, (next, end, sent): Upstream) -> PartitionFacts {
        let time = TimeProgress { sent: [(self.0.clock().id.clone(), sent)].into(), ..TimeProgress::default() };
        let offset_metadata = OffsetMetadata { time, ..OffsetMetadata::default() };
        PartitionFacts { end: NextOffset(end), committed: Some(Position { next: NextOffset(next), offset_metadata }) }
    }

    fn take(&mut self, upstream: Vec<PartitionFacts>) -> Option<TimeReport> {
        self.0.take(vec![vec![upstream], vec![vec![PartitionFacts { end: NextOffset(9), committed: None }]]], NOW_MS)
    }

    /// Returns the time, and the partition that holds it back.
    fn survey(&mut self, upstream: &[Upstream]) -> (i64, Option<i32>) {
        let report = self.take(upstream.iter().map(|it| self.facts(*it)).collect()).unwrap();
        (report.time(), report.held_by.map(|held_by| held_by.partition.number))
    }
}

#[test]
fn only_a_partition_with_unread_records_holds_time_back() {
    let mut chain = Chain::new();
    let behind = [(5, 5, 900), (0, 0, 0), (2, 8, 300)];
    chain.survey(&behind);
    assert_eq!(chain.survey(&behind), (299, Some(2)));
    assert_eq!(chain.survey(&[(5, 5, 900), (0, 0, 0), (8, 8, 400)]), (900, None));
}

#[test]
fn the_newest_time_holds_only_for_ends_that_were_asked_for_after_it_was_seen() {
    let mut chain = Chain::new();
    assert_eq!(chain.survey(&[(5, 5, 900), (0, 0, 0)]).0, 0);
    assert_eq!(chain.survey(&[(5, 5, 900), (0, 3, 0)]).0, 0);
    // It is never found finished, and still passes the end that it had before.
    assert_eq!(chain.survey(&[(5, 5, 900), (3, 6, 0)]), (900, Some(1)));
}

#[test]
fn a_waiting_record_holds_time_where_it_began_to_wait_and_at_zero_if_that_is_unknown() {
    for (has_run, time) in [(true, 199), (false, 0)] {
        let mut chain = Chain::new();
        let mut facts = chain.facts((9, 9, 900));
        let metadata = &mut facts.committed.as_mut().unwrap().offset_metadata;
        let run = WaitingRun { offset: 2, records: 1, sent: [(chain.0.clock().id.clone(), 200)].into() };
        (metadata.held_records, metadata.time.waiting) = (1, Vec::from_iter(has_run.then_some(run)));
        chain.take(vec![facts.clone()]);
        let report = chain.take(vec![facts]).unwrap();
        assert_eq!((report.time(), report.held_by.unwrap().cause), (time, "waiting records"));
        assert_eq!(report.slowest, i64::MAX, "a retry must not pause the other partitions");
    }
}

#[test]
fn a_partition_in_which_old_records_still_arrive_holds_time_until_it_is_quiet() {
    for (arrived_at, time) in [(NOW_MS - QUIET_MS + 1, 999), (NOW_MS - QUIET_MS, 500_000)] {
        let mut chain = Chain::new();
        let mut survey = vec![chain.facts((5, 5, 500_000)), chain.facts((5, 5, 1000))];
        survey[1].committed.as_mut().unwrap().offset_metadata.time.arrived_at = arrived_at;
        chain.take(survey.clone());
        assert_eq!(chain.take(survey).unwrap().time(), time);
    }
}

#[test]
fn an_end_before_a_committed_offset_or_a_missing_partition_is_not_believed() {
    let mut chain = Chain::new();
    chain.survey(&[(5, 9, 900), (0, 0, 0)]);
    assert!(chain.take(vec![chain.facts((4, 4, 800)), chain.facts((0, 0, 0))]).is_none());
    assert!(chain.take(vec![chain.facts((9, 9, 900))]).is_none());
}

#[test]
fn a_partition_pauses_when_it_is_far_ahead_and_goes_on_when_the_slowest_moves_or_stalls() {
    let stage = &plan(ONE_STAGE).stages[0];
    let mut outgoing = Outgoing::open(stage, true, &TimeProgress::default(), (0, 0), NOW_MS);
    let slowest_at = |slowest| TimeReport { goals: [].into(), held_by: None, slowest, inputs: 6, is_at_rest: false };
    outgoing.follow(&slowest_at(1), NOW_MS);
    let written = (0..).take_while(|&number| {
        outgoing.count(0, NOW_MS);
        outgoing.note(0, 100_000 + number, 0, NOW_MS);
        !outgoing.is_ahead(NOW_MS)
    });
    assert_eq!(written.count(), 39_999);
    assert!(!outgoing.is_ahead(NOW_MS + 60_000));
    // The grace is 10 s, so a quarter of the lead is gone at the first time, and more than half at the second.
    outgoing.follow(&slowest_at(100_000), NOW_MS);
    assert!(outgoing.is_ahead(NOW_MS));
    outgoing.follow(&slowest_at(111_000), NOW_MS);
    assert!(!outgoing.is_ahead(NOW_MS));
}

#[test]
fn the_oldest_run_of_waiting_records_ends_however_many_follow() {
    let stage = &plan(ONE_STAGE).stages[0];
    let mut outgoing = Outgoing::open(stage, true, &TimeProgress::default(), (0, 0), NOW_MS);
    for offset in 0..1000 {
        outgoing.begin_waiting(offset, NOW_MS + offset * 100);
        if offset >= 100 {
            outgoing.end_waiting(offset - 100);
            let runs = outgoing.progress().waiting;
            assert!(runs.len() <= 12 && (offset - 130..=offset - 99).contains(&runs[0].offset), "{offset}: {runs:?}");
            assert_eq!(runs.iter().map(|run| run.records).sum::<i64>(), 100);
        }
    }
}

/// `hours` has the given watermark and open windows in each partition. Returns the time of the stage after it.
fn time_after_results(sources: &str, newest: i64, partitions: &[(i64, u64)]) -> i64 {
    let plan = plan(&format!(
        "name: t
stages:
  hours: {{from: in, steps: [aggregate: {{window: {{tumbling: 1h}}, fields: {{n: count()}}}}], to: hourly}}
  days: {{from: {sources}, steps: [aggregate: {{window: {{tumbling: 1d}}, fields: {{n: count()}}}}], to: out}}"
    ));
    let clock = plan.stages.last().unwrap().time.clock.as_ref().unwrap();
    let facts = |&(watermark, open): &(i64, u64)| {
        let windows = Some(WindowProgress { open, watermark, due: false, late: None });
        let time = TimeProgress { sent: [(clock.id.clone(), watermark - 1)].into(), ..TimeProgress::default() };
        let offset_metadata = OffsetMetadata { windows, time, ..OffsetMetadata::default() };
        PartitionFacts { end: NextOffset(0), committed: Some(Position { next: NextOffset(0), offset_metadata }) }
    };
    let of_source = |at| if at == 0 { partitions.iter().map(facts).collect() } else { vec![facts(&(0, 0))] };
    let stages = clock.chain.iter().enumerate();
    let mut tracker = Tracker::new(clock);
    tracker.see(newest);
    tracker.take(stages.map(|(at, it)| vec![of_source(at); it.sources.len()]).collect(), NOW_MS).unwrap().time()
}

#[test]
fn another_source_cannot_move_time_past_the_open_windows_of_an_earlier_stage() {
    const HOUR: i64 = 3_600_000;
    assert_eq!(time_after_results("[hourly, refunds]", 23 * HOUR, &[(3 * HOUR, 1)]), 2 * HOUR);
    assert_eq!(time_after_results("hourly", 3 * HOUR - 1, &[(3 * HOUR, 1)]), 3 * HOUR - 1);
    assert_eq!(time_after_results("hourly", 3 * HOUR - 1, &[(3 * HOUR, 1), (HOUR, 1)]), 0);
    // A result has been read, and the offset that committed with it has yet to show.
    assert_eq!(time_after_results("hourly", 5 * HOUR - 1, &[(3 * HOUR, 1), (3 * HOUR, 1)]), 3 * HOUR - 1);
    // The second partition has had nothing for `idle` to close.
    assert_eq!(time_after_results("hourly", 3 * HOUR - 1, &[(3 * HOUR, 0), (HOUR, 0)]), 3 * HOUR - 1);
}
