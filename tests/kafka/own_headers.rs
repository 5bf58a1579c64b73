//! Headers of our names on a record of the source, and the dead letters of windows, which have one of those.

use serde_json::{Value, json};

use crate::support::{Record, Stage, now};

const COUNT: &str =
    "aggregate: {time: timestampMillis(value.at), window: {tumbling: 1s}, grace: 0s, fields: {pay: sum(value.pay)}}";

fn dlt(stage: &Stage<'_>, line: &str) -> String {
    let (command, flags) = line.split_once(' ').unwrap_or((line, ""));
    stage.project.run(&format!("dlt {command} topology.yaml {flags}")).succeeded().stdout
}

fn replay(stage: &Stage<'_>, flags: &str) {
    dlt(stage, &format!("replay --yes {flags}"));
    stage.drain().succeeded();
}

fn values(stage: &Stage<'_>) -> Vec<Value> {
    stage.outputs().iter().map(Record::json).collect()
}

fn payment(key: &str, at: i64, pay: i64) -> Record {
    Record::new(key, json!({"at": at, "pay": pay}).to_string())
}

#[test]
fn a_record_with_the_header_of_a_window_is_redacted_compensated_and_replayed_as_a_record() {
    let body = |least: i64| {
        format!(
            "steps: [require: value.pay > {least}, {COUNT}]
on_error:
  dead_letter: {{redact: true}}
  compensate: {{topic: '${{OUT}}.undo', when: error.class == 'invalid'}}"
        )
    };
    let stage = Stage::simple(&body(9999));
    stage.send([payment("k", 1, 7777).with_header("x-window", format!("{} 0 60000", stage.group))]);
    stage.drain().succeeded();
    let letter = &stage.dead_letters()[0];
    assert_eq!((letter.header("x-pointer"), letter.header("x-compensation")), (Some("redacted"), Some("sent")));

    replay(&stage, "--include-compensated");
    assert_eq!(stage.dead_letters()[1].header("x-step"), Some("steps[0].require"));
    stage.rewrite("", &body(0));
    replay(&stage, "--include-compensated");
    stage.send([payment("k", 2, 1), payment("end", 5000, 1)]);
    stage.drain().succeeded();
    assert_eq!(values(&stage), [json!({"pay": 7778})]);
}

#[test]
fn letters_of_the_first_release_with_that_header_are_told_apart_by_their_source() {
    let stage = Stage::simple(&format!("steps: [require: value.pay < 100, {COUNT}]"));
    let window = |record: Record| record.with_header("x-window", format!("{} 0 1000", stage.group));
    let forged = window(payment("forged", 1, 7777));
    stage.send([&payment("k", 1, 5), &forged]);
    stage.drain().succeeded();
    dlt(&stage, "discard --yes");

    let letter = |record: Record, offset| {
        let block = [
            ("x-letter-version", "1"),
            ("x-original-topic", &stage.input),
            ("x-original-partition", "0"),
            ("x-original-offset", offset),
            ("x-exception-class", "invalid"),
            ("x-ex-message", "no"),
            ("x-attempt", "1"),
            ("x-stage", &stage.group),
            ("x-step", "to"),
        ];
        block.into_iter().fold(record, |letter, (name, value)| letter.with_header(name, value))
    };
    stage.kafka.send(&stage.letters, [letter(window(Record::new("k", r#"{"pay":500}"#)), "0"), letter(forged, "1")]);
    replay(&stage, "");
    assert_eq!(values(&stage), [json!({"pay": 500})]);
    let again = stage.dead_letters().pop().unwrap();
    assert_eq!((again.key_text(), again.header("x-step")), ("forged", Some("steps[0].require")));
}

#[test]
fn the_result_of_a_window_is_redacted_and_kept_until_it_is_replayed_or_discarded() {
    let body =
        |most| format!("steps: [{COUNT}, require: value.pay < {most}]\non_error: {{dead_letter: {{redact: true}}}}");
    let stage = Stage::simple(&body(10));
    stage.send([payment("a", 1, 7_777_777), payment("b", 2, 8_888_888), payment("end", 5000, 1)]);
    stage.drain().succeeded();
    replay(&stage, "");
    let shown = format!("{:?}{}", stage.dead_letters(), dlt(&stage, "export"));
    assert!(stage.dead_letters().len() == 4 && !shown.contains("7777777") && !shown.contains("8888888"), "{shown}");

    stage.rewrite("", &body(9_999_999));
    std::fs::remove_dir_all(stage.project.path().join(".data")).unwrap();
    dlt(&stage, "discard --yes --key b");
    replay(&stage, "--drop-header x-window");
    assert_eq!(values(&stage), [json!({"pay": 7_777_777})]);
    let changes = stage.kafka.read_all(&stage.changelog()).into_iter().map(|it| (it.key.unwrap(), it.value));
    let kept = std::collections::BTreeMap::from_iter(changes.filter(|(key, _)| key[0] == b'f'));
    assert_eq!(Vec::from_iter(kept.into_values()), [None, None]);
}

#[test]
fn the_letter_of_another_stage_is_replayed_as_it_came() {
    let first = Stage::simple(
        "steps: [require: {that: value < 0, message: too much}]\non_error: {dead_letter: {headers: spring}}",
    );
    first.send([Record::new("k", "7").with_header("trace", "1")]);
    first.drain().succeeded();
    let letter = Record { timestamp: Some(now()), ..first.dead_letters().remove(0) };

    for envelope in ["off", "json"] {
        let body = |that| {
            format!(
                "steps:\n  - require: value {that} 0\n  - map: headers[\"x-ex-message\"]
on_error: {{dead_letter: {{envelope: {envelope}}}}}"
            )
        };
        let second = Stage::simple(&body("<"));
        second.send([&letter]);
        second.drain().succeeded();
        replay(&second, "");
        let openings = |record: &Record| record.headers.iter().filter(|(name, _)| name == "x-letter-version").count();
        assert_eq!(Vec::from_iter(second.dead_letters().iter().map(openings)), [2, 2], "a replay adds no block");
        second.rewrite("", &body(">"));
        replay(&second, "");
        let output = &second.outputs()[0];
        assert_eq!((output.text(), &output.headers), (r#""too much""#, &letter.headers));
    }
}

#[test]
fn a_block_that_came_with_the_record_does_not_make_the_letter_of_another_program_ours() {
    let stage = Stage::simple("steps: [require: value < 0]");
    stage.send_numbers([7]);
    stage.drain().succeeded();
    let theirs = [("topic", "elsewhere"), ("partition", "0"), ("offset", "3")].into_iter();
    let add = |letter: Record, (name, value)| letter.with_header(&format!("__streams.errors.{name}"), value);
    stage.kafka.send(&stage.letters, [theirs.fold(stage.dead_letters().remove(0), add)]);
    let kind = |line| serde_json::from_str::<Value>(line).unwrap()["letter"]["kind"].clone();
    assert_eq!(Vec::from_iter(dlt(&stage, "export").lines().map(kind)), ["own", "streams"]);
}
