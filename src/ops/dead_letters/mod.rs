//! A stage's dead letters: finding them, and closing them by a replay or a discard.
//! `docs/guides/replay-dead-letters.md` has the rules.

mod cause_counts;
mod closed;
mod closed_writer;
mod closing;
mod dead_letter;
mod detail;
mod ends;
mod filter;
mod foreign;
mod open_count;
mod original;
pub mod repartitioned;
mod request;
mod reread;
mod scan;
mod summary;

use std::sync::Arc;

use anyhow::Result;

pub use crate::stored::control::Disposition;
pub use cause_counts::CauseCounts;
pub use dead_letter::{DeadLetter, DeadLetterId};
pub use detail::DeadLetterDetail;
pub use ends::TopicEnds;
pub use filter::{Condition, DeadLetterFilter};
pub use open_count::{CommittedExtents, OpenByInput, OpenCount};
pub use request::{Amendment, CloseRequest, CloseResult, Replay};
pub use reread::Reread;
pub use scan::ScanProgress;
pub use summary::{DeadLetterSummary, cause_text};
#[cfg(test)]
pub use {closed::Closed, original::from_json as envelope_from_json};

use crate::format::codec::Codecs;
use crate::format::registry::RegistrySettings;
use crate::kafka::Cluster;
use crate::ops::control::Control;
use crate::ops::inspect::{OwnedRecord, TopicLog};
use crate::plan::{Plan, SourceTopic, Stage, stage_of_side};
use crate::stored::control::{ClosedRanges, Signature};
use crate::stored::headers;

pub struct DeadLetterTopics {
    /// It is the first of the parts.
    stage: Arc<Stage>,
    parts: Vec<Arc<Stage>>,
    /// These are the first part's outputs, and then the replay topics of the others.
    outputs: Vec<String>,
    cluster: Arc<Cluster>,
    control: Arc<Control>,
    registry: Option<RegistrySettings>,
    /// These topics hold the dead letters.
    topics: Vec<String>,
    /// Each source of each part has one. A reader's schema would hide fields, so records are read as they were written.
    codecs: Vec<Codecs>,
    /// Whether a detail has the value that `redact` keeps out of the dead letter.
    pub reveals: bool,
}

impl DeadLetterTopics {
    /// `stage` is any of its parts.
    pub fn open(plan: &Plan, stage: &Arc<Stage>, cluster: &Arc<Cluster>) -> Result<DeadLetterTopics> {
        cluster.existing(&plan.control_topic())?;
        Ok(DeadLetterTopics::sharing(plan, stage, cluster, Arc::new(Control::unread(plan)?)))
    }

    /// It is [`DeadLetterTopics::open`] for a caller who follows the control topic already.
    pub fn sharing(plan: &Plan, stage: &Arc<Stage>, cluster: &Arc<Cluster>, control: Arc<Control>) -> DeadLetterTopics {
        let parts = Vec::from_iter(plan.parts_of(stage).cloned());
        let (stage, later) = parts.split_first().expect("the stage is the plan's");
        let replays =
            later.iter().flat_map(|part| part.source.topics.iter().map(|it| part.topic(it.replay).to_owned()));
        let codecs = parts.iter().flat_map(|part| &part.source.topics).map(|source| &source.codecs);
        let mut topics = Vec::new();
        for topic in parts.iter().flat_map(|part| part.source.topics.iter().map(|it| part.topic(it.dead_letters))) {
            topics.extend(Some(topic.to_owned()).filter(|topic| !topics.contains(topic)));
        }
        DeadLetterTopics {
            stage: Arc::clone(stage),
            cluster: Arc::clone(cluster),
            control,
            registry: plan.registry.clone(),
            topics,
            codecs: codecs.map(|codecs| codecs.with(|codec| codec.reader = None)).collect(),
            outputs: stage.outputs.iter().cloned().chain(replays).collect(),
            parts,
            reveals: false,
        }
    }

    /// Looks in another topic than the stage's own.
    pub fn look_in(&mut self, topic: &str) -> Result<()> {
        let is_read = self.sources().any(|(part, source)| {
            source.tiers.iter().chain([&source.replay]).any(|&output| part.topic(output) == topic)
        });
        anyhow::ensure!(!is_read, "{topic} holds retries or replays, which the stage reads by itself");
        self.topics = vec![topic.to_owned()];
        Ok(())
    }

