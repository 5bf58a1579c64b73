//! What a record in a dead-letter topic says of itself, whoever wrote it.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::Serialize;

use super::foreign;
use crate::base::record::{Header, Partition, Record};
use crate::ops::inspect::OwnedRecord;
use crate::stored::headers::{self, StoredBlock};

/// A place in a topic, written as `orders.DLT/3@17`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeadLetterId {
    pub partition: Partition,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Own,
    Spring,
    Streams,
    Connect,
    /// It does not say where it came from.
    Foreign,
    Damaged,
}

pub struct DeadLetter<'a> {
    pub partition: &'a Partition,
    pub stored: &'a Record<'a>,
    pub kind: Dialect,
    pub origin: Option<SourcePosition<'a>>,
    pub class: &'a str,
    pub step: &'a str,
    pub message: Cow<'a, str>,
    /// The consumer group that failed, if another program's dead letter names it.
    pub group: Option<&'a str>,
    /// Our own headers, of which there are none unless onceflow wrote it.
    pub block: StoredBlock<'a>,
}

#[derive(Clone, Copy)]
pub struct SourcePosition<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<i64>,
}

impl<'a> DeadLetter<'a> {
    pub fn read(partition: &'a Partition, stored: &'a Record<'a>) -> DeadLetter<'a> {
        let unknown = DeadLetter {
            partition,
            stored,
            kind: Dialect::Foreign,
            origin: None,
            class: "",
            step: "",
            message: "it does not say where it came from".into(),
            group: None,
            block: StoredBlock::default(),
        };
        let block = StoredBlock::split(stored.headers).1.filter(|block| !foreign::has_failed_after(block));
        let Some(block) = block else { return foreign::read(unknown) };
        let letter = DeadLetter { block, ..unknown };
        if let Some(version) = block.newer_version() {
            return letter.damaged(format!("it has format version {version}, from a newer onceflow"));
        }
        let own = || {
            let (topic, partition, offset) = block.origin()?;
            block.parsed::<u32>(headers::VERSION).and(block.text(headers::STAGE))?;
            let origin = SourcePosition { topic, partition, offset, timestamp: block.parsed(headers::TIMESTAMP) };
            Some((origin, block.text(headers::CLASS)?, block.text(headers::STEP)?, block.text(headers::MESSAGE)?))
        };
        match own() {
            Some((origin, class, step, message)) => {
                DeadLetter { kind: Dialect::Own, origin: Some(origin), class, step, message: message.into(), ..letter }
            }
            None => letter.damaged("its headers are missing or malformed".into()),
        }
    }

    pub(super) fn damaged(self, why: String) -> Self {
        DeadLetter { kind: Dialect::Damaged, origin: None, message: why.into(), ..self }
    }

    pub fn id(&self) -> DeadLetterId {
        DeadLetterId { partition: self.partition.clone(), offset: self.stored.offset }
    }

    /// Returns milliseconds since the epoch.
    pub fn failed_at(&self) -> i64 {
        self.stored.timestamp.unwrap_or_default()
    }

    /// The header that names its window, if it says that it is a window's result.
    pub fn window(&self) -> Option<Header<'a>> {
        let own = StoredBlock::split(self.stored.headers).0;
        headers::window_header(own).filter(|_| self.block.is_of_window(own))
    }

    /// Whether it stands for a window's result that its task keeps.
    pub fn is_redacted_window(&self) -> bool {
        self.block.text(headers::POINTER).is_some() && self.window().is_some()
    }

    /// Returns its record as far as its own key and headers tell of it.
    pub fn without_value(&self) -> OwnedRecord {
        let (stored, origin) = (self.stored, self.origin);
        let headers = if self.kind == Dialect::Own { StoredBlock::split(stored.headers).0 } else { stored.headers };
        let own = headers.iter().filter(|header| !(self.kind.is_adoptable() && foreign::is_theirs(header)));
        OwnedRecord {
            topic: origin.map(|origin| origin.topic.to_owned()),
            partition: origin.map(|origin| origin.partition),
            offset: origin.map(|origin| origin.offset),
            timestamp: origin.and_then(|origin| origin.timestamp),
            key: stored.key.map(Vec::from),
            value: None,
            headers: own.map(|header| (header.name.into(), header.value.map(Vec::from))).collect(),
        }
    }

    /// Where the stage has read its record, if that has failed after a repartition.
    pub fn first_read(&self) -> Option<DeadLetterId> {
        self.block.text(headers::FIRST_READ)?.parse().ok()
    }

    /// Returns the id of its stage, or of a later part of that, if onceflow wrote it.
    pub fn stage(&self) -> Option<&'a str> {
        self.block.text(headers::STAGE)
    }
}

impl Dialect {
    pub fn is_adoptable(self) -> bool {
        matches!(self, Dialect::Spring | Dialect::Streams | Dialect::Connect)
    }

    pub fn name(self) -> &'static str {
        ["own", "spring", "streams", "connect", "foreign", "damaged"][self as usize]
    }
}

impl fmt::Display for DeadLetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.partition, self.offset)
    }
}

impl Serialize for DeadLetterId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for DeadLetterId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<DeadLetterId> {
        let parse = || {
            let (topic, place) = text.trim().split_once('/')?;
            let (partition, offset) = place.split_once('@')?;
            let (partition, offset) = (partition.parse().ok()?, offset.parse().ok()?);
            let is_sound = partition >= 0 && (0..i64::MAX).contains(&offset);
            is_sound.then(|| DeadLetterId { partition: Partition::new(topic, partition), offset })
        };
        parse().context("write it as TOPIC/PARTITION@OFFSET, such as orders.DLT/3@17")
    }
}
