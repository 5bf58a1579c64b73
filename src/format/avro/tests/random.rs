//! Seeded schemas, later versions of them, and datums.

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::format::avro::schema::{AvroKind, AvroSchema, TypeId};
use crate::format::avro::wire::{self, Size};

pub struct Schemas<'r> {
    rng: &'r mut Rng,
    names: usize,
    /// Records that may be named again, from a place where a datum can end the recursion.
    records: Vec<String>,
    /// Leaves out what `apache-avro` resolves wrongly: logical types, and unions of more than null and one other.
    plain: bool,
}

pub fn any_schema(rng: &mut Rng) -> Json {
    Schemas { rng, names: 0, records: Vec::new(), plain: false }.record(3)
}

pub fn plain_schema(rng: &mut Rng) -> Json {
    Schemas { rng, names: 0, records: Vec::new(), plain: true }.record(3)
}

impl Schemas<'_> {
    fn name(&mut self) -> String {
        self.names += 1;
        format!("n{}.T{}", self.rng.u8(..2), self.names)
    }

    fn record(&mut self, depth: usize) -> Json {
        let name = self.name();
        self.records.push(name.clone());
        let fields: Json =
            (0..self.rng.usize(1..6)).map(|at| json!({"name": format!("f{at}"), "type": self.any(depth)})).collect();
        json!({"type": "record", "name": name, "fields": fields})
    }

    fn any(&mut self, depth: usize) -> Json {
        match self.rng.u8(..10) {
            0 if !self.plain => json!(["null", self.records[self.rng.usize(..self.records.len())]]),
            1 | 2 => {
                let mut branches = vec![json!("null")];
                for _ in 0..if self.plain { 1 } else { 4 } {
                    let (records, branch) = (self.records.len(), self.branch(depth));
                    let label = |of: &Json| of.get("name").or(of.get("type")).unwrap_or(of).clone();
                    if branches.iter().all(|other| label(other) != label(&branch)) {
                        branches.push(branch);
                    } else {
                        self.records.truncate(records);
                    }
                }
                // The others keep their order, since one may name a type that an earlier one defines.
                let before_null = self.rng.usize(1..=branches.len());
                branches[..before_null].rotate_left(1);
                branches.into()
            }
            _ => self.branch(depth),
        }
    }

    fn branch(&mut self, depth: usize) -> Json {
        match self.rng.u8(..12) {
            0 | 1 if depth > 0 => self.record(depth - 1),
            2 if depth > 0 => json!({"type": "array", "items": self.any(depth - 1)}),
            3 if depth > 0 => json!({"type": "map", "values": self.any(depth - 1)}),
            4 => json!({"type": "enum", "name": self.name(), "symbols": ["A", "B", "C"]}),
            5 => json!({"type": "fixed", "name": self.name(), "size": self.rng.u8(1..5)}),
            6..9 if !self.plain => self.logical(),
            _ => json!(self.rng.choice(["null", "boolean", "int", "long", "float", "double", "bytes", "string"])),
        }
    }

    fn logical(&mut self) -> Json {
        let (unit, scale) = (self.rng.choice(["millis", "micros", "nanos"]).unwrap(), self.rng.u8(..30));
        match self.rng.u8(..10) {
            0 => json!({"type": "int", "logicalType": "date"}),
            1 => json!({"type": "int", "logicalType": "time-millis"}),
            2 => json!({"type": "long", "logicalType": "time-micros"}),
            3 => json!({"type": "long", "logicalType": format!("timestamp-{unit}")}),
            4 => json!({"type": "long", "logicalType": format!("local-timestamp-{unit}")}),
            5 => json!({"type": "bytes", "logicalType": "decimal", "precision": 60, "scale": scale}),
            6 => json!({"type": "bytes", "logicalType": "big-decimal"}),
            7 => {
                json!({"type": "fixed", "name": self.name(), "size": 20, "logicalType": "decimal", "precision": 47, "scale": scale})
            }
            8 => json!({"type": "fixed", "name": self.name(), "size": 16, "logicalType": "uuid"}),
            _ => json!({"type": "fixed", "name": self.name(), "size": 12, "logicalType": "duration"}),
        }
    }
}

