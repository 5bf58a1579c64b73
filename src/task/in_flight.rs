//! The records that a task has admitted and not yet settled. They settle in the sequence of their admission, so what
//! is committed never has a gap, however their calls overtake each other.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::attempt::{Answers, Call, SeenRows};
use super::input_record::PackedInput;
use super::{Failure, Ticket};
use crate::stored::digest::Digest;

/// A place in a task's sequence.
pub type Seq = u64;

pub struct InFlightRecord {
    pub record: PackedInput,
    pub via: Via,
    /// `None` for a null key, which is never busy or held.
    pub key: Option<Digest>,
    phase: Phase,
    /// When its first attempt in this delivery began.
    pub began_ms: i64,
    /// Attempts in this delivery that have failed and count.
    pub failures: u32,
    /// This counts the failures since its last answer, so that each element of an `explode` has all of `attempts`.
    pub failures_in_a_row: u32,
    /// These calls are still to be made, in order.
    pub calls: VecDeque<Call>,
    /// Whether their answers lead to further calls.
    pub more_calls: bool,
    pub answers: Answers,
    pub seen: SeenRows,
    pub claims: Vec<Digest>,
    pub standing: CallStanding,
    /// The bytes of its requests, answers and rows.
    pub extra_bytes: usize,
    successor: Option<Seq>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Via {
    /// It comes from the source or a tier, at this place among the task's inputs.
    Input(usize),
    /// It comes from the replay topic, at this place among the task's inputs.
    Replay(usize),
    /// It comes from its held key's queue.
    Queue,
    /// It comes from the merge.
    Merge,
    /// It is a release that the task has made up itself.
    Aside,
    /// A timer has brought it forth.
    Timer,
    /// A join has.
    Brought,
}

/// What is known of the call that a record is trying to make.
#[derive(Clone, Copy, Default)]
pub struct CallStanding {
    /// These are its first try that failed, and the last call of any record that had been made by then.
    pub failed: Option<(Ticket, Ticket)>,
    /// This many tries have failed, whether or not they cost an attempt.
    pub tries: u32,
    /// A bit for each kind of error that it has met.
    pub errors: u8,
    /// A try has had no known outcome.
    pub may_have_acted: bool,
    /// It has been a probe this often since the breaker opened.
    pub probes: u32,
    /// It has had its attempts back.
    pub is_spared: bool,
    /// The run of bad records that it was found in.
    pub run: Option<Ticket>,
}

pub enum Phase {
    /// An earlier record of its key has not settled.
    Behind,
    /// Its steps must be run, to find its calls.
    Starting,
    /// Its next call, of this step, waits for a place.
    Ready(usize),
    Calling,
    Resting {
        until_ms: i64,
    },
    /// It has no attempt left, but an outage may yet turn out to be the cause.
    Exhausted(Failure),
    /// It has its answers. From this phase on, a record only waits to reach the head of the queue.
    Answered,
    /// The number is the time before which the service does not want it again.
    Failed(Failure, i64),
    Held,
    Released,
}

#[derive(Default)]
pub struct InFlightQueue {
    entries: VecDeque<InFlightRecord>,
    first: Seq,
    /// It leads from each busy key to its last record.
    busy: HashMap<Digest, Seq>,
    starting: BTreeSet<Seq>,
    ready: BTreeSet<(usize, Seq)>,
    resting: BTreeSet<(i64, Seq)>,
    behind: usize,
    bytes: usize,
}

impl InFlightRecord {
    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    /// Gives the number of the attempt that is under way, or that it has ended with.
    pub fn attempt(&self) -> u32 {
        self.record.past.attempts + self.failures + 1
    }

    /// An outage has used them up. They come back once, and but for the first, which keeps the calls within twice as many.
    pub fn refund_attempts(&mut self) {
        if !std::mem::replace(&mut self.standing.is_spared, true) {
            let refund = self.failures_in_a_row.saturating_sub(1);
            (self.failures, self.failures_in_a_row) = (self.failures - refund, self.failures_in_a_row - refund);
        }
    }
}

impl InFlightQueue {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// It counts bytes, with requests and answers.
    pub fn size(&self) -> usize {
        self.bytes
    }

    pub fn is_busy(&self, key: &Digest) -> bool {
        self.busy.contains_key(key)
    }

    pub fn head(&self) -> Seq {
        self.first
    }

    pub fn end(&self) -> Seq {
        self.first + self.entries.len() as Seq
    }

    pub fn front(&self) -> Option<&InFlightRecord> {
        self.entries.front()
    }

    pub fn get(&self, seq: Seq) -> &InFlightRecord {
        &self.entries[(seq - self.first) as usize]
    }

    pub fn get_mut(&mut self, seq: Seq) -> &mut InFlightRecord {
        &mut self.entries[(seq - self.first) as usize]
    }

