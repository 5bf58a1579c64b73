//! The messages in `google.protobuf` that stand for plain values.

use prost_reflect::{DescriptorPool, MessageDescriptor};

use super::number::out_of_range;
use super::scalar::mismatch;
use crate::base::value::{Duration, Entry, Timestamp, Value};
use crate::format::{FormatError, FormatResult};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// This is ten thousand years.
const LONGEST_DURATION_SECONDS: i128 = 315_576_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WellKnown {
    Timestamp,
    Duration,
    /// `Int64Value` and its like.
    Wrapper,
    Struct,
    ListValue,
    Value,
}

/// The fields that spell a plain value, by their places in the message.
pub type Spelling<'a> = [Option<(usize, Value<'a>)>; 2];

impl WellKnown {
    pub fn of(message: &MessageDescriptor) -> Option<WellKnown> {
        let known = match message.full_name().strip_prefix("google.protobuf.")? {
            "Timestamp" => WellKnown::Timestamp,
            "Duration" => WellKnown::Duration,
            "Struct" => WellKnown::Struct,
            "ListValue" => WellKnown::ListValue,
            "Value" => WellKnown::Value,
            "DoubleValue" | "FloatValue" | "Int64Value" | "UInt64Value" | "Int32Value" | "UInt32Value"
            | "BoolValue" | "StringValue" | "BytesValue" => WellKnown::Wrapper,
            _ => return None,
        };
        // A schema may define something else under the same name.
        let outline = |message: &MessageDescriptor| -> Vec<_> {
            let fields = message.fields();
            fields.map(|f| (f.number(), format!("{:?}", f.kind()), f.cardinality(), f.supports_presence())).collect()
        };
        (outline(&DescriptorPool::global().get_message_by_name(message.full_name())?) == outline(message))
            .then_some(known)
    }

    /// The plain value of a decoded message, unless none would encode as these fields again.
    pub fn plain<'a>(self, fields: &[Entry<'a>]) -> Option<Value<'a>> {
        match (self, fields) {
            (WellKnown::Timestamp | WellKnown::Duration, [seconds, nanos]) => {
                let (Value::Int(seconds), Value::Int(nanos)) = (seconds.value, nanos.value) else { return None };
                let total = i128::from(seconds) * NANOS_PER_SECOND + i128::from(nanos);
                match self {
                    _ if self.split(total) != (seconds.into(), nanos.into()) => None,
                    WellKnown::Timestamp => Timestamp::from_nanos(total).map(Value::Timestamp),
                    _ => Some(Value::Duration(Duration { nanos: total.try_into().ok()? })),
                }
            }
            (WellKnown::Value, [only]) if only.is_named("null_value") => {
                matches!(only.value, Value::String(_)).then_some(Value::Null)
            }
            (WellKnown::Value, [only]) if message_name(only.value).is_some() => None,
            (_, [only]) => Some(only.value),
            _ => None,
        }
    }

    /// `None` if the value is a map that gives the message's own fields.
    pub fn spell<'a>(self, name: &str, value: Value<'a>) -> FormatResult<Option<Spelling<'a>>> {
        let only = |place: usize| Ok(Some([Some((place, value)), None]));
        let nanos = match (self, value) {
            (WellKnown::Struct | WellKnown::Value, _) if message_name(value) == Some(name) => return Ok(None),
            (WellKnown::Struct, _) => return only(0),
            (WellKnown::Value, Value::Null) => return Ok(Some([Some((0, Value::Int(0))), None])),
            (WellKnown::Value, Value::Int(_) | Value::UInt(_) | Value::Double(_)) => return only(1),
            (WellKnown::Value, Value::Number(_) | Value::Decimal(_)) => return only(1),
            (WellKnown::Value, Value::Bool(_)) => return only(3),
            (WellKnown::Value, Value::Map(_)) => return only(4),
            (WellKnown::Value, Value::List(_)) => return only(5),
            (WellKnown::Value, _) => return only(2),
            (_, Value::Map(_)) => return Ok(None),
            (WellKnown::Wrapper | WellKnown::ListValue, _) => return only(0),
            (WellKnown::Timestamp, Value::Timestamp(instant)) => instant.as_nanos(),
            (WellKnown::Timestamp, Value::String(text)) => parse_timestamp(text)?,
            (WellKnown::Timestamp, other) => return Err(mismatch("a timestamp", other)),
            (WellKnown::Duration, Value::Duration(span)) => span.nanos.into(),
            (WellKnown::Duration, Value::String(text)) => parse_duration(text)?,
            (WellKnown::Duration, other) => return Err(mismatch("a duration", other)),
        };
        let (seconds, nanos) = self.split(nanos);
        Ok(Some([Some((0, Value::Int(seconds as i64))), Some((1, Value::Int(nanos as i64)))]))
    }

    /// A timestamp's nanoseconds count forward; a duration's have the sign of its seconds.
    fn split(self, nanos: i128) -> (i128, i128) {
        match self {
            WellKnown::Timestamp => (nanos.div_euclid(NANOS_PER_SECOND), nanos.rem_euclid(NANOS_PER_SECOND)),
            _ => (nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND),
        }
    }
}

fn message_name(value: Value<'_>) -> Option<&str> {
    let Value::Map(map) = value else { return None };
    map.origin.typed().map(|typed| typed.name)
}

fn parse_timestamp(text: &str) -> FormatResult<i128> {
    // The parser would move a leap second back by one.
    let instant = Timestamp::parse(text).filter(|_| !text.contains(":60"));
    instant.map(Timestamp::as_nanos).ok_or_else(|| FormatError::new("the text is not an RFC 3339 timestamp"))
}

fn parse_duration(text: &str) -> FormatResult<i128> {
    let invalid = || FormatError::new("the text is not a duration in seconds, such as 1.5s");
    let number = text.strip_suffix('s').ok_or_else(invalid)?;
    let (sign, number) = number.strip_prefix('-').map_or((1, number), |rest| (-1, rest));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let are_digits = |part: &str, most| (1..=most).contains(&part.len()) && part.bytes().all(|b| b.is_ascii_digit());
    if !are_digits(whole, 20) || !are_digits(fraction, 9) {
        return Err(invalid());
    }
    let nanos: i128 = format!("{whole}{fraction:0<9}").parse().map_err(|_| invalid())?;
    if nanos / NANOS_PER_SECOND > LONGEST_DURATION_SECONDS { Err(out_of_range()) } else { Ok(sign * nanos) }
}
