//! Which event a record is, and the `dedupe` step.

use super::{Attempt, Flow, Occasion};
use crate::base::limits;
use crate::base::value::Value;
use crate::format::Format;
use crate::plan::{Dedupe, Draft};
use crate::stored::digest::{digest, stable_id};
use crate::task::dedupe::SeenId;
use crate::task::failure::{Blocked, Fault, Stop};
use crate::task::{Context, Effects};

/// `None` if the stage names none, or this record has none.
pub fn event_id<'a>(occasion: Occasion<'a>, context: Context<'a>) -> Result<Option<&'a [u8]>, Blocked> {
    if occasion.home.stage.source.event_id.is_none() {
        return Ok(None);
    }
    let mut none = Effects::default();
    let mut attempt = Attempt::new(occasion, None, context, &mut none);
    match attempt.decode().and_then(|draft| attempt.show_source(&draft).and_then(|()| attempt.identify(&draft))) {
        Err(Stop::Blocked(blocked)) => Err(blocked),
        Ok(()) | Err(Stop::Failed(_)) => Ok(attempt.event_id),
    }
}

/// What the marks of a partition's records begin with, if they go by coordinates.
pub fn partition_in_marks(topic_id: &str, partition: i32) -> String {
    format!("{topic_id}/{partition}")
}

impl<'a> Attempt<'a, '_> {
    #[inline]
    pub(super) fn identify(&mut self, draft: &Draft<'a>) -> Result<(), Stop> {
        let Some(program) = &self.stage.source.event_id else { return Ok(()) };
        self.show(draft);
        let id = program.eval(&mut self.frame).map_err(Fault::from).and_then(|id| self.id_bytes(id));
        let id = id.and_then(|id| match id.len() {
            ..=limits::EVENT_ID_BYTES => Ok(id),
            _ => Err(Fault::Invalid(format!("the id has more than {} bytes", limits::EVENT_ID_BYTES))),
        });
        self.event_id = Some(id.map_err(|fault| fault.at("from.event_id"))?);
        Ok(())
    }

    /// All records without an id would otherwise be one event.
    fn id_bytes(&mut self, id: Value<'a>) -> Result<&'a [u8], Fault> {
        match id.present() {
            None | Some(Value::Null | Value::String("") | Value::Bytes([])) => {
                Err(Fault::Invalid("the id is null or empty".into()))
            }
            Some(Value::String(text)) => Ok(text.as_bytes()),
            Some(id) => {
                let mut text = Vec::new();
                Format::Text.encode(id, &mut text)?;
                self.frame.charge(1, text.len())?;
                Ok(self.context.arena.alloc_slice_copy(&text))
            }
        }
    }

    /// An id for something done for this record or element, the same on every attempt and in every copy.
    pub(super) fn stable_id(&self, purpose: &str, step_id: &str) -> String {
        let Occasion { home, record, .. } = self.occasion;
        let (partition, offset) = (home.partition.number.to_be_bytes(), record.offset.to_be_bytes());
        let place = [home.topic_id.as_bytes(), &partition, &offset].concat();
        let (event, place) = self.event_id.map_or((&[][..], &place[..]), |id| (id, &[]));
        stable_id(&[self.stage.id.as_bytes(), purpose.as_bytes(), step_id.as_bytes(), event, place, &self.path])
            .to_string()
    }

    /// The event's id as it stands, so that a table which another program has filled still counts. A correction keeps
    /// it: what the record has done once, it must not do again.
    pub(super) fn mark_id(&self, event_id: Option<&[u8]>) -> String {
        let Occasion { home, record, .. } = self.occasion;
        let event = match event_id.map(|id| (id, str::from_utf8(id))) {
            Some((_, Ok(text))) if !text.contains('\0') => text.to_owned(),
            Some((bytes, _)) => format!("\\x{}", hex::encode(bytes)),
            None => format!("{}@{}", partition_in_marks(&home.topic_id, home.partition.number), record.offset),
        };
        self.path.as_chunks().0.iter().fold(event, |id, element| format!("{id}/{}", u32::from_be_bytes(*element)))
    }

    /// A service would answer a corrected record with what it remembers of the one that failed, were their keys the same.
    pub(super) fn idempotency_key(&self, step_id: &str) -> String {
        match self.occasion.past.correction {
            Some(correction) => self.stable_id(&format!("http {correction}"), step_id),
            None => self.stable_id("http", step_id),
        }
    }

    pub(super) fn dedupe(&mut self, dedupe: &'a Dedupe) -> Result<Flow<'a>, Fault> {
        let id = match &dedupe.id {
            Some(template) => {
                let id = template.build(&mut self.frame)?;
                digest(&[dedupe.name.as_bytes(), self.id_bytes(id)?, &[]])
            }
            // The elements of one event are no repeats of each other.
            None => digest(&[dedupe.name.as_bytes(), self.event_id.expect("the topology requires it"), &self.path]),
        };
        let Occasion { record, now_ms, past, .. } = self.occasion;
        let expires_ms = now_ms.saturating_add(dedupe.keep.as_millis() as i64);
        let claim = SeenId { expires_ms, offset: record.offset, path: self.path.clone() };
        let means = self.means.as_mut().expect("steps run with their means");
        let memory = means.memory.as_mut().expect("a stage with `dedupe` has state");
        memory.was_read = true;
        // Its dead letter has freed its ids, so one that is stored belongs to a delivery of the same record.
        let may_own = past.replays == 0 || past.tiers > 0;
        match memory.ids.claim(&memory.state, id, (claim, may_own), now_ms, means.owned) {
            Ok(true) => Ok(Flow::On),
            Ok(false) => Ok(Flow::Ends),
            Err(error) => Err(Fault::Blocked(error.into())),
        }
    }
}
