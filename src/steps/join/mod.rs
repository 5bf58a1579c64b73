//! `join`, which pairs each record with those of another topic that have its key, within an interval of event time.
//!
//! Both sides come through the stage's repartition topic, and wait in the state until their intervals end. What comes of
//! them is handed to the task as records of their own, which pass this step again. So one result can fail, or be
//! replayed, without undoing a match.

mod read;
#[cfg(test)]
mod tests;
mod waiting;

use std::ops::RangeInclusive;

use waiting::{KeyRecords, Place, WaitingRecord};

use crate::base::limits;
use crate::steps::prelude::*;
use crate::stored::repartition::LATE_PARTNER;

pub use self::read::JOIN;

/// Spans are in milliseconds.
#[derive(Debug)]
pub struct Join {
    time: EventTime,
    timing: Timing,
    /// A partner's time may lie this far before and after the record's own.
    before: i64,
    after: i64,
    matching: Matching,
    into: Slot,
    missing: OnUnmatched,
    unmatched: Option<Target>,
    late: Option<Target>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Matching {
    All,
    First,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OnUnmatched {
    DeadLetter,
    Null,
    Drop,
}

impl Step for Join {
    fn needs(&self) -> Needs<'_> {
        let targets = [("unmatched", &self.unmatched), ("late", &self.late)].into_iter();
        let targets =
            targets.filter_map(|(label, it)| Some(StepTarget { target: it.as_ref()?, label, builds: [false; 2] }));
        Needs {
            targets: targets.collect(),
            state: Some(self),
            groups_by_key: true,
            joins: true,
            refuses_null_key: true,
            order: if self.matching == Matching::First { EventOrder::Needed } else { EventOrder::Any },
            time: Some(&self.timing),
            refuses_tombstones: Some("the stage joins"),
            ..Needs::default()
        }
    }

    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        let partner = match (cx.join_role()?, &self.unmatched) {
            (JoinRole::Arriving(None), _) => {
                return self.time.of(cx).and_then(|at| self.arrive(JoinSide::Own, at, draft, cx));
            }
            (JoinRole::Arriving(Some(time)), _) => return self.arrive(JoinSide::Other, time, draft, cx),
            (JoinRole::Alone(JoinSide::Other), Some(target)) => return cx.send(target, draft).map(|()| Flow::Kept),
            (JoinRole::Alone(JoinSide::Other), None) => return Ok(Flow::Ends),
            (JoinRole::Alone(JoinSide::Own), _) => match self.missing {
                OnUnmatched::Null => Value::Null,
                OnUnmatched::Drop => return Ok(Flow::Ends),
                OnUnmatched::DeadLetter => {
                    let message = "no record of the other side came in time; to go on without one, set `missing: null`";
                    return Err(Fault::Invalid(message.into()));
                }
            },
            (JoinRole::Paired(partner), _) => partner,
            // Only a record that has touched the state is counted there as late.
            (JoinRole::Late, _) => return cx.state().map(drop).and_then(|()| self.turn_away(draft, cx)),
        };
        cx.frame().set(self.into, partner);
        Ok(Flow::On)
    }

    fn event_time<'a>(&'a self, cx: &mut dyn StepContext<'a>) -> Result<i64, Fault> {
        self.time.of(cx)
    }

    fn on_timer<'a>(
        &'a self,
        _: Timer,
        payload: &'a [u8],
        mut state: StepState<'_>,
        frame: &mut Frame<'a>,
    ) -> Result<Option<TimerRecord<'a>>, Fault> {
        if let Some(record) = KeyRecords::expire(&mut state, payload, frame.arena())?.filter(|it| !it.is_matched) {
            self.give_up(&record, &mut state);
        }
        Ok(None)
    }

    fn on_log_expiry(&self, payload: &[u8], state: &mut StepState<'_>) -> Result<(), Fault> {
        WaitingRecord::of_log(payload).map(|record| self.give_up(&record, state)).ok_or_else(waiting::damaged)
    }
}

impl KeyedState for Join {
    fn id(&self) -> &str {
        "sides"
    }

    fn has_only_digests(&self) -> bool {
        true
    }

    fn is_of_key(&self, entry: StepEntry<'_>, sought: &mut SoughtKey) -> bool {
        match entry {
            StepEntry::Own { key, .. } => sought.digest_in(key).is_some(),
            StepEntry::Logged { id, .. } => {
                sought.digests().any(|own| [JoinSide::Own, JoinSide::Other].iter().any(|side| side.log_id(*own) == *id))
            }
            StepEntry::Timer { .. } => false,
        }
    }

    fn show<'a>(
        &'a self,
        entry: StepEntry<'a>,
        state: StepState<'_>,
        frame: &mut Frame<'a>,
    ) -> Result<Option<KeptItem<'a>>, Fault> {
        Ok(WaitingRecord::whole(entry, &state, frame.arena())?.map(
            |WaitingRecord { place, is_matched, bytes, .. }| {
                let item =
                    KeptItem::new(KeptKind::Waiting { side: place.side, is_matched }, KeptContent::Record(bytes));
                KeptItem { deadline: Some(self.deadline(place)), ..item }
            },
        ))
    }
}

