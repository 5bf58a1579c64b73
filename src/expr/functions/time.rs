//! Timestamps and durations.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use super::{Builtin, Function, global, method, mismatch};
use crate::base::value::{Timestamp, Value};
use crate::expr::{EvalError, EvalResult, Frame, arithmetic, compare, decimal};

pub const TIMESTAMP: &str = "google.protobuf.Timestamp";
const MICROSECOND: i64 = 1000;
const MILLISECOND: i64 = 1000 * MICROSECOND;
pub const SECOND: i64 = 1000 * MILLISECOND;
/// Finding a time zone by name takes a lock and a search.
pub const ZONE_COST: usize = 8;

type TimePart = fn(DateTime) -> i64;

pub const FUNCTIONS: &[Function] = &[
    global("duration", 1..=1, duration).gives("google.protobuf.Duration").converting(),
    global("timestamp", 1..=1, timestamp).gives(TIMESTAMP).converting(),
    global("timestampMicros", 1..=1, |frame, args| since_epoch(frame, args[0], MICROSECOND))
        .gives(TIMESTAMP)
        .converting(),
    global("timestampMillis", 1..=1, |frame, args| since_epoch(frame, args[0], MILLISECOND))
        .gives(TIMESTAMP)
        .converting(),
    Function { reads_clock: true, ..global("now", 0..=0, now).gives(TIMESTAMP) },
    method("toMillis", 1..=1, to_millis).gives("int"),
    getter("getFullYear", |frame, args| field(frame, args, |at| at.year().into())),
    getter("getMonth", |frame, args| field(frame, args, |at| i64::from(at.month()) - 1)),
    getter("getDate", |frame, args| field(frame, args, |at| at.day().into())),
    getter("getDayOfMonth", |frame, args| field(frame, args, |at| i64::from(at.day()) - 1)),
    getter("getDayOfWeek", |frame, args| field(frame, args, |at| at.weekday().to_sunday_zero_offset().into())),
    getter("getDayOfYear", |frame, args| field(frame, args, |at| i64::from(at.day_of_year()) - 1)),
    getter("getHours", |frame, args| clock(frame, args, |at| at.hour().into(), |nanos| nanos / (3600 * SECOND))),
    getter("getMinutes", |frame, args| clock(frame, args, |at| at.minute().into(), |nanos| nanos / (60 * SECOND))),
    getter("getSeconds", |frame, args| clock(frame, args, |at| at.second().into(), |nanos| nanos / SECOND)),
    getter("getMilliseconds", |frame, args| {
        clock(frame, args, |at| at.millisecond().into(), |nanos| nanos % SECOND / MILLISECOND)
    }),
];

const fn getter(name: &'static str, run: Builtin) -> Function {
    method(name, 1..=2, run).gives("int").checking(1, |name| zone(name).map(drop))
}

fn duration<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    frame.work(2)?;
    match args[0] {
        Value::Duration(_) => Ok(args[0]),
        Value::String("0") => arithmetic::duration(0),
        Value::String(text) => {
            let cause = "the text is not a duration such as 1h30m; the units are h, m, s, ms, us and ns";
            arithmetic::duration(text.parse::<SignedDuration>().map_err(|_| EvalError::new(cause))?.as_nanos())
        }
        _ => mismatch(args),
    }
}

fn timestamp<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    frame.work(2)?;
    match args[0] {
        Value::Timestamp(_) => Ok(args[0]),
        seconds if compare::is_number(&seconds) => {
            arithmetic::timestamp(nanos(frame, seconds, SECOND)?).map_err(|_| {
                EvalError::new(
                    "as seconds it lies outside the years 1 to 9999; for milliseconds, use timestampMillis()",
                )
            })
        }
        Value::String(text) => Timestamp::parse(text).map(Value::Timestamp).ok_or_else(|| {
            EvalError::new("the text is not an RFC 3339 timestamp with an offset, such as 2030-01-31T12:00:00Z")
        }),
        _ => mismatch(args),
    }
}

fn since_epoch<'a>(frame: &mut Frame<'a>, count: Value<'a>, unit: i64) -> EvalResult<'a> {
    arithmetic::timestamp(nanos(frame, count, unit)?)
}

/// A fraction counts by its digits, since a double is too coarse for the nanoseconds of today.
fn nanos(frame: &mut Frame<'_>, count: Value<'_>, unit: i64) -> Result<i128, EvalError> {
    match count {
        Value::Int(count) => Ok(i128::from(count) * i128::from(unit)),
        _ if compare::is_number(&count) => {
            let exact = decimal::of(frame, count)? * BigDecimal::from(unit);
            Ok(decimal::rounded(&exact, 0, RoundingMode::Floor)?.to_i128().unwrap_or(i128::MAX))
        }
        _ => mismatch(&[count]),
    }
}

fn now<'a>(frame: &mut Frame<'a>, _: &[Value<'a>]) -> EvalResult<'a> {
    since_epoch(frame, Value::Int(frame.now_ms), MILLISECOND)
}

fn to_millis<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    match args[0] {
        Value::Timestamp(instant) => Ok(Value::Int(instant.as_nanos().div_euclid(MILLISECOND.into()) as i64)),
        Value::Duration(span) => Ok(Value::Int(span.nanos / MILLISECOND)),
        _ => mismatch(args),
    }
}

/// A getter that durations have too.
fn clock<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], of_time: TimePart, of_nanos: fn(i64) -> i64) -> EvalResult<'a> {
    match *args {
        [Value::Duration(span)] => Ok(Value::Int(of_nanos(span.nanos))),
        _ => field(frame, args, of_time),
    }
}

fn field<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], read: TimePart) -> EvalResult<'a> {
    let time = match *args {
        [Value::Timestamp(instant)] => instant.in_utc(),
        [Value::Timestamp(instant), Value::String(name)] => {
            frame.work(ZONE_COST)?;
            local(instant, &zone(name)?)?.0
        }
        _ => return mismatch(args),
    };
    Ok(Value::Int(read(time)))
}

pub fn local(instant: Timestamp, zone: &TimeZone) -> Result<(DateTime, Offset), EvalError> {
    // jiff's instants end a day before CEL's, and no zone changes its offset on that day.
    let offset = zone.to_offset(jiff::Timestamp::from_second(instant.as_seconds()).unwrap_or(jiff::Timestamp::MAX));
    let time = instant.in_utc().checked_add(offset.duration_since(Offset::UTC));
    Ok((time.map_err(|_| EvalError::new("the local time is after the year 9999"))?, offset))
}

pub fn zone(name: &str) -> Result<TimeZone, EvalError> {
    let found = fixed_offset(name).map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok());
    let cause = "the time zone is neither an offset such as +01:00 nor a name in this system's time zone database";
    found.filter(|zone| !zone.is_unknown()).ok_or_else(|| EvalError::new(cause))
}

/// CEL lets the `+` be left out.
fn fixed_offset(text: &str) -> Option<Offset> {
    let (hours, minutes) = text.strip_prefix(['+', '-']).unwrap_or(text).split_once(':')?;
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok().filter(|&minutes| minutes < 60)?);
    let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60;
    Offset::from_seconds(if text.starts_with('-') { -seconds } else { seconds }).ok()
}
