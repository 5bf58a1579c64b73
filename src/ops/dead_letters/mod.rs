//! A stage's dead letters: finding them, and closing them by a replay or a discard.
//! `docs/guides/replay-dead-letters.md` has the rules.

mod closed;
mod closed_writer;
mod closing;
mod dead_letter;
mod detail;
mod filter;
mod foreign;
mod open_count;
mod original;
mod request;
mod reread;
mod scan;
mod summary;

use std::sync::Arc;

use anyhow::Result;

pub use crate::stored::control::Disposition;
pub use dead_letter::{DeadLetter, DeadLetterId};
pub use detail::DeadLetterDetail;
pub use filter::{Condition, DeadLetterFilter};
pub use open_count::{Open, OpenCount};
pub use request::{Amendment, CloseRequest, CloseResult};
pub use reread::Reread;
pub use scan::ScanProgress;
pub use summary::{DeadLetterSummary, cause_text};
#[cfg(test)]
pub use {closed::Closed, original::from_json as envelope_from_json};

use crate::format::codec::Codecs;
use crate::format::registry::RegistrySettings;
use crate::kafka::Cluster;
use crate::ops::control::Control;
use crate::ops::inspect::TopicLog;
use crate::plan::{Plan, SourceTopic, Stage};
use crate::stored::control::{ClosedRanges, Signature};

pub struct DeadLetterTopics {
    stage: Arc<Stage>,
    cluster: Arc<Cluster>,
    control: Control,
    registry: Option<RegistrySettings>,
    /// These topics hold the dead letters.
    topics: Vec<String>,
    /// Each source has one. A reader's schema would hide fields, so records are read as they were written.
    codecs: Vec<Codecs>,
    /// Whether a detail has the value that `redact` keeps out of the dead letter.
    pub reveals: bool,
}

impl DeadLetterTopics {
    pub fn open(plan: &Plan, stage: &Arc<Stage>, cluster: &Arc<Cluster>) -> Result<DeadLetterTopics> {
        cluster.existing(&plan.control_topic())?;
        let sources = &stage.source.topics;
        let mut topics = Vec::from_iter(sources.iter().map(|source| stage.topic(source.dead_letters).to_owned()));
        topics.dedup();
        Ok(DeadLetterTopics {
            stage: Arc::clone(stage),
            cluster: Arc::clone(cluster),
            control: Control::unread(plan, &stage.group)?,
            registry: plan.registry.clone(),
            topics,
            codecs: sources.iter().map(|source| source.codecs.with(|codec| codec.reader = None)).collect(),
            reveals: false,
        })
    }

    /// Looks in another topic than the stage's own.
    pub fn look_in(&mut self, topic: &str) -> Result<()> {
        let mut inputs = self.stage.source.topics.iter().flat_map(|source| source.tiers.iter().chain([&source.replay]));
        let is_read = inputs.any(|&output| self.stage.topic(output) == topic);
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

    fn source(&self, topic: &str) -> Option<&SourceTopic> {
        self.stage.source.topics.iter().find(|source| source.name == topic)
    }

    /// A record that names none of the stage's sources gets the codecs of the first.
    pub fn codecs(&self, topic: Option<&str>) -> &Codecs {
        let is_it = |codecs: &&Codecs| Some(codecs.value.topic.as_str()) == topic;
        self.codecs.iter().find(is_it).unwrap_or(&self.codecs[0])
    }

    fn log(&self, topic: &str) -> Result<TopicLog> {
        TopicLog::open(&self.cluster, &self.stage.group, topic)
    }

    /// Returns what has been closed, as far as the control topic has been read.
    fn closures(&self) -> Vec<ClosedRanges> {
        self.control.closures(&self.stage)
    }
}
