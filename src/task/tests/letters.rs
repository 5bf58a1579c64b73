use super::rig::Rig;
use super::{header, record, settle, stage, written};
use crate::base::record::{Header, Record};
use crate::stored::headers::StoredBlock;

const POLICIES: [&str; 4] = ["{}", "{redact: true}", "{envelope: json}", "{envelope: json, redact: true}"];

fn dead_letter(policy: &str) -> (String, Vec<u8>) {
    let stage = stage(&format!("on_error: {{dead_letter: {policy}}}"));
    let headers = [header("n", b"\0\xff"), Header { name: b"x-attempt", value: None }];
    let (_, effects) = settle(&stage, &Record { key: Some(b"\xff"), headers: &headers, ..record("oops") });
    (written(&stage, &effects).remove(0).replace(&stage.version, "VERSION"), effects.get(0).value.unwrap().to_vec())
}

#[test]
fn version_1_is_written_as_its_golden_file() {
    let letters: String = POLICIES.iter().map(|policy| dead_letter(policy).0 + "\n").collect();
    assert!(letters == include_str!("../../../tests/golden/dead-letter-v1.txt"), "\n{letters}");
}

#[test]
fn envelopes_follow_their_schema() {
    let schema = serde_json::from_str(include_str!("../../../schemas/dead-letter.schema.json")).unwrap();
    for policy in &POLICIES[2..] {
        jsonschema::validate(&schema, &serde_json::from_slice(&dead_letter(policy).1).unwrap()).unwrap();
    }
}

#[test]
fn a_record_that_fails_50_times_has_one_set_of_our_headers() {
    let mut rig = Rig::new("");
    rig.offer(Record { headers: &[header("x-step", b"mine")], ..record("oops") });
    for _ in 1..50 {
        let dead_letter = rig.effects.pop().unwrap();
        let headers = Vec::from_iter(dead_letter.get(0).headers());
        rig.replay(0, Record { headers: StoredBlock::split(&headers).0, ..record("oops") }, false);
    }
    assert_eq!(rig.lines[49], rig.lines[0].clone() + " x-replay-count=1");
    assert!(rig.lines[0].contains("oops x-step=mine x-letter-version=1"));
}

#[test]
fn a_message_is_bounded() {
    let stage = stage(&format!("steps: [require: {{that: 1 > 2, message: a{}}}]", "é".repeat(5000)));
    let (_, effects) = settle(&stage, &record("1"));
    assert_eq!(
        effects.get(0).headers().find(|header| header.name == b"x-ex-message").unwrap().value.unwrap().len(),
        1023
    );
}

#[test]
fn the_avro_envelope_of_version_1_is_written_as_its_golden_file() {
    let stage = stage("steps: [require: {that: 1 > 2, message: m}]\non_error: {dead_letter: {envelope: avro}}");
    let (_, effects) = settle(&stage, &Record { headers: &[header("n", b"\0\xff")], ..record("1") });
    let datum = effects.get(0).value.unwrap()[5..].strip_suffix(stage.version.as_bytes()).unwrap();
    assert_eq!(hex::encode(datum), include_str!("../../../tests/golden/dead-letter-v1.avro.hex").trim());
}
