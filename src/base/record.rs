//! A Kafka record, borrowed from wherever it was read.

use std::fmt;
use std::sync::Arc;

/// This exceeds any true count of records, and any time in milliseconds up to the year 9999.
pub const MAX_PLAUSIBLE: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, Default)]
pub struct Record<'a> {
    pub offset: i64,
    /// Milliseconds since the epoch.
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

/// Neither part need be UTF-8, and a name may repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: Arc<str>,
    pub number: i32,
}

impl Partition {
    pub fn new(topic: &str, number: i32) -> Self {
        Partition { topic: topic.into(), number }
    }

    pub fn all(topic: &str, count: i32) -> Vec<Self> {
        (0..count).map(|number| Partition::new(topic, number)).collect()
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.number)
    }
}

/// Where reading resumes: one past a record's offset, and the only kind that is committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NextOffset(pub i64);

/// Whether a stored count or time can be one that we wrote. Sums of those cannot overflow.
#[inline]
pub fn is_plausible(number: impl TryInto<u64>) -> bool {
    number.try_into().is_ok_and(|number| number <= MAX_PLAUSIBLE)
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
