//! The way of a record that cannot settle at once: into the window, through its calls, out at the frontier.

use bumpalo::Bump;

use super::attempt::{self, Attempted, Means, Occasion};
use super::failure::{Blocked, Class, Failure, Stop};
use super::in_flight::{InFlightRecord, Phase, Seq, Via};
use super::input::Input;
use super::input_record::{Flaw, PackedInput};
use super::settlement::{Failed, prejudice};
use super::{Context, Effects, Memory, Outcome, Pace, Settled, Task, redacted};
use crate::base::record::Record;
use crate::stored::digest::digest;

/// The window's records for each call that may be in flight. Those that are done wait in it for a slow one.
const WINDOW_PER_CALL: usize = 8;
const MIN_WINDOW: usize = 256;

/// What a window may admit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Room {
    pub bytes: usize,
    /// How many, if that is more than usual.
    pub records: usize,
}

impl Room {
    pub const DEFAULT: Room = Room { bytes: 8 << 20, records: 0 };
}

pub enum Advanced {
    Settled(Settled),
    /// It has run a record's steps, and may have more to do.
    Worked,
    /// Only a record, a reply or the clock can bring it further.
    Waits,
}

impl Task {
    /// Does one record's next piece of work.
    pub fn advance(
        &mut self,
        context: Context<'_>,
        pace: &mut Pace,
        effects: &mut Effects,
    ) -> Result<Advanced, Blocked> {
        if let Some(settled) = self.close_window(context, effects)? {
            return Ok(Advanced::Settled(settled));
        }
        if let Some(Phase::Answered | Phase::Failed(..) | Phase::Held | Phase::Released) =
            self.window.front().map(InFlightRecord::phase)
        {
            return self.settle_front(context, effects);
        }
        loop {
            if let Some(seq) = self.window.next_to_start(context.now_ms) {
                return self.start(seq, context, effects).map(|()| Advanced::Worked);
            }
            if !self.admit(context, pace)? {
                return Ok(Advanced::Waits);
            }
        }
    }

    pub(super) fn has_room(&self) -> bool {
        let most = MIN_WINDOW.max(self.home.stage.concurrency * WINDOW_PER_CALL).max(self.room.records);
        let is_full = self.window.len() >= most || self.window.size() >= self.room.bytes;
        self.closing.is_none() && !is_full
    }

    /// What has waited comes first. `max_held` stops the source alone, since the rest is what frees held keys.
    fn admit(&mut self, context: Context<'_>, pace: &mut Pace) -> Result<bool, Blocked> {
        if !self.has_room() {
            return Ok(false);
        }
        let due = self.first_retry().filter(|(due_ms, _)| *due_ms <= context.now_ms);
        let is_allowed = |&(_, lane): &(i64, usize)| self.lanes[lane].has_release_next() || pace.take(context.now_ms);
        let (record, via) = match (due.filter(is_allowed), &mut self.memory) {
            (Some((_, lane)), _) if lane == self.home.replay_lane() => (self.lanes[lane].pop(), Via::Replay(lane)),
            (Some((_, lane)), _) => (self.lanes[lane].pop(), Via::Lane(lane)),
            (None, Some(memory)) if memory.holds.can_release() => (memory.holds.release(&memory.state)?, Via::Queue),
            (None, Some(memory)) if memory.holds.records >= self.home.stage.retry.max_held => return Ok(false),
            (None, _) => (self.lanes[Input::SOURCE].pop(), Via::Lane(Input::SOURCE)),
        };
        let Some(record) = record else { return Ok(false) };
        let is_ours = !matches!(record.flaw, Some(Flaw::Foreign(_)));
        let Record { offset, key, .. } = record.input(context.arena).record;
        let mut key = key.filter(|_| is_ours).map(|key| digest(&[key]));
        if let (Via::Replay(_), Some(memory), true) = (via, &self.memory, is_ours) {
            match memory.holds.key_of_letter(&memory.state, offset)? {
                held if record.is_release => key = held,
                // A correction has changed the key, and the old one would wait for ever.
                held @ Some(_) if held != key => self.window.push(PackedInput::release(offset), held, Via::Aside),
                _ => {}
            }
        }
        self.window.push(record, key, via);
        Ok(true)
    }

    /// When it is due, and its lane.
    pub(super) fn first_retry(&self) -> Option<(i64, usize)> {
        self.lanes.iter().enumerate().skip(1).filter_map(|(at, lane)| Some((lane.due_ms()?, at))).min()
    }

