//! Reads and writes times by `strftime` patterns. No message of jiff's is passed on, since they quote the text.

use jiff::ZonedDateTime;
use jiff::civil::{DateTime, date};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::time::{self, SECOND, TIMESTAMP, ZONE_COST};
use super::{Function, global, mismatch};
use crate::base::value::Value;
use crate::expr::{EvalError, EvalResult, Frame, arithmetic};

pub const FUNCTIONS: &[Function] =
    &[global("parseTime", 2..=3, |frame, args| time::in_named_zone(frame, args, 2, parse))
        .gives(TIMESTAMP)
        .checking(1, check_for_parsing)
        .with_zone(2, parse)
        .converting()];

const MAX_PATTERN_LENGTH: usize = 256;
const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
/// A pattern is tried on this time. Every field has its full width, and the hour is past noon.
const SAMPLE: DateTime = date(2030, 11, 23).at(22, 44, 55, 123_456_789);

fn parse<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], zone: &TimeZone) -> EvalResult<'a> {
    let [Value::String(text), Value::String(pattern), ..] = *args else { return mismatch(args) };
    frame.work(ZONE_COST + bounded(pattern)?.len() / 2)?;
    let fields =
        BrokenDownTime::parse(pattern, text).map_err(|_| EvalError::new("the text does not fit the time pattern"))?;
    // jiff would read `01-MAR-26` by %Y as a day in the year 26.
    if let Some(year @ ..1000) = fields.year()
        && !has_whole_year(frame, (text, pattern), year)?
    {
        return Err(EvalError::new("%Y takes a year of four digits; for two, write %y"));
    }
    if !has_whole_fields((text, pattern), &fields) {
        return Err(EvalError::new("the text lacks a digit where the time pattern has fields with nothing between"));
    }
    arithmetic::timestamp(nanos_of(&fields, zone)?)
}

/// The same digits may stand elsewhere, as in a fraction. They are the year's only if changing them changes the year.
fn has_whole_year(frame: &mut Frame<'_>, (text, pattern): (&str, &str), year: i16) -> Result<bool, EvalError> {
    let (digits, mut changed) = (format!("{year:04}"), text.as_bytes().to_vec());
    for at in (0..text.len()).filter(|&at| text.as_bytes()[at..].starts_with(digits.as_bytes())) {
        frame.work(pattern.len() / 2 + text.len() / 8)?;
        let before = std::mem::replace(&mut changed[at], b'1');
        if BrokenDownTime::parse(pattern, &changed).is_ok_and(|fields| fields.year() == Some(year + 1000)) {
            return Ok(true);
        }
        changed[at] = before;
    }
    Ok(false)
}

/// Fields that touch are told apart only by their widths: jiff would read `130` by %H%M as 13:00.
fn has_whole_fields((mut text, pattern): (&str, &str), fields: &BrokenDownTime) -> bool {
    let is_number = |pair: &[u8]| matches!(pair, [b'%', b'Y' | b'y' | b'm' | b'd' | b'j' | b'H' | b'I' | b'M' | b'S']);
    let mut at = 0;
    while let Some(rest) = pattern.as_bytes().get(at..).filter(|rest| !rest.is_empty()) {
        let count = rest.chunks(2).take_while(|pair| is_number(pair)).count();
        if count > 1
            && let Ok(digits) = fields.to_string(&pattern[at..at + 2 * count])
        {
            let Some((_, after)) = text.split_once(&digits) else { return false };
            text = after;
        }
        at += if rest[0] == b'%' { 2 * count.max(1) } else { 1 };
    }
    true
}

fn nanos_of(fields: &BrokenDownTime, zone: &TimeZone) -> Result<i128, EvalError> {
    if let Some(instant) = fields.timestamp() {
        return match fields.subsec_nanosecond() {
            None | Some(0) => Ok(instant.as_nanosecond()),
            Some(_) => Err(EvalError::new("%s takes no fraction; write `timestamp(decimal(text))`")),
        };
    }
    let local = fields.to_datetime().map_err(|_| EvalError::new("the text names no date and time that exist"))?;
    let offset = match (fields.offset(), fields.iana_time_zone()) {
        (Some(offset), _) => offset,
        (None, Some(name)) => offset_at(local, &time::zone(name)?),
        (None, None) => offset_at(local, zone),
    };
    // jiff's instants end a day before CEL's, and databases write 9999-12-31 for "never".
    Ok(local.duration_since(EPOCH).as_nanos() - i128::from(offset.seconds()) * i128::from(SECOND))
}

