use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;

use super::super::{compile, read_indexes, write_indexes};
use super::*;
use crate::base::value::shape::Shape;
use crate::format::schema::SchemaReference;

const MONEY: &str = "syntax = 'proto3'; package pay; message Money { int64 cents = 1; optional string unit = 2; }";
const ORDER: &str = "syntax = 'proto3'; package shop;
    import 'pay/money.proto'; import 'google/protobuf/timestamp.proto';
    message Order { pay.Money total = 1; google.protobuf.Timestamp paid_at = 2; map<string, int32> tags = 3;
      message Line {} }
    message Refund { message Line {} message Reason {} }";

fn reference(name: &str, text: &str) -> SchemaReference {
    SchemaReference { name: name.into(), text: text.into() }
}

fn money() -> [SchemaReference; 1] {
    [reference("pay/money.proto", MONEY)]
}

/// As Python registers it: under the writer's file name, and without JSON names.
fn as_descriptor(text: &str, references: &[SchemaReference]) -> String {
    let mut file = compile::compile(text, references).unwrap().file.file_descriptor_proto().clone();
    (file.name, file.source_code_info) = (Some("theirs.proto".into()), None);
    file.message_type.iter_mut().flat_map(|message| &mut message.field).for_each(|field| field.json_name = None);
    BASE64_STANDARD.encode(file.encode_to_vec())
}

#[test]
fn source_and_descriptors_are_the_same_schema() {
    fn shareable(_: &(impl Send + Sync + std::fmt::Debug)) {}
    let source = ProtobufSchema::parse(ORDER, &money()).unwrap();
    shareable(&source);
    let references = [
        reference("google/protobuf/timestamp.proto", "ignored"),
        reference("pay/money.proto", &as_descriptor(MONEY, &[])),
    ];
    for text in [as_descriptor(ORDER, &money()), format!("// A comment.\n{}", ORDER.replace(' ', "  "))] {
        assert!(ProtobufSchema::parse(&text, &references).unwrap().same_as(&source));
        assert_eq!(ProtobufSchema::imports(&text).unwrap(), ["pay/money.proto"]);
    }
    for text in [PROTO2, PROTO3] {
        assert!(parse(&as_descriptor(text, &[])).same_as(&parse(text)));
    }
    for (old, new) in [("int64", "sint64"), ("= 1", "= 9"), ("optional", ""), ("cents", "units")] {
        let changed = [reference("pay/money.proto", &MONEY.replace(old, new))];
        assert!(!ProtobufSchema::parse(ORDER, &changed).unwrap().same_as(&source), "{old}");
    }
}

#[test]
fn a_map_may_be_spelt_as_its_entry_type() {
    let spelt = message(
        "repeated TagsEntry tags = 1;
        message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; } message Inner {}",
    );
    assert!(spelt.same_as(&message("map<string, int32> tags = 1; message Inner {}")));
    assert_eq!(spelt.message_named(Some("Inner")).unwrap(), [0, 1]);
}

#[test]
fn schema_errors_give_their_place() {
    let error = |text: &str, references: &[SchemaReference]| ProtobufSchema::parse(text, references).unwrap_err().0;
    assert!(error("syntax = 'proto3';\nmessage M { int32 a = ; }", &[]).starts_with("line 2, column 23: expected"));
    assert_eq!(error("syntax = 'proto3';\nmessage M { N a = 1; }", &[]), "line 2, column 13: name 'N' is not defined");
    assert_eq!(error(ORDER, &[]), "line 2, column 5: import 'pay/money.proto' not found");
    assert!(error(ORDER, &[reference("pay/money.proto", "\n?")]).starts_with("pay/money.proto: line 2, column 1: "));
    assert_eq!(error("////", &[]), "it is neither .proto source nor a descriptor in base64");
    let editions = BASE64_STANDARD.encode(delimited(12, b"editions"));
    assert_eq!(error(&editions, &[]), "only proto2 and proto3 are supported, and no editions");
    assert_eq!(error("// A comment.\nedition = '2023'; message M {}", &[]), error(&editions, &[]));
}