    pub fn push(&mut self, record: PackedInput, key: Option<Digest>, via: Via) {
        let seq = self.end();
        self.bytes += record.bytes.len() + size_of::<InFlightRecord>();
        self.behind += 1;
        self.entries.push_back(InFlightRecord {
            standing: CallStanding::default(),
            record,
            via,
            key,
            phase: Phase::Behind,
            began_ms: i64::MIN,
            failures: 0,
            failures_in_a_row: 0,
            calls: VecDeque::new(),
            more_calls: false,
            answers: Answers::new(),
            seen: SeenRows::default(),
            claims: Vec::new(),
            extra_bytes: 0,
            successor: None,
        });
        match key.and_then(|key| self.busy.insert(key, seq)) {
            Some(predecessor) => self.get_mut(predecessor).successor = Some(seq),
            None => self.set(seq, Phase::Starting),
        }
    }

    /// The first has settled. Only now may its key's next record start: until now, it might have become a head.
    pub fn pop(&mut self) {
        if !matches!(self.get(self.first).phase, Phase::Held) {
            self.free_key(self.first);
        }
        let entry = self.entries.pop_front().expect("a flight has settled");
        self.first += 1;
        self.bytes -= entry.record.bytes.len() + size_of::<InFlightRecord>();
        self.bytes -= entry.extra_bytes;
    }

    /// Nothing can change this record's fate, so the record that its key waits for need not wait for it in turn.
    pub fn hold(&mut self, seq: Seq) {
        self.set(seq, Phase::Held);
        self.free_key(seq);
    }

    fn free_key(&mut self, seq: Seq) {
        match (self.get(seq).successor, self.get(seq).key) {
            (Some(successor), _) => self.set(successor, Phase::Starting),
            (None, Some(key)) => drop(self.busy.remove(&key)),
            (None, None) => {}
        }
    }

    /// Lists the records that have not failed for good.
    pub fn unfinished(&mut self) -> impl Iterator<Item = &mut InFlightRecord> {
        self.entries.iter_mut().filter(|entry| !matches!(entry.phase, Phase::Failed(..)))
    }

    pub fn set(&mut self, seq: Seq, phase: Phase) {
        match self.get(seq).phase {
            Phase::Behind => self.behind -= 1,
            Phase::Starting => drop(self.starting.remove(&seq)),
            Phase::Ready(step) => drop(self.ready.remove(&(step, seq))),
            Phase::Resting { until_ms } => drop(self.resting.remove(&(until_ms, seq))),
            _ => {}
        }
        match phase {
            Phase::Starting => drop(self.starting.insert(seq)),
            Phase::Ready(step) => drop(self.ready.insert((step, seq))),
            Phase::Resting { until_ms } => drop(self.resting.insert((until_ms, seq))),
            _ => {}
        }
        self.get_mut(seq).phase = phase;
    }

    /// Moves a record on to its next call, or past its calls.
    pub fn go_on(&mut self, seq: Seq) {
        let entry = self.get(seq);
        let phase = match entry.calls.front() {
            Some(call) => Phase::Ready(call.request.step),
            None if entry.more_calls => Phase::Starting,
            None => Phase::Answered,
        };
        self.set(seq, phase);
    }

    pub fn go_on_at(&mut self, seq: Seq, until_ms: i64, now_ms: i64) {
        if until_ms > now_ms { self.set(seq, Phase::Resting { until_ms }) } else { self.go_on(seq) }
    }

    /// Notes that a record now carries `gained` bytes more and `lost` bytes less.
    pub fn weigh(&mut self, seq: Seq, gained: usize, lost: usize) {
        self.bytes = self.bytes + gained - lost;
        let entry = self.get_mut(seq);
        entry.extra_bytes = entry.extra_bytes + gained - lost;
    }

    /// Finds the first record whose steps are to be run.
    pub fn next_to_start(&mut self, now_ms: i64) -> Option<Seq> {
        while let Some(&(_, seq)) = self.resting.first().filter(|(until_ms, _)| *until_ms <= now_ms) {
            self.set(seq, Phase::Starting);
        }
        self.starting.first().copied()
    }

    pub fn rest_ends_ms(&self) -> Option<i64> {
        self.resting.first().map(|(until_ms, _)| *until_ms)
    }

    pub fn resting(&self) -> usize {
        self.resting.len()
    }

    /// Lists, in sequence, the records whose next call is of this step.
    pub fn ready(&self, step: usize) -> impl Iterator<Item = Seq> {
        self.ready.range((step, 0)..(step + 1, 0)).map(|(_, seq)| *seq)
    }

    pub fn has_any_behind(&self) -> bool {
        self.behind > 0
    }
}
