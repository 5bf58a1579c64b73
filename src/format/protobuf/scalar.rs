//! The types that hold one number, flag or run of bytes.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use prost::encoding::WireType;
pub use prost_reflect::prost_types::field_descriptor_proto::Type as Scalar;

use super::number::{self, integer, out_of_range};
use super::wire::{WireValue, put_delimited, put_varint, unzigzag, zigzag};
use crate::base::value::Value;
use crate::format::{FormatError, FormatResult, float};

pub fn wire_type(scalar: Scalar) -> WireType {
    match scalar {
        Scalar::Float | Scalar::Fixed32 | Scalar::Sfixed32 => WireType::ThirtyTwoBit,
        Scalar::Double | Scalar::Fixed64 | Scalar::Sfixed64 => WireType::SixtyFourBit,
        Scalar::String | Scalar::Bytes => WireType::LengthDelimited,
        _ => WireType::Varint,
    }
}

pub fn read(scalar: Scalar, raw: WireValue<'_>) -> FormatResult<Value<'_>> {
    let narrow = |bits: u64| u32::try_from(bits).map_err(|_| out_of_range());
    Ok(match (scalar, raw) {
        (Scalar::Double, WireValue::Fixed64(bits)) => Value::Double(f64::from_bits(bits)),
        (Scalar::Float, WireValue::Fixed32(bits)) => Value::Double(float::widen(f32::from_bits(bits))),
        (Scalar::Int32, WireValue::Varint(bits)) => Value::Int(int32(bits)?.into()),
        (Scalar::Int64, WireValue::Varint(bits)) | (Scalar::Sfixed64, WireValue::Fixed64(bits)) => {
            Value::Int(bits as i64)
        }
        (Scalar::Uint32, WireValue::Varint(bits)) => Value::Int(narrow(bits)?.into()),
        // It is an int where it fits, as from JSON, so that `value.count + 1` works whatever the format.
        (Scalar::Uint64, WireValue::Varint(bits)) | (Scalar::Fixed64, WireValue::Fixed64(bits)) => {
            i64::try_from(bits).map_or(Value::UInt(bits), Value::Int)
        }
        (Scalar::Sint32, WireValue::Varint(bits)) => Value::Int(unzigzag(narrow(bits)?.into())),
        (Scalar::Sint64, WireValue::Varint(bits)) => Value::Int(unzigzag(bits)),
        (Scalar::Fixed32, WireValue::Fixed32(bits)) => Value::Int(bits.into()),
        (Scalar::Sfixed32, WireValue::Fixed32(bits)) => Value::Int((bits as i32).into()),
        (Scalar::Bool, WireValue::Varint(bits)) => Value::Bool(bits != 0),
        (Scalar::String, WireValue::Delimited(bytes)) => {
            Value::String(simdutf8::basic::from_utf8(bytes).map_err(|_| not_utf8())?)
        }
        (Scalar::Bytes, WireValue::Delimited(bytes)) => Value::Bytes(bytes),
        _ => return Err(wrong_wire_type()),
    })
}

/// Writes what follows the tag.
pub fn write(scalar: Scalar, value: Value<'_>, out: &mut Vec<u8>) -> FormatResult {
    match scalar {
        Scalar::Double => out.extend(number::double(value)?.to_le_bytes()),
        Scalar::Float => out.extend(number::float(value)?.to_le_bytes()),
        Scalar::Int32 => put_varint(i64::from(integer::<i32>(value)?) as u64, out),
        Scalar::Int64 => put_varint(integer::<i64>(value)? as u64, out),
        Scalar::Uint32 => put_varint(integer::<u32>(value)?.into(), out),
        Scalar::Uint64 => put_varint(integer(value)?, out),
        Scalar::Sint32 => put_varint(zigzag(integer::<i32>(value)?.into()), out),
        Scalar::Sint64 => put_varint(zigzag(integer(value)?), out),
        Scalar::Fixed32 => out.extend(integer::<u32>(value)?.to_le_bytes()),
        Scalar::Fixed64 => out.extend(integer::<u64>(value)?.to_le_bytes()),
        Scalar::Sfixed32 => out.extend(integer::<i32>(value)?.to_le_bytes()),
        Scalar::Sfixed64 => out.extend(integer::<i64>(value)?.to_le_bytes()),
        Scalar::Bool => match value {
            Value::Bool(flag) => out.push(flag.into()),
            other => return Err(mismatch("a bool", other)),
        },
        Scalar::String => write_string(value, out)?,
        Scalar::Bytes => write_bytes(value, out)?,
        Scalar::Enum | Scalar::Message | Scalar::Group => unreachable!("these have a `ProtoKind` of their own"),
    }
    Ok(())
}

/// Also takes a key as JSON spells it.
pub fn write_key(scalar: Scalar, key: Value<'_>, out: &mut Vec<u8>) -> FormatResult {
    let key = match (scalar, key) {
        (Scalar::Bool, Value::String(word @ ("true" | "false"))) => Value::Bool(word == "true"),
        (Scalar::String, Value::Bool(flag)) => Value::String(if flag { "true" } else { "false" }),
        _ => key,
    };
    write(scalar, key, out)
}

/// Some writers give a negative number 32 bits, where the rule is 64.
pub fn int32(bits: u64) -> FormatResult<i32> {
    i32::try_from(bits as i64).or_else(|_| u32::try_from(bits).map(|bits| bits as i32)).map_err(|_| out_of_range())
}

fn write_string(value: Value<'_>, out: &mut Vec<u8>) -> FormatResult {
    let text = match value {
        Value::String(text) | Value::Type(text) | Value::Decimal(text) | Value::Number(text) => text,
        Value::Int(number) => &number.to_string(),
        Value::UInt(number) => &number.to_string(),
        Value::Timestamp(instant) => &instant.to_string(),
        Value::Duration(span) => &span.to_string(),
        Value::NotText(_) => return Err(not_utf8()),
        other => return Err(mismatch("a string", other)),
    };
    put_delimited(text.as_bytes(), out)
}

fn write_bytes(value: Value<'_>, out: &mut Vec<u8>) -> FormatResult {
    match value {
        Value::Bytes(bytes) | Value::NotText(bytes) => put_delimited(bytes, out),
        Value::String(text) => {
            let bytes = BASE64_STANDARD.decode(text).or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(text));
            put_delimited(&bytes.map_err(|_| FormatError::new("it is not base64; write text with bytes()"))?, out)
        }
        other => Err(mismatch("bytes", other)),
    }
}

#[cold]
pub fn mismatch(expected: &str, found: Value<'_>) -> FormatError {
    FormatError::new(format!("expected {expected}, found {}", found.type_name()))
}

pub fn wrong_wire_type() -> FormatError {
    FormatError::new("it is not encoded as the type that the schema gives it")
}

fn not_utf8() -> FormatError {
    FormatError::new("it is not UTF-8")
}
