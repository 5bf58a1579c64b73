//! The ids that others remember for us. If one changed, a service would charge again, or a repeat would pass.

use super::super::rig::{header_of, status};
use super::super::{header, record};
use super::rig;
use crate::base::record::Record;
use crate::steps::postgres::Work;
use crate::steps::rust::Given;
use crate::tests::compatibility::golden;

const STEPS: [(&str, &str); 9] = [
    ("idempotency key", "steps: [http: 'http://pay/', http: 'http://pay/']"),
    ("idempotency key of a named step", "steps: [http: {url: 'http://pay/', id: pay}]"),
    ("idempotency keys of elements", "steps: [explode: '[[1, 2]]', explode: value, http: 'http://pay/']"),
    ("idempotency key of a step in Rust", "steps: [use: outside]"),
    ("mark", "steps: [postgres: {statements: SELECT 1, once: true}]"),
    ("marks of elements", "steps: [explode: '[1, 2]', postgres: {statements: SELECT 1, once: true}]"),
    ("compensation", "steps: [require: 1 > 2], on_error: {compensate: {topic: undo, when: 1 < 2}}"),
    ("seen id of a template", "steps: [dedupe: {id: [key, value.n], for: 1h}, dedupe: {name: own, id: key, for: 1h}]"),
    ("seen ids of elements", "steps: [explode: '[1, 2]', dedupe: {for: 1h}]"),
];

const EVENT_IDS: [(&str, &str); 5] = [
    ("no event id", "in"),
    ("text", "{topic: in, event_id: value.id}"),
    ("a number", "{topic: in, event_id: value.n}"),
    ("a list", "{topic: in, event_id: '[value.id, value.n]'}"),
    ("bytes", "{topic: in, event_id: headers.id}"),
];

fn ids(from: &str, steps: &str, is_corrected: bool) -> String {
    let (mut rig, headers) = (rig(&format!("from: {from}, {steps}")), [header("id", b"\0\xff")]);
    let record = Record { headers: &headers, ..record(r#"{"id":"ord-1","n":1.50}"#) };
    rig.serve(|call| if call.ask.is::<Given>() { None } else { status(200) });
    match is_corrected {
        true => rig.replay(0, record, true),
        false => rig.offer(record),
    };
    let mut ids = Vec::from_iter(rig.calls.iter().map(|(_, call)| {
        match (call.ask.downcast_ref::<Work>(), call.ask.downcast_ref::<Given>()) {
            (Some(work), _) => work.id.clone(),
            (_, Some(given)) => given.idempotency_key.clone(),
            _ => header_of(call, "idempotency-key").unwrap().to_owned(),
        }
    }));
    let compensations = rig.lines.iter().filter(|line| line.starts_with("undo "));
    ids.extend(compensations.map(|line| line.split_once("x-event-id=").unwrap().1.to_owned()));
    if rig.stage.has_state() {
        ids.extend(rig.driver.state().keys().map(hex::encode));
    }
    assert!(!ids.is_empty(), "{from}, {steps}: {:?}", rig.lines);
    ids.join(" ")
}

#[test]
fn ids_are_those_of_the_golden_file() {
    let mut lines = String::new();
    for (what, steps) in STEPS {
        // `dedupe` without `id` needs an event id.
        for (event_id, from) in &EVENT_IDS[usize::from(steps.contains("dedupe: {for"))..] {
            lines += &format!("{what}\t{event_id}\t{}\n", ids(from, steps, false));
        }
        lines += &format!("{what}\ttext, corrected\t{}\n", ids(EVENT_IDS[1].1, steps, true));
    }
    golden::hold("identities-v1.tsv", &lines);
}
