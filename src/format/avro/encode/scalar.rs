//! Which values each scalar type takes, and their conversion without loss.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{AvroWriter, Leeway};
use crate::base::value::{Map, Value};
use crate::format::avro::decimal;
use crate::format::avro::schema::{AvroKind, DURATION_PARTS, Type, TypeId};
use crate::format::avro::temporal::{MILLIS, Temporal, TemporalKind};
use crate::format::avro::wire::{self, Size};
use crate::format::digits::Digits;
use crate::format::schema::TEXT_FOR_BYTES;
use crate::format::{FormatError, FormatResult, float};

/// Ranks below this are exact: the type decodes to the value's own kind.
const CONVERTED: u8 = 2;
pub const RANKS: u8 = 7;

/// How well a type suits a value's kind, lowest first. The value itself may still not fit.
pub fn rank(kind: &AvroKind, value: &Value<'_>) -> Option<u8> {
    let is_instant = matches!(kind, AvroKind::Temporal(Temporal { meaning: TemporalKind::Instant, .. }));
    Some(match (value, kind) {
        (Value::Null, AvroKind::Null) | (Value::Bool(_), AvroKind::Boolean) => 0,
        (Value::Int(_) | Value::UInt(_), _) => match kind {
            AvroKind::Int => 0,
            AvroKind::Long => 1,
            AvroKind::Temporal(temporal) if matches!(*value, Value::Int(count) if temporal.instant(count).is_none()) => {
                2
            }
            AvroKind::Decimal(..) | AvroKind::BigDecimal => 3,
            AvroKind::Double => 4,
            AvroKind::Float => 5,
            AvroKind::Temporal(_) => 6,
            _ => return None,
        },
        (Value::Double(_) | Value::Number(_), _) => match kind {
            AvroKind::Double => 0,
            AvroKind::Float => 1,
            AvroKind::Decimal(..) | AvroKind::BigDecimal => 2,
            AvroKind::Int | AvroKind::Long => 3,
            _ => return None,
        },
        (Value::Decimal(_), _) => match kind {
            AvroKind::Decimal(..) | AvroKind::BigDecimal => 0,
            AvroKind::Int | AvroKind::Long => 2,
            AvroKind::Double => 3,
            AvroKind::Float => 4,
            _ => return None,
        },
        (Value::String(_), _) => match kind {
            AvroKind::String | AvroKind::Enum(_) => 0,
            AvroKind::Temporal(_) if is_instant => 2,
            AvroKind::Uuid | AvroKind::Temporal(_) => 1,
            AvroKind::Decimal(..) | AvroKind::BigDecimal => 3,
            AvroKind::Bytes(_) => 4,
            _ => return None,
        },
        (Value::Bytes(_) | Value::NotText(_), AvroKind::Bytes(_)) | (Value::Map(_), AvroKind::Duration) => 0,
        (Value::Timestamp(_), _) if is_instant => 0,
        (Value::Bytes(_), AvroKind::Uuid) | (Value::Duration(_), AvroKind::Duration) => 2,
        (Value::Timestamp(_) | Value::Duration(_) | Value::Type(_), AvroKind::String) => 3,
        _ => return None,
    })
}

