//! Random and mutated messages, against `prost-reflect`'s dynamic ones.

use fastrand::Rng;
use prost::Message;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, ReflectMessage, Value as Dynamic};

use super::super::{compile, read_indexes};
use super::*;

fn subjects() -> [(ProtobufSchema, MessageDescriptor); 2] {
    [PROTO3, PROTO2].map(|text| (parse(text), compile::compile(text, &[]).unwrap().messages.remove(0).1))
}

fn random_message(descriptor: &MessageDescriptor, random: &mut Rng, depth: usize) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields() {
        // JSON cannot show a `Value` with no kind.
        let needed = field.is_required() || field.name() == "null_value";
        if !needed && (depth > 4 || random.u8(..3) > 0) {
            continue;
        }
        let (kind, count) = (field.kind(), random.usize(..4));
        let mut one = |kind: &Kind| random_value(kind, random, depth + 1);
        let value = match kind.as_message().filter(|_| field.is_map()) {
            Some(entry) => {
                let (key, value) = (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
                // One entry, since the oracle writes several in an order that no seed decides.
                Dynamic::Map([(one(&key).into_map_key().unwrap(), one(&value))].into())
            }
            None if field.is_list() => Dynamic::List((0..count).map(|_| one(&kind)).collect()),
            None if field.name() == "null_value" => Dynamic::EnumNumber(0),
            None => one(&kind),
        };
        message.set_field(&field, value);
    }
    message
}

fn random_value(kind: &Kind, random: &mut Rng, depth: usize) -> Dynamic {
    let number = random.i64(..) >> random.u32(..64);
    match kind {
        Kind::Double => Dynamic::F64(Some(f64::from_bits(random.u64(..))).filter(|n| n.is_finite()).unwrap_or(0.0)),
        Kind::Float => Dynamic::F32(Some(f32::from_bits(random.u32(..))).filter(|n| n.is_finite()).unwrap_or(0.0)),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Dynamic::I32(number as i32),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Dynamic::I64(number),
        Kind::Uint32 | Kind::Fixed32 => Dynamic::U32(number as u32),
        Kind::Uint64 | Kind::Fixed64 => Dynamic::U64(number as u64),
        Kind::Bool => Dynamic::Bool(random.bool()),
        Kind::String => Dynamic::String((0..random.usize(..5)).map(|_| random.char(..)).collect()),
        Kind::Bytes => Dynamic::Bytes((0..random.usize(..200)).map(|_| random.u8(..2)).collect()),
        Kind::Enum(_) => Dynamic::EnumNumber(random.i32(-2..3)),
        Kind::Message(descriptor) => Dynamic::Message(random_message(descriptor, random, depth)),
    }
}

/// Whether our value shows what the oracle holds, apart from well-known types.
fn agrees(ours: Value<'_>, theirs: &Dynamic, kind: &Kind) -> bool {
    match (ours, theirs) {
        (_, Dynamic::Message(message)) if message.descriptor().package_name() == "google.protobuf" => true,
        (Value::Map(map), Dynamic::Message(message)) => message.descriptor().fields().all(|field| {
            let shows = message.has_field(&field) || !field.supports_presence();
            let ours = map.field(field.name());
            ours.map_or(!shows, |ours| shows && agrees(ours, &message.get_field(&field), &field.kind()))
        }),
        (Value::Map(map), Dynamic::Map(theirs)) => {
            let value_kind = kind.as_message().unwrap().map_entry_value_field().kind();
            let has = |(key, value): (&prost_reflect::MapKey, _)| {
                let is_it =
                    |e: &Entry<'_>| agrees(e.key, &key.clone().into(), kind) && agrees(e.value, value, &value_kind);
                map.entries().iter().any(is_it)
            };
            map.entries().len() == theirs.len() && theirs.iter().all(has)
        }
        (Value::List(list), Dynamic::List(theirs)) => {
            list.items.len() == theirs.len() && list.items.iter().zip(theirs).all(|(&a, b)| agrees(a, b, kind))
        }
        (Value::Int(a), Dynamic::I32(b) | Dynamic::EnumNumber(b)) => a == i64::from(*b),
        (Value::Int(a), Dynamic::U32(b)) => a == i64::from(*b),
        (Value::Int(a), Dynamic::I64(b)) => a == *b,
        (Value::Int(a), Dynamic::U64(b)) => u64::try_from(a) == Ok(*b),
        (Value::UInt(a), Dynamic::U64(b)) => a == *b,
        (Value::Double(a), Dynamic::F64(b)) => a.to_bits() == b.to_bits(),
        (Value::Double(a), Dynamic::F32(b)) => a.to_string().parse::<f32>().unwrap().to_string() == b.to_string(),
        (Value::Bool(a), Dynamic::Bool(b)) => a == *b,
        (Value::String(a), Dynamic::String(b)) => a == b,
        (Value::String(a), Dynamic::EnumNumber(b)) => kind.as_enum().unwrap().get_value(*b).unwrap().name() == a,
        (Value::Bytes(a), Dynamic::Bytes(b)) => a == b,
        _ => false,
    }
}

