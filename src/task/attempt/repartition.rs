//! A record's way through a repartition topic. The next part takes it up exactly where this one has left it: with the
//! same values, types, names and schema.

use std::sync::Arc;

use super::{Extent, StepRunner};
use crate::base::limits;
use crate::base::record::{Header, Record};
use crate::base::value::{List, Map, Origin, Value};
use crate::expr::Known;
use crate::format::codec::{Codec, Decoded, Layout, Side};
use crate::format::{Format, json};
use crate::plan::{Draft, Fault, Forward, Part, Repartitioned};
use crate::store::table::spell_whole_key;
use crate::stored::repartition::{Carried, CarriedPart, HEADER, PartForm, UnreadableHeader, order_key, partition_of};
use crate::stored::value as stored;
use crate::task::effects::{Address, ByteSpan};
use crate::task::failure::Stop;
use crate::task::input_record::{InputRecord, PackedInput};
use crate::task::timers::as_json;

const TOO_LARGE: &str = "it is too large, or nests too deeply, to be repartitioned";

impl<'a> StepRunner<'a, '_> {
    /// `known` is there for a tombstone, which takes along only the names that it has.
    pub(super) fn forward(&mut self, to: &Forward, draft: &Draft<'a>, known: Option<&Known>) -> Result<(), Fault> {
        let (arena, task) = (self.context.arena, self.attempt.task);
        let key_text = spell_whole_key(draft.key.value(), arena)?;
        // Past the topic it could be replayed only without a key, whatever the file then said.
        if let (None, None, Some(kind)) = (key_text, known, to.needs_key) {
            return Err(Fault::Invalid(format!("its key is null, and `{kind}` groups by key")));
        }
        let (key, (value, value_span)) = (self.carry_key(draft, key_text)?, self.carry_value(draft)?);
        let mut names = Vec::new();
        for (name, slot) in to.names.iter().filter(|(_, slot)| known.is_none_or(|known| known.has(*slot))) {
            stored::put_bytes(name.as_bytes(), &mut names);
            stored::put_exact(self.frame.get(*slot), &mut names).ok_or_else(|| Fault::Invalid(TOO_LARGE.into()))?;
        }
        // A part with no clock of its own hands on the place that the record has been given.
        let earlier = self.carried.filter(|it| self.stage.time.clock.is_none() && it.stamp > 0);
        let time = if known.is_none() { self.report_time(to.output, draft) } else { None };
        let stamp = earlier.map(|it| it.stamp).or(time).unwrap_or(0);
        let next_clock = self.stage.time.probes.first().filter(|probe| probe.names.is_none()).map(|probe| &probe.clock);
        let order_key = match (earlier, self.record.key) {
            (Some(earlier), _) => earlier.order_key,
            (None, Some(key)) if next_clock.is_some_and(|clock| clock.merges) => {
                // A join lets a record with no partner go after later ones of its key, and it must not stay behind them.
                let is_joined = self.carried.is_some_and(|carried| carried.partner.is_some());
                let is_in_order = task.topic().keeps_key_order || !self.has_source_order();
                // The two sides of a join may read one topic, and neither orders the other.
                let side = i64::from(to.other_time.is_some()) << 1;
                order_key(&task.partition.topic, key, is_in_order && !is_joined) ^ side
            }
            (None, _) => 0,
        };
        let original = match (&self.stage.compensation, self.carried) {
            (Some(_), None) if !self.is_result => {
                let record = self.whole_record().map_err(|_| Fault::Invalid("its object is missing".into()))?;
                Some(&*arena.alloc_slice_copy(&PackedInput::new(&InputRecord { record, ..*self.attempt.input }).bytes))
            }
            (_, carried) => carried.and_then(|carried| carried.original),
        };
        let own = Carried {
            topic: &task.partition.topic,
            partition: task.partition.number,
            offset: self.record.offset,
            topic_id: to.needs_topic_id.then_some(&task.topic_id),
            ..Carried::default()
        };
        // What is committed to a later topic says nothing of the records that are still to come in this one.
        let topic = self.stage.topic(to.output);
        let is_last = next_clock.and_then(|clock| clock.chain.last()).is_some_and(|own| own.sources[0].topic == topic);
        let progress = self.outgoing().filter(|_| is_last).map_or(0, |it| it.committed_time);
        let carried = Carried {
            progress,
            stamp,
            order_key,
            path: &self.path,
            event_id: self.event_id.unwrap_or_default(),
            key,
            value,
            is_deleted: draft.deleted,
            is_result: self.is_result,
            names: &names,
            original,
            correction: self.correction(),
            other_time: to.other_time.map(|slot| if let Value::Int(time) = self.frame.get(slot) { time } else { 0 }),
            partner: None,
            ..self.carried.unwrap_or(own)
        };
        let mut header = Vec::with_capacity(96 + names.len());
        carried.encode(&mut header);
        let partition = Some(partition_of(key_text, self.context.rules[to.output.0].partitions));
        let address = Address { output: to.output, partition, timestamp: self.timestamp };
        if let Some(state) = self.handles.as_mut().and_then(|handles| handles.state.as_mut())
            && state.handover.as_ref().is_some_and(|own| own.has_step_state)
            && let Some((plan, new_key)) = to.handover.as_ref().zip(key_text)
        {
            let old_key = [self.record.key, self.carried.and_then(|carried| carried.unspelled_key())];
            state.hand_over_key(plan, old_key, (address, new_key), self.effects).map_err(Fault::of_store)?;
        }
        let key_span = self.effects.copy(key_text);
        let headers = draft.headers.iter().copied().chain([Header { name: HEADER, value: Some(&header) }]);
        self.effects.push(address, key_span, value_span, headers);
        self.is_forwarded = true;
        self.admit_last(to.output)
    }

    /// `text` is the key by which its records meet.
    fn carry_key(&self, draft: &Draft<'a>, text: Option<&[u8]>) -> Result<CarriedPart<'a>, Fault> {
        let Some(key) = draft.key.0.filter(|_| text.is_some()) else { return Ok(CarriedPart::default()) };
        let is_text = matches!(key.value, Value::String(_) | Value::NotText(_));
        match key.source_bytes().filter(|_| !is_text || self.codecs.key.layout != Layout::Plain(Format::Text)) {
            Some(bytes) => Ok(CarriedPart { form: PartForm::Source, bytes, schema: self.schema_header(Side::Key) }),
            None if is_text => {
                Ok(CarriedPart { schema: key.schema_note(self.context.arena), ..CarriedPart::default() })
            }
            None => self.typed(&key),
        }
    }

    /// Writes the value as people and their tools can read it.
    fn carry_value(&mut self, draft: &Draft<'a>) -> Result<(CarriedPart<'a>, ByteSpan), Fault> {
        let Some(value) = draft.value.0 else { return Ok((CarriedPart::default(), ByteSpan::NULL)) };
        if let Some(bytes) = value.source_bytes() {
            let part = CarriedPart { form: PartForm::Source, bytes: &[], schema: self.schema_header(Side::Value) };
            return Ok((part, self.effects.copy(Some(bytes))));
        }
        let codec = &self.codecs.value;
        let unframed = || codec.unframed.as_ref()?.with_its_branches(value.value, codec.conversion);
        let with_branches = value.with_its_branches().or_else(unframed);
        if let Some(bytes) = with_branches.and_then(|bytes| self.if_lossless(&bytes, value.value, draft)) {
            return Ok((
                CarriedPart { form: PartForm::Edited, ..CarriedPart::default() },
                self.effects.copy(Some(bytes)),
            ));
        }
        if is_json(value.value, &mut { limits::ELEMENTS }, 0) {
            let (span, ()) = self.effects.encode(|out| json::encode(value.value, out))?;
            return Ok((CarriedPart { schema: value.schema_note(self.context.arena), ..CarriedPart::default() }, span));
        }
        Ok((self.typed(&value)?, self.effects.copy(Some(as_json(value.value, self.context.arena)))))
    }

    /// Returns the bytes if the next part will read exactly this value from them.
    fn if_lossless(&self, bytes: &[u8], value: Value<'a>, draft: &Draft<'a>) -> Option<&'a [u8]> {
        let bytes = &*self.context.arena.alloc_slice_copy(bytes);
        let again = self.read(Some(bytes), draft.headers, &self.codecs.value, Extent::All).ok()?.value();
        let [before, after] = [value, again].map(|value| {
            let mut exact = Vec::new();
            stored::put_exact(value, &mut exact).map(|()| exact)
        });
        (before? == after?).then_some(bytes)
    }

    /// The header that named an untouched part's schema when it was read. A step may have removed it since.
    fn schema_header(&self, side: Side) -> &'a [u8] {
        let carried = self.carried.map(|carried| if side == Side::Key { carried.key } else { carried.value }.schema);
        let named = || self.record.headers.iter().rfind(|header| header.name == side.schema_header())?.value;
        carried.or_else(named).unwrap_or_default()
    }

    fn typed(&self, part: &Decoded<'a>) -> Result<CarriedPart<'a>, Fault> {
        let (arena, mut bytes) = (self.context.arena, Vec::new());
        stored::put_exact(part.value, &mut bytes).ok_or_else(|| Fault::Invalid(TOO_LARGE.into()))?;
        Ok(CarriedPart {
            form: PartForm::Typed,
            bytes: arena.alloc_slice_copy(&bytes),
            schema: part.schema_note(arena),
        })
    }

    /// Reads a record of a repartition topic.
    #[inline]
    pub(super) fn take_up(&mut self, source: &'a Repartitioned, extent: Extent) -> Result<Draft<'a>, Stop> {
        let (key, headers) = self.take_up_key(source, self.record.headers)?;
        let carried = self.carried.unwrap_or_default();
        // Such a record skips the steps that would replace its value.
        let extent = if carried.is_deleted { Extent::All } else { extent };
        let value = match self.record.value {
            Some(bytes) => self.take_up_part(carried.value, bytes, headers, &self.codecs.value, extent)?,
            None => Part(None),
        };
        self.path.extend(carried.path);
        self.event_id = Some(carried.event_id).filter(|id| !id.is_empty());
        Ok(Draft { key, value, headers, deleted: carried.is_deleted })
    }

    /// Returns the key, and the headers before ours.
    #[inline]
    pub(super) fn take_up_key(
        &mut self,
        source: &'a Repartitioned,
        headers: &'a [Header<'a>],
    ) -> Result<(Part<'a>, &'a [Header<'a>]), Stop> {
        let (headers, carried) = Carried::split(headers).map_err(|error| Fault::from(error).at("from"))?;
        let own @ Carried { key: part, is_result, .. } = &carried.unwrap_or_default();
        (self.codecs, self.is_result) = (source.codecs_of(own), self.is_result || *is_result);
        self.carried = carried;
        let Some(text) = self.record.key else { return Ok((Part(None), headers)) };
        let named = [Header { name: Side::Key.schema_header(), value: Some(part.schema).filter(|it| !it.is_empty()) }];
        let key = self.take_up_part(*part, text, &named, &self.codecs.key, Extent::All)?;
        Ok((Part(key.0.map(Decoded::as_read)), headers))
    }

    #[inline]
    pub(super) fn take_up_part(
        &self,
        part: CarriedPart<'a>,
        own: &'a [u8],
        headers: &[Header<'a>],
        codec: &'a Arc<Codec>,
        extent: Extent,
    ) -> Result<Part<'a>, Stop> {
        let (arena, is_key) = (self.context.arena, codec.side == Side::Key);
        let plain = || match extent {
            _ if is_key => Ok(Value::text(own)),
            Extent::All => Ok(json::decode(own, arena)?),
            Extent::Read => Ok::<_, Fault>(self.attempt.task.shortcuts.decoder.borrow_mut().decode(own, arena)?),
        };
        // An operator corrects what the dead letter shows, which then counts in place of what it stood for.
        let stands = |value: Value<'a>| match self.attempt.input.past.correction {
            None => true,
            Some(_) if is_key => spell_whole_key(value, arena).is_ok_and(|text| text == Some(own)),
            Some(_) => as_json(value, arena) == own,
        };
        let value = match part.form {
            PartForm::Source if !is_key => {
                let named = [Header { name: Side::Value.schema_header(), value: Some(part.schema) }];
                let is_named = !part.schema.is_empty() && self.attempt.input.past.correction.is_none();
                return self.read(Some(own), if is_named { &named } else { headers }, codec, extent);
            }
            PartForm::Edited => {
                return self
                    .read(Some(own), headers, codec, Extent::All)
                    .map(|part| Part(part.0.map(|it| it.changed_to(it.value))));
            }
            PartForm::Source => match self.read(Some(part.bytes), headers, codec, Extent::All)? {
                key if stands(key.value()) => return Ok(key),
                _ => return plain().map(|key| Part(Some(Decoded::new(key)))).map_err(|fault| fault.at("from")),
            },
            PartForm::Plain => plain(),
            PartForm::Typed => match stored::take(&mut &*part.bytes, arena) {
                Some(value) if stands(value) => Ok(value),
                Some(_) => plain(),
                None => Err(damaged()),
            },
        };
        let revived = value.and_then(|value| {
            let revived = codec.revive(value, part.schema, self.context.catalog, arena);
            revived.map_err(|error| Fault::of_codec(error, format_args!("find the {}'s schema", codec.side.name())))
        });
        revived.map(|decoded| Part(Some(decoded))).map_err(|fault| fault.at("from"))
    }

    /// Gives later steps the names from before the topic. A tombstone knows those that have come with it.
    #[inline]
    pub(super) fn take_up_names(&mut self, mut known: Option<&mut Known>) -> Result<(), Stop> {
        let Some(source) = &self.stage.source.repartition else { return Ok(()) };
        let (mut rest, mut found) = (self.carried.map_or(&[][..], |carried| carried.names), 0);
        while !rest.is_empty() {
            let entry = stored::take_bytes(&mut rest).zip(stored::take(&mut rest, self.context.arena));
            let (name, value) = entry.ok_or_else(|| damaged().at("from"))?;
            if let Some(&(_, slot)) = source.names.iter().find(|(own, _)| own.as_bytes() == name) {
                self.frame.set(slot, value);
                known.iter_mut().for_each(|known| known.add(slot));
                found += 1;
            }
        }
        if found < source.names.len() && known.is_none() && self.carried.is_none_or(|it| it.other_time.is_none()) {
            let message = "it was repartitioned before an edit added a name that later steps read; send it again";
            return Err(Fault::Invalid(message.into()).at("from"));
        }
        Ok(())
    }

    /// What a timer must keep of a repartitioned record, to give its result the same key. Text needs nothing.
    pub(super) fn carried_key_note(&self) -> &'a [u8] {
        let Some(Carried { key, topic, .. }) = self.carried.filter(|it| it.key != CarriedPart::default()) else {
            return &[];
        };
        let mut note = Vec::new();
        Carried { key, topic, ..Carried::default() }.encode(&mut note);
        self.context.arena.alloc_slice_copy(&note)
    }

    /// The record as the stage first read it, for its compensation.
    pub(super) fn original(&mut self, source: &'a Repartitioned) -> Result<Option<Draft<'a>>, Stop> {
        let (arena, own) = (self.context.arena, self.take_up(source, Extent::All)?);
        if self.is_result || self.carried.is_some_and(|carried| carried.other_time.is_some()) {
            return Ok(None);
        }
        self.path.clear();
        let Some(bytes) = self.carried.and_then(|carried| carried.original) else { return Ok(Some(own)) };
        let Record { key, value, headers, .. } =
            PackedInput::unpack(bytes, arena).ok_or_else(|| damaged().at("from"))?;
        let (key, value) = (
            self.read(key, headers, &self.codecs.key, Extent::All)?,
            self.read(value, headers, &self.codecs.value, Extent::All)?,
        );
        Ok(Some(Draft { key, value, headers, deleted: false }))
    }
}

/// Whether it would come back from JSON as it is. `left` bounds the work for a value that repeats its parts.
fn is_json(value: Value<'_>, left: &mut usize, depth: usize) -> bool {
    let Some(rest) = left.checked_sub(1).filter(|_| depth < limits::NESTING) else { return false };
    *left = rest;
    let mut is_part_json = |part| is_json(part, left, depth + 1);
    match value {
        Value::Null | Value::Bool(_) | Value::Int(_) | Value::Number(_) | Value::String(_) => true,
        Value::List(List { origin: Origin::Json(_), .. }) | Value::Map(Map { origin: Origin::Json(_), .. }) => true,
        Value::List(list) => list.items.iter().all(|item| is_part_json(*item)),
        Value::Map(map) if map.origin.typed().is_none() => {
            map.entries().iter().all(|entry| matches!(entry.key, Value::String(_)) && is_part_json(entry.value))
        }
        _ => false,
    }
}

fn damaged() -> Fault {
    UnreadableHeader::Damaged.into()
}
