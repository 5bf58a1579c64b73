use super::super::number;
use super::*;
use crate::base::value::Timestamp;
use crate::format::float;

/// One field of this type, from JSON and back.
fn through(kind: &str, text: &str) -> Result<String, String> {
    let schema = message(&format!("{kind} v = 1; enum E {{ A = 0; B = 1; }}"));
    let shown = to_json(&schema, &from_json(&schema, &format!(r#"{{"v":{text}}}"#))?)?;
    Ok(shown.trim_start_matches('{').trim_start_matches("\"v\":").strip_suffix('}').unwrap().to_owned())
}

#[test]
fn values_are_converted_without_loss() {
    for (kind, text, expected) in [
        ("int64", "9007199254740993", "9007199254740993"),
        ("int64", r#""-9223372036854775808""#, "-9223372036854775808"),
        ("uint64", "1.8446744073709551615e19", "18446744073709551615"),
        ("sint32", "-7.00", "-7"),
        ("double", "4.50", "4.5"),
        ("double", "-0.0", "-0.0"),
        ("double", "0.30000000000000004000", "0.30000000000000004"),
        ("float", "19.99", "19.99"),
        ("float", "0.10000000149011612", "0.1"),
        ("string", "4.50", r#""4.50""#),
        ("bytes", r#""-_8""#, r#""+/8=""#),
        ("E", "1", r#""B""#),
        ("E", "-9", "-9"),
        ("int32", "null", "0"),
        ("optional int32", "0", "0"),
        ("optional int32", "null", ""),
        ("map<uint64, bool>", r#"{"9":true,"1":false}"#, r#"{"9":true,"1":false}"#),
        ("google.protobuf.Timestamp", r#""1969-12-31T23:59:59.5+01:00""#, r#""1969-12-31T22:59:59.5Z""#),
        ("google.protobuf.Duration", r#""-0.000000001s""#, r#""-0.000000001s""#),
        ("google.protobuf.Duration", r#""315576000000s""#, r#"{"seconds":315576000000,"nanos":0}"#),
        ("google.protobuf.BoolValue", "false", "false"),
        ("google.protobuf.BoolValue", "null", ""),
        ("google.protobuf.Value", "null", "null"),
        ("google.protobuf.Struct", r#"{"fields":[1.5,null,"",{},[]]}"#, r#"{"fields":[1.5,null,"",{},[]]}"#),
        ("google.protobuf.Any", r#"{"typeUrl":"t/M","value":"CAE="}"#, r#"{"type_url":"t/M","value":"CAE="}"#),
    ] {
        assert_eq!(through(kind, text).as_deref(), Ok(expected), "{text} as {kind}");
    }
}

#[test]
fn values_that_would_change_are_refused() {
    for (kind, text, expected) in [
        ("int32", "2147483648", "out of range"),
        ("uint64", "-1", "out of range"),
        ("int64", "1e999", "out of range"),
        ("int64", "1e-99999999999999999999", "out of range"),
        ("int64", "1.00000000000000000001", "not a whole number"),
        ("int64", r#""secret""#, "not a number"),
        ("double", "9007199254740993", "more digits than a double"),
        ("double", "0.10000000000000000001", "more digits than a double"),
        ("double", "1e-999", "more digits than a double"),
        ("double", "1e999", "out of range"),
        ("float", "16777217", "a float cannot hold it"),
        ("float", "1234567.89", "a float cannot hold it"),
        ("float", "1e39", "a float cannot hold it"),
        ("google.protobuf.Value", "9007199254740993", "more digits than a double"),
        ("bool", "1", "expected a bool, found int"),
        ("bytes", r#""secret!""#, "not base64"),
        ("E", r#""secret""#, "enum `shop.M.E` has no such value"),
        ("repeated int32", "[1,null]", "v[1]: expected an integer, found null_type"),
        ("map<string, int32>", r#"{"secret":true}"#, "v.*: expected an integer"),
        ("map<int32, int32>", r#"{"1":1,"01":2}"#, "two of its keys are the same"),
        ("google.protobuf.Timestamp", "1700000000", "expected a timestamp"),
        ("google.protobuf.Timestamp", r#""2016-12-31T23:59:60Z""#, "not an RFC 3339"),
        ("google.protobuf.Timestamp", r#""2016-12-31T23:59:59.0123456789Z""#, "not an RFC 3339"),
        ("google.protobuf.Duration", r#""0.0000000001s""#, "not a duration"),
    ] {
        let error = through(kind, text).unwrap_err();
        assert!(error.starts_with("field v") && error.contains(expected) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn floats_encode_back_to_the_same_bits() {
    let mut random = fastrand::Rng::with_seed(1);
    let awkward = [0x15ae_43fd, 0x7f80_0001, 0xffc0_1234, 0x8000_0000, 1, 0x7f7f_ffff, 0xff80_0000];
    for bits in awkward.into_iter().chain((0..50_000).map(|_| random.u32(..))) {
        let shown = Value::Double(float::widen(f32::from_bits(bits)));
        assert_eq!(number::float(shown).unwrap().to_bits(), bits);
    }
}

#[test]
fn the_encoder_takes_typed_values_and_optionals() {
    let schema = message("int64 cents = 1; string price = 2; google.protobuf.Timestamp at = 3; optional bytes b = 4;");
    let entries = [
        Entry::field("b", Value::Optional(Some(&Value::Bytes(b"hi")))),
        Entry::field("cents", Value::Decimal("450.00")),
        Entry::field("price", Value::Decimal("4.50")),
        Entry::field("at", Value::Timestamp(Timestamp::from_millis(1500).unwrap())),
        Entry::field("not_in_the_schema", Value::Optional(None)),
    ];
    let payload = encode(&schema, Value::map(&Bump::new(), &entries), UnknownFields::Error).unwrap();
    assert_eq!(
        to_json(&schema, &payload).unwrap(),
        r#"{"cents":450,"price":"4.50","at":"1970-01-01T00:00:01.5Z","b":"aGk="}"#
    );
}

#[test]
fn the_rules_between_fields_hold_both_ways() {
    let schema = message("oneof method { string card = 1; int32 points = 2; } int32 unit_price = 3;");
    let both = "field points: `card` is set too, and oneof `method` holds only one";
    assert_eq!(from_json(&schema, r#"{"points":0,"card":""}"#).unwrap_err(), both);
    assert_eq!(to_json(&schema, &[10, 0, 16, 0]).unwrap_err(), both);
    assert_eq!(from_json(&schema, r#"{"unitPrice":1,"points":0,"card":null}"#).unwrap(), [16, 0, 24, 1]);
    assert!(from_json(&schema, r#"{"unitPrice":1,"unit_price":2}"#).unwrap_err().contains("both of its names"));

    let old = parse(PROTO2);
    assert_eq!(from_json(&old, r#"{"id":1,"head":{}}"#).unwrap_err(), "field head.on: it is required but not set");
    assert_eq!(to_json(&old, &[]).unwrap_err(), "field id: it is required but not set");
    assert_eq!(to_json(&old, &[8, 0]).unwrap(), r#"{"id":0,"sizes":[],"part":[]}"#);
}

#[test]
fn lists_are_packed_as_the_schema_says() {
    for (syntax, option, expected) in [
        ("proto3", "", &[10, 2, 1, 2]),
        ("proto3", "[packed = false]", &[8, 1, 8, 2]),
        ("proto2", "", &[8, 1, 8, 2]),
        ("proto2", "[packed = true]", &[10, 2, 1, 2]),
    ] {
        let schema = parse(&format!("syntax = '{syntax}'; message M {{ repeated int32 v = 1 {option}; }}"));
        assert_eq!(from_json(&schema, r#"{"v":[1,2]}"#).unwrap(), expected, "{syntax} {option}");
    }
}

#[test]
fn a_field_that_the_schema_lacks_is_dropped_only_on_request() {
    let (schema, arena) = (message("M next = 1;"), Bump::new());
    let value = json::decode(br#"{"next":{"tip":1}}"#, &arena).unwrap();
    assert_eq!(
        encode(&schema, value, UnknownFields::Error).unwrap_err(),
        "field next.tip: message `shop.M` has no such field; `unknown_fields: drop` leaves such fields out"
    );
    assert_eq!(encode(&schema, value, UnknownFields::Drop).unwrap(), [10, 0]);
}

#[test]
fn unknown_fields_stay_with_their_message_type() {
    let fields = "repeated M parts = 1; google.protobuf.Timestamp at = 2;";
    let payload = [delimited(1, &[72, 7]), delimited(2, &[8, 1, 72, 8]), vec![75, 8, 1, 76]].concat();
    let (schema, newer) = (message(fields), message(&format!("{fields} int32 added = 10;")));
    for target in [&schema, &newer] {
        assert_eq!(rewrite(&schema, &payload, target, UnknownFields::Error).unwrap(), payload);
    }
    let other = message("repeated N parts = 1; google.protobuf.Timestamp at = 2; message N { repeated N parts = 1; }");
    let error = rewrite(&schema, &payload, &other, UnknownFields::Error).unwrap_err();
    assert!(error.starts_with("field parts[0]: it has unknown fields") && error.contains("unknown_fields: drop"));
    assert_eq!(rewrite(&schema, &payload, &other, UnknownFields::Drop).unwrap(), [&[10, 0], &payload[4..]].concat());

    let (old, extended) = (parse(PROTO2), [8, 1, 0xa0, 6, 5]);
    assert_eq!(rewrite(&old, &extended, &old, UnknownFields::Error).unwrap(), extended);
}

#[test]
fn an_unknown_field_neither_corrupts_nor_overrides_a_field_of_the_target() {
    let (source, payload) = (message("int32 qty = 1;"), [8, 1, 16, 2]);
    let into = |fields, unknown| rewrite(&source, &payload, &message(fields), unknown);
    assert_eq!(into("int32 qty = 1; int32 known_now = 2;", UnknownFields::Error).unwrap(), payload);
    assert!(into("int32 qty = 1; string s = 2;", UnknownFields::Error).unwrap_err().starts_with("field s: it is not"));
    assert!(into("int32 qty = 2;", UnknownFields::Error).unwrap_err().contains("unknown field with its number"));
    assert_eq!(into("int32 qty = 2;", UnknownFields::Drop).unwrap(), [16, 1]);
    assert!(into("oneof o { int32 qty = 1; int32 b = 2; }", UnknownFields::Error).unwrap_err().contains("oneof"));
}

#[test]
fn an_untouched_message_is_copied_and_split_ones_are_merged() {
    let (schema, arena) = (message("M next = 1; int32 a = 2; repeated int32 b = 3;"), Bump::new());
    let payload = [delimited(1, &[24, 1, 16, 1]), vec![16, 0], delimited(1, &[16, 2, 26, 1, 2])].concat();
    assert_eq!(to_json(&schema, &payload).unwrap(), r#"{"next":{"a":2,"b":[1,2]},"a":0,"b":[]}"#);
    assert_eq!(
        encode(&schema, schema.decode(&[0], &payload, false, &arena).unwrap(), UnknownFields::Error).unwrap(),
        payload
    );
}
