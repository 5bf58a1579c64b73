//! Points in time, as people type and read them.

use crate::base::record::now_ms;
use crate::base::text::{self, DurationError};
use crate::base::value::Timestamp;

/// Reads a time with its zone, or a duration ago, as milliseconds since the epoch.
pub fn parse(text: &str) -> Result<i64, String> {
    if let Some(time) = Timestamp::parse(text.trim()) {
        return Ok((time.as_nanos() / 1_000_000) as i64);
    }
    match text::duration(text.trim().trim_end_matches("ago").trim_end_matches([' ', '-'])) {
        Ok(ago) => Ok(now_ms().saturating_sub(ago.as_millis().try_into().unwrap_or(i64::MAX))),
        Err(DurationError::Unreadable) => {
            Err("write a time with its zone, such as 2026-03-01T10:00:00Z, or how long ago, such as 2h".into())
        }
        Err(unit) => Err(unit.to_string()),
    }
}

/// Shows it to the second, in UTC.
pub fn show(time_ms: i64) -> String {
    Timestamp::from_millis(time_ms - time_ms.rem_euclid(1000)).map(|time| time.to_string()).unwrap_or_default()
}
