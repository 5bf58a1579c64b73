//! A happening with the fields that a case can ask about, and how each is held against an expectation.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::app::cases::{Data, Expectation, ExpectationKind, url_matches};
use crate::app::cli::dry_run::{DryRun, Happening, ShownFailure, What};
use crate::format::Format;
use crate::format::codec::{Codec, Layout};
use crate::format::registry::RegistryError;
use crate::format::shown::{Encoding, Shown};
use crate::ops::inspect::OwnedRecord;

pub struct Fact {
    pub kind: ExpectationKind,
    fields: Vec<FactField>,
}

struct FactField {
    name: &'static str,
    data: Data,
    /// It is bytes with no types of their own, so `7` and `"7"` both stand for the text 7.
    is_untyped: bool,
    /// It is shown even if no expectation names it.
    is_telling: bool,
}

impl Fact {
    pub fn of(happening: &Happening, run: &mut DryRun<'_>, names_stage: bool) -> Result<Fact, RegistryError> {
        let (stage, input) = (run.stage(happening.stage), &*happening.input);
        let (kind, written) = match &happening.what {
            What::Output(written) => (ExpectationKind::Output, Some(written)),
            What::Compensation(written) => (ExpectationKind::Compensation, Some(written)),
            What::DeadLetter(failed) => (ExpectationKind::DeadLetter, Some(&failed.written)),
            What::Retry(failed, _) => (ExpectationKind::Retry, Some(&failed.written)),
            What::Filtered => (ExpectationKind::Filtered, None),
            What::Delivered => (ExpectationKind::Delivered, None),
            What::Held => (ExpectationKind::Held, None),
            What::Call(_) | What::Unanswered(_) | What::Abandoned(_) => (ExpectationKind::Call, None),
            What::Outage { .. } => (ExpectationKind::Outage, None),
        };
        let mut fact = Fact { kind, fields: Vec::new() };
        fact.add("stage", Data::text(&stage.name)).is_telling = names_stage;
        if let Some(written) = written {
            fact.add("topic", written.topic.as_ref().map_or(Data::Null, Data::text)).is_telling =
                kind != ExpectationKind::Retry;
            fact.add("timestamp", Data::number(written.timestamp.unwrap_or(run.now_ms()))).is_telling = false;
        }
        if kind != ExpectationKind::Outage {
            fact.add_record(written.filter(|_| kind != ExpectationKind::Retry).unwrap_or(input), happening.stage, run)?;
        }
        match &happening.what {
            What::DeadLetter(failed) => fact.add_failure("class", Data::text(failed.failure.class()), failed),
            What::Retry(failed, tier) => fact.add_failure("tier", Data::number(*tier), failed),
            What::Call(call) | What::Unanswered(call) => {
                fact.add("step", Data::text(&call.step));
                for (name, data) in call.fields(stage) {
                    fact.add(name, data).is_untyped = name == "body" && !call.has_json_body();
                }
            }
            What::Outage { step, cause } => {
                fact.add("step", Data::text(stage.label(*step)));
                fact.add("message", Data::text(cause));
            }
            _ => {}
        }
        Ok(fact)
    }

    fn add(&mut self, name: &'static str, data: Data) -> &mut FactField {
        let is_telling = name == "value" || data != Data::Null && data != Data::Map(Vec::new());
        self.fields.push(FactField { name, data, is_untyped: false, is_telling });
        self.fields.last_mut().expect("it was just added")
    }

    fn add_record(&mut self, record: &OwnedRecord, stage: usize, run: &mut DryRun<'_>) -> Result<(), RegistryError> {
        let (record, codecs) = run.readable(stage, record);
        let headers = Vec::from_iter(record.headers());
        self.add_shown("key", &codecs.key, &run.translator.show(&codecs.key, record.key.as_deref(), &headers)?);
        if self.kind == ExpectationKind::Call {
            return Ok(());
        }
        let bytes = record.value.as_deref();
        let value = run.translator.show(&codecs.value, bytes, &headers)?;
        self.add_shown("value", &codecs.value, &value).is_telling = value.encoding.is_none();
        let raw = bytes.and_then(|bytes| str::from_utf8(bytes).ok()).map_or(Data::Null, Data::text);
        self.add("raw", raw).is_telling = value.encoding == Some(Encoding::Text);
        let base64 = bytes.map_or(Data::Null, |bytes| Data::Text(BASE64_STANDARD.encode(bytes)));
        self.add("base64", base64).is_telling = value.encoding == Some(Encoding::Base64);

        let headers = headers.iter().map(|it| (it.name, it.value));
        // A dead letter's own headers say no more than its other fields do.
        let is_dead_letter = self.kind == ExpectationKind::DeadLetter;
        self.add("headers", Data::of_headers(headers)).is_telling &= !is_dead_letter;
        Ok(())
    }

    fn add_shown(&mut self, name: &'static str, codec: &Codec, shown: &Shown) -> &mut FactField {
        let field = self.add(name, Data::of_shown(shown));
        field.is_untyped = shown.encoding.is_some() || codec.layout == Layout::Plain(Format::Text);
        field
    }

    fn add_failure(&mut self, first: &'static str, data: Data, ShownFailure { failure, attempt, .. }: &ShownFailure) {
        self.add(first, data);
        self.add("step", Data::text(failure.step()));
        self.add("message", Data::text(failure.message()));
        self.add("attempt", Data::number(*attempt));
    }

    /// Lists the fields that say most about it.
    pub fn summary(&self) -> impl Iterator<Item = (&'static str, &Data)> {
        self.fields.iter().filter(|field| field.is_telling).map(|field| (field.name, &field.data))
    }

    pub fn meets(&self, expectation: &Expectation) -> bool {
        self.kind == expectation.kind
            && expectation.fields.iter().all(|(name, expected)| self.difference(name, expected).is_none())
    }

    /// Returns what it has in place of `expected`, if that does not hold.
    pub fn difference(&self, name: &str, expected: &Data) -> Option<Data> {
        // A call of another kind lacks the field.
        let Some(field) = self.fields.iter().find(|field| field.name == name) else { return Some(Data::Null) };
        let holds = match (name, expected, &field.data) {
            ("message", Data::Text(part), Data::Text(message)) => message.contains(part),
            ("url", Data::Text(pattern), Data::Text(url)) => url_matches(pattern, url),
            ("headers", Data::Map(named), Data::Map(all)) => {
                let find = |name| all.iter().find(|(own, _)| own == name).map_or(Data::Null, |(_, it)| it.clone());
                let found = Data::Map(named.iter().map(|(name, _)| (name.clone(), find(name))).collect());
                return (found != *expected).then_some(found);
            }
            (_, Data::Null, actual) | (_, actual, Data::Null) => *actual == Data::Null,
            (_, _, actual) => {
                expected.sorted() == actual.sorted() || field.is_untyped && expected.spelling() == actual.spelling()
            }
        };
        (!holds).then(|| field.data.clone())
    }
}