#[test]
fn a_damaged_descriptor_is_refused_or_usable() {
    let seeds = std::env::var("ONCEFLOW_FUZZ_SEEDS").map_or(3_000, |seeds| seeds.parse().unwrap()) / 10;
    let order = "syntax = 'proto3'; enum E { A = 0; }
        message M { map<string, E> m = 1; oneof o { M a = 2; E b = 3; } optional bool c = 4; }";
    let sound = [order, PROTO2].map(|text| BASE64_STANDARD.decode(as_descriptor(text, &[])).unwrap());
    let mut refused = 0;
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = random.choice(&sound).unwrap().clone();
        let at = random.usize(..bytes.len());
        bytes[at] ^= 1 << random.u8(..7);
        match ProtobufSchema::parse(&BASE64_STANDARD.encode(bytes), &[]) {
            Ok(schema) if to_json(&schema, &[]).is_ok() => assert!(from_json(&schema, "{}").is_ok(), "seed {seed}"),
            _ => refused += 1,
        }
    }
    assert!(refused > 0);
}

#[test]
fn messages_are_found_by_name_and_by_indexes() {
    let schema = ProtobufSchema::parse(ORDER, &money()).unwrap();
    let named = |name| schema.message_named(name).map_err(|error| error.0);
    assert_eq!(named(None).unwrap(), [0]);
    assert_eq!(named(Some("shop.Refund")).unwrap(), [1]);
    assert_eq!(named(Some("Reason")).unwrap(), [1, 1]);
    assert_eq!(named(Some("Order.Line")).unwrap(), [0, 0]);
    assert!(named(Some("Line")).unwrap_err().ends_with("choose from shop.Order.Line, shop.Refund.Line"));
    assert!(named(Some("Money")).unwrap_err().contains("it has shop.Order, shop.Order.Line, shop.Refund"));
    assert_eq!(schema.message_name(&[1, 1]), Some("shop.Refund.Reason"));
    for indexes in [&[][..], &[2], &[-1], &[0, 0, 0]] {
        assert_eq!(schema.message_name(indexes), None);
        assert!(schema.decode(indexes, &[], false, &Bump::new()).is_err());
    }
    let descriptor = ProtobufSchema::parse(&as_descriptor(ORDER, &money()), &money()).unwrap();
    assert_eq!(descriptor.message_named(Some("Order.Line")).unwrap(), [0, 1]);
}

#[test]
fn indexes_are_zigzag_lists() {
    for (indexes, bytes) in [(&[0][..], &[0][..]), (&[1], &[2, 2]), (&[0, 64], &[4, 0, 0x80, 1])] {
        let mut out = Vec::new();
        write_indexes(indexes, &mut out);
        assert_eq!(out, bytes);
        out.push(9);
        assert_eq!(read_indexes(&out).unwrap(), (indexes.to_vec(), &[9][..]));
    }
    for bytes in [&[][..], &[1], &[2], &[2, 1], &[0xfe, 0xff, 0xff, 0xff, 7], &[0xff; 11]] {
        assert!(read_indexes(bytes).is_err(), "{bytes:?}");
    }
}

#[test]
fn shapes_stop_at_recursion_and_share_their_parts() {
    let field = |shape: &Shape, name: &str| match shape {
        Shape::Record(fields) if !fields.open => fields.known.iter().find(|field| field.name == name).unwrap().clone(),
        other => panic!("{other:?}"),
    };
    let all = parse(PROTO3).shape(&[0]);
    assert!(matches!(field(&all, "next").shape, Shape::Unknown));
    assert!(matches!(field(&all, "at").shape, Shape::Scalar));
    assert!(matches!(field(&all, "by_name").shape, Shape::Map(line) if !field(&line, "qty").required));
    assert!(matches!(field(&all, "lines").shape, Shape::List(_)));
    assert!(field(&parse(PROTO2).shape(&[0]), "id").required);

    let doubling: String = (0..300).map(|at| format!("message M{at} {{ M{0} a = 1; M{0} b = 2; }}", at + 1)).collect();
    let shape = parse(&format!("syntax = 'proto3'; {doubling} message M300 {{}}")).shape(&[0]);
    assert!(matches!(field(&shape, "b").shape, Shape::Record(_)));
}
