//! `state`, which keeps one value for each key, and can let it expire in event time. A deadline is a timer.

mod entry;
mod read;
#[cfg(test)]
mod tests;

use entry::StateEntry;

use crate::base::limits;
use crate::format::codec::Decoded;
use crate::steps::emit::Emit;
use crate::steps::prelude::*;
use crate::stored::value as stored;

pub use self::read::STATE;

#[derive(Debug)]
pub struct KeyState {
    name: String,
    time: EventTime,
    timing: Timing,
    into: Option<Slot>,
    next: Template,
    expiry: Option<Expiry>,
}

/// Its expressions have a scope of their own.
#[derive(Debug)]
struct Expiry {
    deadline: Deadline,
    event: Option<Emit>,
    /// They are the slots of `state` and `key`.
    slots: [Slot; 2],
    slot_count: usize,
}

#[derive(Debug)]
enum Deadline {
    /// It is counted in milliseconds from the key's last record.
    After(i64),
    /// Where it gives null, the state stays.
    At(Program),
}

impl Step for KeyState {
    fn needs(&self) -> Needs<'_> {
        let event = self.expiry.iter().flat_map(|expiry| &expiry.event);
        Needs {
            targets: Vec::from_iter(event.map(|it| StepTarget {
                target: &it.target,
                label: "expire",
                builds: [it.key.is_some(), true],
            })),
            state: Some(self),
            identity: Some(StepIdentity { id: &self.name, id_key: "name", main_key: "next" }),
            groups_by_key: true,
            refuses_null_key: true,
            order: EventOrder::Needed,
            time: Some(&self.timing),
            refuses_tombstones: Some("the stage keeps state"),
            ..Needs::using(ValueUse::Leaves)
        }
    }

    fn apply<'a>(&'a self, draft: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        let (record, arena) = (cx.source().record, cx.frame().arena());
        let key = grouping_key(record, draft, "state")?;
        let (id, time) = (digest(&[key]), self.time.of(cx)?);
        let progress = cx.source().progress_of(time);
        let (mut state, _) = cx.state()?;
        state.note_event(progress);
        let (watermark, mut old) = (state.watermark(), StateEntry::take(&mut state, id, arena)?);

        // The watermark lags by the grace, so the timer of a deadline that this record has passed may not have fired.
        if let Some(overdue) = old.take_if(|old| self.expiry.is_some() && old.deadline.is_some_and(|at| at <= time)) {
            self.expire_now(overdue, draft.key, cx)?;
        }
        if let Some(slot) = self.into {
            cx.frame().set(slot, old.map_or(Ok(Value::Null), |old| old.value(arena))?);
        }
        let next = self.next.build(cx.frame()).map_err(|error| Fault::from(error).within(format_args!("next")))?;
        let Some(next) = next.present().filter(|next| !matches!(next, Value::Null)) else { return Ok(Flow::On) };

        let mut value = Vec::new();
        if stored::put(next, &mut value).is_none() || key.len() + value.len() > limits::STEP_STATE_BYTES {
            let limit = limits::STEP_STATE_BYTES >> 10;
            return Err(Fault::Invalid(format!(
                "its key and state would pass the limit of {limit} KiB, or of nesting"
            )));
        }
        let newest = old.map_or(time, |old| old.newest.max(time));
        let deadline =
            self.expiry.as_ref().map(|it| it.deadline_of(next, draft.key, newest, cx)).transpose()?.flatten();
        let (key_note, value) = (cx.key_note(), &*arena.alloc_slice_copy(&value));
        let entry = StateEntry { deadline, newest, offset: record.offset, key, key_note, value };
        if deadline.is_some_and(|at| at <= watermark) {
            self.expire_now(entry, draft.key, cx)?;
        } else {
            entry.put(&mut cx.state()?.0, id)?;
        }
        Ok(Flow::On)
    }

    fn event_time<'a>(&'a self, cx: &mut dyn StepContext<'a>) -> Result<i64, Fault> {
        self.time.of(cx)
    }

    /// A payload is an entry that has left the state already.
    fn on_timer<'a>(
        &'a self,
        timer: Timer,
        payload: &'a [u8],
        mut state: StepState<'_>,
        frame: &mut Frame<'a>,
    ) -> Result<Option<TimerRecord<'a>>, Fault> {
        if timer.is_of_join(payload) {
            return Ok(None);
        }
        let entry = match payload {
            [] => StateEntry::get(&state, timer.id, frame.arena())?.filter(|it| it.deadline == Some(timer.at)),
            bytes => Some(StateEntry::decode(bytes)?),
        };
        let Some(entry) = entry else { return Ok(None) };
        match &self.expiry {
            Some(_) if payload.is_empty() => state.put(&timer.id, None),
            // `expire` has left the file, so the state stays.
            None if payload.is_empty() => StateEntry { deadline: None, ..entry }.put(&mut state, timer.id)?,
            _ => {}
        }
        let (StateEntry { key, key_note, offset, newest, .. }, at) = (entry, entry.deadline.unwrap_or(timer.at));
        let value = Ok(entry.value(frame.arena())?);
        let has_event = self.expiry.as_ref().is_some_and(|expiry| expiry.event.is_some());
        Ok(has_event.then_some(TimerRecord {
            key,
            key_schema: key_note,
            offset,
            timestamp: at,
            span: [newest, at],
            value,
        }))
    }

    fn on_result<'a>(&'a self, draft: &Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        let at = cx.source().record.timestamp;
        self.expiry.iter().try_for_each(|expiry| expiry.send(draft.value.value(), draft.key, at, cx))?;
        Ok(Flow::Kept)
    }
}

