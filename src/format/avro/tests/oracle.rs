//! Random schemas and datums, read by `apache-avro` too.

use std::sync::Once;

use apache_avro::Schema as TheirSchema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Theirs;
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use fastrand::Rng;

use super::*;
use crate::base::value::Timestamp;

/// The library's limits hold for the whole process, from their first use.
pub fn set_limits() {
    static LIMITS: Once = Once::new();
    LIMITS.call_once(|| _ = apache_avro::util::max_decode_recursion_depth(256));
}

fn their_schema(text: &str) -> TheirSchema {
    set_limits();
    TheirSchema::parse_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

fn their_value(schema: &TheirSchema, mut datum: &[u8]) -> Theirs {
    let value = GenericDatumReader::builder(schema).build().unwrap().read_value(&mut datum).unwrap();
    assert!(datum.is_empty());
    value
}

pub fn agree(ours: Value<'_>, theirs: &Theirs) -> bool {
    let counts = |count: i64, unit: i128, (before, after): (&str, &str)| match ours {
        Value::String(text) if text.contains(' ') => text.starts_with(&format!("{count} ")),
        Value::Timestamp(instant) => instant.as_nanos() == i128::from(count) * unit,
        Value::String(text) => {
            Timestamp::parse(&format!("{before}{text}{after}")).map(Timestamp::as_nanos)
                == Some(i128::from(count) * unit)
        }
        _ => false,
    };
    let (day, time, local) = (("", "T00:00:00Z"), ("1970-01-01T", "Z"), ("", "Z"));
    match (ours, theirs) {
        (_, Theirs::Union(_, inner)) => agree(ours, inner),
        (Value::Null, Theirs::Null) => true,
        (Value::Bool(ours), Theirs::Boolean(theirs)) => ours == *theirs,
        (Value::Int(ours), Theirs::Int(theirs)) => ours == i64::from(*theirs),
        (Value::Int(ours), Theirs::Long(theirs)) => ours == *theirs,
        (Value::Double(ours), Theirs::Float(theirs)) => ours as f32 == *theirs || ours.is_nan() && theirs.is_nan(),
        (Value::Double(ours), Theirs::Double(theirs)) => ours == *theirs || ours.is_nan() && theirs.is_nan(),
        (Value::Bytes(ours), Theirs::Bytes(theirs) | Theirs::Fixed(_, theirs)) => ours == theirs,
        (Value::String(ours), Theirs::String(theirs) | Theirs::Enum(_, theirs)) => ours == theirs,
        (Value::String(ours), Theirs::Uuid(theirs)) => ours == theirs.to_string(),
        // The library's decimal has no scale, so only the digits are compared.
        (Value::Decimal(ours), Theirs::Decimal(theirs)) => {
            ours.replace('.', "").parse() == Ok(BigInt::from(theirs.clone()))
        }
        (Value::Decimal(ours), Theirs::BigDecimal(theirs)) => ours.parse::<BigDecimal>().as_ref() == Ok(theirs),
        (_, &Theirs::Date(count)) => counts(count.into(), 86_400_000_000_000, day),
        (_, &Theirs::TimeMillis(count)) => counts(count.into(), 1_000_000, time),
        (_, &Theirs::TimeMicros(count)) => counts(count, 1_000, time),
        (_, &(Theirs::TimestampMillis(count) | Theirs::LocalTimestampMillis(count))) => counts(count, 1_000_000, local),
        (_, &(Theirs::TimestampMicros(count) | Theirs::LocalTimestampMicros(count))) => counts(count, 1_000, local),
        (_, &(Theirs::TimestampNanos(count) | Theirs::LocalTimestampNanos(count))) => counts(count, 1, local),
        (Value::Map(_), Theirs::Duration(theirs)) => {
            let parts = [
                ("months", u32::from(theirs.months())),
                ("days", theirs.days().into()),
                ("milliseconds", theirs.millis().into()),
            ];
            agree(ours, &Theirs::Record(parts.map(|(name, part)| (name.into(), Theirs::Long(part.into()))).into()))
        }
        (Value::List(ours), Theirs::Array(theirs)) => {
            ours.items.len() == theirs.len() && ours.items.iter().zip(theirs).all(|(&ours, theirs)| agree(ours, theirs))
        }
        (Value::Map(ours), Theirs::Map(theirs)) => {
            ours.entries().len() == theirs.len()
                && theirs.iter().all(|(key, theirs)| ours.field(key).is_some_and(|ours| agree(ours, theirs)))
        }
        (Value::Map(ours), Theirs::Record(theirs)) => {
            ours.entries().len() == theirs.len()
                && ours
                    .entries()
                    .iter()
                    .zip(theirs)
                    .all(|(ours, (name, theirs))| ours.is_named(name) && agree(ours.value, theirs))
        }
        _ => false,
    }
}

#[test]
fn random_datums_decode_and_encode_as_the_library_does() {
    for seed in 0..600 {
        let (mut rng, arena) = (Rng::with_seed(seed), Bump::new());
        let text = random::any_schema(&mut rng).to_string();
        let (ours, theirs, strict) = (schema(&text), their_schema(&text), parse_strictly(&text));
        let (decoder, datum) = (AvroDecoder::new(&ours, None).unwrap(), random::datum(&mut rng, &ours));
        let value = decoder.decode(&datum, &arena).unwrap();
        assert!(agree(value, &their_value(&theirs, &datum)), "seed {seed}");
        assert_eq!(encode(&ours, value).unwrap(), datum, "seed {seed}");

        let afresh = encode(&strict, value).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(agree(decoder.decode(&afresh, &arena).unwrap(), &their_value(&theirs, &afresh)), "seed {seed}");
        assert_eq!(numbers_by_value(decoder.decode(&afresh, &arena).unwrap()), numbers_by_value(value), "seed {seed}");
        let resolving = AvroDecoder::new(&ours, Some(&strict)).unwrap();
        assert_eq!(as_json(resolving.decode(&datum, &arena).unwrap()), as_json(value), "seed {seed}");
        for length in 0..datum.len().min(40) {
            assert!(decoder.decode(&datum[..length], &arena).is_err(), "seed {seed}");
        }
    }
}

fn parse_strictly(text: &str) -> Arc<AvroSchema> {
    Arc::new(AvroSchema::parse_strictly(text, &[]).unwrap())
}

/// A value's text, the same whichever numeric branch of a union each number took.
fn numbers_by_value(value: Value<'_>) -> String {
    match value {
        Value::List(list) => format!("{:?}", Vec::from_iter(list.items.iter().map(|&item| numbers_by_value(item)))),
        Value::Map(map) => {
            map.entries().iter().map(|entry| format!("({:?}{})", entry.key, numbers_by_value(entry.value))).collect()
        }
        Value::Int(_) | Value::Double(_) | Value::Decimal(_) => match as_json(value) {
            Ok(digits) => digits.parse::<BigDecimal>().unwrap().normalized().to_string(),
            Err(_) => format!("{value:?}"),
        },
        _ => as_json(value).unwrap(),
    }
}

#[test]
fn random_datums_come_back_from_json() {
    let mut compared = 0;
    for seed in 0..600 {
        let (mut rng, arena) = (Rng::with_seed(seed), Bump::new());
        let of = schema(&random::any_schema(&mut rng).to_string());
        let (decoder, datum) = (AvroDecoder::new(&of, None).unwrap(), random::datum(&mut rng, &of));
        let value = decoder.decode(&datum, &arena).unwrap();
        let Ok(text) = as_json(value) else { continue };
        let back = encode(&of, json::decode(text.as_bytes(), &arena).unwrap())
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(numbers_by_value(decoder.decode(&back, &arena).unwrap()), numbers_by_value(value), "seed {seed}");
        compared += 1;
    }
    assert!(compared > 500);
}

#[test]
fn random_pairs_resolve_as_in_the_library() {
    let mut compared = 0;
    for seed in 0..600 {
        let (mut rng, arena) = (Rng::with_seed(seed), Bump::new());
        let written = random::plain_schema(&mut rng);
        let (writer, reader) = (written.to_string(), random::evolved(&mut rng, &written).to_string());
        let decoder = AvroDecoder::new(&schema(&writer), Some(&schema(&reader))).unwrap();
        let datum = random::datum(&mut rng, &schema(&writer));
        let theirs = their_value(&their_schema(&writer), &datum).resolve(&their_schema(&reader)).unwrap();
        match decoder.decode(&datum, &arena) {
            Ok(ours) => assert!(agree(ours, &theirs), "seed {seed}"),
            // The library rounds here.
            Err(error) if error.to_string().contains("cannot hold it exactly") => continue,
            Err(error) => panic!("seed {seed}: {error}"),
        }
        compared += 1;
    }
    assert!(compared > 500);
}
