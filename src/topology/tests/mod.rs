mod retries;
mod schemas;
mod sharing;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{Mistakes, Reach, compile};
use crate::kafka::Start;
use crate::plan::{DeadLetterLimit, Plan};

pub fn load(text: &str) -> Result<Plan, Mistakes> {
    let env = [("SET", "a: [b"), ("EMPTY", "")].map(|(name, value)| (name.to_owned(), value.to_owned()));
    compile(text, Path::new("conf/t.yaml"), Arc::new(env.into()), Reach::Cluster, &Default::default())
}

/// `line:column: message | fix` for each.
pub fn mistakes(text: &str) -> Vec<String> {
    let mistakes = load(text).expect_err(text);
    assert!(mistakes.to_string().contains("conf/t.yaml"));
    mistakes.located().map(|at| format!("{}:{}: {} | {}", at.line, at.column, at.message, at.fix)).collect()
}

pub const STAGE: &str = "name: t\nstages:\n  s:\n    from: in\n    to: out\n";

#[track_caller]
pub fn assert_one_mistake(text: &str, words: &[&str]) {
    let found = mistakes(text);
    assert!(found.len() == 1 && words.iter().all(|word| found[0].contains(word)), "{text}\n{found:#?}");
}

#[test]
fn every_mistake_is_reported_at_once_in_its_place() {
    let text = "name: é shop
stages:
  paid:
    from: {topic: orders, formt: json}
    steps:
      - filter: >-
          \"é\" == key &&
          valu.paid
      - fliter: {}
    to: out
    commit: {interval: 100}
";
    let expected = [
        "1:7: expected a name | use up to 64 ASCII letters, digits, `-` and `_`",
        "4:27: `formt` is not a key of `from` | did you mean `format`?",
        "8:11: unknown name `valu` | did you mean `value`?",
        "9:9: `fliter` is not a key of a step | did you mean `filter`?",
        "11:24: expected a duration in range | write one from 1ms to 1m, with its unit: ms, s, m, h or d",
    ];
    assert_eq!(mistakes(text), expected);
}

