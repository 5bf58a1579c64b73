//! A record that a case sends, and the parts that it shares with expectations and replies.

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Data, keys, literal};
use crate::base::record::Partition;
use crate::base::value::Timestamp;
use crate::plan::read::yaml::{Node, NodeContent};
use crate::plan::read::{Fields, YamlReader, listed};
use crate::plan::{Stage, file_stages};

pub struct SentRecord {
    pub place: usize,
    pub topic: String,
    pub partition: i32,
    pub timestamp: Option<i64>,
    pub key: Data,
    pub value: Payload,
    pub headers: Vec<(String, Option<String>)>,
}

pub enum Payload {
    /// This is written in the topic's format. Null is a tombstone.
    Data(Data),
    Bytes(Vec<u8>),
}

pub fn read_all(reader: &mut YamlReader<'_>, stages: &[Arc<Stage>], node: &Node) -> Vec<SentRecord> {
    reader.one_or_more(node).iter().filter_map(|node| read(reader, stages, node)).collect()
}

fn read(reader: &mut YamlReader<'_>, stages: &[Arc<Stage>], node: &Node) -> Option<SentRecord> {
    let noted = reader.mistakes.len();
    let fields = reader.section(node, &keys::SENT)?;
    let is_understood = reader.mistakes.len() == noted;
    let tables = stages.iter().flat_map(|stage| &stage.tables).map(|table| table.topic.as_str());
    let topic = one_of(reader, sources(stages).chain(tables).collect(), fields.get("topic"));
    let partition = fields.get("partition").and_then(|node| reader.number(node, 0..=i32::MAX as u64));
    let timestamp = fields.get("timestamp").and_then(|node| time(reader, node));
    let key = fields.get("key").map_or(Data::Null, |node| Data::read(reader, node));
    let headers = fields.get("headers").map(|node| headers(reader, node)).unwrap_or_default();
    let value = match payload_key(reader, &fields) {
        Some(("value", node)) => Payload::Data(Data::read(reader, node)),
        Some(("raw", node)) => Payload::Bytes(literal(reader, node)?.into_bytes()),
        Some((_, node)) => Payload::Bytes(base64(reader, node)?),
        None if is_understood => {
            return reader.refuse(node, "a record needs `value`", "add it; `value: null` is a tombstone");
        }
        None => return None,
    };
    let (place, partition) = (node.span.start, partition.unwrap_or(0));
    Some(SentRecord { place, topic: topic?, partition, timestamp, key, value, headers })
}

/// Reads the partition that `pause` or `resume` names.
pub fn partition(reader: &mut YamlReader<'_>, stages: &[Arc<Stage>], node: &Node) -> Option<Partition> {
    let fields = reader.section(node, &keys::PARTITION)?;
    let number = fields.get("partition").map_or(Some(0), |node| reader.number(node, 0..=i32::MAX as u64));
    Some(Partition::new(&one_of(reader, sources(stages).collect(), fields.get("topic"))?, number?))
}

/// A repartition topic is its stage's own, and so is not among them.
fn sources(stages: &[Arc<Stage>]) -> impl Iterator<Item = &str> {
    let sides = stages.iter().filter(|stage| stage.side_of.is_some());
    file_stages(stages).chain(sides).flat_map(|stage| &stage.source.topics).map(|source| source.name.as_str())
}

/// Takes the first of the topics, unless `node` names another.
fn one_of(reader: &mut YamlReader<'_>, topics: Vec<&str>, node: Option<&Node>) -> Option<String> {
    let Some(node) = node else { return topics.first().map(|&first| first.to_owned()) };
    let topic = literal(reader, node)?;
    if !topics.is_empty() && !topics.contains(&topic.as_str()) {
        let mut seen = HashSet::new();
        let fix = format!("write one of {}", listed(topics.into_iter().filter(|topic| seen.insert(*topic))));
        return reader.refuse(node, "no stage of this case reads that", fix);
    }
    Some(topic)
}

/// Finds the one of `value`, `raw` and `base64` that is given.
pub fn payload_key<'n>(reader: &mut YamlReader<'_>, fields: &Fields<'n>) -> Option<(&'static str, &'n Node)> {
    let mut given = fields.0.iter().copied().filter(|(name, _)| ["value", "raw", "base64"].contains(name));
    let first = given.next()?;
    for (name, node) in given {
        reader.note(node, format!("`{}` and `{name}` both give the value", first.0), "keep one");
    }
    Some(first)
}

pub fn base64(reader: &mut YamlReader<'_>, node: &Node) -> Option<Vec<u8>> {
    let decoded = BASE64_STANDARD.decode(String::from_iter(literal(reader, node)?.split_whitespace())).ok();
    decoded.or_else(|| reader.refuse(node, "this is not base64", "write it with its padding; for text, use `raw`"))
}

/// Returns milliseconds since the epoch.
pub fn time(reader: &mut YamlReader<'_>, node: &Node) -> Option<i64> {
    let fix = "write one since 1970 with its zone, such as `2026-03-01T10:00:00Z`, or in milliseconds";
    reader.parsed(node, "a time", fix, |text| {
        let time = text.parse().map_or_else(|_| Timestamp::parse(text), Timestamp::from_millis)?;
        (time.as_nanos() >= 0).then_some((time.as_nanos() / 1_000_000) as i64)
    })
}

/// A list gives a name once for each of its items.
pub fn headers(reader: &mut YamlReader<'_>, node: &Node) -> Vec<(String, Option<String>)> {
    let mut headers = Vec::new();
    for (name, values) in reader.mapping(node, "header") {
        for value in reader.one_or_more(values) {
            let is_null = matches!(value.kind, NodeContent::Scalar(..)) && Data::read(reader, value) == Data::Null;
            headers.push((name.key().to_owned(), if is_null { None } else { literal(reader, value) }));
        }
    }
    headers
}
