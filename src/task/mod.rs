//! A task turns the records of one source partition, and of its retry tiers, into effects. It does no I/O but to read
//! its store: it is given records, replies and the time. The same code serves `run`, `try`, `test` and the simulator.

mod admission;
mod advance;
mod aside;
mod attempt;
mod brought;
mod calls;
mod claims;
mod dead_letter;
mod effects;
mod failure;
mod handover;
mod holds;
mod in_flight;
mod input;
mod input_record;
mod inspection;
mod kept;
mod making_way;
mod merge;
mod pace;
mod progress;
mod replay;
mod report;
mod retry;
mod settlement;
mod shortcuts;
mod state;
mod table_wait;
mod test_driver;
#[cfg(test)]
pub mod tests;
mod timers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bumpalo::Bump;

pub use admission::{TopicRules, fits_replay};
pub use advance::Advanced;
pub use calls::{CallResult, Dispatcher, EndedCall, Grant, Reservation, Ticket};
pub use dead_letter::DeadLetterForm;
pub use effects::{Effects, Written};
pub use failure::{Blocked, Failure};
pub use holds::HeldRecord;
#[cfg(test)]
pub use holds::KeyHold;
pub use input::Input;
pub use input_record::PackedInput;
pub use inspection::{FoundContent, FoundItem, KeySearch};
pub use pace::Pace;
pub use progress::{HeldBy, PartitionFacts, Survey, TimeBound, TimeLimit, TimeReport, Tracker};
pub use test_driver::{Event, TestDriver};

use crate::base::record::{NextOffset, Partition, Record};
use crate::format::codec::Catalog;
use crate::plan::{JoinCounts, SourceTopic, Stage};
use crate::store::table::Rows;
use crate::store::{State, StoreError};
use crate::stored::audit_header;
use crate::stored::handover::HandoverProgress;
use crate::stored::headers::Past;
use crate::stored::offset_metadata::{OffsetMetadata, TierPosition};
use crate::stored::progress::TimeProgress;
use advance::Room;
use attempt::{Attempt, Attempted, RunExtent, StateHandles};
use in_flight::{InFlightQueue, Seq, Via};
use input::Due;
use input_record::{Flaw, InputRecord};
use progress::{Arrivals, Outgoing};
use settlement::{Ending, Settlement};
use shortcuts::Shortcuts;
use state::TaskState;
use table_wait::TableWait;
use timers::Timers;

pub struct Task {
    /// No other task has it, so that no reply finds a later task on the same partition.
    serial: u64,
    id: TaskId,
    /// The source, the stage's tiers in order, the replay topic, and then tiers that have left the file.
    inputs: Vec<Input>,
    in_flight: InFlightQueue,
    room: Room,
    state: Option<TaskState>,
    /// It is there if a later stage's clock or the pruning of marks must know where its records wait.
    outgoing: Option<Outgoing>,
    /// The place of the stage's last step that calls out.
    last_call: Option<usize>,
    has_hosts: bool,
    /// Some host of the steps at these places takes records, so a URL that they refuse is one tenant's fault.
    working_hosts: Vec<usize>,
    /// It lies one past the last in-flight record that has made a call.
    called_to: Seq,
    /// The task admits nothing more, and only the in-flight records before this one may call.
    closing: Option<Seq>,
}

/// Whose records a task has.
struct TaskId {
    stage: Arc<Stage>,
    /// The partition's topic has this place among the stage's sources.
    source: usize,
    partition: Partition,
    topic_id: String,
    arrivals: Arrivals,
    table_wait: TableWait,
    shortcuts: Shortcuts,
}

impl TaskId {
    #[inline]
    fn topic(&self) -> &SourceTopic {
        &self.stage.source.topics[self.source]
    }

    fn replay_input(&self) -> usize {
        1 + self.topic().tiers.len()
    }
}

/// Where a task starts.
#[derive(Default)]
pub struct TaskStart {
    pub topic_id: String,
    pub next: NextOffset,
    /// The stage's tiers in order, the replay topic, and then any tiers that have left the file and still hold records.
    pub tiers: Vec<TierPosition>,
    /// Where each of them ended then.
    pub tier_ends: Vec<NextOffset>,
    /// Where the source ended then. A dry run has none.
    pub end: Option<NextOffset>,
    pub time: TimeProgress,
    pub handover: Option<HandoverProgress>,
}

