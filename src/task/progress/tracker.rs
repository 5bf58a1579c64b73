//! Works out how far a clock's input has got, from the offsets and the ends of every stage that leads to it.
//!
//! Time is vouched for in two ways. A partition that is in order says so itself: what follows its offset is no older
//! than what it has sent. And no record that arrives after a survey is older than the newest that had been seen before
//! it, so that time holds for a partition once it has settled up to where it then ended. The second needs no knowledge
//! of any record, and is handed from stage to stage, each time against the ends of the next topic.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::goals::{Goals, TimeBound};
use super::is_lagging_live;
use crate::base::record::{NextOffset, Partition};
use crate::plan::{EventClock, ResultSpan};
use crate::stored::offset_metadata::OffsetMetadata;
use crate::task::Position;

/// For each stage of the chain, the partitions of each of its sources. A stage's ends must have been asked for after the
/// offsets of the stages before it, so that they cover all that those had written by then.
pub type Survey = Vec<Vec<Vec<PartitionFacts>>>;

#[derive(Clone, PartialEq)]
pub struct PartitionFacts {
    /// It lies past any open transaction.
    pub end: NextOffset,
    pub committed: Option<Position>,
}

pub struct TimeReport {
    /// Each of the clock's own partitions has a bound, which holds once it has settled up to this offset.
    pub goals: BTreeMap<Partition, (NextOffset, TimeBound)>,
    /// It is `None` if time is the newest that any input has reached.
    pub held_by: Option<HeldBy>,
    /// The time of the slowest partition that is in order and has unread records, or else the greatest there is.
    pub slowest: i64,
    /// This many partitions are in order.
    pub inputs: usize,
    /// Another survey would show the same, unless something happens.
    pub is_at_rest: bool,
}

/// The input that is furthest behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldBy {
    pub stage: String,
    pub partition: Partition,
    pub cause: &'static str,
}

impl TimeReport {
    pub fn time(&self) -> i64 {
        self.goals.values().map(|(_, bound)| bound.time).min().unwrap_or(0)
    }
}

pub struct Tracker {
    clock: Arc<EventClock>,
    /// They are kept by the places of the stage and its source, and the partition.
    partitions: BTreeMap<(usize, usize, usize), Followed>,
    /// The latest event time in any earlier survey.
    newest: i64,
    last: Survey,
}

/// One partition of an earlier stage.
struct Followed {
    offsets: Goals,
    watermarks: Goals,
    /// It holds for the partition's records that have not settled.
    input: TimeBound,
    /// It holds for what the task will write.
    time: i64,
}

/// What holds for all that a stage will write, and what keeps that from being later.
type Outlook = (TimeBound, Option<HeldBy>);

impl Tracker {
    pub fn new(clock: &Arc<EventClock>) -> Tracker {
        Tracker { clock: Arc::clone(clock), partitions: BTreeMap::new(), newest: 0, last: Survey::new() }
    }

    pub fn clock(&self) -> &Arc<EventClock> {
        &self.clock
    }

    /// Notes an event time that a task has taken in. It must be called before the survey that is to vouch for it begins.
    pub fn see(&mut self, time: i64) {
        self.newest = self.newest.max(time);
    }

