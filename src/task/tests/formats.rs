//! Java's numbers, Connect's envelope, and records with no registry prefix.

use std::fs;

use bumpalo::Bump;

use super::rig::Rig;
use super::{outcome, record};
use crate::base::record::Record;
use crate::format::codec::Catalog;
use crate::topology::tests::load;

const ENVELOPED_KEY: &[u8] = br#"{"schema":{"type":"struct","fields":[]},"payload":{"id":7}}"#;
const PROTO: &str = r#"syntax = "proto3"; import "google/protobuf/any.proto";
message Event { int32 id = 1; google.protobuf.Any detail = 2; } message Card { int32 pin = 1; int32 n = 2; }"#;

fn keyed<'a>(key: &'a [u8], value: &'a [u8]) -> Record<'a> {
    Record { key: Some(key), value: Some(value), ..record("") }
}

/// The one record that is written, without its topic, or else its dead letter's message.
fn result(body: &str, record: &Record<'_>) -> String {
    outcome(body, record).map_or_else(|failure| failure, |lines| lines.concat().replacen("out ", "", 1))
}

/// `FILE` in the stage's lines names a file with this schema.
fn with_schema(schema: &str, body: &str, value: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, schema).unwrap();
    result(&body.replace("FILE", file.path().to_str().unwrap()), &keyed(b"k", value))
}

#[test]
fn javas_numbers_are_read_and_written_and_never_rounded() {
    let read = "from: {topic: in, key_format: long, format: double}\nto: {topic: out, key_format: text, format: json}";
    assert_eq!(result(read, &keyed(&(-7i64).to_be_bytes(), &2.5f64.to_be_bytes())), "-7 2.5");
    assert_eq!(result(read, &keyed(b"7", b"")), "from: cannot decode the key: a `long` has 8 bytes, and it has 1");
    let write = "to: {topic: out, key_format: int, format: long}";
    assert_eq!(result(write, &keyed(b"7", b"8.0")), "\0\0\0\x07 \0\0\0\0\0\0\0\x08");
    assert!(result(write, &keyed(b"7", b"8.5")).contains("not a whole number"));
    assert!(result(write, &keyed(b"2147483648", b"8")).contains("cannot encode the key"));
}

