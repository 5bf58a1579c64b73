//! A task builds only what is read of a value, and may write its last `map` straight out. No result may show it.

use super::flow::Flow;
use super::{outcome, parts, record};
use crate::base::value::Projection;
use crate::task::shortcuts::{Shortcuts, what_is_read};

const ORDER: &str = r#"{"id":7,"at":5,"to":"b","who":{"name":"n","age":3},"items":[{"n":1,"m":2},{"n":3,"m":4}]}"#;

/// The top-level fields that the stage's first part builds.
fn built(body: &str) -> String {
    let read = what_is_read(&parts(body)[0]).unwrap_or(Projection::WHOLE);
    Vec::from_iter(["id", "at", "to", "who", "items"].into_iter().filter(|it| read.of_field(it).is_some())).join(" ")
}

#[test]
fn whatever_can_see_the_value_finds_its_fields() {
    const ALL: &str = "id at to who items";
    let whole = &format!("out k {ORDER}");
    for (body, fields, written) in [
        ("steps: [filter: value.id == 7]", "id", &[&**whole][..]),
        ("steps: [map: {n: value.who.age}, set: {m: value.n}]", "who", &[r#"out k {"n":3,"m":3}"#]),
        ("steps: [let: {w: value.who}, map: w]", "who", &[r#"out k {"name":"n","age":3}"#]),
        ("steps: [explode: value.items, map: value.m]", "items", &["out k 2", "out k 4"]),
        ("steps: [key: value.to, headers: {h: value.at}, map: value.id]", "id at to", &["out b 7 h=5"]),
        ("steps: [emit: {topic: e, value: value.at}, map: value.id]", "id at", &["e k 5", "out k 7"]),
        ("steps: [remove: [who, items]]", ALL, &[r#"out k {"id":7,"at":5,"to":"b"}"#]),
        ("steps: [tombstone: true, map: value.who, key: value.to]", ALL, &["out b -"]),
        ("from: {topic: in, event_id: value.id}\nsteps: [map: '1 + 1']", "id", &["out k 2"]),
        ("to: [{when: value.id == 1, topic: x}, {topic: out}]", "id", &[whole]),
        ("to: {topic: 'o{value.to == \"b\" ? \"ut\" : \"x\"}', allow: [out]}", "to", &[whole]),
        ("to: {topic: out, format: text}", ALL, &[whole]),
        ("steps: [emit: {topic: out, format: text}, filter: false]", ALL, &[whole]),
    ] {
        assert_eq!(built(body), fields, "{body}");
        assert_eq!(outcome(body, &record(ORDER)).unwrap(), written, "{body}");
    }
}

#[test]
fn a_part_builds_what_the_next_one_takes_its_time_from() {
    let windows = "aggregate: {time: value.at, window: {tumbling: 1s}, fields: {n: count()}}";
    assert_eq!(built(&format!("steps: [key: value.to, {windows}]")), "at to");
}

#[test]
fn a_tombstone_from_an_earlier_part_keeps_its_whole_value_for_later_steps() {
    let mut flow = Flow::new(
        "steps: [tombstone: value.id == 7, key: value.to, dedupe: {id: value.id, for: 1h}, map: value.items, key: value.who.name]",
    );
    let written = flow.send("in", "k", 0, ORDER).run().take("out");
    assert_eq!(Vec::from_iter(written.into_iter().map(|it| (it.key, it.value))), [(Some(b"n".to_vec()), None)]);
}

#[test]
fn a_last_map_is_written_and_fails_as_any_other() {
    for fields in [
        "{}",
        "{a: value.?none}",
        "{a: value.?none, 'b\"é': value.?id, c: [value.who, {d: value.at > 1}], e: null, f: 1.5}",
        "{a: 'double(\"NaN\")', b: value.none}",
        "{a: value.id, b: {c: '[1.0 / 0.0]'}}",
    ] {
        let (direct, built) = (format!("steps: [map: {fields}]"), format!("steps: [map: {fields}, let: {{x: 1}}]"));
        let is_direct = |body: &str| Shortcuts::of(&parts(body)[0]).last_map.is_some();
        assert!(is_direct(&direct) && !is_direct(&built));
        assert_eq!(outcome(&direct, &record(ORDER)), outcome(&built, &record(ORDER)), "{fields}");
    }
}