    /// Takes a survey that began after `asked_ms`. `None` if a broker has answered from its past.
    pub fn take(&mut self, survey: Survey, asked_ms: i64) -> Option<TimeReport> {
        if self.is_stale(&survey) {
            return None;
        }
        let (clock, fresh) = (Arc::clone(&self.clock), TimeBound::at(self.newest, asked_ms));
        let mut report =
            TimeReport { goals: BTreeMap::new(), held_by: None, slowest: i64::MAX, inputs: 0, is_at_rest: false };
        let mut outlooks = Vec::<Outlook>::new();
        for (at, (stage, sources)) in clock.chain.iter().zip(&survey).enumerate() {
            let (mut outlook, is_own) = ((fresh, None), at + 1 == clock.chain.len());
            let metadata = || sources.iter().flatten().flat_map(|it| &it.committed).map(|it| &it.offset_metadata);
            let furthest = metadata().filter_map(|it| Some(it.windows?.watermark)).max().unwrap_or(0);
            // The newest time of another input says nothing about this stage's results.
            let earlier = self.last.get(at).into_iter().flatten().flatten().map(|facts| sent(facts, &clock));
            let seen = if stage.is_only_way { fresh.time } else { earlier.max().unwrap_or(0) };
            for (place, (source, partitions)) in stage.sources.iter().zip(sources).enumerate() {
                let mut input = (fresh, None);
                source.feeders.iter().for_each(|&feeder| lower(&mut input, outlooks[feeder].clone()));
                if is_own {
                    // A record in any partition shows that the source is not idle.
                    let counted_at = metadata().map(|it| it.time.counted_at).max().unwrap_or(0);
                    let bound = TimeBound { counted_at, ..input.0 };
                    let own = Partition::all(&source.topic, partitions.len() as i32).into_iter().zip(partitions);
                    report.goals.extend(own.map(|(partition, facts)| (partition, (facts.end, bound))));
                    report.held_by = report.held_by.or(input.1);
                    continue;
                }
                for (number, facts) in partitions.iter().enumerate() {
                    let followed = self.partitions.entry((at, place, number)).or_insert_with(Followed::new);
                    let is_in_order = source.feeders.is_empty();
                    let (bound, cause) = match stage.results {
                        Some(span) => {
                            let trusted = if stage.is_only_way { 0 } else { fresh.time };
                            // A result can be read before the offset that committed with it shows, and `furthest` then
                            // lacks the watermark that brought it forth. So only what these offsets account for counts.
                            let all_sent = sources.iter().flatten().map(|facts| sent(facts, &clock));
                            let covered = all_sent.fold(furthest - span.before_timer, i64::max);
                            let goal = (furthest, TimeBound::at(seen.min(covered), asked_ms));
                            followed.of_results(facts, input.0, (&clock, span), goal, trusted)
                        }
                        None => followed.of_records(facts, input.0, (&clock, is_in_order), asked_ms),
                    };
                    if is_in_order && stage.results.is_none() {
                        report.inputs += 1;
                        if facts.next() < facts.end.0 {
                            report.slowest = report.slowest.min(bound.time.max(sent(facts, &clock)));
                        }
                    }
                    let partition = Partition::new(&source.topic, number as i32);
                    let held_by = cause.map(|cause| HeldBy { stage: stage.name.clone(), partition, cause });
                    lower(&mut outlook, (bound, held_by.or_else(|| input.1.clone())));
                }
            }
            outlooks.push(outlook);
        }
        let before = self.newest;
        for (at, sources) in survey.iter().enumerate() {
            for facts in sources.iter().flatten() {
                let own = facts.committed.as_ref().filter(|_| at + 1 == survey.len());
                self.see(own.map_or_else(|| sent(facts, &clock), |own| own.offset_metadata.time.newest));
            }
        }
        report.is_at_rest = self.newest == before && self.last == survey;
        self.last = survey;
        Some(report)
    }

    /// An end is stale if it lies before an offset that was committed there, and a count if it has shrunk.
    fn is_stale(&self, survey: &Survey) -> bool {
        let mut pairs = self.last.iter().flatten().zip(survey.iter().flatten());
        let is_behind = |(last, now): (&PartitionFacts, &PartitionFacts)| now.end.0 < last.next();
        pairs.any(|(last, now)| now.len() < last.len() || last.iter().zip(now).any(is_behind))
    }
}

impl PartitionFacts {
    fn next(&self) -> i64 {
        self.committed.as_ref().map_or(0, |position| position.next.0)
    }

    fn metadata(&self) -> Option<&OffsetMetadata> {
        self.committed.as_ref().map(|position| &position.offset_metadata)
    }
}

impl Followed {
    fn new() -> Followed {
        Followed { offsets: Goals::default(), watermarks: Goals::default(), input: TimeBound::NONE, time: 0 }
    }