    /// Runs the steps as far as the last call. Those after it must run in sequence, and so wait for the frontier.
    fn start(&mut self, seq: Seq, context: Context<'_>, effects: &mut Effects) -> Result<(), Blocked> {
        let flight = self.window.get_mut(seq);
        if flight.began_ms == i64::MIN {
            flight.began_ms = context.now_ms;
        }
        if flight.record.is_release {
            self.window.set(seq, Phase::Released);
            return Ok(());
        }
        let is_held = match (flight.via, &flight.key, &self.memory) {
            (Via::Lane(Input::SOURCE), Some(key), Some(memory)) => memory.holds.is_held(&memory.state, key)?,
            // A hold names its record, and only that record passes it.
            (Via::Replay(_), Some(key), Some(Memory { holds, state, .. })) => {
                let offset = flight.record.input(context.arena).record.offset;
                holds.is_held(state, key)? && holds.key_of_letter(state, offset)? != Some(*key)
            }
            _ => false,
        };
        if is_held {
            self.window.hold(seq);
            return Ok(());
        }
        let fetches = self.home.stage.source.claim_check.is_some();
        let ahead = self.last_call.map(|last| last + 1).or(fetches.then_some(0));
        let phase = match (prejudice(&flight.record.input(context.arena), context), ahead) {
            (Some(failure), _) => Phase::Failed(failure, 0),
            _ if flight.record.due_ms > flight.began_ms => {
                let failure = Failure::new(Class::Postponed, "on_error.retry", "its `Retry-After` has not passed");
                Phase::Failed(failure, flight.record.due_ms)
            }
            (None, None) => Phase::Answered,
            (None, Some(_)) => {
                let before = effects.mark();
                let outcome = self.run(seq, ahead, context, effects);
                effects.roll_back(before);
                if outcome?.is_none() {
                    return Ok(());
                }
                Phase::Answered
            }
        };
        self.window.set(seq, phase);
        Ok(())
    }

    /// Unless it gets through, it leaves no effects, and the flight has moved on to its calls or its failure.
    fn run(
        &mut self,
        seq: Seq,
        until: Option<usize>,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<Option<Outcome>, Blocked> {
        let (flight, before) = (self.window.get_mut(seq), effects.mark());
        let (number, input) = (flight.attempt(), flight.record.input(context.arena));
        let (record, past) = (&input.record, input.past);
        let occasion =
            Occasion { home: &self.home, record, number, past, answers: &flight.answers, now_ms: flight.began_ms };
        let means =
            Means { memory: self.memory.as_mut(), owned: &mut flight.owned, seen: Some(&mut flight.seen), until };
        let attempted = attempt::run(occasion, means, context, effects);
        let rows = flight.seen.take_growth();
        self.window.weigh(seq, rows, 0);
        let stopped = match attempted {
            Ok(Attempted::Delivered) => return Ok(Some(Outcome::Delivered)),
            Ok(Attempted::Filtered) => return Ok(Some(Outcome::Filtered)),
            Ok(Attempted::Late) => return Ok(Some(Outcome::Late)),
            Ok(Attempted::Lacks(calls)) => Ok(calls),
            Err(stop) => Err(stop),
        };
        effects.roll_back(before);
        match stopped {
            Ok(calls) => {
                let flight = self.window.get_mut(seq);
                flight.more_calls = calls.iter().any(|call| Some(call.request.step) != self.last_call);
                let stale = std::mem::replace(&mut flight.calls, calls.into());
                let [gained, lost] =
                    [&flight.calls, &stale].map(|calls| calls.iter().map(|call| call.request.size()).sum());
                self.window.weigh(seq, gained, lost);
                self.window.go_on(seq);
            }
            Err(Stop::Failed(failure)) => self.window.set(seq, Phase::Failed(failure, 0)),
            Err(Stop::Blocked(blocked)) => return Err(blocked),
        }
        Ok(None)
    }

    fn settle_front(&mut self, context: Context<'_>, effects: &mut Effects) -> Result<Advanced, Blocked> {
        let seq = self.window.frontier();
        let flight = self.window.get(seq);
        let outcome = match flight.phase() {
            Phase::Held => Outcome::Held,
            Phase::Released => Outcome::Released,
            Phase::Failed(failure, not_before_ms) => {
                let (home, lanes, input) = (&self.home, &self.lanes, &flight.record.input(context.arena));
                let (attempts, failure, not_before_ms) = (flight.attempt(), failure.clone(), *not_before_ms);
                Failed { home, lanes, input, answers: &flight.answers, attempts, failure, not_before_ms }
                    .write(context, effects)?
            }
            _ => match self.run(seq, None, context, effects)? {
                Some(outcome) => outcome,
                None => return Ok(Advanced::Worked),
            },
        };
        self.release_front(outcome, context.arena).map(Advanced::Settled)
    }

    /// Takes the first flight out of the window, with what `outcome` means for its ids and its key.
    pub(super) fn release_front(&mut self, outcome: Outcome, arena: &Bump) -> Result<Settled, Blocked> {
        let InFlightRecord { record, via, key, owned, .. } = self.window.get_mut(self.window.frontier());
        let (record, via): (&PackedInput, Via) = (record, *via);
        let input = record.input(arena);
        if let Some(memory) = self.memory.as_mut() {
            memory.settle_ids(&input, &outcome, owned)?;
            redacted::settle(&mut memory.state, &self.home.stage, &input, &outcome)?;
            if let Some(key) = key {
                memory.settle_key(key, (record, input.record.offset, via), &outcome, &self.home.stage)?;
            }
        }
        let (id, timestamp, is_replay) = (input.id(), input.record.timestamp, input.past.replays > 0);
        if let Via::Lane(lane) | Via::Replay(lane) = via {
            self.lanes[lane].settle_first();
        }
        self.window.pop();
        Ok(Settled { is_replay, ..self.settled(id, timestamp, outcome)? })
    }
}