/// What a task is lent for one piece of work.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub arena: &'a Bump,
    pub now_ms: i64,
    pub catalog: &'a Catalog,
    /// There is one for each of the stage's tables.
    pub tables: &'a [Rows],
    /// There is one for each of the stage's outputs.
    pub rules: &'a [TopicRules],
    /// An outbox's rows name these topics, which do not exist. They are sorted.
    pub missing_topics: &'a [String],
    /// They are kept by [`Settled::id`].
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
    /// It is the offset in the source. A foreign record in a tier has the complement of its offset there, and a timer
    /// has a number below those.
    pub id: i64,
    /// It is as its source had it.
    pub timestamp: Option<i64>,
    pub outcome: Outcome,
    /// About how much it has added to the changelog.
    pub state_bytes: usize,
    /// It has been a dead letter before.
    pub is_replay: bool,
    pub origin: Origin,
}

impl Settled {
    fn no_record(id: i64, state_bytes: usize) -> Settled {
        Settled { id, timestamp: None, outcome: Outcome::Released, state_bytes, is_replay: false, origin: Origin::Task }
    }
}

/// Where the task has taken what has settled from.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    /// It was the first unsettled record of the input at this place.
    Input(usize),
    /// It was held, set aside or waiting to be merged.
    State,
    /// It is a timer, a join's result, or no record at all.
    Task,
}