#[test]
fn an_envelope_gives_its_payload_types_and_is_not_written() {
    let from = "from: {topic: in, envelope: connect}";
    let typed = concat!(
        r#"{"id":7} {"price":-12.34,"numeric":12.5,"free":12.345,"day":"2020-07-17","hour":"00:00:01.5","#,
        r#""at":"2018-06-20T15:13:16.945104Z","zoned":"2020-07-17T18:00:22Z","took":"1.5s","none":null,"#,
        r#""days":["1969-12-31",null],"named":{"a":0.01},"pairs":[["1970-01-01","aGk="]],"rate":2.0}"#
    );
    let change = keyed(ENVELOPED_KEY, include_bytes!("../../tests/fuzz/seeds/connect.json"));
    assert_eq!(result(from, &change), typed);
    let computed = format!("{from}\nsteps: [map: '[key.id, value.price * 3, value.at.getFullYear()]']");
    assert_eq!(result(&computed, &change), r#"{"id":7} [7,-37.02,2018]"#);
    assert_eq!(result(from, &Record { value: None, ..change }), r#"{"id":7} -"#);
    for (value, cause) in [
        (r#"{"id":7}"#, "not a Connect envelope: expected an object with just `schema` and `payload`"),
        (r#"{"schema":7,"payload":7}"#, "not a Connect envelope: its schema lacks a `type`"),
        (r#"{"schema":{"type":"bytes"},"payload":"?"}"#, "it is not base64"),
    ] {
        let expected = format!("from: cannot decode the value: {cause}");
        assert_eq!(result(from, &keyed(ENVELOPED_KEY, value.as_bytes())), expected);
    }
}

#[test]
fn an_envelopes_decimals_have_bytes_and_a_bounded_size() {
    let read = |payload: &str| {
        let items = r#"{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"999"}}"#;
        let envelope = format!(r#"{{"schema":{{"type":"array","items":{items}}},"payload":[{payload}]}}"#);
        let body = "from: {topic: in, envelope: connect}\nsteps: [map: size(value)]";
        result(body, &keyed(ENVELOPED_KEY, envelope.as_bytes()))
    };
    assert_eq!(read(r#""AQ==","AA==""#), r#"{"id":7} 2"#);
    assert!(read(r#""""#).contains("the decimal has no bytes"));
    assert!(read(&vec![r#""AQ==""#; 40_000].join(",")).contains("larger than the limit"));
}

#[test]
fn records_with_no_prefix_are_read_and_written_by_their_file() {
    let from = "from: {topic: in, format: protobuf, framing: none, schema: FILE}";
    let to_json = format!("{from}\nto: {{topic: out, format: json}}");
    assert_eq!(with_schema(PROTO, &to_json, b"\x08\x01"), r#"k {"id":1}"#);
    assert_eq!(with_schema(PROTO, from, b"\x18\x05\x08\x01"), "k \x18\x05\x08\x01");
    let any = b"\x12\x0e\x0a\x06t/Card\x12\x04\x08\x09\x10\x02";
    assert_eq!(
        with_schema(PROTO, &to_json, any),
        r#"k {"id":0,"detail":{"type_url":"t/Card","value":{"pin":9,"n":2}}}"#
    );
    assert!(
        with_schema(PROTO, &to_json.replace("FILE", "FILE, open_any: false"), any).contains(r#""value":"CAkQAg==""#)
    );
    let edit = format!("{from}\nsteps: [set: {{detail.value.pin: 0}}]");
    assert_eq!(with_schema(PROTO, &edit, any), "k \x12\x0c\x0a\x06t/Card\x12\x02\x10\x02");

    let avro = r#"{"type":"record","name":"R","fields":[{"name":"n","type":"int"}]}"#;
    let from = from.replace("protobuf", "avro");
    assert_eq!(with_schema(avro, &format!("{from}\nsteps: [set: {{n: value.n + 1}}]"), b"\x02"), "k \x04");
    // With no registry, a dry run takes the file for the writer's schema.
    let framed = "from: {topic: in, format: avro, schema: FILE}\nto: {topic: out, format: json}";
    assert_eq!(with_schema(avro, framed, b"\0\0\0\0\x09\x02"), r#"k {"n":1}"#);
}

#[test]
fn validation_can_be_left_out() {
    let body = "from: {topic: in, format: json_schema, schema: FILE}\nto: {topic: out, format: json}";
    let (schema, value) = (r#"{"type":"string"}"#, b"\0\0\0\0\x097");
    assert!(with_schema(schema, body, value).starts_with("from: cannot decode the value"));
    assert_eq!(with_schema(schema, &body.replace("FILE", "FILE, validate: false"), value), "k 7");
}

#[test]
fn keys_that_do_not_apply_are_refused() {
    for (keys, mistake) in [
        ("framing: none", "`framing` is for a format with a schema"),
        ("format: avro, framing: none", "add `schema` with the schema's file"),
        ("validate: false", "`validate` is for the format `json_schema`"),
        ("format: text, key_format: text, envelope: connect", "only `json` has Connect's envelope"),
    ] {
        let refusal = load(&format!("name: t\nstages: {{s: {{from: {{topic: in, {keys}}}, to: out}}}}")).err().unwrap();
        assert!(refusal.to_string().contains(mistake), "{refusal}");
    }
}

#[test]
fn half_an_emoji_is_passed_on_and_fails_only_a_step_that_reads_it() {
    let half = record(r#"{"id":1,"t":"ab\ud83d"}"#);
    assert_eq!(result("steps: [filter: value.id == 1]", &half), r#"k {"id":1,"t":"ab\ud83d"}"#);
    assert_eq!(result("steps: [set: {id: 2}]", &half), r#"k {"id":2,"t":"ab\ud83d"}"#);
    assert_eq!(result("steps: [map: [value.t]]", &half), r#"k ["ab\ud83d"]"#);
    assert!(result("steps: [map: size(value.t)]", &half).contains("UTF-8"));
}

#[test]
fn a_lookup_finds_a_key_in_any_format_or_says_that_it_never_can() {
    let (long, object, pair) = (&7i64.to_be_bytes()[..], &br#"{"id":7}"#[..], &br#"{"id":7,"shop":1}"#[..]);
    for (formats, row_key, wanted, expected) in [
        ("key_format: long", long, "7", "delivered"),
        ("key_format: long", long, r#""7""#, "delivered"),
        ("key_format: double", &7f64.to_be_bytes(), "7", "delivered"),
        ("key_format: json", object, "7", "delivered"),
        ("envelope: connect, format: text", ENVELOPED_KEY, "7", "delivered"),
        ("key_format: long", long, "8", "row == null"),
        ("key_format: long", long, r#""c-7""#, "it can never be a `long`"),
        ("key_format: text", long, "7", "whose keys are all binary"),
        ("key_format: text", long, r#""""#, "row == null"),
        ("key_format: json", pair, r#""""#, "row == null"),
        ("key_format: text", object, "7", "whose keys are all objects"),
        ("key_format: json", pair, "7", "whose keys are all objects"),
        ("key_format: json", ENVELOPED_KEY, "7", "give it `envelope: connect`"),
    ] {
        let steps = "lookup: {table: users, key: value, into: row, missing: null}, require: '!(row == null)'";
        let table = format!("tables: {{users: {{topic: people, {formats}}}}}");
        let file = format!("name: t\n{table}\nstages: {{s: {{from: in, to: out, steps: [{steps}]}}}}");
        let mut rig = Rig::of(load(&file).unwrap().stages.remove(0));
        rig.driver.tables.borrow_mut()[0].put((0, &keyed(row_key, b"1")), &Catalog::default(), &Bump::new()).unwrap();
        let outcomes = rig.send("k", wanted).outcomes();
        assert!(outcomes[0].contains(expected), "{formats}, {wanted}: {outcomes:?}");
    }
}
