//! A task turns the records of one source partition, and of its retry tiers, into effects. It does no I/O but to read
//! its store: it is given records, replies and the time. The same code serves `run`, `try`, `test` and the simulator.

mod admission;
mod advance;
mod aggregate;
mod attempt;
mod calls;
mod closing;
mod dead_letter;
mod dedupe;
mod effects;
mod failure;
mod holds;
mod in_flight;
mod input;
mod input_record;
mod pace;
mod redacted;
mod replay;
mod report;
mod retry;
mod settlement;
mod test_driver;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bumpalo::Bump;

pub use admission::{TopicRules, fits_replay};
pub use advance::Advanced;
pub use attempt::partition_in_marks;
pub use calls::{CallResult, Dispatcher, EndedCall, Ticket};
pub use dead_letter::DeadLetterForm;
pub use effects::Effects;
pub use failure::{Blocked, Failure};
pub use holds::{HeldRecord, KeyHold};
pub use input::Input;
pub use pace::Pace;
pub use test_driver::{Event, TestDriver};

use crate::base::record::{NextOffset, Partition, Record};
use crate::format::codec::Catalog;
use crate::plan::{SourceTopic, Stage};
use crate::store::table::Rows;
use crate::store::{State, StoreError};
use crate::stored::headers::Past;
use crate::stored::offset_metadata::{OffsetMetadata, TierPosition};
use advance::Room;
use aggregate::Windows;
use attempt::{Answers, Attempted, Means, Occasion};
use dedupe::SeenIds;
use failure::Stop;
use holds::Holds;
use in_flight::{InFlightQueue, Seq};
use input::Due;
use input_record::{Flaw, InputRecord, PackedInput};
use replay::ReplayCommand;
use settlement::Failed;

pub struct Task {
    /// No other task has it, so that no reply finds a later task on the same partition.
    serial: u64,
    home: TaskId,
    /// The source, the stage's tiers in order, the replay topic, and then tiers that have left the file.
    lanes: Vec<Input>,
    window: InFlightQueue,
    room: Room,
    memory: Option<Memory>,
    /// The place of the stage's last step that calls out.
    last_call: Option<usize>,
    /// One past the last flight that has made a call.
    called_to: Seq,
    /// It admits nothing more, and only flights before this may call.
    closing: Option<Seq>,
}

/// Whose records a task has.
struct TaskId {
    stage: Arc<Stage>,
    /// Its place among the stage's sources.
    source: usize,
    partition: Partition,
    topic_id: String,
}

impl TaskId {
    #[inline]
    fn topic(&self) -> &SourceTopic {
        &self.stage.source.topics[self.source]
    }

    fn replay_lane(&self) -> usize {
        1 + self.topic().tiers.len()
    }
}

struct Memory {
    state: State,
    ids: SeenIds,
    holds: Holds,
    windows: Option<Windows>,
    /// As of the opening.
    tier_ends: Vec<NextOffset>,
    /// A step has looked at it. A dry run asks, since its state is not the stage's.
    was_read: bool,
}

/// Where a task starts.
pub struct TaskStart {
    pub topic_id: String,
    pub next: NextOffset,
    /// The stage's tiers in order, the replay topic, and then any tiers that have left the file and still hold records.
    pub tiers: Vec<TierPosition>,
    /// Where each of them ended then.
    pub tier_ends: Vec<NextOffset>,
}

/// What a task is lent for one piece of work.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub arena: &'a Bump,
    pub now_ms: i64,
    pub catalog: &'a Catalog,
    /// One for each of the stage's tables.
    pub tables: &'a [Rows],
    /// One for each of the stage's outputs.
    pub rules: &'a [TopicRules],
    /// Of those that an outbox's rows name, sorted.
    pub missing_topics: &'a [String],
    /// By [`Settled::id`].
    pub verdicts: Option<&'a BTreeMap<i64, Verdict>>,
}

impl Context<'_> {
    #[inline]
    fn verdict(&self, input: &InputRecord<'_>) -> Option<&Verdict> {
        self.verdicts?.get(&input.id())
    }
}