/// A time that the clocks skip or repeat has the offset from before they changed.
fn offset_at(local: DateTime, zone: &TimeZone) -> Offset {
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => offset,
        AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
    }
}

pub fn format<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], zone: &TimeZone) -> EvalResult<'a> {
    let [Value::Timestamp(instant), Value::String(pattern), ..] = *args else { return mismatch(args) };
    frame.work(ZONE_COST + bounded(pattern)?.len())?;
    let fields = match Offset::UTC.to_timestamp(instant.in_utc()) {
        Ok(instant) => BrokenDownTime::from(&ZonedDateTime::new(instant, zone.clone())),
        // It is on the last day of 9999, which jiff's instants do not reach.
        Err(_) => {
            let (local, offset) = time::local(instant, zone)?;
            let mut fields = BrokenDownTime::from(local);
            fields.set_offset(Some(offset));
            fields.set_iana_time_zone(zone.iana_name().map(str::to_owned));
            fields
        }
    };
    frame.string(&written(&fields, pattern)?)
}

fn written(fields: &BrokenDownTime, pattern: &str) -> Result<String, EvalError> {
    let text = fields.to_string(pattern).ok().filter(|_| pattern.contains('%'));
    text.ok_or_else(|| EvalError::new("the time pattern is not one of strftime, such as %Y-%m-%d %H:%M:%S"))
}

fn bounded(pattern: &str) -> Result<&str, EvalError> {
    if pattern.len() > MAX_PATTERN_LENGTH {
        return Err(EvalError::composed(format!("a time pattern may have at most {MAX_PATTERN_LENGTH} bytes")));
    }
    Ok(pattern)
}

fn sample(pattern: &str) -> Result<String, EvalError> {
    let instant = Offset::UTC.to_timestamp(SAMPLE).expect("the sample is in range");
    written(&BrokenDownTime::from(&ZonedDateTime::new(instant, TimeZone::UTC)), bounded(pattern)?)
}

pub fn check_for_formatting(pattern: &str) -> Result<(), EvalError> {
    sample(pattern).map(drop)
}

/// A pattern must read back what it writes.
fn check_for_parsing(pattern: &str) -> Result<(), EvalError> {
    let unreadable = "no text can be read with this time pattern; %Z, %c, %q, %r, %x and %X are only for `format`";
    let fields = BrokenDownTime::parse(pattern, sample(pattern)?).map_err(|_| EvalError::new(unreadable))?;
    if fields.timestamp().is_none() && fields.to_datetime().is_err() {
        return Err(EvalError::new("the time pattern needs a whole date, and no gap in its time of day"));
    }
    if fields.hour().is_some_and(|hour| hour != SAMPLE.hour()) {
        return Err(EvalError::new("the time pattern has a 12-hour clock and no %p; for 24 hours, write %H"));
    }
    let letters = directives(pattern);
    // The later of the two would win, so `%H:%m` would change the month.
    if ['m', 'd', 'H', 'M', 'S'].into_iter().any(|letter| letters.matches(letter).count() > 1) {
        return Err(EvalError::new("the time pattern reads a field twice; %m is the month, and %M the minute"));
    }
    if letters.contains('H') && letters.contains(['p', 'P']) {
        return Err(EvalError::new("the time pattern has a 24-hour clock and %p; for 12 hours, write %I"));
    }
    nanos_of(&fields, &TimeZone::UTC).map(drop)
}

/// Has a letter for each field that the pattern reads.
fn directives(pattern: &str) -> String {
    let each = pattern.split("%%").flat_map(|stretch| stretch.split('%').skip(1));
    let letters = each.filter_map(|rest| rest.matches(char::is_alphabetic).next());
    String::from_iter(letters.map(|letter| match letter {
        "F" | "D" => "md",
        "T" => "HMS",
        "R" => "HM",
        "e" => "d",
        "k" => "H",
        letter => letter,
    }))
}