impl KeyedState for KeyState {
    fn id(&self) -> &str {
        "keys"
    }

    fn key_in<'e>(&self, entry: StepEntry<'e>) -> Option<[&'e [u8]; 2]> {
        StateEntry::decode(StateEntry::stored_in(entry)?).ok().map(|entry| [entry.key, entry.key_note])
    }

    fn show<'a>(
        &'a self,
        entry: StepEntry<'a>,
        _: StepState<'_>,
        frame: &mut Frame<'a>,
    ) -> Result<Option<KeptItem<'a>>, Fault> {
        let Some(entry) = StateEntry::stored_in(entry).map(StateEntry::decode).transpose()? else { return Ok(None) };
        let item = KeptItem::new(KeptKind::State, KeptContent::Value(entry.value(frame.arena())?));
        Ok(Some(KeptItem { deadline: entry.deadline.filter(|_| self.expiry.is_some()), ..item }))
    }
}

impl KeyState {
    /// An event that cannot be written must not fail the key's next record, nor every one after it. It gets a timer of
    /// its own instead, and so its own dead letter.
    fn expire_now<'a>(
        &'a self,
        entry: StateEntry<'a>,
        key: Part<'a>,
        cx: &mut dyn StepContext<'a>,
    ) -> Result<(), Fault> {
        let Some(expiry) = &self.expiry else { return Ok(()) };
        match expiry.send(entry.value(cx.frame().arena())?, key, entry.deadline, cx) {
            Err(Fault::Invalid(_)) => {
                let [offset, at] = [entry.offset, entry.deadline.unwrap_or(0)].map(i64::to_be_bytes);
                let id = digest(&[entry.key, &offset, &at, cx.element_path()]);
                let (mut state, _) = cx.state()?;
                let timer = Timer::window(state.watermark() + 1, id);
                state.take_timer(timer)?;
                state.set_timer(timer, entry.encode())
            }
            sent => sent,
        }
    }
}

impl Expiry {
    fn frame<'a>(&self, state: Value<'a>, key: Part<'a>, cx: &mut dyn StepContext<'a>) -> Frame<'a> {
        let mut frame = Frame::new(cx.frame().arena(), self.slot_count, cx.source().now_ms);
        self.slots.into_iter().zip([state, key.value()]).for_each(|(slot, value)| frame.set(slot, value));
        frame
    }

    fn deadline_of<'a>(
        &'a self,
        state: Value<'a>,
        key: Part<'a>,
        newest: i64,
        cx: &mut dyn StepContext<'a>,
    ) -> Result<Option<i64>, Fault> {
        let at = match &self.deadline {
            Deadline::After(span) => return Ok(Some(newest + span)),
            Deadline::At(at) => at.eval(&mut self.frame(state, key, cx)).map_err(Fault::from),
        };
        let at = at.and_then(|at| at.present().filter(|at| !matches!(at, Value::Null)).map(millis_of).transpose());
        at.map(|at| at.map(|at| at.max(0))).map_err(|fault| fault.within(format_args!("expire.at")))
    }

    /// The event's timestamp is its deadline.
    fn send<'a>(
        &'a self,
        state: Value<'a>,
        key: Part<'a>,
        deadline: Option<i64>,
        cx: &mut dyn StepContext<'a>,
    ) -> Result<(), Fault> {
        let Some(Emit { target, when, key: new_key, value }) = &self.event else { return Ok(()) };
        let frame = &mut self.frame(state, key, cx);
        let mut send = || {
            if !when.as_ref().map_or(Ok(true), |when| when.test(frame))? {
                return Ok(());
            }
            let draft = Draft { key, value: Part(Some(Decoded::new(state))), headers: &[], deleted: false };
            cx.send_event(target, &draft.rebuilt(new_key.as_ref(), value.as_ref(), frame)?, deadline)
        };
        send().map_err(|fault: Fault| fault.within(format_args!("expire")))
    }
}
