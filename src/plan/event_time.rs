//! The time of a record's event, as every timed step finds it.

use std::ops::Range;

use super::{Fault, SourceRecord, StepContext};
use crate::base::value::{Timestamp, Value};
use crate::expr::Program;

/// Where a time lands whose seconds were taken for milliseconds: in 1970, after its first day. Times of that day are
/// too small for a date in any unit, and count from some start of the user's own.
const MISREAD_MS: Range<i64> = DAY_MS..365 * DAY_MS;
const DAY_MS: i64 = 24 * 3600 * 1000;
const UNITS: &str = "write `timestamp(…)` for seconds since 1970, or `timestampMillis(…)` for milliseconds";

#[derive(Debug)]
pub struct EventTime {
    /// Without it, the time is the record's timestamp.
    pub expression: Option<Program>,
    /// How far it may lie ahead of the clock, and of its record's timestamp, in milliseconds.
    pub max_ahead: i64,
}

impl EventTime {
    #[inline]
    pub fn of<'a>(&'a self, cx: &mut dyn StepContext<'a>) -> Result<i64, Fault> {
        let invalid = |message: &str| Fault::Invalid(message.to_owned());
        let SourceRecord { record, now_ms, .. } = cx.source();
        let time = match &self.expression {
            None => record.timestamp.ok_or_else(|| invalid("it has no timestamp; say what its time is in `time`"))?,
            Some(time) => millis_of(time.eval(cx.frame()).map_err(|it| Fault::from(it).within(format_args!("time")))?)?,
        };
        if time < 0 {
            return Err(invalid("its time is before 1970"));
        }
        let written = record.timestamp.map_or(now_ms, |written| written.min(now_ms));
        if MISREAD_MS.contains(&time) && written >= MISREAD_MS.end {
            return Err(invalid(&format!("its time is in 1970, and the record is not; check the unit: {UNITS}")));
        }
        // In an old backlog, even today would close every window.
        if time - written > self.max_ahead {
            return Err(invalid("its time is more than `max_ahead` ahead of the clock, or of the record's timestamp"));
        }
        Ok(time)
    }
}

/// Takes a timestamp, or text in RFC 3339.
#[inline]
pub fn millis_of(time: Value<'_>) -> Result<i64, Fault> {
    let time = match time.present() {
        Some(Value::Timestamp(time)) => Ok(time),
        Some(Value::String(text)) => Timestamp::parse(text).ok_or("its time is not in RFC 3339, with a zone".into()),
        None | Some(Value::Null) => Err("its time is missing".into()),
        Some(_) => Err(format!("its time is no timestamp; {UNITS}")),
    };
    time.map(|time| time.as_millis()).map_err(Fault::Invalid)
}