fn shows_the_same(value: Value<'_>, message: DynamicMessage) -> bool {
    agrees(value, &Dynamic::Message(message), &Kind::Bool)
}

#[test]
fn random_messages_survive_edits_and_a_trip_through_json() {
    for (schema, descriptor) in subjects() {
        for seed in 0..500 {
            let payload = random_message(&descriptor, &mut Rng::with_seed(seed), 0).encode_to_vec();
            let read = |bytes: &[u8]| DynamicMessage::decode(descriptor.clone(), bytes).unwrap();
            assert!(
                shows_the_same(schema.decode(&[0], &payload, false, &Bump::new()).unwrap(), read(&payload)),
                "seed {seed}"
            );
            let edited = rewrite(&schema, &payload, &schema, UnknownFields::Error).unwrap();
            assert_eq!(read(&edited).encode_to_vec(), payload, "seed {seed}");
            assert_eq!(from_json(&schema, &to_json(&schema, &payload).unwrap()), Ok(edited), "seed {seed}");
        }
    }
}

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    bytes.push(random.u8(..));
    let (at, last) = (random.usize(..bytes.len()), bytes.len() - 1);
    match random.u8(..6) {
        0 => return bytes.truncate(at),
        1 => bytes[at] ^= 1 << random.u8(..8),
        2 => bytes.swap(at, last),
        3 => bytes.insert(at, random.choice([0, 0x7f, 0x80, 0xff]).unwrap()),
        4 => _ = bytes.splice(..0, bytes[..last].to_vec()),
        _ => _ = bytes.splice(at..at, bytes[at..random.usize(at..=last)].to_vec()),
    }
    bytes.pop();
}

#[test]
fn mutated_payloads_are_refused_or_read_as_the_oracle_reads_them() {
    let seeds = std::env::var("ONCEFLOW_FUZZ_SEEDS").map_or(3_000, |seeds| seeds.parse().unwrap());
    let (subjects, mut accepted) = (subjects(), 0);
    for seed in 0..seeds {
        let (mut random, arena) = (Rng::with_seed(seed), Bump::new());
        let (schema, descriptor) = &subjects[usize::from(seed % 4 == 0)];
        let mut payload = random_message(descriptor, &mut random, 1).encode_to_vec();
        (0..random.usize(1..4)).for_each(|_| mutate(&mut payload, &mut random));
        assert!(read_indexes(&payload).ok().is_none_or(|(_, rest)| rest.len() < payload.len()), "seed {seed}");
        let Ok(value) = schema.decode(&[0], &payload, false, &arena) else { continue };
        accepted += 1;
        let read = |bytes: &[u8]| DynamicMessage::decode(descriptor.clone(), bytes);
        // The oracle decodes extensions, and may refuse one that we keep as bytes.
        let Ok(theirs) = read(&payload) else {
            assert!(descriptor.extensions().len() > 0, "seed {seed}");
            continue;
        };
        assert!(shows_the_same(value, theirs), "seed {seed}");
        let edited = encode(schema, touched(value, &arena), UnknownFields::Error);
        let edited = edited.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(shows_the_same(value, read(&edited).unwrap()), "seed {seed}");
        assert_eq!(to_json(schema, &edited), to_json(schema, &payload), "seed {seed}");
        assert_eq!(rewrite(schema, &edited, schema, UnknownFields::Error), Ok(edited), "seed {seed}");
    }
    assert!(accepted > seeds / 20);
}
