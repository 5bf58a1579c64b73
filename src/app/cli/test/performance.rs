//! Plays one case, up to its first failure.

use std::time::Duration;

use anyhow::Context;
use bumpalo::Bump;

use super::diff;
use super::fact::Fact;
use crate::app::cases::{Case, CaseAction, Data, Expectation, Payload, Script, SentRecord};
use crate::app::cli::dry_run::{DryRun, Happening, Secrets, What};
use crate::format::json;
use crate::format::registry::RegistryError;
use crate::ops::inspect::{OwnedRecord, Translator};

/// A long `wait` during an outage would otherwise make a probe for each of its seconds.
const MAX_CALLS: usize = 100_000;

pub struct CaseFailure {
    pub place: usize,
    pub message: String,
    pub diff: Vec<String>,
}

struct Performance<'c> {
    case: &'c Case,
    run: DryRun<'c>,
    secrets: Secrets,
    /// Since the last `expect`.
    happenings: Vec<Happening>,
    calls: usize,
    /// Of what the case is doing.
    place: usize,
}

pub fn run(case: &Case) -> Result<(), CaseFailure> {
    let mut performance = Performance {
        case,
        run: DryRun::new(&case.stages, Translator::without_registry(), Script::new(&case.replies), case.start_ms),
        secrets: Secrets::new(&case.stages, &case.env),
        happenings: Vec::new(),
        calls: 0,
        place: case.place,
    };
    for (place, action) in &case.actions {
        performance.place = *place;
        match action {
            CaseAction::Send(records) => performance.send(records)?,
            CaseAction::Wait(duration) => performance.wait(*duration)?,
            CaseAction::Expect(expected) => performance.expect(expected)?,
        }
    }
    performance.finish()
}

impl Performance<'_> {
    fn send(&mut self, records: &[SentRecord]) -> Result<(), CaseFailure> {
        for sent in records {
            self.place = sent.place;
            let record = self.encode(sent).map_err(|error| self.unable(&error))?;
            let taken = self.run.put_row(&record).map_err(|error| self.unable(&error.into()))?;
            taken.map_err(|cause| self.failure(format!("A table cannot use this row's key: {cause}")))?;
            self.run.send(&record);
            self.work()?;
        }
        self.wait(Duration::ZERO)
    }

    fn encode(&mut self, sent: &SentRecord) -> anyhow::Result<OwnedRecord> {
        let mut inputs = self.case.stages.iter().flat_map(|stage| stage.inputs());
        let (_, codecs) = inputs.find(|(topic, _)| *topic == sent.topic).expect("the topic was checked");
        let mut encode = |codec, data: &Data| match data {
            Data::Null => Ok(None),
            _ => self.run.translator.encode(codec, json::decode(data.to_string().as_bytes(), &Bump::new())?).map(Some),
        };
        let header = |(name, value): &(String, Option<String>)| (name.clone().into(), value.clone().map(Vec::from));
        Ok(OwnedRecord {
            topic: Some(sent.topic.clone()),
            partition: Some(sent.partition),
            offset: None,
            timestamp: sent.timestamp,
            key: encode(&codecs.key, &sent.key).context("cannot write the key in its topic's format")?,
            value: match &sent.value {
                Payload::Data(data) => {
                    encode(&codecs.value, data).context("cannot write the value in its topic's format")?
                }
                Payload::Bytes(bytes) => Some(bytes.clone()),
            },
            headers: sent.headers.iter().map(header).collect(),
        })
    }

    /// Moves the clock from timer to timer, and on past the end for as long as a record waits in place.
    fn wait(&mut self, duration: Duration) -> Result<(), CaseFailure> {
        let end_ms = self.run.now_ms() + duration.as_millis() as i64;
        loop {
            match self.run.next_timer_ms().filter(|&time_ms| time_ms <= end_ms || self.run.waits_in_place()) {
                Some(time_ms) => self.run.set_clock(time_ms),
                None if self.run.now_ms() < end_ms => self.run.set_clock(end_ms),
                None => return Ok(()),
            }
            self.work()?;
        }
    }

    /// Does all that needs no time.
    fn work(&mut self) -> Result<(), CaseFailure> {
        loop {
            let happenings = self.run.step().map_err(|error| self.unable(&error.into()))?;
            let Some(last) = happenings.last() else { return Ok(()) };
            if let What::Unanswered(_) = last.what {
                let diff = diff::compare(&[], &[self.fact(last)?], &self.secrets).unwrap_or_default().1;
                let message = "This call has no reply. Add one to `replies`, or raise the `times` of one:";
                return Err(CaseFailure { diff, ..self.failure(message) });
            }
            self.calls += usize::from(matches!(last.what, What::Call(_)));
            if self.calls > MAX_CALLS {
                let message = format!("The case makes over {MAX_CALLS} calls. An outage takes one for each second.");
                return Err(self.failure(message));
            }
            // A record that has only been counted shows in its window's result.
            let is_counted =
                |it: &Happening| matches!(it.what, What::Delivered) && self.run.stage(it.stage).timing().is_some();
            self.happenings.extend(happenings.into_iter().filter(|happening| !is_counted(happening)));
        }
    }

    fn expect(&mut self, expected: &[Expectation]) -> Result<(), CaseFailure> {
        let is_checked = |fact: &Fact| {
            expected.is_empty() || fact.kind.is_public() || expected.iter().any(|own| own.kind == fact.kind)
        };
        let (checked, others): (Vec<_>, Vec<_>) = self.take_facts()?.into_iter().partition(is_checked);
        let Some((at, mut diff)) = diff::compare(expected, &checked, &self.secrets) else { return Ok(()) };
        diff.extend(diff::footnote(&others));
        let place = expected.get(at).map_or(self.place, |expectation| expectation.place);
        Err(CaseFailure { place, diff, ..self.failure("What happened (+) is not what was expected (-):") })
    }

    fn finish(&mut self) -> Result<(), CaseFailure> {
        let mut left = self.take_facts()?;
        left.retain(|fact| fact.kind.is_public());
        if let Some((_, diff)) = diff::compare(&[], &left, &self.secrets) {
            return Err(CaseFailure { diff, ..self.failure("This was written after the last `expect`:") });
        }
        let Some((reply, used, times)) = self.run.script.unused() else { return Ok(()) };
        self.place = reply.place;
        Err(self.failure(format!(
            "This reply answered {used} of its {times} calls. With `times: always`, any number will do."
        )))
    }

    fn take_facts(&mut self) -> Result<Vec<Fact>, CaseFailure> {
        std::mem::take(&mut self.happenings).iter().map(|happening| self.fact(happening)).collect()
    }

    fn fact(&mut self, happening: &Happening) -> Result<Fact, CaseFailure> {
        Fact::of(happening, &mut self.run, self.case.stages.len() > 1).map_err(|error| self.unable(&error.into()))
    }

    fn failure(&self, message: impl Into<String>) -> CaseFailure {
        CaseFailure { place: self.place, message: message.into(), diff: Vec::new() }
    }

    fn unable(&self, error: &anyhow::Error) -> CaseFailure {
        let hint = "\n`test` never asks a registry, so each topic with a schema needs its `schema` file.";
        self.failure(format!("{error:#}{}", if error.is::<RegistryError>() { hint } else { "" }))
    }
}
