//! Windows that follow the calendar of a time zone.

use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::expr::time_zone;
use crate::steps::prelude::*;

const DAY_MS: i64 = 24 * 3600 * 1000;

/// Since 1970, no zone's clocks have gone back further than this within a year.
const MOST_SET_BACK_MS: i64 = 7 * 3600 * 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Day,
    Week,
    Month,
    Year,
}

#[derive(Debug)]
pub enum Zone {
    Named(TimeZone),
    /// Each record names its own.
    Of(Program),
}

impl Period {
    pub const NAMES: [(&str, Period); 4] =
        [("day", Period::Day), ("week", Period::Week), ("month", Period::Month), ("year", Period::Year)];

    /// The windows of one zone follow each other, but those of two overlap.
    pub fn result_span(self, zone: &Zone) -> ResultSpan {
        let longest = [1, 7, 31, 366][self as usize] * DAY_MS + MOST_SET_BACK_MS;
        ResultSpan { before_timer: longest, overlap: if matches!(zone, Zone::Of(_)) { longest } else { 0 } }
    }

    /// The start and the end of the window that holds `time`.
    pub fn around<'a>(self, time: i64, zone: &'a Zone, frame: &mut Frame<'a>) -> Result<[i64; 2], Fault> {
        let span = match zone {
            Zone::Named(zone) => self.in_zone(time, zone),
            Zone::Of(name) => self.in_zone(time, &zone_of(name, frame).map_err(|it| it.within(format_args!("zone")))?),
        };
        span.map_err(|_| Fault::Invalid("its window would end after the year 9999".into()))
    }

    /// A day begins at its first midnight or, if the clocks skip that, where they land.
    fn in_zone(self, time: i64, zone: &TimeZone) -> Result<[i64; 2], jiff::Error> {
        let begin = |date: Date| zone.to_timestamp(date.into()).map(|it| it.as_millisecond());
        let date = zone.to_datetime(jiff::Timestamp::from_millisecond(time)?).date();
        let (mut first, length) = match self {
            Period::Day => (date, 1.day()),
            Period::Week => (date.checked_sub(date.weekday().to_monday_zero_offset().days())?, 1.week()),
            Period::Month => (date.first_of_month(), 1.month()),
            Period::Year => (date.first_of_year(), 1.year()),
        };
        // Clocks that go back over midnight show yesterday again, though its window has ended.
        loop {
            let next = first.checked_add(length)?;
            match [begin(first)?, begin(next)?] {
                [_, end] if end <= time => first = next,
                [start, end] => return Ok([start.clamp(0, time), end]),
            }
        }
    }
}

fn zone_of<'a>(name: &'a Program, frame: &mut Frame<'a>) -> Result<TimeZone, Fault> {
    match name.eval(frame)?.present() {
        Some(Value::String(name)) => Ok(time_zone(name)?),
        None | Some(Value::Null) => Err(Fault::Invalid("it is missing".into())),
        Some(other) => Err(Fault::Invalid(format!("expected a name as text, not {}", other.plain_type_name()))),
    }
}