impl AvroWriter<'_> {
    #[inline(never)]
    pub(super) fn scalar(&mut self, id: TypeId, value: &Value<'_>) -> FormatResult {
        let of = &self.schema.types[id];
        if !rank(&of.kind, value).is_some_and(|rank| rank < CONVERTED || self.leeway > Leeway::Exact) {
            return Err(mismatch(of, value));
        }
        if let Value::String(text) | Value::Number(text) | Value::Decimal(text) = value {
            // A long text can convert to a few bytes, so the limit on size does not bound reading it.
            self.detour(text.len() / 32)?;
        }
        let inexact = || FormatError::new(format!("{of} cannot hold it exactly"));
        let out = &mut *self.out;
        match (&of.kind, *value) {
            (AvroKind::Null, _) => {}
            (AvroKind::Boolean, Value::Bool(flag)) => out.push(flag.into()),
            (AvroKind::String, Value::String(text) | Value::Type(text)) => wire::put_bytes(out, text.as_bytes()),
            (AvroKind::String, Value::Timestamp(instant)) => wire::put_bytes(out, instant.to_string().as_bytes()),
            (AvroKind::String, Value::Duration(span)) => wire::put_bytes(out, span.to_string().as_bytes()),
            (AvroKind::Enum(symbols), Value::String(text)) => {
                // Most enums are short, and then a scan is quicker than a hash.
                let early = symbols.symbols.iter().take(8).position(|symbol| &**symbol == text);
                let position = early.or_else(|| symbols.positions.get(text).copied());
                wire::put_count(out, position.ok_or_else(|| FormatError::new(format!("it is not a symbol of {of}")))?);
            }
            (AvroKind::Temporal(temporal), Value::Timestamp(instant)) => {
                wire::put_long(out, temporal.count_of_nanos(instant.as_nanos())?);
            }
            (AvroKind::Temporal(temporal), Value::String(text)) => wire::put_long(out, temporal.count_of_text(text)?),
            (AvroKind::Int | AvroKind::Long | AvroKind::Temporal(_), _) => {
                let is_int =
                    matches!(of.kind, AvroKind::Int) || matches!(of.kind, AvroKind::Temporal(of) if of.is_int());
                let number = integer(value).filter(|&number| !is_int || i32::try_from(number).is_ok());
                wire::put_long(out, number.ok_or_else(inexact)?);
            }
            (AvroKind::Float, _) => out.extend(single(value).ok_or_else(inexact)?.to_le_bytes()),
            (AvroKind::Double, _) => out.extend(double(value).ok_or_else(inexact)?.to_le_bytes()),
            (&AvroKind::Decimal(size, places), _) => {
                with_digits(value, |digits| decimal::write(out, digits, size, places))?
            }
            (AvroKind::BigDecimal, _) => with_digits(value, |digits| decimal::write_big(out, digits))?,
            (AvroKind::Bytes(size), Value::Bytes(bytes) | Value::NotText(bytes)) => wire::put_sized(out, *size, bytes)?,
            (AvroKind::Bytes(_), Value::String(_)) if !self.base64 => return Err(FormatError::new(TEXT_FOR_BYTES)),
            (AvroKind::Bytes(size), Value::String(text)) => {
                let bytes = BASE64_STANDARD.decode(text);
                let bytes = bytes.map_err(|_| FormatError::new("it is not base64; convert text with bytes()"))?;
                wire::put_sized(out, *size, &bytes)?;
            }
            (AvroKind::Uuid, Value::Bytes(bytes)) => wire::put_sized(out, Size::Fixed(16), bytes)?,
            (AvroKind::Uuid, Value::String(text)) => {
                out.extend(uuid::Uuid::try_parse(text).map_err(|_| FormatError::new("it is not a UUID"))?.as_bytes());
            }
            (AvroKind::Duration, Value::Duration(span)) => {
                let millis = u32::try_from(span.nanos / MILLIS).ok().filter(|_| span.nanos % MILLIS == 0);
                out.extend([0, 0, millis.ok_or_else(inexact)?].into_iter().flat_map(u32::to_le_bytes));
            }
            (AvroKind::Duration, Value::Map(map)) => self.duration(map)?,
            _ => return Err(mismatch(of, value)),
        }
        Ok(())
    }

    fn duration(&mut self, map: &Map<'_>) -> FormatResult {
        self.enter(DURATION_PARTS.len())?;
        for name in DURATION_PARTS {
            let part = map.field(name).and_then(|part| u32::try_from(integer(&part.present()?)?).ok());
            let wrong = || FormatError::new("it must be an integer from 0 to 4294967295").at_key(Value::String(name));
            self.out.extend(part.ok_or_else(wrong)?.to_le_bytes());
        }
        self.refuse_unknown(map, |name| DURATION_PARTS.contains(&name))?;
        self.leave(map.origin)
    }
}

#[cold]
fn mismatch(of: &Type, value: &Value<'_>) -> FormatError {
    FormatError::new(format!("expected {of}, found {}", value.plain_type_name()))
}

/// A double goes by its shortest digits.
fn with_digits(value: &Value<'_>, write: impl FnOnce(&Digits<'_>) -> FormatResult) -> FormatResult {
    let (mut integer, mut real) = (itoa::Buffer::new(), ryu::Buffer::new());
    write(&decimal::digits_of(match *value {
        Value::Int(number) => integer.format(number),
        Value::UInt(number) => integer.format(number),
        Value::Double(number) => real.format(number),
        Value::Number(text) | Value::Decimal(text) | Value::String(text) => text,
        _ => "",
    })?)
}

fn integer(value: &Value<'_>) -> Option<i64> {
    match *value {
        Value::Int(number) => Some(number),
        Value::UInt(number) => number.try_into().ok(),
        Value::Double(number) if number.fract() == 0.0 => (number as i128).try_into().ok(),
        Value::Number(text) | Value::Decimal(text) => {
            let digits = Digits::parse(text)?;
            digits.followed_by(digits.exponent.try_into().ok()?)?.try_into().ok()
        }
        _ => None,
    }
}

fn single(value: &Value<'_>) -> Option<f32> {
    match *value {
        Value::Int(number) => float::float_of(number.into()),
        Value::UInt(number) => float::float_of(number.into()),
        Value::Double(number) => float::narrow(number),
        Value::Number(text) | Value::Decimal(text) => float::from_digits(text),
        _ => None,
    }
}

fn double(value: &Value<'_>) -> Option<f64> {
    match *value {
        Value::Int(number) => float::double_of(number.into()),
        Value::UInt(number) => float::double_of(number.into()),
        Value::Double(number) => Some(number),
        Value::Number(text) | Value::Decimal(text) => float::from_digits(text),
        _ => None,
    }
}
