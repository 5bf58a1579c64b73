//! A datum as a bound parameter. It travels as text, which the server reads as the parameter's type: so it can be of
//! any type that the server knows, and is never part of the SQL.

use std::error::Error;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::BytesMut;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::base::value::Timestamp;
use crate::stored::sql_datum::Datum;

#[derive(Debug)]
pub struct Parameter(pub Option<String>);

impl Parameter {
    /// The error names both types, and not the value.
    pub fn new(datum: &Datum, wanted: &Type) -> Result<Parameter, String> {
        spelling(datum, wanted).map(Parameter)
    }
}

fn spelling(datum: &Datum, wanted: &Type) -> Result<Option<String>, String> {
    let misfit = || format!("{} does not fit the type {}", datum.kind(), wanted.name());
    let is_integer = [Type::INT2, Type::INT4, Type::INT8].contains(wanted);
    let is_time = [Type::TIMESTAMPTZ, Type::TIMESTAMP, Type::DATE].contains(wanted);
    Ok(Some(match (datum, wanted.kind()) {
        (Datum::Null, _) => return Ok(None),
        (_, Kind::Domain(base)) => return spelling(datum, base),
        _ if [Type::JSON, Type::JSONB].contains(wanted) => datum.json(),
        (Datum::HalfText(_, bytes), _) => return spelling(bytes, wanted),
        (Datum::List(items), Kind::Array(item)) => array(items, item)?,
        (Datum::Text(text), _) if *wanted == Type::BYTEA => format!("\\x{}", hex::encode(text)),
        (Datum::Bytes(text), _) if [Type::BYTEA, Type::UUID].contains(wanted) => {
            let digits = hex::encode(BASE64_STANDARD.decode(text).map_err(|_| misfit())?);
            if *wanted == Type::UUID { digits } else { format!("\\x{digits}") }
        }
        (_, Kind::Array(_)) | (Datum::Bytes(_) | Datum::List(_) | Datum::Json(_), _) => return Err(misfit()),
        _ if *wanted == Type::BYTEA => return Err(misfit()),
        (Datum::Text(text), _) if is_time => time(text, wanted).ok_or_else(misfit)?,
        (Datum::Timestamp(text) | Datum::Text(text), _) => text.clone(),
        _ if is_time => return Err(misfit()),
        (Datum::Decimal(digits), _) if is_integer => match digits.split_once('.') {
            Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole.to_owned(),
            _ => digits.clone(),
        },
        (Datum::Decimal(digits) | Datum::Double(digits), _) => digits.clone(),
        (Datum::Bool(_) | Datum::Int(_), _) => datum.json(),
    }))
}

/// The server would also take `now`, or `01/02/03`, and would drop an offset from a time that has no zone.
fn time(text: &str, wanted: &Type) -> Option<String> {
    match Timestamp::parse(text) {
        Some(instant) if *wanted != Type::DATE => Some(instant.to_string()),
        _ if *wanted == Type::TIMESTAMPTZ => None,
        _ => jiff::fmt::temporal::Pieces::parse(text).is_ok().then(|| text.to_owned()),
    }
}

fn array(items: &[Datum], wanted: &Type) -> Result<String, String> {
    let quoted = |text: String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let items = items.iter().map(|item| Ok(spelling(item, wanted)?.map_or("NULL".to_owned(), quoted)));
    Ok(format!("{{{}}}", items.collect::<Result<Vec<_>, String>>()?.join(",")))
}

impl ToSql for Parameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let Some(text) = &self.0 else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::value::Value;

    #[test]
    fn half_of_a_surrogate_pair_is_text_in_json_and_bytes_in_bytea() {
        let datum = Datum::of(Value::NotText(b"a\xed\xa0\xbd")).unwrap();
        assert_eq!(spelling(&datum, &Type::JSON), Ok(Some(r#""a\ud83d""#.to_owned())));
        assert_eq!(spelling(&datum, &Type::BYTEA), Ok(Some(r"\x61eda0bd".to_owned())));
        assert!(spelling(&datum, &Type::TEXT).is_err());
    }
}
