//! A stage with a `join` or a `state`, as its operator sees it.

use serde_json::{Value, json};

use crate::support::prometheus::Scraper;
use crate::support::{Record, Stage, wait_until};

/// Order `a` fails before the join, the payment of `b` on the other side, and the pair of `c` after the join.
const STRICT: &str = "steps:
  - require: value.id != 'a'
  - key: value.id
  - join: {with: {topic: '${IN}.paid', key: value.order}, within: 1h, into: payment}
  - require: value.id != 'c'
  - map: payment.cents";

fn json_of(stage: &Stage<'_>, command: &str, flags: &str) -> Value {
    let printed = stage.project.run(&format!("{command} topology.yaml --json {flags}")).succeeded().stdout;
    serde_json::from_str(&printed).unwrap()
}

#[track_caller]
fn assert_refused(stage: &Stage<'_>, body: &str, words: [&str; 2]) {
    stage.rewrite("", body);
    stage.drain().exited_with(1).saying(words[0]).saying(words[1]);
}

#[test]
fn a_join_has_one_status_replays_each_dead_letter_where_it_failed_and_refuses_what_its_state_cannot_carry() {
    let stage = Stage::simple(STRICT);
    let (paid, topic) = (format!("{}.paid", stage.input), format!("{}.repartition-1", stage.group));
    stage.kafka.create_topic(&paid, 2, &[]);
    stage.send(["a", "b", "c", "d"].map(|id| Record::new("till", json!({"id": id}).to_string())));
    let payments =
        [json!({"order": "a", "cents": 1}), json!({"ref": "b", "cents": 2}), json!({"order": "c", "cents": 3})];
    let of_paid = json!({"topic": paid, "value": payments[0]}).to_string();
    let misdirected = stage.project.run_with_stdin(&format!("send topology.yaml {} --records", stage.input), of_paid);
    misdirected.exited_with(1).saying("send each side by itself");
    stage.kafka.send(&paid, payments.map(|payment| Record::keyless(payment.to_string())));
    stage.drain().succeeded();
    assert_eq!(json_of(&stage, "check", "--cluster")["findings"], json!([]));

    let status = json_of(&stage, "status", "");
    let total = |topic: &str, field: &str| {
        let partitions = status["partitions"].as_array().unwrap().iter().filter(|it| it["topic"] == topic);
        partitions.map(|it| it.pointer(field).unwrap().as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!([&stage.input, &paid, &topic].map(|topic| total(topic, "/openLetters")), [1, 1, 1], "{status}");
    assert_eq!(total(&topic, "/windows/open"), 5, "{status}");
    assert_eq!(json_of(&stage, "status", "--key d")["found"][0]["step"], "steps[2].join");
    stage.reset(&format!("--topic {paid} --to earliest")).exited_with(1).saying("be matched twice");

    let way_out = "a `start` in `from` and in `with`";
    assert_refused(&stage, &STRICT.replace("1h", "2h"), ["waiting records of a `join`", way_out]);
    assert_refused(&stage, &STRICT.replace(".paid", ".other"), ["which its `with` no longer names", way_out]);
    assert_refused(&stage, "steps: [key: value.id]", ["waiting records of a `join`", way_out]);

    assert_refused(&stage, &STRICT.replace("1h", "1h, match: first"), ["waiting records of a `join`", way_out]);
    let moved = STRICT.replace("  - join", "  - dedupe: {id: key, for: 1h}\n  - join");
    assert_refused(&stage, &moved, ["waiting records of a `join`", way_out]);
    let shown = stage.dlt("show -n 3");
    let partner = Vec::from_iter(shown.lines().filter(|line| line.starts_with("partner")));
    assert!(
        matches!(partner[..], [value, place] if value.contains(r#""cents":3"#) && place.contains(&paid)),
        "{shown}"
    );

    let lenient =
        STRICT.replace("!= '", "!= 'not ").replace("value.order", "'has(value.ref) ? value.ref : value.order'");
    stage.rewrite("", &lenient);
    let refusal = stage.drain().exited_with(1).saying("changes a `key`, a `time`").saying(way_out).stderr;
    let accepted = refusal.split('`').find(|words| words.starts_with("accept_edit: ")).unwrap();
    stage.rewrite("", &lenient.replace("into: payment", &format!("into: payment, {accepted}")));
    let tried = stage.project.run("try topology.yaml --live").succeeded().stdout;
    assert_eq!(tried.matches(r#""outcome":"delivered""#).count(), 3, "{tried}");
    let forecast = json_of(&stage, "dlt replay", "--dry-run");
    assert_eq!([&forecast["pass"], &forecast["dependOnState"]], [1, 2], "{forecast}");

    stage.set_admin("{listen: '127.0.0.1:0'}");
    let instance = stage.start("one");
    assert_eq!(stage.dlt("replay --yes --wait"), "replayed 3 dead letters\n");
    let matched = |side| format!(r#"join_records_total{{step="steps[2].join",side="{side}",outcome="matched"}}"#);
    let delivered = r#"records_total{outcome="delivered"}"#;
    Scraper::of(&instance).wait_for(&[
        (delivered, 3),
        ("replays_total", 3),
        (&matched("from"), 2),
        (&matched("with"), 2),
    ]);
    let mut cents = stage.output_numbers();
    cents.sort_unstable();
    assert_eq!(cents, [1, 2, 3]);
    assert!(stage.dlt("list").ends_with("so far 3 replayed, 0 discarded\n"));
}

#[test]
fn the_keys_of_a_state_are_shown_and_go_to_no_other_step() {
    let state = "state: {next: value}";
    let stage = Stage::simple(&format!("steps: [{state}]"));
    stage.send_numbers(1..=2);
    stage.drain().succeeded();
    assert!(stage.project.run("status topology.yaml").succeeded().stdout.contains("has state for 2 keys"));
    stage.reset("--to earliest").exited_with(1).saying("the state of steps[0].state holds the records");
    let words = ["keys of a `state` step", "give the stage a new `id`"];
    assert_refused(&stage, "", words);
    assert_refused(&stage, "steps: [state: {next: value, time: now()}]", [words[0], "`accept_edit: "]);
    assert_refused(
        &stage,
        &format!("steps: [state: {{next: key}}, {state}]"),
        ["would not keep their ids", "`name: 1`"],
    );
    assert_refused(&stage, "steps: [state: {next: key, name: 2}, state: {next: value, name: 1}]", words);
}

#[test]
fn a_self_join_counts_and_replays_each_side_by_itself_and_takes_a_new_key_once_nothing_waits() {
    let body = |key: &str| {
        let with = format!("{{topic: '${{IN}}', filter: value.n != 3, key: '{key}'}}");
        let join = format!("{{with: {with}, within: 0s, grace: 0s, idle: 100ms, into: it, missing: drop}}");
        format!("steps: [key: '{key}', join: {join}, map: it.n]")
    };
    let stage = Stage::simple(&body("value.id"));
    let send = |value: Value| stage.send([Record::keyless(value.to_string())]);
    [json!({"id": "a", "n": 1}), json!({"id": "c", "n": 3})].into_iter().for_each(send);
    stage.set_admin("{listen: '127.0.0.1:0'}");
    let mut instance = stage.start("one");
    let await_one = |side: &str, outcome: &str| {
        let series = format!(r#"join_records_total{{step="steps[1].join",side="{side}",outcome="{outcome}"}}"#);
        Scraper::of(&instance).wait_for(&[(&series, 1)]);
    };
    ["matched", "unmatched"].into_iter().for_each(|outcome| await_one("from", outcome));
    ["matched", "filtered"].into_iter().for_each(|outcome| await_one("with", outcome));
    wait_until("no record waits in the join", || {
        let status = json_of(&stage, "status", "");
        status["partitions"].as_array().unwrap().iter().filter_map(|it| it.pointer("/windows/open")).all(|it| it == 0)
    });
    send(json!({"n": 2}));
    ["from", "with"].into_iter().for_each(|side| await_one(side, "dead_letter"));
    assert!(instance.terminate().success());

    let key = "has(value.id) ? value.id : string(value.n)";
    // The two sides are replayed one after the other, and the first must not be given up in between.
    stage.rewrite("", &body(key).replace("idle: 100ms", "idle: 1h"));
    assert_eq!(stage.dlt("replay --yes"), "replayed 2 dead letters\n");
    stage.drain().succeeded();
    let mut numbers = stage.output_numbers();
    numbers.sort_unstable();
    assert_eq!(numbers, [1, 2]);
}