    /// Lists each replay and discard with the number of its dead letters, oldest first, for as long as their control
    /// records last.
    pub fn history(&self) -> Result<Vec<(Signature, u64)>> {
        self.control.catch_up_to_stable()?;
        let mut actions = std::collections::BTreeMap::new();
        for closure in self.closures() {
            *actions.entry((closure.signature.at, closure.signature)).or_default() += closure.letters;
        }
        Ok(actions.into_iter().map(|((_, signature), letters)| (signature, letters)).collect())
    }

    /// The topics for a producer that closes dead letters, and the size that all of them take.
    pub fn outputs(&self) -> Result<(&[String], usize)> {
        let topics = self.cluster.topics(self.outputs.iter().map(String::as_str))?;
        Ok((&self.outputs, topics.values().map(|topic| topic.max_bytes()).min().unwrap_or(usize::MAX)))
    }

    /// The stage's sources and its repartition topics, each with the part that reads it.
    fn sources(&self) -> impl Iterator<Item = (&Stage, &SourceTopic)> {
        self.parts.iter().flat_map(|part| part.source.topics.iter().map(|source| (&**part, source)))
    }

    fn source(&self, topic: &str) -> Option<(&Stage, &SourceTopic)> {
        self.sources().find(|(_, source)| source.name == topic)
    }

    /// The part that a dead letter from this topic goes back to. Both sides of a join may read one topic, and a record
    /// that came back to the wrong side would be there twice.
    fn reader(&self, letter: &DeadLetter<'_>, topic: &str) -> Option<(&Stage, &SourceTopic)> {
        let is_of_side = letter.stage().map(|id| id != self.stage.id && stage_of_side(id).is_some());
        let readers = self.sources().filter(|(part, source)| {
            source.name == topic && is_of_side.is_none_or(|is_of_side| is_of_side == part.side_of.is_some())
        });
        readers.min_by_key(|(part, _)| letter.stage() != Some(&part.id))
    }

    /// Whether the stage has written it. An edit may have taken away the part that did.
    fn has_written(&self, letter: &DeadLetter<'_>) -> bool {
        letter.stage().and_then(|id| id.strip_prefix(&self.stage.id)).is_some_and(|suffix| {
            let number = suffix.strip_suffix(".with").unwrap_or(suffix).strip_prefix(".repartition-");
            suffix.is_empty() || number.is_some_and(|it| it.parse::<u32>().is_ok())
        })
    }

    /// The part in which it has failed, if that reads a repartition topic.
    fn later_part(&self, letter: &DeadLetter<'_>) -> Option<&Stage> {
        self.parts.iter().map(Arc::as_ref).find(|part| !part.reads_sources() && letter.stage() == Some(&part.id))
    }

    /// Whether its record is in the state of a later part, and not in the dead letter.
    fn is_kept(&self, letter: &DeadLetter<'_>) -> bool {
        let is_pointer = letter.block.text(headers::POINTER).is_some() && letter.window().is_none();
        is_pointer && self.later_part(letter).zip(letter.origin).is_some_and(|(part, origin)| origin.topic == part.id)
    }

    /// Gives the dead letter's record as people read and correct it, and says how.
    fn readable(&self, letter: &DeadLetter<'_>, record: OwnedRecord) -> (OwnedRecord, Codecs) {
        match self.later_part(letter).filter(|_| !self.is_kept(letter)) {
            Some(part) => repartitioned::readable(part, record),
            None => {
                let codecs = self.codecs(letter, record.topic.as_deref()).clone();
                (record, codecs)
            }
        }
    }

    /// A record that names none of the stage's sources gets the codecs of the first.
    fn codecs(&self, letter: &DeadLetter<'_>, topic: Option<&str>) -> &Codecs {
        let own = topic.and_then(|topic| self.reader(letter, topic).or_else(|| self.source(topic)));
        let place = own.and_then(|(_, own)| self.sources().position(|(_, source)| std::ptr::eq(source, own)));
        &self.codecs[place.unwrap_or(0)]
    }

    fn log(&self, topic: &str) -> Result<TopicLog> {
        TopicLog::open(&self.cluster, &self.stage.group, topic)
    }

    /// Returns what has been closed, as far as the control topic has been read.
    fn closures(&self) -> Vec<ClosedRanges> {
        self.control.closures(&self.stage)
    }
}
