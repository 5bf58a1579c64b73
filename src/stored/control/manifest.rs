//! What a stage has been reading and doing. `ops/control` holds an edited topology against it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Started;

/// The Kafka client takes no topic with more.
const MAX_PARTITIONS: i32 = 100_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Its id within the topology.
    pub stage: String,
    pub group: String,
    pub sources: BTreeMap<String, ManifestSource>,
    /// The URLs of the stores that it uses and that are folders, once it has found those in place.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub folders: BTreeSet<String>,
    /// Its outline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aggregate: Option<String>,
    /// Each is a hash of what gives the records of its `join` or `state` their keys and times. There are several if the
    /// file has vouched that they come to the same.
    #[serde(default, rename = "keyedBy", skip_serializing_if = "Vec::is_empty")]
    pub keyed_by: Vec<String>,
    /// When it first ran, in milliseconds since the epoch. The first release wrote nothing from here on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<i64>,
    /// Its `from.start`, if the file has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<String>,
    /// The database's name and the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outbox: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub targets: Option<BTreeSet<String>>,
    /// Every dead-letter topic that it has had, since a dead letter can be replayed from any of them.
    #[serde(default, rename = "deadLetters", skip_serializing_if = "BTreeSet::is_empty")]
    pub dead_letters: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<KnownStep>,
    /// It is there if it describes a later part of a stage. The first part's has the steps and the targets of all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<ManifestPart>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ManifestPart {
    /// The id of its stage within the topology.
    pub of: String,
    pub number: usize,
    /// It names the step that the records in its repartition topic go to.
    pub begins: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManifestSource {
    pub topic_id: String,
    /// The id that the brokers have given it since, if they had none when the stage began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub later_id: Option<String>,
    /// `from.start`, resolved when the stage first met the topic.
    pub start: Vec<i64>,
    pub partitions: i32,
    /// False once it has left the file. Should it come back, it goes on where it was.
    pub read: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownStep {
    pub kind: String,
    pub id: String,
    /// They are the hashes of its fingerprint: of the whole step, and of what it acts on.
    pub hashes: [String; 2],
    /// What it has stored outlasts it, so its id is not free.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
    /// The number of the part that runs it.
    #[serde(default, skip_serializing_if = "is_first")]
    pub part: usize,
}

fn is_first(part: &usize) -> bool {
    *part == 0
}

/// How many partitions each topic has.
pub type PartitionCounts = BTreeMap<String, i32>;

/// The partitions over which the keys of a stage's state are spread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyPartitions {
    pub stage: String,
    pub sources: PartitionCounts,
}

impl Manifest {
    /// Takes in a partition that running instances have begun on since this was written.
    pub fn include(&mut self, started: &Started) {
        let is_ours = (&started.stage, &started.group) == (&self.stage, &self.group);
        for source in self.sources.values_mut().filter(|source| is_ours && source.topic_id == started.topic_id) {
            source.partitions = source.partitions.max(started.partition.saturating_add(1).min(MAX_PARTITIONS));
        }
    }

    pub(super) fn is_sound(&self) -> bool {
        (self.sources.values()).all(|source| {
            (0..=MAX_PARTITIONS).contains(&source.partitions) && source.start.iter().all(|&next| next >= 0)
        })
    }
}
