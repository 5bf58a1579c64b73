//! A payload under a schema: Avro, Protobuf or JSON Schema. The first byte chooses the schema. Past the last of them,
//! an Avro schema comes first, up to a zero byte. A payload that is JSON is also a value to encode.

use std::sync::LazyLock;

use bumpalo::Bump;

use super::values::{as_json, assert_survives_storing, rebuilt};
use super::{Target, halves};
use crate::base::value::Value;
use crate::format::schema::{SchemaReference, UnknownFields};
use crate::format::{Parsed, Resolution, SchemaKind, json};

pub const TARGET: Target = Target { name: "avro", seeds, check, rounds: 300 };

const ORDER: &str = include_str!("../../../examples/order.avsc");
const EVERY_TYPE: &str = include_str!("seeds/every-type.avsc");
const AN_ORDER: &str = r#"{"orderId":"o","status":"PAID","customer":{"id":7,"country":"DE"},"items":[{"sku":"a","qty":2,"priceCents":3}]}"#;
const OF_EVERY_TYPE: &str = include_str!("seeds/every-type.json");

/// A writer's schema, a reader's if it differs, and a value.
const SAMPLES: [(SchemaKind, &str, Option<&str>, &str); 6] = [
    (SchemaKind::Avro, ORDER, None, AN_ORDER),
    (SchemaKind::Avro, ORDER, Some(include_str!("seeds/later-order.avsc")), AN_ORDER),
    (SchemaKind::Avro, EVERY_TYPE, None, OF_EVERY_TYPE),
    (SchemaKind::Avro, r#"{"type":"array","items":{"type":"array","items":"null"}}"#, None, "[[null],[]]"),
    (SchemaKind::Protobuf, include_str!("seeds/every-type.proto"), None, include_str!("seeds/every-type.proto.json")),
    (
        SchemaKind::JsonSchema,
        include_str!("../../../tests/interop/schemas/shipment.schema.json"),
        None,
        r#"{"price_cents":1,"state":"SENT","destination":{"city":"Oslo"},"stops":[1.5]}"#,
    ),
];

struct Pair {
    writer: Parsed,
    reader: Option<Parsed>,
    resolution: Resolution,
    /// For what the reader's schema has written.
    own: Resolution,
    indexes: Vec<i32>,
}

static PAIRS: LazyLock<[Pair; SAMPLES.len()]> =
    LazyLock::new(|| SAMPLES.map(|(kind, writer, reader, _)| Pair::new(kind, writer, reader).expect(writer)));

impl Pair {
    fn new(kind: SchemaKind, writer: &str, reader: Option<&str>) -> Option<Pair> {
        let postal = include_str!("../../../tests/interop/schemas/postal.schema.json");
        let references = (kind == SchemaKind::JsonSchema)
            .then(|| SchemaReference { name: "postal.schema.json".to_owned(), text: postal.to_owned() });
        let parse = |text| Parsed::registered(kind, text, references.as_slice());
        let (writer, reader) = (parse(writer).ok()?, reader.map(parse).transpose().ok()?);
        let (resolution, own) =
            (writer.resolve(reader.as_ref()).ok()?, reader.as_ref().unwrap_or(&writer).resolve(None));
        Some(Pair { indexes: writer.indexes_of(None).unwrap(), writer, reader, resolution, own: own.ok()? })
    }

    /// Whatever is written must decode.
    fn encode(&self, value: Value<'_>) -> Option<Vec<u8>> {
        let (schema, mut out) = (self.reader.as_ref().unwrap_or(&self.writer), Vec::new());
        schema.encode(&self.indexes, value, UnknownFields::Drop.into(), &mut out).ok()?;
        schema.decode(&self.own, None, &self.indexes, &out, &Bump::new()).unwrap();
        Some(out)
    }

    fn check(&self, payload: &[u8]) -> bool {
        let arena = Bump::new();
        let is_encoded = json::decode(payload, &arena).is_ok_and(|value| self.encode(value).is_some());
        let Ok((value, _)) = self.writer.decode(&self.resolution, None, &self.indexes, payload, &arena) else {
            return is_encoded;
        };
        // A few bytes can stand for a million elements, which would leave no time for other inputs.
        if arena.allocated_bytes() < 1 << 18 {
            self.encode(value).expect("what was decoded can be encoded");
            self.encode(rebuilt(value, &arena));
            as_json(value);
            assert_survives_storing(value);
        }
        true
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (at, (kind, writer, reader, text)) in SAMPLES.into_iter().enumerate() {
        let (pair, mut datum, arena) = (&PAIRS[at], Vec::new(), Bump::new());
        let value = json::decode(text.as_bytes(), &arena).unwrap();
        pair.writer.encode(&pair.indexes, value, UnknownFields::Error.into(), &mut datum).expect(text);
        seeds.extend([&datum, text.as_bytes()].map(|payload| [&[at as u8], payload].concat()));
        if kind == SchemaKind::Avro && reader.is_none() {
            seeds.push([&[SAMPLES.len() as u8], writer.as_bytes(), &[0], &datum].concat());
        }
    }
    seeds
}

fn check(input: &[u8]) -> bool {
    let Some((&choice, rest)) = input.split_first() else { return false };
    if let Some(pair) = PAIRS.get(usize::from(choice) % (SAMPLES.len() + 1)) {
        return pair.check(rest);
    }
    let (schema, payload) = halves(rest, 0);
    let pair = str::from_utf8(schema).ok().and_then(|schema| Pair::new(SchemaKind::Avro, schema, None));
    pair.is_some_and(|pair| {
        pair.writer.shape(None);
        pair.check(payload.unwrap_or_default())
    })
}
