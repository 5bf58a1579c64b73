//! Writes a record out: to its route, to a step's target, or as a compensation.

use super::StepRunner;
use crate::base::limits;
use crate::expr::{EvalError, Program};
use crate::format::codec::{Codec, CodecError, Handling};
use crate::format::json::ObjectWriter;
use crate::plan::{Draft, Fault, Output, StageStep, Target, Template};
use crate::stored::claim::Claim;
use crate::task::TopicRules;
use crate::task::effects::{Address, ByteSpan};
use crate::task::failure::Stop;

pub(super) const NO_ROUTE: &str = "no route's `when` holds; end `to` with a route that has none, or `filter` first";

/// A row can wait for longer than the topic that it names keeps records, and with its own time it would expire on arrival.
const ROUTED_MAX_AGE_MS: i64 = 3600 * 1000;

/// Appends a key or a value.
trait Encode: FnOnce(&mut Vec<u8>) -> Result<Handling, CodecError> {}

impl<F: FnOnce(&mut Vec<u8>) -> Result<Handling, CodecError>> Encode for F {}

impl<'a> StepRunner<'a, '_> {
    #[inline]
    pub(super) fn holds(&mut self, condition: Option<&'a Program>) -> Result<bool, EvalError> {
        condition.map_or(Ok(true), |condition| condition.test(&mut self.frame))
    }

    #[inline]
    pub(super) fn route(&mut self, draft: &Draft<'a>) -> Result<(), Fault> {
        self.show(draft);
        for route in &self.stage.routes {
            if self.holds(route.when.as_ref())? {
                let target = route.target(self.stage, &mut self.frame)?;
                return self.write_to(target, draft);
            }
        }
        if let Some(forward) = &self.stage.forward {
            return self.forward(forward, draft, None);
        }
        if self.stage.routes.is_empty() {
            return self.send_as_row_says(draft);
        }
        Err(Fault::Invalid(NO_ROUTE.into()))
    }

    /// What an outbox does without `to`.
    pub(super) fn send_as_row_says(&mut self, draft: &Draft<'a>) -> Result<(), Fault> {
        let Some(outbox) = &self.stage.source.outbox else { return Ok(()) };
        let column = &outbox.route.name;
        let route = self.record.headers.iter().rfind(|header| header.name == column.as_bytes());
        let Some(topic) = route.and_then(|header| outbox.topic_for(header.value?)) else {
            return Err(Fault::Invalid(format!("its `{column}` is missing, or is no part of a topic's name")));
        };
        let stage = self.stage;
        let is_target = || stage.targets().any(|target| stage.topic(target.output) == topic);
        if topic == stage.source.topics[0].name || stage.outputs.contains(&topic) && !is_target() {
            return Err(Fault::Invalid(format!("its `{column}` names a topic that the stage keeps for itself")));
        }
        if self.context.missing_topics.binary_search(&topic).is_ok() {
            let message =
                format!("its topic {topic} does not exist, or the stage may not see it; create it, then replay");
            return Err(Fault::Invalid(message));
        }
        self.timestamp = self.timestamp.map(|time| time.max(self.context.now_ms - ROUTED_MAX_AGE_MS));
        self.write_to(&Target { output: Output::ROUTED, codecs: self.codecs.clone(), claim_check: None }, draft)?;
        self.effects.route_last(&topic);
        Ok(())
    }

    pub(super) fn write_to(&mut self, target: &Target, draft: &Draft<'a>) -> Result<(), Fault> {
        let (value, catalog) = (draft.value.0.as_ref().filter(|_| !draft.deleted), self.context.catalog);
        self.write_record(
            target,
            draft,
            value.map(|value| |out: &mut _| target.codecs.value.encode(value, catalog, out)),
        )
    }

    /// Does the work of the stage's last step and of its route, without building the map between them.
    #[inline]
    pub(super) fn write_last_map(
        &mut self,
        step: &'a StageStep,
        writer: &ObjectWriter,
        draft: &Draft<'a>,
    ) -> Result<(), Stop> {
        let Some(Template::Fields(fields)) = step.step.new_value() else { unreachable!("the writer was made of it") };
        let values = Template::build_fields(fields, &mut self.frame).map_err(|error| self.blame(step, error.into()))?;
        let encode = |out: &mut _| Ok(writer.write(values, out).map(|()| Handling::Encoded)?);
        self.is_delivered = true;
        let written = self.write_record(&self.stage.routes[0].targets[0], draft, Some(encode));
        written.map_err(|fault| fault.at(self.stage.exit_label()))
    }

    /// Without `encode_value`, it writes a tombstone.
    #[inline(always)]
    fn write_record(
        &mut self,
        target: &Target,
        draft: &Draft<'a>,
        encode_value: Option<impl Encode>,
    ) -> Result<(), Fault> {
        let catalog = self.context.catalog;
        let encode_key = draft.key.0.as_ref().map(|key| |out: &mut _| target.codecs.key.encode(key, catalog, out));
        let (key, stale_key) = self.write(encode_key, &self.codecs.key, &target.codecs.key)?;
        let (mut value, stale_value) = self.write(encode_value, &self.codecs.value, &target.codecs.value)?;
        let is_claimed = target.claim_check.as_ref().map_or(Ok(false), |it| self.check_in(it, &mut value))?;
        let headers =
            draft.headers.iter().copied().filter(|header| ![stale_key, stale_value].contains(&Some(header.name)));
        let address = Address { output: target.output, partition: None, timestamp: self.timestamp_for(target.output)? };
        self.effects.push(address, key, value, headers.chain(is_claimed.then_some(Claim::HEADER)));
        if !self.stage.time.probes.is_empty() && !value.is_null() {
            self.report_time(target.output, draft);
        }
        self.admit_last(target.output)
    }

    /// Retention goes by a record's timestamp. The start-up check holds a source's timestamps against the targets, but
    /// knows nothing of event times, nor of what is behind a repartition topic.
    #[inline]
    fn timestamp_for(&self, output: Output) -> Result<Option<i64>, Fault> {
        let (now_ms, is_unchecked) = (self.context.now_ms, self.is_result || self.stage.part > 0);
        let would_expire = |rules: &TopicRules| self.timestamp.is_some_and(|time| rules.would_expire(time, now_ms));
        if !is_unchecked || !self.context.rules.get(output.0).is_some_and(would_expire) {
            return Ok(self.timestamp);
        }
        if self.stage.time.timestamped.contains(&output) {
            return Err(Fault::Invalid(format!(
                "{} would delete it at once, and a stage that reads it goes by its timestamp; raise its retention.ms",
                self.stage.topic(output)
            )));
        }
        Ok(Some(now_ms))
    }

    /// Fails unless its topic takes the record that was last written.
    #[inline]
    pub(super) fn admit_last(&self, output: Output) -> Result<(), Fault> {
        // Of a topic that a row names, only the broker knows what it takes.
        if let Some(rules) = self.context.rules.get(output.0) {
            rules.admit(&self.effects.get(self.effects.len() - 1), self.context.now_ms).map_err(|objection| {
                Fault::Invalid(format!("cannot write to {}: {objection}", self.stage.topic(output)))
            })?;
        }
        if self.effects.size_since(self.start) > limits::OUTPUT_BYTES {
            return Err(Fault::Invalid(format!("its outputs pass the limit of {} MiB", limits::OUTPUT_BYTES >> 20)));
        }
        Ok(())
    }

    /// It also gives the header that must go, since readers would trust the schema that it names over the new prefix.
    #[inline(always)]
    fn write(
        &mut self,
        encode: Option<impl Encode>,
        source: &Codec,
        target: &Codec,
    ) -> Result<(ByteSpan, Option<&'static [u8]>), Fault> {
        let Some(encode) = encode else { return Ok((ByteSpan::NULL, None)) };
        let written = self.effects.encode(encode);
        let (span, handling) = written.map_err(|error| {
            Fault::of_codec(error, format_args!("encode the {} for {}", target.side.name(), target.topic))
        })?;
        let stale = handling == Handling::Encoded && (source.layout.is_framed() || target.layout.is_framed());
        Ok((span, stale.then(|| target.side.schema_header())))
    }
}
