//! `set` with the old value, and computed topics.

use super::flow::{Flow, Logged};
use crate::topology::tests::assert_one_mistake;

fn after_set(fields: &str, value: &str) -> String {
    let mut flow = Flow::new(&format!("steps: [set: {{{fields}}}]"));
    flow.send("in", "k", 0, value).run().values("out").concat()
}

#[test]
fn set_rewrites_each_field_that_is_there_once() {
    for (fields, value, expected) in [
        (
            "'**.n': it + 1",
            r#"{"n":1,"a":[{"n":2},[{"n":3}],null,4],"b":{"m":5}}"#,
            r#"{"n":2,"a":[{"n":3},[{"n":4}],null,4],"b":{"m":5}}"#,
        ),
        ("'**.n': it + 1", r#"[{"n":1}]"#, r#"[{"n":2}]"#),
        ("'**.a.n': it + 1", r#"{"a":[{"n":1,"a":{"n":2}}],"n":3}"#, r#"{"a":[{"n":2,"a":{"n":3}}],"n":3}"#),
        ("'**.n': '{\"n\": it}'", r#"{"n":1}"#, r#"{"n":{"n":1}}"#),
        ("'**.n': 0", r#"{"a":{"n":1},"b":{}}"#, r#"{"a":{"n":0},"b":{}}"#),
        (
            "'a[*].n': it * value.by",
            r#"{"by":2,"a":[{"n":1},{},null,{"n":3}]}"#,
            r#"{"by":2,"a":[{"n":2},{},null,{"n":6}]}"#,
        ),
        ("'a[*].n': 0", r#"{"a":[{"n":1},{}]}"#, r#"{"a":[{"n":0},{"n":0}]}"#),
        ("a.n: it + 1, b: 'it == null ? 7 : it', c: 1", r#"{"b":null}"#, r#"{"b":7,"c":1}"#),
        (
            "'**.n': it + 1, copy: value.a, 'l[0].n': 5",
            r#"{"a":{"n":1},"l":[{}]}"#,
            r#"{"a":{"n":2},"l":[{"n":6}],"copy":{"n":2}}"#,
        ),
        ("'a[*].n': it + 1, 'b.*.n': it + 1", r#"{"a":{"n":1},"b":[{"n":1}]}"#, r#"{"a":{"n":2},"b":[{"n":2}]}"#),
        ("'a[0].n': it + 1, 'a[1].n': it + 2", r#"{"a":[{"n":1},{"n":1}]}"#, r#"{"a":[{"n":2},{"n":3}]}"#),
        ("'**.a.n': it + 1, '**.b.n': it + 2", r#"{"a":{"n":1},"b":{"n":1}}"#, r#"{"a":{"n":2},"b":{"n":3}}"#),
        ("a.n: it + 1", r#"{"a":[{"n":1}]}"#, r#"{"a":[{"n":2}]}"#),
        ("'**.n': 'it > 1 ? optional.of(it) : optional.none()'", r#"[{"n":1},{"n":2}]"#, r#"[{},{"n":2}]"#),
        ("a: 'value.b.map(it, it + 1)'", r#"{"b":[1]}"#, r#"{"b":[1],"a":[2]}"#),
    ] {
        assert_eq!(after_set(fields, value), expected, "{fields}");
    }
}

#[test]
fn a_name_it_from_an_earlier_step_keeps_its_meaning_in_set() {
    let mut flow = Flow::new("steps: [let: {it: 7}, set: {a: it, b: it}]");
    assert_eq!(flow.send("in", "k", 0, r#"{"a":1}"#).run().values("out"), [r#"{"a":7,"b":7}"#]);
}

#[test]
fn a_rewrite_that_fails_names_its_path() {
    let mut flow = Flow::new("steps: [set: {'**.m': 0, '**.n': it + 1}]");
    flow.send("in", "k", 0, r#"{"a":{"n":"x"}}"#).run().dead_letter("in.DLT", "cannot change **.n");
}

#[test]
fn a_computed_topic_is_one_of_those_allowed_or_a_dead_letter() {
    let mut flow = Flow::new("to: {topic: 'o.{value.to}.v{1}', allow: [o.fr.v1, o.7.v1, o.de.v1]}");
    for (to, topic) in [("\"fr\"", "o.fr.v1"), ("\"de\"", "o.de.v1"), ("7", "o.7.v1")] {
        assert_eq!(flow.send("in", "k", 0, format!(r#"{{"to":{to}}}"#)).run().take(topic).len(), 1);
    }
    for (to, phrase) in [("\"secret\"", "not in `allow`"), ("null", "is null"), ("[]", "is a list")] {
        let failed = flow.send("in", "k", 0, format!(r#"{{"to":{to}}}"#)).run().dead_letter("in.DLT", phrase);
        assert!(!failed.header("x-ex-message").unwrap().contains("secret"));
    }
}

#[test]
fn a_tombstone_goes_to_every_allowed_topic_unless_its_key_names_one() {
    for (name, counts) in [("value.to", [1, 1]), ("key", [0, 1])] {
        let mut flow = Flow::new(&format!("to: {{topic: 'o.{{{name}}}', allow: [o.de, o.fr]}}"));
        flow.append("in", 0, Logged { value: None, ..Logged::new("fr", 0, "") }).run();
        assert_eq!(["o.de", "o.fr"].map(|topic| flow.take(topic).len()), counts, "{name}");
    }
}

#[test]
fn a_tombstone_goes_to_no_topic_that_its_key_rules_out() {
    let topics = ["o.a.x", "o.a.y", "o.b.x", "rest"];
    for (route, key, counts) in [
        ("topic: 'o.{key}.{value.k}'", "a", [1, 1, 0, 1]),
        ("topic: 'o.{value.k}.{key}'", "x", [1, 0, 1, 1]),
        ("topic: '{value.k}.{key}.{value.k}'", "b", [0, 0, 1, 1]),
        ("topic: 'o.{key}'", "b.x", [0, 0, 1, 1]),
        ("topic: 'o.{key}'", "c", [0, 0, 0, 1]),
    ] {
        let mut flow = Flow::new(&format!("to: [{{when: value.ok, {route}, allow: [o.a.x, o.a.y, o.b.x]}}, rest]"));
        flow.append("in", 0, Logged { value: None, ..Logged::new(key, 0, "") }).run();
        assert_eq!(topics.map(|topic| flow.take(topic).len()), counts, "{route}");
    }
}

#[test]
fn what_cannot_work_is_refused() {
    for (keys, phrase) in [
        ("to: 'o.{value.to}'", "needs `allow`"),
        ("to: {topic: o, allow: [o]}", "not computed"),
        ("to: {topic: 'o.{value.to}', allow: [fr]}", "can never be `fr`"),
        ("to: {topic: 'o.{valeu.to}', allow: [o.fr]}", "unknown name `valeu`"),
        ("to: {topic: 'o.{value.to', allow: [o.fr]}", "not closed"),
        ("to: {topic: 'o.{key}', allow: [o.a, o.b], format: jsn}", "did you mean `json`"),
        ("to: {topic: '{key}', allow: [t.control]}", "control topic"),
        ("to: o, steps: [set: {'**.a.**.n': it}]", "more than once"),
        ("to: o, steps: [set: {'**.n': it, a.n: it}]", "may change the same field"),
        ("to: o, steps: [set: {'a[*].n': it, a.n: it}]", "may change the same field"),
        ("to: o, steps: [let: {it: 1}, set: {'**.n': it}]", "has given the name `it`"),
        ("to: o, steps: [map: {a: {n: 1}}, set: {a.n: it}, filter: value.a.m == 1]", "`m`"),
        ("to: o, steps: [set: {'**[*].n': it}]", "more than once"),
    ] {
        assert_one_mistake(&format!("name: t\nstages:\n  s: {{from: in, {keys}}}"), &[phrase]);
    }
}
