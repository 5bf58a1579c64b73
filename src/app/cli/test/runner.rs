//! Plays one case, up to its first failure.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bumpalo::Bump;

use super::diff;
use super::fact::Fact;
use crate::app::cases::{Case, CaseAction, Data, Expectation, Payload, SentRecord};
use crate::app::cli::dry_run::{DryRun, Happening, Secrets, What};
use crate::format::json;
use crate::format::registry::RegistryError;
use crate::ops::inspect::{OwnedRecord, Translator};
use crate::plan::file_stages;
use crate::task::TimeLimit;

/// A long `wait` during an outage would otherwise make a probe for each of its seconds.
const MAX_CALLS: usize = 100_000;

pub struct CaseFailure {
    pub place: usize,
    pub message: String,
    pub diff: Vec<String>,
}

struct CaseRunner<'c> {
    case: &'c Case,
    run: DryRun<'c>,
    secrets: Secrets,
    /// These have happened since the last `expect`.
    happenings: Vec<Happening>,
    calls: usize,
    /// A failure is reported at this place in the file, and with this diff.
    place: usize,
    diff: Vec<String>,
}

pub fn run(case: &Case) -> Result<(), CaseFailure> {
    let mut run = DryRun::new(&case.stages, Translator::without_registry(), &case.replies, case.start_ms);
    // A case need not move its clock along with its records, so only a `timestamp` shows that one is dated ahead.
    let has_timestamp = |records: &[SentRecord]| records.iter().any(|record| record.timestamp.is_some());
    let has_any = case.actions.iter().any(|(_, it)| matches!(it, CaseAction::Send(records) if has_timestamp(records)));
    run.time_limit = if has_any { TimeLimit::Timestamp } else { TimeLimit::None };
    let (secrets, place) = (Secrets::new(&case.stages, &case.env), case.place);
    let mut runner = CaseRunner { case, run, secrets, happenings: Vec::new(), calls: 0, place, diff: Vec::new() };
    runner.play().map_err(|error| {
        let hint = "\n`test` never asks a registry, so each topic with a schema needs its `schema` file.";
        let message = format!("{error:#}{}", if error.is::<RegistryError>() { hint } else { "" });
        CaseFailure { place: runner.place, message, diff: runner.diff }
    })
}

impl CaseRunner<'_> {
    fn play(&mut self) -> anyhow::Result<()> {
        for (place, action) in &self.case.actions {
            self.place = *place;
            match action {
                CaseAction::Send(records) => self.send(records)?,
                CaseAction::Pause(partition) => self.run.set_paused(partition, true),
                CaseAction::Resume(partition) => {
                    self.run.set_paused(partition, false);
                    self.work()?;
                    self.wait(Duration::ZERO)?;
                }
                CaseAction::Wait(duration) => self.wait(*duration)?,
                CaseAction::Expect(expected) => self.expect(expected)?,
            }
        }
        let mut left = self.take_facts()?;
        left.retain(|fact| fact.kind.is_public());
        if let Some((_, diff)) = diff::compare(&[], &left, &self.secrets) {
            self.diff = diff;
            bail!("This was written after the last `expect`:");
        }
        let Some((reply, used, times)) = self.run.script.unused() else { return Ok(()) };
        self.place = reply.place;
        bail!("This reply answered {used} of its {times} calls. With `times: always`, any number will do.")
    }

    fn send(&mut self, records: &[SentRecord]) -> anyhow::Result<()> {
        // They arrive together, so each holds event time back until it is read.
        let mut backlog = Vec::new();
        for sent in records {
            self.place = sent.place;
            let record = self.encode(sent)?;
            self.run.announce(&record);
            backlog.push((sent.place, record));
        }
        for (place, record) in backlog {
            self.place = place;
            self.run.put_row(&record)?.map_err(|cause| anyhow!("A table cannot use this row's key: {cause}"))?;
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
    fn wait(&mut self, duration: Duration) -> anyhow::Result<()> {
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
    fn work(&mut self) -> anyhow::Result<()> {
        loop {
            let happenings = self.run.step()?;
            let Some(last) = happenings.last() else { return Ok(()) };
            if let What::Unanswered(_) = last.what {
                self.diff = diff::compare(&[], &[self.fact(last)?], &self.secrets).unwrap_or_default().1;
                bail!("This call has no reply. Add one to `replies`, or raise the `times` of one:");
            }
            self.calls += usize::from(matches!(last.what, What::Call(_)));
            ensure!(
                self.calls <= MAX_CALLS,
                "The case makes over {MAX_CALLS} calls. An outage takes one for each second."
            );
            // A record that has only been counted shows in its window's result.
            let is_counted =
                |it: &Happening| matches!(it.what, What::Delivered) && self.run.stage(it.stage).timing().is_some();
            self.happenings.extend(happenings.into_iter().filter(|happening| !is_counted(happening)));
        }
    }

    fn expect(&mut self, expected: &[Expectation]) -> anyhow::Result<()> {
        let is_checked = |fact: &Fact| {
            expected.is_empty() || fact.kind.is_public() || expected.iter().any(|own| own.kind == fact.kind)
        };
        let (checked, others): (Vec<_>, Vec<_>) = self.take_facts()?.into_iter().partition(is_checked);
        let Some((at, diff)) = diff::compare(expected, &checked, &self.secrets) else { return Ok(()) };
        self.diff = diff.into_iter().chain(diff::footnote(&others)).collect();
        self.place = expected.get(at).map_or(self.place, |expectation| expectation.place);
        bail!("What happened (+) is not what was expected (-):")
    }

    fn take_facts(&mut self) -> Result<Vec<Fact>, RegistryError> {
        std::mem::take(&mut self.happenings).iter().map(|happening| self.fact(happening)).collect()
    }

    fn fact(&mut self, happening: &Happening) -> Result<Fact, RegistryError> {
        Fact::of(happening, &mut self.run, file_stages(&self.case.stages).count() > 1)
    }
}