/// A record has left the task's hands, in the effects that were just appended.
#[derive(Debug)]
pub struct Settled {
    /// Its offset in the source. A foreign record in a tier has the complement of its offset there, and a window a number below those.
    pub id: i64,
    /// As its source had it.
    pub timestamp: Option<i64>,
    pub outcome: Outcome,
    /// About how much it has added to the changelog.
    pub state_bytes: usize,
    /// It has been a dead letter before.
    pub is_replay: bool,
}

#[derive(Debug)]
pub enum Outcome {
    Delivered,
    Filtered,
    /// Its window had closed, and it has gone to the aggregate's `late`.
    Late,
    DeadLetter(Failure, DeadLetterForm),
    /// It has moved to this tier, counted from 0.
    Retry(Failure, usize),
    /// It waits in its key's queue.
    Held,
    /// It was no record, but word that a dead letter will not come back.
    Released,
    /// It was no record, but a window. Any result has gone through the steps after the aggregate.
    Closed,
}

/// What is known against a record before it is tried.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// It is not tried again, but dead-lettered with this.
    pub failure: Option<Failure>,
    /// Its dead letter takes this form or a smaller one.
    pub form: DeadLetterForm,
    pub compensation_refused: bool,
}

/// How far a task has settled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub next: NextOffset,
    pub offset_metadata: OffsetMetadata,
}

impl Position {
    /// Whether it lacks anything that had settled by `other`.
    pub fn is_behind(&self, other: &Position) -> bool {
        let (ours, theirs) = (&self.offset_metadata, &other.offset_metadata);
        let has_read_less = |tier: &TierPosition| theirs.tiers.iter().any(|it| it.id == tier.id && tier.next < it.next);
        self.next < other.next || ours.changelog_end < theirs.changelog_end || ours.tiers.iter().any(has_read_less)
    }
}

