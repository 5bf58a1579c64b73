mod bad_input;
mod oracle;
mod schemas;
mod values;

use bumpalo::Bump;

use super::ProtobufSchema;
use crate::base::value::{Entry, Map, Value};
use crate::format::json;
use crate::format::schema::UnknownFields;

const PROTO3: &str = r#"
syntax = "proto3";
package shop;
import "google/protobuf/any.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/empty.proto";
import "google/protobuf/field_mask.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message All {
  double a_double = 1; float a_float = 2; int32 i32 = 3; int64 i64 = 4; uint32 u32 = 5; uint64 u64 = 6;
  sint32 s32 = 7; sint64 s64 = 8; fixed32 f32 = 9; fixed64 f64 = 10; sfixed32 sf32 = 11; sfixed64 sf64 = 12;
  bool flag = 13; string text = 14; bytes blob = 15; Status status = 16; optional int32 maybe = 17;
  oneof method { string card = 18; Line voucher = 19; int32 points = 20; }
  All next = 21; repeated Line lines = 22; repeated sint64 packed = 23; repeated float loose = 24 [packed = false];
  repeated Status history = 25; map<string, Line> by_name = 26; map<int64, string> by_id = 27;
  map<bool, Status> by_flag = 28;
  google.protobuf.Timestamp at = 29; google.protobuf.Duration took = 30; google.protobuf.Int64Value count = 31;
  google.protobuf.Struct extra = 32; google.protobuf.Value anything = 33; google.protobuf.Any detail = 34;
  google.protobuf.FieldMask mask = 35; google.protobuf.Empty nothing = 36;
}
message Line { string sku = 1; int32 qty = 2; }
enum Status { NEW = 0; PAID = 1; VOID = -1; }
"#;

const PROTO2: &str = r#"
syntax = "proto2";
message Old {
  required int32 id = 1; optional string note = 2 [default = "none"]; repeated int32 sizes = 3;
  repeated group Part = 4 { optional int32 size = 1; optional Old whole = 2; }
  optional group Head = 5 { required bool on = 1; }
  extensions 100 to 200;
}
extend Old { optional int32 bonus = 100; }
"#;

fn parse(text: &str) -> ProtobufSchema {
    ProtobufSchema::parse(text, &[]).unwrap()
}

/// A schema whose first message is `M`, with these fields.
fn message(fields: &str) -> ProtobufSchema {
    let (imports, _) = PROTO3.split_once("message All").unwrap();
    parse(&format!("{imports} message M {{ {fields} }}"))
}

fn encode(schema: &ProtobufSchema, value: Value<'_>, unknown: UnknownFields) -> Result<Vec<u8>, String> {
    let mut out = vec![0xff];
    schema.encode(&[0], value, unknown.into(), &mut out).map_err(|error| error.to_string())?;
    Ok(out.split_off(1))
}

fn from_json(schema: &ProtobufSchema, text: &str) -> Result<Vec<u8>, String> {
    encode(schema, json::decode(text.as_bytes(), &Bump::new()).unwrap(), UnknownFields::Error)
}

fn to_json(schema: &ProtobufSchema, payload: &[u8]) -> Result<String, String> {
    let (arena, mut out) = (Bump::new(), Vec::new());
    let written = schema.decode(&[0], payload, false, &arena).and_then(|value| json::encode(value, &mut out));
    written.map(|()| String::from_utf8(out).unwrap()).map_err(|error| error.to_string())
}

/// As after an edit at every depth, so that the encoder copies nothing but unknown fields.
fn touched<'a>(value: Value<'a>, arena: &'a Bump) -> Value<'a> {
    match value {
        Value::List(list) => {
            Value::list(arena, arena.alloc_slice_fill_iter(list.items.iter().map(|&item| touched(item, arena))))
        }
        Value::Map(map) => {
            let entries = map.entries().iter().map(|entry| Entry::new(entry.key, touched(entry.value, arena)));
            Value::Map(arena.alloc(Map::new(arena, arena.alloc_slice_fill_iter(entries), map.origin.edited())))
        }
        _ => value,
    }
}

fn rewrite(
    from: &ProtobufSchema,
    payload: &[u8],
    to: &ProtobufSchema,
    unknown: UnknownFields,
) -> Result<Vec<u8>, String> {
    let arena = Bump::new();
    encode(to, touched(from.decode(&[0], payload, false, &arena).map_err(|error| error.to_string())?, &arena), unknown)
}

fn delimited(number: u8, contents: &[u8]) -> Vec<u8> {
    let mut out = vec![number << 3 | 2];
    super::wire::put_varint(contents.len() as u64, &mut out);
    [&out, contents].concat()
}
