//! Instants and spans with CEL's ranges and spelling.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{self, DateTime};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// An instant in the years 1 to 9999. `jiff::Timestamp` ends a day too early for CEL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    seconds: i64,
    nanos: i32,
}

impl Timestamp {
    pub fn from_nanos(since_epoch: i128) -> Option<Self> {
        let seconds = i64::try_from(since_epoch.div_euclid(NANOS_PER_SECOND)).ok()?;
        let nanos = since_epoch.rem_euclid(NANOS_PER_SECOND) as i32;
        (-62_135_596_800..=253_402_300_799).contains(&seconds).then_some(Timestamp { seconds, nanos })
    }

    pub fn from_millis(since_epoch: i64) -> Option<Self> {
        Self::from_nanos(i128::from(since_epoch) * 1_000_000)
    }

    /// Reads RFC 3339, which requires an offset or `Z`.
    pub fn parse(text: &str) -> Option<Self> {
        let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
        let local = pieces.date().to_datetime(pieces.time()?).duration_since(EPOCH);
        let offset = i128::from(pieces.to_numeric_offset()?.seconds());
        Self::from_nanos(local.as_nanos() - offset * NANOS_PER_SECOND)
    }

    pub fn as_nanos(self) -> i128 {
        i128::from(self.seconds) * NANOS_PER_SECOND + i128::from(self.nanos)
    }

    /// It rounds down.
    pub fn as_millis(self) -> i64 {
        self.seconds * 1000 + i64::from(self.nanos / 1_000_000)
    }

    pub fn as_seconds(self) -> i64 {
        self.seconds
    }

    pub fn in_utc(self) -> DateTime {
        EPOCH.saturating_add(SignedDuration::new(self.seconds, self.nanos))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}Z", self.in_utc())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration {
    pub nanos: i64,
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.nanos < 0 { "-" } else { "" };
        let nanos = self.nanos.unsigned_abs();
        let fraction = format!(".{:09}", nanos % 1_000_000_000);
        write!(f, "{sign}{}{}s", nanos / 1_000_000_000, fraction.trim_end_matches('0').trim_end_matches('.'))
    }
}
