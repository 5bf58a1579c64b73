//! The stored form of control records: a text key, and a JSON value with a version.

use serde::{Deserialize, Serialize};

use super::key_partitions::KeyPartitions;
use super::{Closure, Manifest};
use crate::kafka::{CommitError, Outgoing, Producer};
use crate::plan::Stage;
use crate::record::{is_plausible, now_ms};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Entry {
    Manifest(Manifest),
    KeyPartitions(KeyPartitions),
    Pause(Pause),
    Started(Started),
    Closure(Closure),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub stage: String,
    pub paused: bool,
    pub reason: String,
    /// Milliseconds since the epoch.
    pub at: i64,
}

impl Pause {
    pub fn now(stage: &Stage, paused: bool, reason: String) -> Entry {
        Entry::Pause(Pause { stage: stage.own_id.clone(), paused, reason, at: now_ms() })
    }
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

impl Started {
    pub fn new(stage: &Stage, topic_id: &str, partition: i32) -> Started {
        Started { stage: stage.own_id.clone(), group: stage.group.clone(), topic_id: topic_id.to_owned(), partition }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it has format version {0}, from a newer onceflow; upgrade this copy")]
    Newer(u32),
    #[error("a number in it is out of range; nothing but onceflow may write to this topic")]
    OutOfRange,
    #[error("it is not a control record ({0}); nothing but onceflow may write to this topic")]
    Foreign(#[from] serde_json::Error),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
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

impl Entry {
    pub fn encode(&self) -> (String, String) {
        let key = match self {
            Entry::Manifest(manifest) => manifest_key(&manifest.stage),
            Entry::KeyPartitions(partitions) => partitions_key(&partitions.stage),
            Entry::Pause(pause) => pause_key(&pause.stage),
            Entry::Started(started) => started_key(started),
            Entry::Closure(closure) => closure.key(),
        };
        let value = serde_json::to_string(&Versioned { version: FORMAT_VERSION, body: self });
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
    pub fn decode(key: &str, value: Option<&[u8]>) -> Result<Option<Entry>, Unreadable> {
        let (Some((kind, _)), Some(value)) = (key.split_once('/'), value) else { return Ok(None) };
        let entry = match kind {
            "manifest" => Entry::Manifest(body(value)?),
            "partitions" => Entry::KeyPartitions(body(value)?),
            "pause" => Entry::Pause(body(value)?),
            "started" => Entry::Started(body(value)?),
            "closed" => Entry::Closure(body(value)?),
            _ => return Ok(None),
        };
        if entry.is_sound() { Ok(Some(entry)) } else { Err(Unreadable::OutOfRange) }
    }

    fn is_sound(&self) -> bool {
        match self {
            Entry::Manifest(manifest) => manifest.is_sound(),
            Entry::Closure(closure) => {
                is_plausible(closure.letters) && closure.ranges.iter().all(|&(from, to)| (0..=to).contains(&from))
            }
            Entry::KeyPartitions(_) | Entry::Pause(_) | Entry::Started(_) => true,
        }
    }
}

fn write(producer: &mut Producer, topic: usize, key: &str, value: Option<&str>) -> Result<(), CommitError> {
    let (key, value, headers) = (Some(key.as_bytes()), value.map(str::as_bytes), std::iter::empty);
    producer.send(|| Outgoing {
        topic,
        partition: Some(0),
        timestamp: None,
        key,
        value,
        headers: headers(),
        tag: usize::MAX,
    })
}

fn body<T: serde::de::DeserializeOwned>(value: &[u8]) -> Result<T, Unreadable> {
    match serde_json::from_slice::<Versioned<serde_json::Value>>(value)? {
        Versioned { version: ..=FORMAT_VERSION, body } => Ok(serde_json::from_value(body)?),
        Versioned { version, .. } => Err(Unreadable::Newer(version)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_reads_and_writes_as_its_golden_file() {
        let files = [
            include_str!("../../tests/golden/control-v1.tsv"),
            include_str!("../../tests/golden/control-steps-v1.tsv"),
        ];
        let lines: Vec<_> = files.into_iter().flat_map(str::lines).collect();
        assert_eq!(lines.len(), 10);
        for line in lines {
            let (key, value) = line.split_once('\t').unwrap();
            let entry = Entry::decode(key, Some(value.as_bytes())).unwrap().unwrap();
            assert_eq!(entry.encode(), (key.to_owned(), value.to_owned()));
        }
    }

    #[test]
    fn a_number_out_of_range_is_refused() {
        let golden = include_str!("../../tests/golden/control-v1.tsv");
        for (field, new) in
            [("partitions\":", "200000000"), ("[0,", "-"), ("letters\":", "1000000000000000"), ("[[", "9")]
        {
            let line =
                golden.lines().find(|line| line.contains(field)).unwrap().replace(field, &format!("{field}{new}"));
            let (key, value) = line.split_once('\t').unwrap();
            assert!(matches!(Entry::decode(key, Some(value.as_bytes())), Err(Unreadable::OutOfRange)), "{line}");
        }
    }

    #[test]
    fn a_newer_version_is_refused_and_a_new_kind_is_passed_over() {
        assert!(matches!(Entry::decode("pause/paid", Some(br#"{"version":2}"#)), Err(Unreadable::Newer(2))));
        assert!(matches!(Entry::decode("pause/paid", Some(b"oops")), Err(Unreadable::Foreign(_))));
        assert_eq!(Entry::decode("later/paid", Some(br#"{"version":2}"#)).unwrap(), None);
    }
}
