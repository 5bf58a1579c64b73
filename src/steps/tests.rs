use crate::base::record::{Header, Record};
use crate::task::tests::{header, outcome, record};

#[track_caller]
fn value_after(steps: &str, value: &str) -> String {
    let lines = outcome(&format!("steps: [{steps}]"), &record(value)).unwrap();
    assert_eq!(lines.len(), 1);
    lines[0].strip_prefix("out k ").unwrap().to_owned()
}

#[track_caller]
fn failure(body: &str, value: &str) -> String {
    outcome(body, &record(value)).unwrap_err()
}

#[test]
fn numbers_keep_their_digits() {
    assert_eq!(value_after("map: {id: value.id}", r#"{"id":9007199254740993}"#), r#"{"id":9007199254740993}"#);
    assert_eq!(value_after("set: {n: 2}", r#"{"price":4.50,"n":1}"#), r#"{"price":4.50,"n":2}"#);
    assert_eq!(value_after("map: [value.a, decimal(value.a) * 3]", r#"{"a":0.10}"#), "[0.10,0.30]");
}

#[test]
fn an_edit_keeps_order_spelling_and_white_space() {
    let before = "{ \"z\" : \"\\u00e9\" ,\n  \"a\\/\": [ 1.0 , {\"b\" : 1 , \"note\":2} , \"\\n\" ] }";
    let after = "{ \"z\" : \"\\u00e9\" ,\n  \"a\\/\": [ 1.0 , {\"b\" : 5 } , \"\\n\" ] ,\"new\":{\"x\":true}}";
    assert_eq!(value_after("set: {'a/[1].b': 5, new: {x: true}}, remove: 'a/[*].note'", before), after);
}

#[test]
fn the_fields_of_one_set_see_the_record_before_it() {
    assert_eq!(
        value_after("set: {a: value.b, b: value.a, c: value.?none}", r#"{"a":1,"b":2,"c":3}"#),
        r#"{"a":2,"b":1}"#
    );
    let blocked = failure("steps: [set: {a.b: 1}]", r#"{"a":[]}"#);
    assert_eq!(blocked, "steps[0].set: cannot change a.b: expected a map on the way to the field, found list");
}

#[test]
fn remove_reaches_any_depth_and_minds_no_missing_path() {
    let value = r#"{"email":1,"a":[{"email":2,"b":{"email":3,"email":4}},[{"email":5}]],"c":6}"#;
    assert_eq!(value_after("remove: ['**.email', no.such.path, c.d]", value), r#"{"a":[{"b":{}},[{}]],"c":6}"#);
    assert_eq!(value_after("remove: a.note", r#"{"a":[{"note":1},2]}"#), r#"{"a":[{},2]}"#);
    assert_eq!(value_after("remove: nothing", " [1] "), " [1] ");
}

#[test]
fn names_from_let_reach_later_names_and_steps() {
    assert_eq!(
        value_after("let: {a: value + 1, b: a * 2}, map: {b: b, gone: optional.none(), at: meta.offset}", "1"),
        r#"{"b":4,"at":7}"#
    );
}

#[test]
fn require_gives_its_message_or_its_condition() {
    assert_eq!(failure("steps: [require: value > 1]", "1"), "steps[0].require: required: value > 1");
    assert_eq!(failure("steps: [require: {that: value > 1, message: too few}]", "1"), "steps[0].require: too few");
}

#[test]
fn a_header_is_set_in_place_and_the_others_stay() {
    let headers = [
        header("t", b"1"),
        header("u", b"\xff"),
        header("t", b"3"),
        header("old", b""),
        Header { name: b"n", value: None },
    ];
    let steps = "steps: [headers: {t: headers.t + '!', old: null, copy: headers.u, n2: 4.5}, map: headers.t]";
    assert_eq!(
        outcome(steps, &Record { headers: &headers, ..record("0") }).unwrap(),
        [r#"out k "3!" t=3! u=\xff n=- copy=\xff n2=4.5"#]
    );
}

#[test]
fn a_key_that_is_not_text_fails_only_an_expression_that_reads_it_as_text() {
    let binary = Record { key: Some(b"\xff"), ..record("1") };
    assert_eq!(outcome("steps: [map: size(bytes(key))]", &binary).unwrap(), [r"out \xff 1"]);
    assert!(outcome("steps: [filter: key == 'a']", &binary).unwrap_err().contains("UTF-8"));
}

#[test]
fn keys_and_values_are_written_in_the_target_format() {
    let run = |body| outcome(body, &record(r#"{"id":17,"name":"é"}"#)).unwrap();
    assert_eq!(run("steps: [key: value.id, map: value.name]\nto: {topic: out, format: text}"), ["out 17 é"]);
    assert_eq!(
        run("steps: [key: {id: value.id}, map: key.id]\nto: {topic: out, key_format: json}"),
        [r#"out {"id":17} 17"#]
    );
    assert_eq!(run("steps: [key: value.?none, map: 1]"), ["out - 1"]);
    assert_eq!(
        outcome("from: {topic: in, format: bytes}\nto: {topic: out, format: json}", &record("hi")).unwrap(),
        [r#"out k "aGk=""#]
    );
    assert_eq!(
        failure("steps: [map: {a: [0.0 / 0.0]}]", "1"),
        "to: cannot encode the value for out: field a[0]: JSON cannot hold NaN or infinity"
    );
}

#[test]
fn the_first_matching_route_takes_the_record_and_none_is_a_failure() {
    let routes = "to: [{topic: big, when: value > 10}, {topic: small, when: value > 0}]";
    assert_eq!(
        [outcome(routes, &record("11")).unwrap(), outcome(routes, &record("1")).unwrap()],
        [["big k 11"], ["small k 1"]]
    );
    assert!(failure(routes, "0").starts_with("to: no route"));
}

#[test]
fn exploded_records_and_emits_settle_together_or_not_at_all() {
    let body = "steps:
  - emit: {topic: audit, value: size(value)}
  - explode: value
  - filter: value != 1
  - headers: {n: 'headers.?n.orValue(\"\") + string(6 / int(value))'}";
    assert_eq!(outcome(body, &record("[1,2,3]")).unwrap(), ["audit k 3", "out k 2 n=3", "out k 3 n=2"]);
    assert_eq!(outcome(body, &record("[]")).unwrap(), ["audit k 0"]);
    assert!(failure(body, "[2,0]").starts_with("steps[3].headers: element 1: "));
}

#[test]
fn fan_out_and_output_are_bounded() {
    let twice = "steps: [let: {n: value}, explode: lists.range(n), explode: lists.range(n)]";
    assert_eq!(outcome(twice, &record("99")).unwrap().len(), 99 * 99);
    assert!(failure(twice, "100").contains("limit of 10000 records"));
    let megabyte = format!("\"{}\"", "a".repeat(1 << 20));
    assert!(
        failure("steps: [let: {all: value}, explode: lists.range(65), map: all]", &megabyte)
            .contains("limit of 64 MiB")
    );
    let doubling = format!("steps: [{}]", vec!["map: [value, value]"; 60].join(", "));
    assert!(failure(&doubling, &megabyte).contains("limit of 32 MiB"));
    assert!(failure(&doubling.replace("]]", "], remove: '**.a']"), "1").contains("limit"));
}

#[test]
fn a_delete_event_and_its_tombstone_are_no_errors() {
    let tombstone = Record { value: None, ..record("") };
    let body =
        "steps: [filter: value.?after.id == 1]\nto: [{topic: a, when: value.n == 1}, {topic: a, when: value.n > 2}, b]";
    assert_eq!(outcome(body, &record(r#"{"op":"d","before":{"id":1},"after":null}"#)).unwrap(), [""; 0]);
    assert_eq!(outcome(body, &tombstone).unwrap(), ["a k -", "b k -"]);
    assert_eq!(outcome("from: {topic: in, tombstones: drop}", &tombstone).unwrap(), [""; 0]);
    assert_eq!(
        outcome("from: {topic: in, tombstones: process}\nsteps: [key: key + '!']", &tombstone).unwrap(),
        ["out k! -"]
    );
    assert!(outcome("steps: [key: value.id]", &tombstone).unwrap_err().contains("`from.tombstones`"));
}

#[test]
fn a_tombstone_step_skips_later_value_steps_but_not_the_key() {
    let body = "steps: [tombstone: value.after == null, key: value.before.id, map: value.after.id]";
    assert_eq!(outcome(body, &record(r#"{"before":{"id":1},"after":null}"#)).unwrap(), ["out 1 -"]);
    assert_eq!(outcome(body, &record(r#"{"before":{"id":1},"after":{"id":2}}"#)).unwrap(), ["out 1 2"]);
}