impl Task {
    /// `state` goes with `start`, and is there if the stage has a changelog.
    ///
    /// # Panics
    /// If the partition is not of one of the stage's sources.
    pub fn open(
        stage: Arc<Stage>,
        partition: Partition,
        start: TaskStart,
        state: Option<State>,
        now_ms: i64,
    ) -> Result<Task, Blocked> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let source = stage.source.topics.iter().position(|source| *source.name == *partition.topic);
        let source = source.expect("a task reads one of its stage's sources");
        let waiting = start.tiers.iter().map(|tier| tier.waiting).sum();
        let tiers = start.tiers.into_iter().map(|TierPosition { topic, id, next, waiting }| {
            Input::new(Partition::new(&topic, partition.number), id, NextOffset(next), waiting)
        });
        let lanes = [Input::new(partition.clone(), start.topic_id.clone(), start.next, 0)].into_iter().chain(tiers);
        let memory = state.map(|state| {
            let holds = Holds::open(&state, waiting)?;
            let windows = stage
                .aggregate()
                .map(|(_, aggregate)| Windows::open(aggregate, &state, waiting, now_ms))
                .transpose()?;
            Ok::<_, Blocked>(Memory {
                state,
                ids: SeenIds::new(&stage, now_ms),
                holds,
                windows,
                tier_ends: start.tier_ends,
                was_read: false,
            })
        });
        Ok(Task {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            lanes: lanes.collect(),
            window: InFlightQueue::default(),
            room: Room::DEFAULT,
            memory: memory.transpose()?,
            last_call: stage.step_calls().map(|(at, _)| at).last(),
            called_to: 0,
            closing: None,
            home: TaskId { stage, source, partition, topic_id: start.topic_id },
        })
    }

    pub fn partition(&self) -> &Partition {
        &self.home.partition
    }

    pub fn lanes(&self) -> &[Input] {
        &self.lanes
    }

    /// Takes the next record of a lane. It settles at once if it can; otherwise it is kept for [`Task::advance`].
    /// Never blocked by a need.
    #[inline]
    pub fn offer(
        &mut self,
        lane: usize,
        (record, has_readable_headers): (&Record<'_>, bool),
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<Option<Settled>, Blocked> {
        // The client has been known to hand a record out twice.
        if record.offset < self.lanes[lane].read_to().0 {
            return Ok(None);
        }
        let flaw = (!has_readable_headers).then_some(Flaw::UnreadableHeaders);
        let (mut input, mut due_ms) = (InputRecord { record: *record, past: Past::default(), flaw, window: None }, 0);
        if lane != Input::SOURCE {
            input.flaw = Some(Flaw::Foreign(lane));
            if lane != self.home.replay_lane() {
                (input, due_ms) = retry::read(record, &self.home)?.unwrap_or((input, 0));
            } else if let Some(errand) = replay::read(record, &self.home)? {
                let packed = match errand {
                    ReplayCommand::Replay(input) => PackedInput::new(&input),
                    ReplayCommand::Release(input) => PackedInput { is_release: true, ..PackedInput::new(&input) },
                };
                self.lanes[lane].push(record.offset, Due { at_ms: context.now_ms, written_ms: None }, packed);
                return Ok(None);
            }
        } else if self.is_clear() {
            match self.settle_at_once(&input, context, effects) {
                Ok(None) | Err(Blocked::Need(_)) => {}
                settled => return settled,
            }
        }
        let is_in_its_tier = (1..self.home.replay_lane()).contains(&lane) && input.past.tiers as usize == lane;
        let due = Due { at_ms: due_ms, written_ms: record.timestamp.filter(|_| is_in_its_tier) };
        self.lanes[lane].push(record.offset, due, PackedInput::new(&input));
        Ok(None)
    }

    /// Whether nothing stands between a record of the source and the frontier.
    #[inline]
    fn is_clear(&self) -> bool {
        self.last_call.is_none()
            && self.window.is_empty()
            && self.lanes[Input::SOURCE].is_settled()
            && self.memory.as_ref().is_none_or(|memory| memory.holds.keys == 0)
    }

    /// `None` if it needs an object store, and has left no trace.
    #[inline]
    fn settle_at_once(
        &mut self,
        input: &InputRecord<'_>,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<Option<Settled>, Blocked> {
        static NO_ANSWERS: Answers = Answers::new();
        let (home, record, before, mut owned) = (&self.home, &input.record, effects.mark(), Vec::new());
        let occasion =
            Occasion { home, record, number: 1, past: input.past, answers: &NO_ANSWERS, now_ms: context.now_ms };
        let means = Means { memory: self.memory.as_mut(), owned: &mut owned, seen: None, until: None };
        let attempted = match settlement::prejudice(input, context) {
            Some(failure) => Err(Stop::Failed(failure)),
            None => attempt::run(occasion, means, context, effects),
        };
        let outcome = match attempted {
            Ok(Attempted::Delivered) => Ok(Outcome::Delivered),
            Ok(Attempted::Filtered) => Ok(Outcome::Filtered),
            Ok(Attempted::Late) => Ok(Outcome::Late),
            Ok(Attempted::Lacks(_)) => {
                effects.roll_back(before);
                self.memory.iter_mut().for_each(|memory| memory.ids.forget(record.offset, &owned));
                return Ok(None);
            }
            Err(stop) => {
                effects.roll_back(before);
                match stop {
                    Stop::Blocked(blocked) => Err(blocked),
                    Stop::Failed(failure) => Failed {
                        home,
                        lanes: &self.lanes,
                        input,
                        answers: &NO_ANSWERS,
                        attempts: 1,
                        failure,
                        not_before_ms: 0,
                    }
                    .write(context, effects),
                }
            }
        };
        match (&mut self.memory, &outcome) {
            (Some(memory), Ok(outcome)) => {
                memory.settle_ids(input, outcome, &mut owned)?;
                if let Some((head, key)) = settlement::head(&home.stage, outcome, record.offset).zip(record.key) {
                    memory.holds.wait_for(&mut memory.state, &crate::stored::digest::digest(&[key]), head)?;
                }
            }
            (Some(memory), Err(_)) => memory.ids.forget(record.offset, &owned),
            (None, _) => {}
        }
        let settled = self.settled(input.id(), record.timestamp, outcome?)?;
        self.pass_to(Input::SOURCE, NextOffset(record.offset.saturating_add(1)));
        Ok(Some(settled))
    }

    #[inline]
    fn settled(&mut self, id: i64, timestamp: Option<i64>, outcome: Outcome) -> Result<Settled, StoreError> {
        if let Outcome::Retry(_, tier) = outcome {
            self.lanes[1 + tier].waiting += 1;
        }
        if let Some(Memory { state, windows: Some(windows), .. }) = &mut self.memory {
            match outcome {
                Outcome::Retry(..) | Outcome::Held => windows.wait_for(state, id, matches!(outcome, Outcome::Held))?,
                Outcome::Delivered | Outcome::Filtered | Outcome::Late | Outcome::DeadLetter(..) => {
                    windows.waiting.remove(state, id)?
                }
                Outcome::Released | Outcome::Closed => {}
            }
        }
        let state_bytes = self.memory.as_mut().map_or(0, |memory| memory.state.take_growth());
        Ok(Settled { id, timestamp, outcome, state_bytes, is_replay: false })
    }

    /// Passes offsets that hold no record for us: transaction markers and aborted writes.
    #[inline]
    pub fn pass_to(&mut self, lane: usize, next: NextOffset) {
        self.lanes[lane].pass_to(next);
    }

    /// Frees expired ids and keys that wait in vain, and says about how much that adds to the changelog.
    pub fn sweep(&mut self, now_ms: i64) -> Result<usize, StoreError> {
        let Some(Memory { state, ids, holds, windows, tier_ends, .. }) = &mut self.memory else { return Ok(0) };
        let has_read_tiers = || self.lanes[1..].iter().zip(&*tier_ends).all(|(lane, end)| lane.frontier() >= *end);
        if holds.has_doubts() && has_read_tiers() {
            holds.release_orphans(state)?;
        }
        if let Some(windows) = windows.as_mut().filter(|_| has_read_tiers()) {
            windows.waiting.forget_unseen(state)?;
        }
        let has_news = windows.as_ref().is_some_and(Windows::has_news);
        ids.sweep(state, now_ms).map(|()| state.take_growth() + usize::from(has_news))
    }

    /// When a pause between two attempts in place ends.
    pub fn rest_ends_ms(&self) -> Option<i64> {
        self.window.rest_ends_ms()
    }

    /// When it can next take a record from a tier.
    pub fn retry_due_ms(&self, pace: &Pace) -> Option<i64> {
        self.first_retry().filter(|_| self.has_room()).map(|(due_ms, _)| due_ms.max(pace.next_ms()))
    }

    /// From now on it only finishes what would leave a call unrecorded.
    pub fn wind_down(&mut self) {
        self.closing.get_or_insert(self.called_to);
    }

    /// Whether dropping it now would make its successor repeat a call.
    pub fn has_unsettled_calls(&self) -> bool {
        self.window.frontier() < self.called_to
    }

    pub fn position(&self) -> Position {
        let mark = |lane: &Input| TierPosition {
            topic: lane.partition.topic.to_string(),
            id: lane.topic_id.clone(),
            next: lane.frontier().0,
            waiting: lane.waiting,
        };
        let memory = self.memory.as_ref();
        let offset_metadata = OffsetMetadata {
            tiers: self.lanes[1..].iter().map(mark).collect(),
            changelog: memory.map(|memory| memory.state.topic_id().to_owned()),
            changelog_end: memory.map(|memory| memory.state.changelog_end().0),
            held_keys: memory.map_or(0, |memory| memory.holds.keys),
            held_records: memory.map_or(0, |memory| memory.holds.records),
            letter_keys: memory.map_or(0, |memory| memory.holds.letters),
            windows: memory.and_then(|memory| memory.windows.as_ref()).map(Windows::mark),
        };
        Position { next: self.lanes[Input::SOURCE].frontier(), offset_metadata }
    }

    /// Appends its state's changes since the last call, and says whether there were any.
    pub fn seal(&mut self, effects: &mut Effects) -> bool {
        let (Some(memory), Some(output)) = (&mut self.memory, self.home.topic().changelog) else { return false };
        memory.windows.iter_mut().for_each(|windows| windows.seal(&mut memory.state));
        memory.state.seal(|key, value| effects.push_plain(output, self.home.partition.number, key, value))
    }

    /// What was last sealed has committed.
    pub fn commit(&mut self, now_ms: i64) -> Result<(), StoreError> {
        self.memory.as_mut().map_or(Ok(()), |memory| memory.state.commit(now_ms))
    }
}
