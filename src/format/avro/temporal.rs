//! Dates, times and timestamps: counts of a unit on the wire, and readable values in expressions.

use std::fmt;

use bumpalo::Bump;
use jiff::civil::{self, Date, Time};

use crate::base::value::{Timestamp, Value};
use crate::format::{FormatError, FormatResult};

pub const NANOS: i64 = 1;
pub const MICROS: i64 = 1_000;
pub const MILLIS: i64 = 1_000_000;
pub const DAYS: i64 = 86_400_000 * MILLIS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Temporal {
    pub meaning: TemporalKind,
    pub unit_nanos: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemporalKind {
    Date,
    TimeOfDay,
    Instant,
    Local,
}

impl Temporal {
    /// Whether it is an `int` underneath, and not a `long`.
    pub fn is_int(self) -> bool {
        matches!((self.meaning, self.unit_nanos), (TemporalKind::Date, _) | (TemporalKind::TimeOfDay, MILLIS))
    }

    /// `None` for a count that is outside the calendar.
    #[inline]
    pub fn instant(self, count: i64) -> Option<Timestamp> {
        let nanos = i128::from(count) * i128::from(self.unit_nanos);
        Timestamp::from_nanos(nanos)
            .filter(|_| self.meaning != TemporalKind::TimeOfDay || (0..DAYS.into()).contains(&nanos))
    }

    #[inline(always)]
    pub fn read<'a>(self, count: i64, arena: &'a Bump, slot: &mut Value<'a>) {
        match self.instant(count) {
            Some(instant) if self.meaning == TemporalKind::Instant => *slot = Value::Timestamp(instant),
            Some(instant) => *slot = Value::String(self.spell(instant, arena)),
            // As a bare number, another type would take it in its own unit.
            None => *slot = Value::String(bumpalo::format!(in arena, "{} {}", count, self).into_bump_str()),
        }
    }

    fn spell(self, instant: Timestamp, arena: &Bump) -> &str {
        let civil = instant.in_utc();
        let text = match self.meaning {
            TemporalKind::Date => bumpalo::format!(in arena, "{}", civil.date()),
            TemporalKind::TimeOfDay => bumpalo::format!(in arena, "{}", civil.time()),
            TemporalKind::Instant | TemporalKind::Local => bumpalo::format!(in arena, "{}", civil),
        };
        text.into_bump_str()
    }

    #[inline]
    pub fn count_of_nanos(self, nanos: i128) -> FormatResult<i64> {
        let count = nanos / i128::from(self.unit_nanos);
        if count * i128::from(self.unit_nanos) != nanos {
            return Err(FormatError::new(format!("it has a finer fraction of a second than {self} holds")));
        }
        i64::try_from(count).map_err(|_| FormatError::new(format!("it is out of the range of {self}")))
    }

    pub fn count_of_text(self, text: &str) -> FormatResult<i64> {
        if let Some((count, _)) = text.split_once(' ').filter(|(_, of)| *of == self.to_string())
            && let Some(count) =
                count.parse::<i64>().ok().filter(|&count| !self.is_int() || i32::try_from(count).is_ok())
        {
            return Ok(count);
        }
        let (nanos, example) = match self.meaning {
            TemporalKind::Date => (date(text), "2022-01-08"),
            TemporalKind::TimeOfDay => (time(text), "10:30:00"),
            TemporalKind::Instant => (Timestamp::parse(text).map(Timestamp::as_nanos), "2022-01-08T10:30:00Z"),
            TemporalKind::Local => {
                (text.split_once('T').and_then(|(day, hour)| Some(date(day)? + time(hour)?)), "2022-01-08T10:30:00")
            }
        };
        // The parser would turn a leap second into the second before it.
        match nanos.filter(|_| !text.contains(":60")) {
            Some(nanos) => self.count_of_nanos(nanos),
            None => Err(FormatError::new(format!("it is not a {self} in the form {example}"))),
        }
    }
}

// `jiff` takes a date or a time out of a longer text and drops the rest, so the form is checked first.

fn date(text: &str) -> Option<i128> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text.as_bytes() else { return None };
    Some(text.parse::<Date>().ok()?.duration_since(civil::date(1970, 1, 1)).as_nanos())
}

fn time(text: &str) -> Option<i128> {
    let is_bare = text.get(2..3) == Some(":") && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.'));
    Some(text.parse::<Time>().ok().filter(|_| is_bare)?.duration_since(Time::midnight()).as_nanos())
}

impl fmt::Display for Temporal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.unit_nanos {
            MILLIS => "millis",
            MICROS => "micros",
            _ => "nanos",
        };
        match self.meaning {
            TemporalKind::Date => f.write_str("date"),
            TemporalKind::TimeOfDay => write!(f, "time-{unit}"),
            TemporalKind::Instant => write!(f, "timestamp-{unit}"),
            TemporalKind::Local => write!(f, "local-timestamp-{unit}"),
        }
    }
}
