//! Numbers as Java's `IntegerSerializer`, `LongSerializer` and `DoubleSerializer` write them: big-endian, and bare.

use super::protobuf::number::{double, integer};
use super::{FormatError, FormatResult};
use crate::base::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JavaNumber {
    Int,
    Long,
    Double,
}

impl JavaNumber {
    pub fn decode(self, bytes: &[u8]) -> FormatResult<Value<'static>> {
        Ok(match self {
            JavaNumber::Int => Value::Int(i32::from_be_bytes(self.sized(bytes)?).into()),
            JavaNumber::Long => Value::Int(i64::from_be_bytes(self.sized(bytes)?)),
            JavaNumber::Double => Value::Double(f64::from_be_bytes(self.sized(bytes)?)),
        })
    }

    pub fn encode(self, value: Value<'_>, out: &mut Vec<u8>) -> FormatResult {
        match self {
            JavaNumber::Int => out.extend(integer::<i32>(value)?.to_be_bytes()),
            JavaNumber::Long => out.extend(integer::<i64>(value)?.to_be_bytes()),
            JavaNumber::Double => out.extend(double(value)?.to_be_bytes()),
        }
        Ok(())
    }

    /// The value as it would be read after it was written.
    pub fn convert(self, value: Value<'_>) -> FormatResult<Value<'static>> {
        let converted = match self {
            JavaNumber::Int => integer::<i32>(value).map(|number| Value::Int(number.into())),
            JavaNumber::Long => integer(value).map(Value::Int),
            JavaNumber::Double => double(value).map(Value::Double),
        };
        converted.map_err(|error| FormatError::new(format!("it can never be {}: {error}", self.described())))
    }

    fn sized<const N: usize>(self, bytes: &[u8]) -> FormatResult<[u8; N]> {
        let wrong = |_| FormatError::new(format!("{} has {N} bytes, and it has {}", self.described(), bytes.len()));
        bytes.try_into().map_err(wrong)
    }

    fn described(self) -> &'static str {
        match self {
            JavaNumber::Int => "an `int`",
            JavaNumber::Long => "a `long`",
            JavaNumber::Double => "a `double`",
        }
    }
}