impl Join {
    /// The times at which a record's partners lie.
    fn interval(&self, Place { side, time, .. }: Place) -> RangeInclusive<i64> {
        let (back, ahead) = if side == JoinSide::Own { (self.before, self.after) } else { (self.after, self.before) };
        (time - back).max(0)..=time + ahead
    }

    fn deadline(&self, place: Place) -> i64 {
        self.interval(place).end() + 1
    }

    fn arrive<'a>(
        &'a self,
        side: JoinSide,
        time: i64,
        draft: &Draft<'a>,
        cx: &mut dyn StepContext<'a>,
    ) -> Result<Flow<'a>, Fault> {
        let (source, bytes) = (cx.source(), cx.packed_record());
        let key = grouping_key(source.record, draft, "join")?;
        let (id, mut place) = (digest(&[key]), Place { side, time, offset: source.record.offset });
        let (mut state, frame) = cx.state()?;
        state.note_event(source.progress_of(time));
        let mut records = KeyRecords::open(&state, id, frame.arena())?;
        // Of two partners with one time, the first is the one that was merged first. Their offsets depend on lag.
        if self.matching == Matching::First
            && side == JoinSide::Other
            && records.find(&mut state, side, time..=time, 1, frame)?.iter().any(|first| first.place != place)
        {
            place = place.as_second();
        }
        if source.is_replay && records.has(&mut state, place)? {
            return Ok(Flow::Ends);
        }
        let takes_one = self.matching == Matching::First && side == JoinSide::Own;
        let most = if takes_one { 1 } else { limits::JOIN_MATCHES + 1 };
        let partners = records.find(&mut state, side.other(), self.interval(place), most, frame)?;
        if partners.len() > limits::JOIN_MATCHES {
            return Err(Fault::Invalid(format!("it matches more than the limit of {} records", limits::JOIN_MATCHES)));
        }
        let (deadline, is_matched) = (self.deadline(place), !partners.is_empty());
        if !is_matched && deadline <= state.watermark() {
            return self.turn_away(draft, cx);
        }
        for partner in &partners {
            frame.charge(1, bytes.len())?;
            let (own, other) = if side == JoinSide::Own { (bytes, partner.bytes) } else { (partner.bytes, bytes) };
            state.bring(own, other);
            if !partner.is_matched {
                state.count_joined(side.other(), true);
            }
            if self.matching == Matching::First && side == JoinSide::Other {
                records.remove(&mut state, partner, self.deadline(partner.place))?;
            } else if !partner.is_matched {
                records.mark(&mut state, partner);
            }
        }
        if is_matched {
            state.count_joined(side, true);
        }
        if !(is_matched && takes_one) && deadline > state.watermark() {
            let record = WaitingRecord { place, is_matched, is_behind: time < state.watermark(), bytes, handle: None };
            records.add(&mut state, &record, deadline)?;
        }
        records.save(&mut state);
        Ok(Flow::Stored)
    }

    /// A record's interval has ended, and it has met no partner.
    fn give_up(&self, record: &WaitingRecord<'_>, state: &mut StepState<'_>) {
        // Its partners may have been let go before it came, so it cannot be said to have none.
        if record.is_behind {
            return state.bring(record.bytes, LATE_PARTNER);
        }
        let side = record.place.side;
        state.count_joined(side, false);
        let goes_on = if side == JoinSide::Own { self.missing != OnUnmatched::Drop } else { self.unmatched.is_some() };
        if goes_on {
            state.bring(record.bytes, &[]);
        }
    }

    fn turn_away<'a>(&'a self, draft: &Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        match &self.late {
            Some(late) => cx.send(late, draft).map(|()| Flow::Late),
            None => Err(Fault::Invalid(LATE.into())),
        }
    }
}

const LATE: &str = "it is late: records that it might match have been let go; name a topic in `late`, or raise `grace` \
    for the records to come";

/// All that is done to a record of the other side before it is repartitioned.
#[derive(Debug)]
struct OtherSideStep {
    filter: Option<Program>,
    key: Option<Template>,
    time: EventTime,
    /// It takes the time to the repartition topic.
    time_slot: Slot,
}

impl Step for OtherSideStep {
    fn needs(&self) -> Needs<'_> {
        let changes = RecordChanges { key: self.key.is_some(), ..RecordChanges::default() };
        Needs { changes, refuses_tombstones: Some("the stage joins"), ..Needs::using(ValueUse::Leaves) }
    }

    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        let within = |part: &'static str| move |error| Fault::from(error).within(format_args!("{part}"));
        if !self.filter.as_ref().map_or(Ok(true), |filter| filter.test(cx.frame())).map_err(within("filter"))? {
            return Ok(Flow::Ends);
        }
        let time = self.time.of(cx)?;
        cx.frame().set(self.time_slot, Value::Int(time));
        if let Some(key) = &self.key {
            draft.key.change_key(key.build(cx.frame()).map_err(within("key"))?);
        }
        Ok(Flow::On)
    }

    /// It is asked only once it has run.
    fn event_time<'a>(&'a self, cx: &mut dyn StepContext<'a>) -> Result<i64, Fault> {
        match cx.frame().get(self.time_slot) {
            Value::Int(time) => Ok(time),
            _ => Err(Fault::Invalid("its time is missing".into())),
        }
    }
}