/// A schema that can read what this plain one wrote.
pub fn evolved(rng: &mut Rng, schema: &Json) -> Json {
    let mut next = schema.clone();
    match (schema, schema["type"].as_str()) {
        (Json::String(name), _) if rng.bool() => match name.as_str() {
            "int" => next = json!(rng.choice(["long", "float", "double"])),
            "long" | "float" => next = json!("double"),
            "string" => next = json!("bytes"),
            _ => {}
        },
        (Json::Array(branches), _) => next = branches.iter().rev().map(|branch| evolved(rng, branch)).collect(),
        (_, Some("array")) => next["items"] = evolved(rng, &schema["items"]),
        (_, Some("map")) => next["values"] = evolved(rng, &schema["values"]),
        (_, Some("enum")) => (next["symbols"], next["default"]) = (json!(["C", "Z", "A"]), json!("Z")),
        (_, Some("record")) => {
            let fields = next["fields"].as_array_mut().unwrap();
            fields.retain(|_| rng.u8(..5) > 0);
            for field in fields.iter_mut() {
                let of = evolved(rng, &field["type"]);
                field["type"] = if of.is_array() || of == "null" || rng.bool() { of } else { json!(["null", of]) };
            }
            fields.push(json!({"name": "added", "type": {"type": "array", "items": "long"}, "default": [rng.i64(..)]}));
            rng.shuffle(fields);
        }
        _ => {}
    }
    next
}

pub fn datum(rng: &mut Rng, schema: &AvroSchema) -> Vec<u8> {
    let mut out = Vec::new();
    write(rng, schema, schema.root, 0, &mut out);
    out
}

fn write(rng: &mut Rng, schema: &AvroSchema, id: TypeId, depth: usize, out: &mut Vec<u8>) {
    let bytes = |rng: &mut Rng, count| (0..count).map(|_| rng.u8(..)).collect::<Vec<_>>();
    let winding_up = depth > 6;
    match schema.kind(id) {
        AvroKind::Null => {}
        AvroKind::Boolean => out.push(rng.u8(..2)),
        AvroKind::Int => wire::put_long(out, (rng.i32(..) >> rng.u8(..32)).into()),
        AvroKind::Temporal(of) if of.is_int() => wire::put_long(out, (rng.i32(..) >> rng.u8(..32)).into()),
        AvroKind::Long | AvroKind::Temporal(_) => wire::put_long(out, rng.i64(..) >> rng.u8(..64)),
        AvroKind::Float => out.extend(bytes(rng, 4)),
        AvroKind::Double => out.extend(bytes(rng, 8)),
        AvroKind::String => {
            let text: String =
                (0..rng.u8(..6)).map(|_| if rng.bool() { rng.alphanumeric() } else { rng.char(..) }).collect();
            wire::put_bytes(out, text.as_bytes());
        }
        AvroKind::Decimal(size, places) => {
            let length = rng.usize(1..=(places.precision * 2 / 5).max(1));
            let unscaled = if places.precision < 3 { vec![rng.u8(..10)] } else { bytes(rng, length) };
            match size {
                Size::Prefixed => wire::put_count(out, length),
                Size::Fixed(size) => out.extend(vec![if unscaled[0] < 0x80 { 0 } else { 0xff }; size - length]),
            }
            out.extend(unscaled);
        }
        AvroKind::BigDecimal => wire::put_bytes(out, &[vec![6], bytes(rng, 3), vec![rng.u8(..40)]].concat()),
        AvroKind::Enum(of) => wire::put_count(out, rng.usize(..of.symbols.len())),
        kind @ (AvroKind::Array(inner) | AvroKind::Map(inner)) => {
            for block in 0..if winding_up { 0 } else { rng.u8(..3) } {
                let (count, mut items) = (rng.i64(1..3), Vec::new());
                for at in 0..count {
                    if matches!(kind, AvroKind::Map(_)) {
                        wire::put_bytes(&mut items, format!("k{block}{at}").as_bytes());
                    }
                    write(rng, schema, *inner, depth + 1, &mut items);
                }
                out.extend(if rng.bool() {
                    super::longs(&[count])
                } else {
                    super::longs(&[-count, items.len() as i64])
                });
                out.extend(items);
            }
            out.push(0);
        }
        AvroKind::Record(record) => record.fields.iter().for_each(|field| write(rng, schema, field.of, depth + 1, out)),
        AvroKind::Union(union) => {
            let index = union.null.filter(|_| winding_up).unwrap_or_else(|| rng.usize(..union.branches.len()));
            wire::put_count(out, index);
            write(rng, schema, union.branches[index], depth, out);
        }
        kind @ (AvroKind::Bytes(_) | AvroKind::Uuid | AvroKind::Duration) => {
            let size = kind.size().unwrap();
            let length = if let Size::Fixed(length) = size { length } else { rng.usize(..6) };
            wire::put_sized(out, size, &bytes(rng, length)).unwrap();
        }
    }
}
