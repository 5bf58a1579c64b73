//! What a record in a dead-letter topic says of itself, whoever wrote it.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::foreign;
use crate::record::{Header, Partition, Record};
use crate::task::report::{self, Stamp};

/// A place in a topic, written as `orders.DLT/3@17`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LetterId {
    pub partition: Partition,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Own,
    Spring,
    Streams,
    Connect,
    /// It does not say where it came from.
    Foreign,
    Damaged,
}

pub struct Letter<'a> {
    pub partition: &'a Partition,
    pub stored: &'a Record<'a>,
    pub kind: Kind,
    pub origin: Option<Origin<'a>>,
    pub class: &'a str,
    pub step: &'a str,
    pub message: Cow<'a, str>,
    /// The consumer group that failed, if another program's letter names it.
    pub group: Option<&'a str>,
    /// Empty unless onceflow wrote it.
    pub stamp: Stamp<'a>,
}

#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<i64>,
}

impl<'a> Letter<'a> {
    pub fn read(partition: &'a Partition, stored: &'a Record<'a>) -> Letter<'a> {
        let unknown = Letter {
            partition,
            stored,
            kind: Kind::Foreign,
            origin: None,
            class: "",
            step: "",
            message: "it does not say where it came from".into(),
            group: None,
            stamp: Stamp::default(),
        };
        let stamp = Stamp::split(stored.headers).1.filter(|stamp| !foreign::has_failed_after(stamp));
        let Some(stamp) = stamp else { return foreign::read(unknown) };
        let letter = Letter { stamp, ..unknown };
        if let Some(version) = stamp.newer_version() {
            return letter.damaged(format!("it has format version {version}, from a newer onceflow"));
        }
        let own = || {
            let (topic, partition, offset) = stamp.origin()?;
            stamp.parsed::<u32>(report::VERSION).and(stamp.text(report::STAGE))?;
            let origin = Origin { topic, partition, offset, timestamp: stamp.parsed(report::TIMESTAMP) };
            Some((origin, stamp.text(report::CLASS)?, stamp.text(report::STEP)?, stamp.text(report::MESSAGE)?))
        };
        match own() {
            Some((origin, class, step, message)) => {
                Letter { kind: Kind::Own, origin: Some(origin), class, step, message: message.into(), ..letter }
            }
            None => letter.damaged("its headers are missing or malformed".into()),
        }
    }

    pub(super) fn damaged(self, why: String) -> Self {
        Letter { kind: Kind::Damaged, origin: None, message: why.into(), ..self }
    }

    pub fn id(&self) -> LetterId {
        LetterId { partition: self.partition.clone(), offset: self.stored.offset }
    }

    /// Milliseconds since the epoch.
    pub fn failed_at(&self) -> i64 {
        self.stored.timestamp.unwrap_or_default()
    }

    /// The header that names its window, if it says that it is a window's result.
    pub fn window(&self) -> Option<Header<'a>> {
        let own = Stamp::split(self.stored.headers).0;
        report::window_header(own).filter(|_| self.stamp.is_of_window(own))
    }

    /// Whether it stands for a window's result that its task keeps.
    pub fn is_redacted_window(&self) -> bool {
        self.stamp.text(report::POINTER).is_some() && self.window().is_some()
    }

    /// `<topology>.<stage>`, if onceflow wrote it.
    pub fn stage(&self) -> Option<&'a str> {
        self.stamp.text(report::STAGE)
    }
}

impl Kind {
    pub fn is_adoptable(self) -> bool {
        matches!(self, Kind::Spring | Kind::Streams | Kind::Connect)
    }

    pub fn name(self) -> &'static str {
        ["own", "spring", "streams", "connect", "foreign", "damaged"][self as usize]
    }
}

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.partition, self.offset)
    }
}

impl Serialize for LetterId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("write it as TOPIC/PARTITION@OFFSET, such as orders.DLT/3@17")]
pub struct NoId;

impl FromStr for LetterId {
    type Err = NoId;

    fn from_str(text: &str) -> Result<LetterId, NoId> {
        let parse = || {
            let (topic, place) = text.trim().split_once('/')?;
            let (partition, offset) = place.split_once('@')?;
            let (partition, offset) = (partition.parse().ok()?, offset.parse().ok()?);
            let is_sound = partition >= 0 && (0..i64::MAX).contains(&offset);
            is_sound.then(|| LetterId { partition: Partition::new(topic, partition), offset })
        };
        parse().ok_or(NoId)
    }
}