#[derive(Debug)]
pub enum Outcome {
    Delivered,
    /// It has gone on to the stage's next part.
    Forwarded,
    /// It waits for the other inputs to reach its time.
    Merging,
    Filtered,
    /// Its window had closed, and it has gone to its step's target for late records.
    Late,
    DeadLetter(Failure, DeadLetterForm),
    /// It has moved to this tier, counted from 0.
    Retry(Failure, usize),
    /// It waits in its key's queue.
    Held,
    /// It waits for its host, in the task's state.
    SetAside,
    /// It was no record, but word that a dead letter will not come back, a timer that has only freed state, or state
    /// that is handed over.
    Released,
    /// It was no record, but a timer. Whatever it has brought forth has gone through the steps after the timer's own.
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
        let waiting: u64 = start.tiers.iter().map(|tier| tier.waiting).sum();
        let tiers = start.tiers.into_iter().map(|TierPosition { topic, id, next, waiting }| {
            Input::new(Partition::new(&topic, partition.number), id, NextOffset(next), waiting)
        });
        let inputs = [Input::new(partition.clone(), start.topic_id.clone(), start.next, 0)].into_iter().chain(tiers);
        let is_in_order = !stage.source.topics[source].is_fed;
        let time = (&start.time, is_in_order);
        let state = state
            .map(|store| TaskState::open(&stage, store, (start.tier_ends, waiting), time, start.handover, now_ms))
            .transpose()?;
        let in_state =
            state.as_ref().map_or(0, |it| it.held_records() as i64 + it.merge.as_ref().map_or(0, |it| it.records));
        let outgoing = (stage.time.is_awaited || stage.time.merges()).then(|| {
            Outgoing::open(&stage, is_in_order, &start.time, (start.next.0, waiting as i64 + in_state), now_ms)
        });
        let inputs = Vec::from_iter(inputs);
        let table_wait = TableWait::new(&inputs, if start.end.is_some() { stage.tables.len() } else { 0 });
        Ok(Task {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            inputs,
            in_flight: InFlightQueue::default(),
            room: Room::DEFAULT,
            state,
            outgoing,
            last_call: stage.steps.iter().rposition(|step| step.needs().calls_out()),
            has_hosts: stage.has_hosts(),
            working_hosts: Vec::new(),
            called_to: 0,
            closing: None,
            id: TaskId {
                shortcuts: Shortcuts::of(&stage),
                stage,
                source,
                partition,
                topic_id: start.topic_id,
                arrivals: Arrivals { end: start.end, limit: TimeLimit::ClockAndTimestamp },
                table_wait,
            },
        })
    }

    pub fn partition(&self) -> &Partition {
        &self.id.partition
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// Takes the next record of the input at this place. It settles at once if it can, and is otherwise kept for
    /// [`Task::advance`]. It is never blocked by a need or a table.
    #[inline]
    pub fn offer(
        &mut self,
        at: usize,
        (record, has_readable_headers): (&Record<'_>, bool),
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<Option<Settled>, Blocked> {
        // The client has been known to hand a record out twice.
        if record.offset < self.inputs[at].read_to().0 {
            return Ok(None);
        }
        let record = &audit_header::take_off(record, context.arena);
        let flaw = (!has_readable_headers).then_some(Flaw::UnreadableHeaders);
        let (mut input, mut due_ms) = (InputRecord { record: *record, past: Past::default(), flaw, timer: None }, 0);
        if at != Input::SOURCE {
            input.flaw = Some(Flaw::Foreign(at));
            if at != self.id.replay_input() {
                (input, due_ms) = retry::read(record, &self.id)?.unwrap_or((input, 0));
            } else if let Some(packed) = replay::read(record, &self.id, self.state.as_ref())? {
                self.inputs[at].push(record.offset, Due { at_ms: context.now_ms, written_ms: None }, packed);
                return Ok(None);
            }
        } else if let Some(settled) = self.take_handover(record, context.now_ms)? {
            self.pass_to(Input::SOURCE, NextOffset(record.offset.saturating_add(1)));
            return Ok(Some(settled));
        } else {
            self.note_progress_in(record);
            match self.settle_at_once(&input, context, effects) {
                Ok(None) | Err(Blocked::Need(_) | Blocked::Table(_)) => {}
                settled => return settled,
            }
        }
        let is_in_its_tier = (1..self.id.replay_input()).contains(&at) && input.past.tiers as usize == at;
        let due = Due { at_ms: due_ms, written_ms: record.timestamp.filter(|_| is_in_its_tier) };
        self.inputs[at].push(record.offset, due, PackedInput::new(&input));
        Ok(None)
    }

    /// Whether a record of the source can settle without waiting for any other.
    #[inline]
    fn is_clear(&self) -> bool {
        self.last_call.is_none()
            && self.in_flight.is_empty()
            && self.id.table_wait.awaited.is_none()
            && self.state.as_ref().is_none_or(|state| state.holds.keys == 0 && state.merge.is_none())
            && self.state.iter().flat_map(|state| &state.timers).all(|timers| !timers.brought.is_full())
    }

    /// Returns `None` if the record must wait, or needs a call after all, and it has then left no trace.
    #[inline]
    fn settle_at_once(
        &mut self,
        input: &InputRecord<'_>,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<Option<Settled>, Blocked> {
        let next = NextOffset(input.record.offset.saturating_add(1));
        if !self.inputs[Input::SOURCE].is_settled() || self.is_handing_over() {
            return Ok(None);
        } else if self.id.stage.time.merges() {
            return self.merge_in(input, context).map(Some).inspect(|_| self.pass_to(Input::SOURCE, next));
        } else if !self.is_clear() {
            return Ok(None);
        }
        self.id.table_wait.begin(Input::SOURCE, next);
        let (attempt, claims) = (Attempt::first(&self.id, input, context.now_ms), &mut Vec::new());
        let handles = StateHandles { state: self.state.as_mut(), outgoing: self.outgoing.as_mut(), claims, seen: None };
        let ending = attempt.run(RunExtent::Whole, handles, context, effects).map(|attempted| match attempted {
            Attempted::Passed(outcome) => Some(Ending::Outcome(outcome)),
            Attempted::Failed(failure) => Some(Ending::Failed(failure, 0)),
            Attempted::Lacks(_) => None,
        });
        let (via, inputs, state) = (Via::Input(Input::SOURCE), &mut self.inputs[..], self.state.as_mut());
        let settlement =
            Settlement { attempt, via, queued: None, claims, inputs, state, outgoing: self.outgoing.as_mut() };
        let settled = ending.and_then(|ending| ending.map(|it| settlement.finish(it, context, effects)).transpose());
        match (&settled, &mut self.state) {
            (Ok(Some(_)), _) => self.pass_to(Input::SOURCE, next),
            // It will be tried from the start.
            (_, Some(state)) => state.claims.forget(input.record.offset, claims),
            (_, None) => {}
        }
        settled
    }

    /// Passes offsets that hold no record for us: transaction markers and aborted writes.
    #[inline]
    pub fn pass_to(&mut self, at: usize, next: NextOffset) {
        self.inputs[at].pass_to(next);
    }

    /// Frees expired ids and keys that wait in vain, and says about how much that adds to the changelog.
    pub fn sweep(&mut self, now_ms: i64) -> Result<usize, StoreError> {
        let waits = self.inputs.iter().any(|input| input.waiting > 0)
            || self.state.as_ref().is_some_and(|state| state.held_records() > 0)
            || self.merging_records() > 0;
        let has_news = !waits && self.outgoing.as_mut().is_some_and(Outgoing::forget_waiting);
        let Some(TaskState { store, claims, holds, timers, incoming, handover, tier_ends, .. }) = &mut self.state
        else {
            return Ok(usize::from(has_news));
        };
        let has_read_tiers =
            || self.inputs[1..].iter().zip(&*tier_ends).all(|(input, end)| input.committable() >= *end);
        if holds.may_have_orphans() && has_read_tiers() {
            holds.release_orphans(store)?;
        }
        if let Some(timers) = timers.as_mut().filter(|_| has_read_tiers()) {
            timers.waiting.forget_unseen(store)?;
        }
        let has_news = has_news
            || timers.as_ref().is_some_and(Timers::has_news)
            || handover.as_mut().is_some_and(|it| std::mem::take(&mut it.has_news))
            || incoming.as_ref().is_some_and(|it| it.has_news);
        claims.sweep(store, now_ms).map(|()| store.take_growth() + usize::from(has_news))
    }

    /// When a pause between two attempts in place ends.
    pub fn rest_ends_ms(&self) -> Option<i64> {
        self.in_flight.rest_ends_ms()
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
        self.in_flight.head() < self.called_to || self.in_flight.has_calls_aside()
    }

    pub fn is_finishing_calls(&self) -> bool {
        self.closing.is_some() && self.has_unsettled_calls()
    }

    pub fn position(&self) -> Position {
        let position = |input: &Input| TierPosition {
            topic: input.partition.topic.to_string(),
            id: input.topic_id.clone(),
            next: input.committable().0,
            waiting: input.waiting,
        };
        let state = self.state.as_ref();
        let offset_metadata = OffsetMetadata {
            tiers: self.inputs[1..].iter().map(position).collect(),
            changelog: state.map(|state| state.store.topic_id().to_owned()),
            changelog_end: state.map(|state| state.store.changelog_end().0),
            held_keys: state.map_or(0, |state| state.holds.keys),
            held_records: state.map_or(0, TaskState::held_records),
            set_aside: state.map_or(0, |state| state.aside.records),
            letter_keys: state.map_or(0, |state| state.holds.dead_letters),
            windows: state.and_then(|state| state.timers.as_ref()).map(Timers::progress),
            time: self.time_progress(),
            handover: state.and_then(|state| Some(state.handover.as_ref()?.progress.clone())),
            audited: self.id.stage.ledger.is_some(),
            loss_accepted: false,
        };
        Position { next: self.inputs[Input::SOURCE].committable(), offset_metadata }
    }

    /// Counts those that are held, set aside or waiting to be merged.
    pub fn records_in_state(&self) -> u64 {
        self.state.as_ref().map_or(0, TaskState::held_records) + self.merging_records() as u64
    }

    /// Names an offset in its source, as a tier's is named.
    pub fn source_at(&self, next: NextOffset) -> TierPosition {
        TierPosition {
            topic: self.id.partition.topic.to_string(),
            id: self.id.topic_id.clone(),
            next: next.0,
            waiting: 0,
        }
    }

    /// Appends its state's changes since the last call, and says whether there were any.
    pub fn seal(&mut self, effects: &mut Effects) -> bool {
        let (Some(state), Some(output)) = (&mut self.state, self.id.topic().changelog) else { return false };
        state.incoming.iter_mut().for_each(|incoming| incoming.has_news = false);
        state.timers.iter_mut().for_each(|timers| timers.seal(&mut state.store));
        state.store.seal(|key, value| effects.push_plain(output, self.id.partition.number, key, value))
    }

    /// What its join has counted since the last call.
    pub fn take_join_counts(&mut self) -> JoinCounts {
        let timers = self.state.as_mut().and_then(|state| state.timers.as_mut());
        timers.map(|timers| std::mem::take(&mut timers.joined)).unwrap_or_default()
    }

    /// For each side of its join, the late records and the dead letters on arrival since the last call.
    pub fn take_turned_away(&mut self) -> [[u64; 2]; 2] {
        self.state.as_mut().map(|state| std::mem::take(&mut state.turned_away)).unwrap_or_default()
    }

    /// What was last sealed was written and aborted, and goes again. Returns where the changelog will then end.
    pub fn note_aborted(&mut self) -> Option<i64> {
        let store = &mut self.state.as_mut()?.store;
        store.note_aborted();
        Some(store.changelog_end().0)
    }

    /// What was last sealed has committed.
    pub fn commit(&mut self, now_ms: i64) -> Result<(), StoreError> {
        self.state.as_mut().map_or(Ok(()), |state| state.store.commit(now_ms))
    }
}
