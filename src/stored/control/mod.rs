//! The stored form of control records: a text key, and a JSON value with a version.

mod closed_ranges;
mod manifest;

use serde::{Deserialize, Serialize};

pub use closed_ranges::{ClosedRanges, Disposition, Signature};
pub use manifest::{KeyPartitions, KnownStep, Manifest, ManifestPart, ManifestSource, PartitionCounts};

use crate::base::record::is_plausible;
use crate::kafka::{CommitError, Outgoing, Produce, Producer};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum ControlRecord {
    Manifest(Manifest),
    KeyPartitions(KeyPartitions),
    Pause(Pause),
    Started(Started),
    Closure(ClosedRanges),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub stage: String,
    pub paused: bool,
    pub reason: String,
    /// Milliseconds since the epoch.
    pub at: i64,
}

/// Commits with a partition's first offset. Kafka forgets an idle group's offsets but not this, so
/// an offset that is gone can be told from one that never was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub stage: String,
    pub group: String,
    pub topic_id: String,
    pub partition: i32,
}

#[derive(Debug, thiserror::Error)]
pub enum UnreadableControl {
    #[error("it has format version {0}, from a newer onceflow; upgrade this instance")]
    Newer(u32),
    #[error("a number in it is out of range; nothing but onceflow may write to this topic")]
    OutOfRange,
    #[error("it is not a control record ({0}); nothing but onceflow may write to this topic")]
    Foreign(#[from] serde_json::Error),
}

#[derive(Serialize, Deserialize)]
struct VersionedControl<T> {
    version: u32,
    #[serde(flatten)]
    body: T,
}

pub fn manifest_key(stage: &str) -> String {
    format!("manifest/{stage}")
}

pub fn partitions_key(stage: &str) -> String {
    format!("partitions/{stage}")
}

pub fn pause_key(stage: &str) -> String {
    format!("pause/{stage}")
}

pub fn stage_of_pause(key: &str) -> Option<&str> {
    key.strip_prefix("pause/")
}

pub fn started_key(started: &Started) -> String {
    format!("started/{}/{}/{}", started.stage, started.topic_id, started.partition)
}

impl ControlRecord {
    pub fn encode(&self) -> (String, String) {
        let key = match self {
            ControlRecord::Manifest(manifest) => manifest_key(&manifest.stage),
            ControlRecord::KeyPartitions(partitions) => partitions_key(&partitions.stage),
            ControlRecord::Pause(pause) => pause_key(&pause.stage),
            ControlRecord::Started(started) => started_key(started),
            ControlRecord::Closure(closure) => closure.key(),
        };
        let value = serde_json::to_string(&VersionedControl { version: FORMAT_VERSION, body: self });
        (key, value.expect("control records are plain data"))
    }

    /// `topic` is the control topic's place among the producer's.
    pub fn send(&self, producer: &mut Producer, topic: usize) -> Result<(), CommitError> {
        let (key, value) = self.encode();
        write(producer, topic, &key, Some(&value))
    }

    /// Sends a tombstone for its key.
    pub fn delete(&self, producer: &mut Producer, topic: usize) -> Result<(), CommitError> {
        write(producer, topic, &self.encode().0, None)
    }

    /// `None` for a tombstone, and for a kind of record that a later version has added.
    pub fn decode(key: &str, value: Option<&[u8]>) -> Result<Option<ControlRecord>, UnreadableControl> {
        let (Some((kind, _)), Some(value)) = (key.split_once('/'), value) else { return Ok(None) };
        let entry = match kind {
            "manifest" => ControlRecord::Manifest(body(value)?),
            "partitions" => ControlRecord::KeyPartitions(body(value)?),
            "pause" => ControlRecord::Pause(body(value)?),
            "started" => ControlRecord::Started(body(value)?),
            "closed" => ControlRecord::Closure(body(value)?),
            _ => return Ok(None),
        };
        if entry.is_sound() { Ok(Some(entry)) } else { Err(UnreadableControl::OutOfRange) }
    }

    fn is_sound(&self) -> bool {
        match self {
            ControlRecord::Manifest(manifest) => manifest.is_sound(),
            ControlRecord::Closure(closure) => {
                is_plausible(closure.letters) && closure.ranges.iter().all(|&(from, to)| (0..=to).contains(&from))
            }
            ControlRecord::KeyPartitions(_) | ControlRecord::Pause(_) | ControlRecord::Started(_) => true,
        }
    }
}

fn write(producer: &mut Producer, topic: usize, key: &str, value: Option<&str>) -> Result<(), CommitError> {
    producer.send(|| Outgoing::new((topic, Some(0)), Some(key.as_bytes()), value.map(str::as_bytes), &[]))
}

fn body<T: serde::de::DeserializeOwned>(value: &[u8]) -> Result<T, UnreadableControl> {
    match serde_json::from_slice::<VersionedControl<serde_json::Value>>(value)? {
        VersionedControl { version: ..=FORMAT_VERSION, body } => Ok(serde_json::from_value(body)?),
        VersionedControl { version, .. } => Err(UnreadableControl::Newer(version)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_reads_and_writes_as_its_golden_file() {
        let files = [
            include_str!("../../../tests/golden/control-v1.tsv"),
            include_str!("../../../tests/golden/control-steps-v1.tsv"),
        ];
        let lines: Vec<_> = files.into_iter().flat_map(str::lines).collect();
        assert_eq!(lines.len(), 10);
        for line in lines {
            let (key, value) = line.split_once('\t').unwrap();
            let entry = ControlRecord::decode(key, Some(value.as_bytes())).unwrap().unwrap();
            assert_eq!(entry.encode(), (key.to_owned(), value.to_owned()));
        }
    }

    #[test]
    fn a_number_out_of_range_is_refused() {
        let golden = include_str!("../../../tests/golden/control-v1.tsv");
        for (field, new) in
            [("partitions\":", "200000000"), ("[0,", "-"), ("letters\":", "1000000000000000"), ("[[", "9")]
        {
            let line =
                golden.lines().find(|line| line.contains(field)).unwrap().replace(field, &format!("{field}{new}"));
            let (key, value) = line.split_once('\t').unwrap();
            assert!(
                matches!(ControlRecord::decode(key, Some(value.as_bytes())), Err(UnreadableControl::OutOfRange)),
                "{line}"
            );
        }
    }

    #[test]
    fn a_newer_version_is_refused_and_a_new_kind_is_passed_over() {
        assert!(matches!(
            ControlRecord::decode("pause/paid", Some(br#"{"version":2}"#)),
            Err(UnreadableControl::Newer(2))
        ));
        assert!(matches!(ControlRecord::decode("pause/paid", Some(b"oops")), Err(UnreadableControl::Foreign(_))));
        assert_eq!(ControlRecord::decode("later/paid", Some(br#"{"version":2}"#)).unwrap(), None);
    }
}
