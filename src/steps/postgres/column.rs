//! A column of a result, from the server's binary form.

use std::error::Error;
use std::fmt::Write;

use tokio_postgres::types::{FromSql, Kind, Type};

use crate::base::value::Timestamp;
use crate::stored::sql_datum::Datum;

type ColumnError = Box<dyn Error + Sync + Send>;

/// PostgreSQL counts time from the year 2000.
const EPOCH_MICROS: i128 = 946_684_800_000_000;
const DAY_MICROS: i128 = 86_400_000_000;
const KNOWN: [Type; 15] = [
    Type::BOOL,
    Type::INT2,
    Type::INT4,
    Type::INT8,
    Type::FLOAT4,
    Type::FLOAT8,
    Type::NUMERIC,
    Type::BYTEA,
    Type::UUID,
    Type::JSON,
    Type::JSONB,
    Type::TIMESTAMP,
    Type::TIMESTAMPTZ,
    Type::DATE,
    Type::VOID,
];

impl<'r> FromSql<'r> for Datum {
    fn from_sql(own: &Type, raw: &'r [u8]) -> Result<Datum, ColumnError> {
        let instant = |micros: i128| {
            Timestamp::from_nanos((micros + EPOCH_MICROS) * 1000).ok_or("it lies outside the years 1 to 9999")
        };
        Ok(match (own.kind(), own.clone()) {
            (Kind::Domain(base), _) => return Datum::from_sql(base, raw),
            (Kind::Array(_), _) => Datum::List(Vec::from_sql(own, raw)?),
            (_, Type::VOID) => Datum::Null,
            (_, Type::BOOL) => Datum::Bool(bool::from_sql(own, raw)?),
            (_, Type::INT2) => Datum::Int(i16::from_sql(own, raw)?.into()),
            (_, Type::INT4) => Datum::Int(i32::from_sql(own, raw)?.into()),
            (_, Type::INT8) => Datum::Int(i64::from_sql(own, raw)?),
            (_, Type::FLOAT4) => Datum::Double(f32::from_sql(own, raw)?.to_string()),
            (_, Type::FLOAT8) => Datum::Double(f64::from_sql(own, raw)?.to_string()),
            (_, Type::NUMERIC) => numeric(raw).ok_or("it is malformed")?,
            (_, Type::BYTEA) => Datum::bytes(raw),
            (_, Type::UUID) => Datum::Text(uuid::Uuid::from_slice(raw)?.to_string()),
            (_, Type::JSON) => Datum::Json(String::from_sql(own, raw)?),
            // After a byte for its version.
            (_, Type::JSONB) => Datum::Json(String::from_sql(own, raw.get(1..).unwrap_or_default())?),
            (_, Type::TIMESTAMP | Type::TIMESTAMPTZ) => {
                Datum::Timestamp(instant(i64::from_sql(own, raw)?.into())?.to_string())
            }
            (_, Type::DATE) => {
                Datum::Text(instant(i128::from(i32::from_sql(own, raw)?) * DAY_MICROS)?.in_utc().date().to_string())
            }
            _ => Datum::Text(String::from_sql(own, raw)?),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Datum, ColumnError> {
        Ok(Datum::Null)
    }

    fn accepts(own: &Type) -> bool {
        match own.kind() {
            Kind::Domain(inner) | Kind::Array(inner) => Datum::accepts(inner),
            Kind::Enum(_) => true,
            _ => KNOWN.contains(own) || <String as FromSql>::accepts(own),
        }
    }
}

/// Sixteen bits each: the number of groups, the first one's power of 10,000, the sign, the scale, and the groups.
fn numeric(raw: &[u8]) -> Option<Datum> {
    let ([_, weight, sign, scale], groups) = raw.as_chunks().0.split_first_chunk()?;
    let (weight, scale) = (i32::from(i16::from_be_bytes(*weight)), usize::from(u16::from_be_bytes(*scale)));
    let mut digits = match u16::from_be_bytes(*sign) {
        0 => String::new(),
        0x4000 => "-".to_owned(),
        0xD000 => return Some(Datum::Double("inf".into())),
        0xF000 => return Some(Datum::Double("-inf".into())),
        _ => return Some(Datum::Double("NaN".into())),
    };
    let group = |power: i32| {
        usize::try_from(weight - power).ok().and_then(|at| groups.get(at)).map_or(0, |group| u16::from_be_bytes(*group))
    };
    write!(digits, "{}", group(weight.max(0))).ok()?;
    (0..weight).rev().try_for_each(|power| write!(digits, "{:04}", group(power))).ok()?;
    if scale > 0 {
        digits.push('.');
        let end = digits.len() + scale;
        (1..=scale.div_ceil(4) as i32).try_for_each(|place| write!(digits, "{:04}", group(-place))).ok()?;
        digits.truncate(end);
    }
    Some(Datum::Decimal(digits))
}
