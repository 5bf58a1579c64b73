//! Timestamps and durations.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use super::{Function, WithZone, global, method, mismatch};
use crate::base::value::{Timestamp, Value};
use crate::expr::{EvalError, EvalResult, Frame, arithmetic, compare, decimal};

pub const TIMESTAMP: &str = "google.protobuf.Timestamp";
const MICROSECOND: i64 = 1000;
const MILLISECOND: i64 = 1000 * MICROSECOND;
pub const SECOND: i64 = 1000 * MILLISECOND;
/// Finding a time zone by name takes a lock and a search.
pub const ZONE_COST: usize = 8;

type TimePart = fn(DateTime) -> i64;

/// A closure that captures nothing can be a function pointer, so the two ways to call a getter are written out.
macro_rules! getter {
    ($name:literal, $of_time:expr) => {
        getter!($name, $of_time, None)
    };
    ($name:literal, $of_time:expr, $of_nanos:expr) => {{
        const READ: WithZone = |_, args, zone| field(args, zone, $of_time, $of_nanos);
        method($name, 1..=2, |frame, args| in_named_zone(frame, args, 1, READ)).gives("int").with_zone(1, READ)
    }};
}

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
    getter!("getFullYear", |at| at.year().into()),
    getter!("getMonth", |at| i64::from(at.month()) - 1),
    getter!("getDate", |at| at.day().into()),
    getter!("getDayOfMonth", |at| i64::from(at.day()) - 1),
    getter!("getDayOfWeek", |at| at.weekday().to_sunday_zero_offset().into()),
    getter!("getDayOfYear", |at| i64::from(at.day_of_year()) - 1),
    getter!("getHours", |at| at.hour().into(), Some(|nanos| nanos / (3600 * SECOND))),
    getter!("getMinutes", |at| at.minute().into(), Some(|nanos| nanos / (60 * SECOND))),
    getter!("getSeconds", |at| at.second().into(), Some(|nanos| nanos / SECOND)),
    getter!("getMilliseconds", |at| at.millisecond().into(), Some(|nanos| nanos % SECOND / MILLISECOND)),
];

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

/// `of_nanos` is there for a getter that durations have too.
fn field<'a>(
    args: &[Value<'a>],
    zone: &TimeZone,
    of_time: TimePart,
    of_nanos: Option<fn(i64) -> i64>,
) -> EvalResult<'a> {
    Ok(Value::Int(match (args, of_nanos) {
        ([Value::Timestamp(instant)], _) => of_time(instant.in_utc()),
        ([Value::Timestamp(instant), _], _) => of_time(local(*instant, zone)?.0),
        ([Value::Duration(span)], Some(of_nanos)) => of_nanos(span.nanos),
        _ => return mismatch(args),
    }))
}

/// For a zone that is not known until the expression runs, or is left out. `at` is its position among the arguments.
#[inline]
pub fn in_named_zone<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], at: usize, run: WithZone) -> EvalResult<'a> {
    match args.get(at) {
        None => run(frame, args, &TimeZone::UTC),
        Some(Value::String(name)) => {
            frame.work(ZONE_COST)?;
            run(frame, args, &zone(name)?)
        }
        Some(_) => mismatch(args),
    }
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