    /// Passes the goals that its records have settled up to. Returns the time that it had sent at its oldest record that
    /// has not settled, and what that record is waiting for.
    fn settle(&mut self, facts: &PartitionFacts, input: TimeBound, clock: &EventClock) -> (i64, Option<&'static str>) {
        self.offsets.push(facts.end.0, input);
        let waits = facts.metadata().is_some_and(|it| it.waiting() > 0 || it.time.merging > 0);
        let (settled, sent, cause) = match facts.metadata().and_then(|it| it.time.waiting.first()) {
            Some(run) => (run.offset, run.sent.get(&clock.id).copied().unwrap_or(0), Some("waiting records")),
            None if waits => (-1, 0, Some("waiting records")),
            None => (facts.next(), sent(facts, clock), (facts.next() < facts.end.0).then_some("unread records")),
        };
        self.input = self.offsets.pass(settled).unwrap_or(self.input);
        (sent, cause)
    }

    /// Its outputs leave as its records settle.
    fn of_records(
        &mut self,
        facts: &PartitionFacts,
        input: TimeBound,
        (clock, is_in_order): (&EventClock, bool),
        now_ms: i64,
    ) -> (TimeBound, Option<&'static str>) {
        let (sent, mut cause) = self.settle(facts, input, clock);
        let arrived_at = facts.metadata().map_or(0, |it| it.time.arrived_at);
        if is_in_order && sent > 0 && is_lagging_live(sent, arrived_at, (self.input.time, clock.grace), now_ms) {
            cause = cause.or(Some("old records that still arrive"));
        } else {
            self.time = self.time.max(self.input.time);
        }
        // More records with the very same time may follow, and the merge must have them all.
        self.time = self.time.max(if is_in_order { sent - 1 } else { 0 });
        (TimeBound { time: self.time, ..self.input }, cause)
    }

    /// Its outputs leave as its timers fire. A result that has been seen came from a timer before the furthest
    /// watermark, so no older one follows once this task's watermark is there too, or it has nothing left to do. Up to
    /// the time that is `trusted`, its own watermark counts as well, since a result's time lies within its window.
    fn of_results(
        &mut self,
        facts: &PartitionFacts,
        input: TimeBound,
        (clock, span): (&EventClock, ResultSpan),
        (furthest, seen): (i64, TimeBound),
        trusted: i64,
    ) -> (TimeBound, Option<&'static str>) {
        let (sent, cause) = self.settle(facts, input, clock);
        let windows = facts.metadata().and_then(|it| it.windows);
        let (is_open, is_due) =
            windows.map_or((false, false), |windows| (windows.open > 0 || windows.due, windows.due));
        self.watermarks.push(furthest, seen);
        let watermark = windows.filter(|_| !is_due).map_or(-1, |windows| windows.watermark);
        let is_done = !is_open && self.input.as_of == seen.as_of;
        let passed = self.watermarks.pass(if is_done { i64::MAX } else { watermark });
        let times = [
            passed.map_or(0, |passed| passed.time - span.overlap),
            trusted.min(watermark - span.before_timer),
            sent - 1 - span.before_timer,
            if is_open { 0 } else { self.input.time - span.before_timer },
        ];
        self.time = times.into_iter().fold(self.time, i64::max);
        let next_timer = facts.metadata().map_or(0, |it| it.time.next_timer);
        let limit = if is_open { next_timer - span.before_timer } else { i64::MAX };
        let bound = TimeBound { time: self.time, idle_limit: self.input.idle_limit.min(limit), ..self.input };
        (bound, cause.or(is_open.then_some("open windows")))
    }
}

fn sent(facts: &PartitionFacts, clock: &EventClock) -> i64 {
    facts.metadata().and_then(|it| it.time.sent.get(&clock.id).copied()).unwrap_or(0)
}

fn lower(outlook: &mut Outlook, (bound, held_by): Outlook) {
    let is_further_behind = (bound.time, bound.as_of) < (outlook.0.time, outlook.0.as_of);
    if held_by.is_some() && (is_further_behind || outlook.1.is_none()) {
        outlook.1 = held_by;
    }
    outlook.0 = outlook.0.least(bound);
}