#[test]
fn where_yaml_bites_an_expression_the_fix_is_given() {
    for (step, words) in [
        ("filter: !has(value.x) && value.y", &["7:17", "as a tag", "single quotes"][..]),
        ("filter: !value.x", &["7:17", "as a tag"]),
        ("filter: ! value.x", &["7:17", "as a tag"]),
        ("map: value.a ? 1 : 2", &["not valid YAML", "`a ? b : c`"]),
        ("map: {total: value.items.map(i, i.qty)}", &["ends a value at a comma"]),
        ("map: {status: \"PAID\"}", &["`PAID`", "'\"PAID\"'"]),
        ("map: {status: \"in stock\"}", &["'\"in stock\"'"]),
        ("map: {zip: \"01234\"}", &["'\"01234\"'"]),
        ("filter: \"a\" == value.x", &["not valid YAML", "single quotes"]),
        ("filter: value.tag == \"a #b\"", &["ends a value at ` #`"]),
        ("filter: value.x == ${SET}", &["env.NAME"]),
        ("filter: '\"yes\"'", &["must be a bool"]),
        ("key:\n          value.a ? 1 : 2", &["read as a key", "`a ? b : c`"]),
        ("filter: >-\n          value.a // why\n          && value.b", &["would swallow", "`|-`"]),
        ("map: {<<: a}", &["`<<` merges mappings"]),
        ("map: {day: 2026-03-01}", &["'\"2026-03-01\"'"]),
        ("map: {zip: 01234}", &["'\"01234\"'"]),
        ("map: {half: \"1/2\"}", &["'\"1/2\"'"]),
        ("map: {kind: \"list\"}", &["is a type", "'\"list\"'"]),
        ("filter: value.status == PAID", &["write `\"PAID\"`"]),
        ("remove: $.card", &["write `card`"]),
        ("remove: a.?b", &["leave out the `?`"]),
        ("remove:\n          - card\n            email", &["read as one path"]),
        ("filter:", &["the expression is missing"]),
        ("remove: value.card", &["write `card`"]),
        ("let: {key: 1}", &["`key` is taken"]),
        ("{filter: true, map: 1}", &["are in one step"]),
    ] {
        assert_one_mistake(&format!("{STAGE}    steps:\n      - {step}\n"), words);
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (more, words) in [
        ("    to: again\n", "`to` is given twice"),
        ("    To: again\n", "`to` is given twice"),
        ("    workers: 0\n", "from 1 to 256"),
        ("    commit: {max_bytes: 4096}\n", "with its unit"),
        ("    on_error: {order: none, dead_letter: {then: hold_key}}\n", "`hold_key` keeps a key in order"),
        ("    on_error: {dead_letter: {topic: out}}\n", "both outputs and dead letters"),
        ("    on_error: {dead_letter: {limit: {share: 50}}}\n", "`25%`"),
        ("  back: {from: out, to: in}\n", "in a loop"),
        ("  b: {from: x, to: y, group: t.s}\n", "share the group"),
        ("  b: {from: x, to: [y, z]}\n", "no record reaches this route"),
        ("  b: {from: x, to: t.control}\n", "control topic"),
        ("  b: {from: x}\n", "writes nothing"),
        (
            "  b: {from: x, steps: [aggregate: {window: {tumbling: 1m}, late: y, fields: {n: count()}}]}\n",
            "writes nothing",
        ),
        ("  b: {from: {topic: x, start: 2026-03-01}, to: y}\n", "with its zone"),
        ("topics: {otu: {partitions: 3}}\n", "did you mean `out`?"),
        ("kafka: {brokers: '${UNSET}'}\n", "UNSET is not set"),
        ("kafka: {consumer: {isolation.level: read_uncommitted}}\n", "aborted records"),
        ("kafka: {consumer: {Topic.Auto.Offset.Reset: latest}}\n", "`auto.offset.reset` cannot be set"),
        ("kafka: {producer: {request.required.acks: 1}}\n", "`acks` cannot be set"),
        ("kafka: {producer: {partitioner: random}}\n", "reorder"),
        ("kafka: {properties: {linger: 1}}\n", "librdkafka refuses `linger`"),
        ("  b: {from: {topic: x, format: text}, steps: [remove: card], to: y}\n", "no fields here"),
        ("  b: {from: x, to: null}\n", "a topic's name"),
        ("kafka: {brokers: 'host:99999'}\n", "host:port"),
        ("---\nname: u\n", "a second YAML document"),
    ] {
        assert_one_mistake(&format!("{STAGE}{more}"), &[words]);
    }
    assert_one_mistake("# nothing\n", &["the file is empty"]);
}

#[test]
fn a_password_is_kept_out_of_the_excerpt() {
    for line in [
        "sasl.pasword: hunter2",
        "sasl.password: hunter2: é",
        "sasl.password: ${NO:-hunter2",
        "sasl.password:\n      ${hunter2",
        "sasl.password=hunter2: x",
        "sasl.pas: ${A}\n  brokers: me:hunter2/x@host:1",
    ] {
        let shown = load(&format!("{STAGE}kafka:\n  properties:\n    {line}\n")).unwrap_err().to_string();
        assert!(shown.contains("****") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn variables_fill_settings_after_parsing_and_paths_start_at_the_file() {
    let secret = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&secret, "\u{feff}open ${SET}\r\n").unwrap();
    let properties = "kafka:
  brokers: ['${EMPTY:-a:1}', b:2]
  properties:
    sasl.username: ${SET}$${SET}
    ssl.ca.location: ca.pem
    acks: all
    sasl.password: ${file:";
    let kafka = load(&format!("{STAGE}{properties}{}}}", secret.path().display())).unwrap().kafka;
    assert_eq!(kafka.brokers, "a:1,b:2");
    let values = ["sasl.username", "ssl.ca.location", "sasl.password"].map(|name| kafka.common[name].as_str());
    assert_eq!(values, ["a: [b${SET}", "conf/ca.pem", "open ${SET}"]);
}

#[test]
fn settings_are_read_in_the_ways_that_people_write_them() {
    let text = "name: t
stages:
  a:
    from: {topic: in, format: JSON, start: '2026-03-01 11:00:00+01:00'}
    to: out
    commit: &quick {interval: 1S, max_bytes: 2 mb, max_records: 1_000}
    on_error: {dead_letter: {limit: {share: 25 %, window: 5MIN}}}
  b: {from: [x, y], to: in, commit: *quick, on_error: {dead_letter: {limit: Off}}}";
    let plan = load(text).unwrap();
    let [b, a] = &plan.stages[..] else { panic!("two stages") };
    assert_eq!((a.source.start, b.source.topics.len()), (Start::Time(1_772_359_200_000), 2));
    assert_eq!(
        (b.commit.interval, b.commit.max_bytes, b.commit.max_records),
        (Duration::from_secs(1), 2_000_000, 1000)
    );
    let limit = DeadLetterLimit { share: 0.25, window: Duration::from_secs(300), min_records: 1000 };
    assert_eq!((a.dead_letter.limit, b.dead_letter.limit), (Some(limit), None));
}

#[test]
fn a_file_that_nests_or_repeats_itself_without_end_is_refused() {
    assert_one_mistake(&"[".repeat(200), &["deeper than 64"]);
    let laughs: String = (1..30).map(|at| format!("a{at}: &a{at} [*a{0}, *a{0}, *a{0}]\n", at - 1)).collect();
    assert_one_mistake(&format!("a0: &a0 x\n{laughs}"), &["holds too much"]);
    let tower: String = (1..100).map(|at| format!("a{at}: &a{at} [*a{}]\n", at - 1)).collect();
    assert_one_mistake(&format!("a0: &a0 x\n{tower}"), &["deeper than 64"]);
}

#[test]
fn a_damaged_file_never_panics() {
    let whole: Vec<char> = include_str!("../../../examples/orders.yaml").chars().collect();
    let refused = (0..300).filter(|&seed| {
        let (mut random, mut text) = (fastrand::Rng::with_seed(seed), whole.clone());
        for _ in 0..3 {
            text[random.usize(..whole.len())] =
                random.choice(Vec::from_iter("é😀\n\r\t\0 :-#!&*'\"[]{}|>%?,$".chars())).unwrap();
        }
        load(&String::from_iter(text))
            .is_err_and(|mistakes| mistakes.located().count() > 0 && mistakes.to_string().contains("mistake"))
    });
    assert!(refused.count() > 200);
}

#[test]
fn the_schema_takes_the_short_and_long_forms_and_no_unknown_key() {
    let schema = jsonschema::validator_for(&super::json_schema()).unwrap();
    let file = |stage| serde_json::json!({"name": "t", "stages": {"s": stage}});
    let long = serde_json::json!({
        "from": {"topics": ["a", "b"], "format": "text"},
        "steps": [{"require": {"that": "true"}}, {"map": {"a": {"b": 1}}}, {"http": "http://a"}, {"http": {"url": "http://a", "method": "PUT", "accept": [404]}}],
        "to": [{"topic": "c", "when": "true"}, "d"],
        "workers": "${WORKERS}",
        "on_error": {"retry": ["1s", {"delay": "1m", "topic": "r"}], "backoff": "1s", "retry_rate": 5, "breaker": "off"},
    });
    assert!(schema.is_valid(&file(long)) && schema.is_valid(&file(serde_json::json!({"from": "a", "to": "b"}))));
    assert!(!schema.is_valid(&file(serde_json::json!({"from": "a", "too": "b"}))));
}

#[test]
fn numbers_and_comments_that_mean_what_they_show_are_taken() {
    let steps = "      - map: [0, -7, 0.5, 1e-3, 0x1F, 10 - 3, 10 / 2]
      - filter: |-
          value.a // why
          && value.b
      - filter: >-
          value.url ==
          'http://a'";
    load(&format!("{STAGE}    steps:\n{steps}")).unwrap();
}

#[test]
fn every_step_in_the_table_is_read() {
    for key in crate::steps::STEP.keys {
        // One that nothing reads would panic.
        _ = load(&format!("{STAGE}    steps:\n      - {}: value\n", key.name));
    }
}

#[test]
fn a_mistake_in_a_call_is_not_taken_for_text() {
    for call in ["frobnicate(value)", "frobnicate(value) # why", "size(value, 1)", "value.matches('(')"] {
        let found = mistakes(&format!("{STAGE}    steps:\n      - filter: {call}\n")).concat();
        assert!(!found.contains("quote") && !found.contains("for text"), "{found}");
    }
}

#[test]
fn a_plain_replace_of_a_pattern_loads_with_a_warning() {
    let plan = load(&format!("{STAGE}    steps:\n      - key: value.pan.replace(r'\\d+', '*')\n")).unwrap();
    assert!(matches!(&plan.warnings[..], [only] if only.fix.contains("regex.replace")), "{:?}", plan.warnings);
}
