use crate::base::record::{NextOffset, Record};
use crate::store::{Checkpoint, MemoryStore, State, Store};
use crate::task::tests::rig::{CALL, Rig};
use crate::task::tests::{NOW_MS, header, outcome, record};

const BY_SECONDS: &str = "time: timestampMillis(value * 1000), window: {tumbling: 10s}";

fn counting(settings: &str, rest: &str) -> Rig {
    Rig::new(&format!("steps:\n  - aggregate: {{{BY_SECONDS}, fields: {{n: count()}}{settings}}}\n{rest}"))
}

/// The last result of a running aggregate with one field over these values, or the first failure.
fn folded(function: &str, values: &[&str]) -> String {
    let mut rig =
        Rig::new(&format!("steps:\n  - aggregate:\n      fields:\n        x: {function}\n  - map: [value.x]"));
    values.iter().for_each(|value| _ = rig.send("k", value));
    let failure = rig.outcomes().into_iter().find(|outcome| outcome.contains("invalid"));
    failure
        .unwrap_or_else(|| rig.lines.last().unwrap().strip_prefix("out k [").unwrap().strip_suffix(']').unwrap().into())
}

#[test]
fn functions_are_exact_take_no_notice_of_null_and_refuse_what_they_cannot_hold() {
    let most = i64::MAX.to_string();
    for (function, values, result) in [
        ("sum(value)", &["0.10", "0.20", "1"][..], "1.30"),
        ("sum(decimal(value))", &[&most, "1"], "9223372036854775808"),
        ("sum(value)", &[&most, "1"], "1 invalid: field x: the sum overflows; add up `decimal(…)` instead"),
        ("sum(value * 1.0)", &["0.5", "0.25"], "0.75"),
        ("sum(value)", &["null"], "0"),
        ("sum(decimal(value.?x))", &[r#"{"x":"0.10"}"#, "{}", r#"{"x":null}"#, r#"{"x":2}"#], "2.10"),
        ("avg(decimal(value))", &["1.00", "2.00"], "1.50"),
        ("avg(value)", &["0.1", "null", "0.1", "0.2"], "0.1333333333333"),
        ("avg(value)", &["null"], "null"),
        ("min(value)", &["0.30000000000000000002", "0.30000000000000000001"], "0.30000000000000000001"),
        ("max(value)", &[r#""b""#, r#""c""#, r#""a""#], r#""c""#),
        ("count(value.?a)", &[r#"{"a":1}"#, "{}"], "1"),
        ("first(value)", &["null", r#"{"a":[4.50,true]}"#, "2"], r#"{"a":[4.50,true]}"#),
        ("last(timestamp(value))", &[r#""2026-03-01T10:00:00.5Z""#], r#""2026-03-01T10:00:00.5Z""#),
        ("countDistinct(value)", &["10", "10.0", "1e1", r#""10""#, "null", "0.50", "0.5", "-0", "0"], "4"),
        ("countDistinct(value)", &["0.30000000000000000002", "0.30000000000000000001"], "2"),
        ("countDistinct(value)", &[r#"{"a":1,"b":[2]}"#, r#"{"b":[2.0],"a":1}"#, r#"{"a":[2],"b":1}"#], "2"),
        ("countDistinct(value)", &["null"], "0"),
        ("collect(value)", &["3", "null", "1", "3"], "[3,1,3]"),
        ("collect(value)", &["null"], "[]"),
        ("minBy(value[0], value[1])", &["[3,5]", "[2,null]", "[null,1]", "[1,5]"], "3"),
        ("maxBy(value[0], value[1])", &["[1,null]"], "null"),
        ("allMaxBy(value[0], value[1])", &["[3,5]", "[2,4]", "[1,5.0]", "[4,null]"], "[3,1]"),
        ("allMinBy(value[0], value[1])", &["[3,5]", "[1,5]", "[2,4]"], "[2]"),
        ("allMinBy(value[0], value[1])", &["[1,null]"], "[]"),
        ("top(2, value[0], value[1])", &["[3,5]", "[2,4.5]", "[1,5]", "[4,6]"], "[4,3]"),
        (r#"maxBy([value, ",\")", r'\', """,","""].size(), math.greatest(1, value))"#, &["1"], "4"),
    ] {
        assert_eq!(folded(function, values), result, "{function} of {values:?}");
    }
    for (function, value) in
        [("sum(value)", r#""7""#), ("avg(value)", "1e-990"), ("min(value)", "{}"), ("maxBy(1, value)", "{}")]
    {
        assert!(folded(function, &[value]).starts_with("0 invalid: field x:"), "{function}");
    }
    let large = format!("{:?}", "x".repeat(60_000));
    assert!(folded("last(value)", &[&large]).contains("limit of 60 kB"));
}

#[test]
fn a_bad_time_or_key_is_one_dead_letter_and_closes_nothing() {
    let step = "steps: [aggregate: {time: value.?at, window: {tumbling: 1m}, fields: {n: count()}}]";
    let mut rig = Rig::new(step);
    rig.send("k", r#"{"at":"2026-03-01T10:00:00Z"}"#).expect(&["0 delivered"]);
    for (value, message) in [
        (r#"{"at":"2027-03-01T10:00:00Z"}"#, "`max_ahead`"),
        (r#"{"at":"1969-03-01T10:00:00Z"}"#, "before 1970"),
        (r#"{"at":"noon"}"#, "RFC 3339"),
        (r#"{"at":1772359207007}"#, "timestampMillis"),
        ("{}", "missing"),
    ] {
        let outcomes = rig.send("k", value).outcomes();
        assert!(matches!(&outcomes[..], [one] if one.contains(message)), "{outcomes:?}");
    }
    let today = record(r#"{"at":"2026-03-01T10:00:00Z"}"#);
    assert!(outcome(step, &Record { timestamp: Some(1000), ..today }).unwrap_err().contains("`max_ahead`"));
    assert!(outcome(step, &Record { key: None, ..today }).unwrap_err().contains("its key is null"));
    assert!(outcome(step, &Record { value: None, ..today }).unwrap_err().contains("the stage aggregates"));
    assert_eq!(rig.driver.task().position().offset_metadata.windows.unwrap().open, 1);
}

#[test]
fn a_late_record_is_a_dead_letter_unless_it_has_a_topic() {
    let mut rig = counting(", grace: 5s", "");
    rig.send("k", 1).send("k", 14).send("k", 2).send("k", 15).outcomes();
    assert!(rig.send("k", 3).outcomes()[0].contains("it is late"));
    assert_eq!(rig.lines[0], r#"out k {"n":2}"#);
    let mut rig = counting(", grace: 0s, late: late", "");
    assert_eq!(rig.send("k", 10).send("k", 9).expect(&["0 delivered", "1 late"]).lines, ["late k 9"]);
}

#[test]
fn a_record_that_fails_after_the_step_has_not_counted() {
    let mut rig = Rig::new("steps: [explode: value, aggregate: {fields: {sum: sum(value)}}, require: value.sum < 10]");
    rig.send("k", "[1,2]").send("k", "[3,20]").send("k", "[4]");
    let outputs = rig.lines.iter().filter_map(|line| line.strip_prefix("out k "));
    assert_eq!(Vec::from_iter(outputs), [r#"{"sum":1}"#, r#"{"sum":3}"#, r#"{"sum":7}"#]);
}

#[test]
fn updates_go_out_for_each_window_and_closing_only_frees_them() {
    let step = "aggregate: {time: timestampMillis(value), window: {hopping: {size: 4ms, every: 2ms}}, grace: 0s, emit: updates, fields: {n: count()}}";
    let mut rig = Rig::new(&format!("steps: [{step}, map: [window.start.getMilliseconds(), value.n]]"));
    rig.send("k", 3).send("k", 4).send("k", 40);
    assert_eq!(rig.lines, ["[0,1]", "[2,1]", "[2,2]", "[4,1]", "[38,1]", "[40,1]"].map(|it| format!("out k {it}")));
    assert_eq!(rig.driver.state().len(), 3);
}

#[test]
fn a_window_waits_for_the_records_that_wait() {
    let aggregate = format!("aggregate: {{{BY_SECONDS}, grace: 0s, idle: 1s, fields: {{n: count()}}}}");
    let mut rig =
        Rig::new(&format!("steps: [{CALL}, {aggregate}]\non_error: {{attempts: 1, retry: [1m], breaker: off}}"));
    rig.fail(&["k/2"]).send("k", 1).send("k", 2).send("k", 3).send("other", 25).wait(59_000);
    assert!(rig.send("other", 4).outcomes().last().unwrap().contains("it is late"), "it is so whatever waits");
    assert!(rig.lines.iter().all(|line| !line.starts_with("out")));
    rig.fail(&[]).wait(2000);
    assert_eq!(rig.lines[rig.lines.len() - 2..], [r#"out k {"n":3}"#, r#"out other {"n":1}"#]);
    assert_eq!(rig.driver.state().len(), 1);
}

#[test]
fn idle_closes_old_windows_at_once_and_the_present_one_by_the_clock() {
    let mut rig = counting(", grace: 0s, idle: 2s", "");
    assert!(rig.send("k", 1).wait(1999).send("k", 2).wait(1999).lines.is_empty());
    assert_eq!(rig.wait(1).lines, [r#"out k {"n":2}"#]);
    rig.send("k", 10).outcomes();
    // The clock stands 1.005 s into a window.
    rig.send("k", NOW_MS / 1000 + 4).wait(10_000);
    assert_eq!(rig.lines.len(), 2, "{:?}", rig.lines);
    assert_eq!(rig.wait(1000).lines.len(), 3);
}

#[test]
fn a_result_that_fails_is_a_dead_letter_that_can_be_replayed() {
    let rest = "  - require: value.n > 1\n  - set: {end: window.end}";
    let mut rig = counting(", grace: 0s", rest);
    rig.send("k", 1).send("k", 10);
    assert!(rig.lines[0].starts_with(r#"in.DLT k {"n":1} x-window=t.s 0 10000 x-letter-version=1"#), "{:?}", rig.lines);
    rig.replay_window(0, Record { headers: &[header("x-window", b"t.s 0 10000")], ..record(r#"{"n":2}"#) });
    assert_eq!(rig.lines[1], r#"out k {"n":2,"end":"1970-01-01T00:00:10Z"}"#);
}

#[test]
fn version_1_of_its_state_is_written_as_the_golden_file() {
    let every_type = "[null, true, -1, 1u, 0.5, 4.50 + 0.0, decimal(\"4.50\"), \"s\", b\"y\", timestampMillis(1), duration(\"1s\"), {\"k\": value}]";
    let fields = format!("fields: {{n: count(), mean: avg(value), all: 'first({every_type})'}}");
    let mut lines = String::new();
    for window in ["", "window: {tumbling: 1m}, grace: 0s,", "window: {session: 1m}, grace: 0s,"] {
        let retry = "on_error: {attempts: 1, retry: [1m], breaker: off}";
        let mut rig = Rig::new(&format!("steps: [{CALL}, aggregate: {{{window} {fields}}}]\n{retry}"));
        rig.fail(&["/2"]).send("k", "1.50").send("j", 2);
        let entries = rig.driver.state().into_iter();
        lines.extend(entries.map(|(key, value)| format!("{}\t{}\n", hex::encode(key), hex::encode(value))));
        lines += &format!("{}\n", serde_json::json!(rig.driver.task().position().offset_metadata.windows));
    }
    assert!(lines == include_str!("../../../../tests/golden/aggregate-v1.tsv"), "\n{lines}");
}

#[test]
fn version_1_of_its_lists_sets_calendar_windows_and_panes_is_written_as_the_golden_file() {
    let fields = "fields: {all: collect(value), kinds: countDistinct(value), least: 'minBy(key, value)', top: 'top(2, key, value)'}";
    let mut lines = String::new();
    for window in [
        "",
        "window: {session: 1m}, grace: 0s,",
        "window: {calendar: month, zone: Europe/Paris}, grace: 0s,",
        "window: {calendar: day, zone: {of: '\"+01:00\"'}}, grace: 0s,",
        "window: {sliding: 60ms}, into: recent, grace: 0s,",
    ] {
        let mut rig = Rig::new(&format!(
            "steps: [aggregate: {{time: timestampMillis(1772000000000 + value), {window} {fields}}}]"
        ));
        rig.send("k", 1).send("k", 12).send("k", 50).expect(&["0 delivered", "1 delivered", "2 delivered"]);
        let entries = rig.driver.state().into_iter();
        lines.extend(entries.map(|(key, value)| format!("{}\t{}\n", hex::encode(key), hex::encode(value))));
    }
    assert!(lines == include_str!("../../../../tests/golden/aggregate-functions-v1.tsv"), "\n{lines}");
}

#[test]
fn a_stray_rank_gives_way_once_the_expression_names_its_type() {
    let steps = |by: &str| format!("steps: [aggregate: {{fields: {{x: 'top(3, value, {by})'}}}}]");
    let mut rig = Rig::new(&steps("value"));
    let outcomes = rig.send("k", r#""10""#).send("k", r#""9""#).send("k", r#""x""#).send("k", 5).outcomes();
    assert!(outcomes[3].starts_with("3 invalid: field x:") && outcomes[3].contains("say the type"), "{outcomes:?}");

    let (mut edited, mut store) = (Rig::new(&steps("decimal(value)")), Box::<MemoryStore>::default());
    let checkpoint = Checkpoint { topic_id: String::new(), next: NextOffset(0), at_ms: 0 };
    let entries = rig.driver.state().into_iter().map(|(key, value)| (key[..].into(), Some(value)));
    store.apply(entries.collect(), &checkpoint).unwrap();
    edited.driver.reopen(rig.driver.task().position(), State::new(store, checkpoint));
    edited.offset = rig.offset;
    assert_eq!(edited.send("k", 5).lines, [r#"out k {"x":["10","9",5]}"#]);
}
