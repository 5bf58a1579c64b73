//! Event time and repartitions in `try` and `test`.

use serde_json::{Value, json};

use crate::support::{Finished, Project, now};

const MINUTES: &str = "aggregate: {time: timestamp(value.at), window: {tumbling: 1m}, late: late, fields: {n: count()}";
const BROKERS: &str = "kafka: {brokers: 'localhost:9092'}\n";
const START_MS: i64 = 1_767_225_600_000;

fn one_stage(steps: &str) -> Project {
    Project::offline(&format!("name: t\nstages:\n  s: {{from: in, to: out, steps: [{steps}]}}\n"))
}

fn two_stages(aggregate: &str) -> Project {
    let first = "a: {from: in, to: mid, steps: [key: value.shop]}";
    Project::offline(&format!("name: t\nstages:\n  {first}\n  s: {{from: mid, to: out, steps: [{aggregate}]}}\n"))
}

fn sale(partition: i32, shop: &str, seconds: i64) -> Value {
    let at = format!("2026-01-01T00:{:02}:{:02}Z", seconds / 60, seconds % 60);
    json!({"partition": partition, "key": format!("till-{partition}"), "value": {"shop": shop, "at": at}})
}

fn case(project: &Project, steps: &Value) -> Finished {
    project.write("topology.test.yaml", json!({"cases": [{"name": "it", "steps": steps}]}).to_string());
    project.run("test topology.yaml")
}

fn tried(project: &Project, flags: &str, records: &[Value]) -> Vec<Value> {
    let input = String::from_iter(records.iter().map(|record| format!("{record}\n")));
    let printed = project.run_with_stdin(&format!("try topology.yaml --records {flags}"), input).succeeded().stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn having<'l>(lines: &'l [Value], outcome: &str) -> Vec<&'l Value> {
    lines.iter().filter(|line| line["outcome"] == outcome).collect()
}

/// Ten minutes in each of two partitions, one after the other.
fn backlog() -> Vec<Value> {
    (0..2).flat_map(|it| (0..20).map(move |step| sale(it, "a", step * 30 + i64::from(it)))).collect()
}

#[test]
fn a_partition_that_lags_holds_time_back_in_one_stage_and_in_two() {
    let aggregate = format!("{MINUTES}, idle: 1m}}");
    let mid = json!({"output": {"topic": "mid"}});
    for (project, between) in [(one_stage(&format!("key: value.shop, {aggregate}")), 0), (two_stages(&aggregate), 1)] {
        let expect = |sent: usize, more: &[Value]| {
            let all = [&vec![mid.clone(); sent * between][..], more].concat();
            json!({"expect": if all.is_empty() { json!("nothing") } else { json!(all) }})
        };
        let counted = |n: u32| json!({"output": {"topic": "out", "key": "a", "value": {"n": n}}});
        let steps = json!([
            {"pause": {"partition": 1}},
            {"send": [sale(1, "a", 20), sale(0, "a", 10), sale(0, "a", 90)]},
            {"wait": "1h"},
            expect(2, &[]),
            {"resume": {"partition": 1}},
            expect(1, &[counted(2)]),
            {"send": sale(1, "a", 30)},
            expect(1, &[json!({"output": {"topic": "late", "key": "a"}})]),
            {"wait": "1m"},
            expect(0, &[counted(1)]),
        ]);
        case(&project, &steps).succeeded();
    }
}

#[test]
fn records_that_are_sent_together_are_a_backlog() {
    let project = one_stage(&format!("key: value.shop, {MINUTES}}}"));
    let records = [sale(0, "a", 10), sale(0, "a", 90), sale(1, "a", 20)];
    case(&project, &json!([{"send": records}, {"expect": {"output": {"value": {"n": 2}}}}])).succeeded();
    let outputs = json!([{"output": {"value": {"n": 1}}}, {"output": {"topic": "late"}}]);
    case(&project, &json!([{"send": records[..2]}, {"send": records[2]}, {"expect": outputs}])).succeeded();
}

#[test]
fn a_record_that_is_dated_after_its_timestamp_closes_nothing() {
    let project = one_stage(&format!("key: value.shop, {MINUTES}}}"));
    let mut records = [sale(0, "a", 10), sale(0, "b", 90)];
    records.iter_mut().for_each(|record| record["timestamp"] = json!(START_MS + 10_000));
    case(&project, &json!([{"send": records}, {"expect": "nothing"}])).succeeded();
}

#[test]
fn a_case_knows_no_repartition_topic_and_resumes_only_what_it_has_paused() {
    let project = one_stage(&format!("key: value.shop, {MINUTES}}}"));
    let sent = json!([{"send": {"topic": "t.s.repartition-1", "value": 1}}, {"expect": "nothing"}]);
    case(&project, &sent).exited_with(2).saying("no stage of this case reads that");
    case(&project, &json!([{"resume": {"partition": 2}}])).exited_with(2).saying("in/2 is not paused");
}

#[test]
fn try_takes_its_input_as_a_backlog_and_closes_each_part_in_turn() {
    let lines = tried(&one_stage(&format!("key: value.shop, {MINUTES}}}")), "", &backlog());
    let counts = Vec::from_iter(having(&lines, "delivered").iter().map(|line| line["value"]["n"].as_i64()));
    assert_eq!((counts, having(&lines, "aggregated").len(), lines.len()), (vec![Some(4); 10], 40, 50));

    let total = "aggregate: {window: {tumbling: 1h}, fields: {n: sum(value.n)}}";
    let lines = tried(&one_stage(&format!("key: value.shop, {MINUTES}}}, key: '\"all\"', {total}")), "", &backlog());
    let last = lines.last().unwrap();
    assert_eq!((lines.len(), &last["key"], &last["value"]), (41, &json!("all"), &json!({"n": 40})));
}

#[test]
fn try_merges_by_event_time_and_follows_each_record_through_its_calls() {
    let count = "key: value.shop, aggregate: {time: timestamp(value.at), into: seen, fields: {n: count()}}";
    let lines = tried(&one_stage(&format!("{count}, set: {{n: seen.n}}")), "", &backlog());
    assert!(lines.iter().map(|line| line["value"]["n"].as_i64().unwrap()).eq(1..=40));
    assert!(lines.is_sorted_by_key(|line| line["value"]["at"].as_str()));

    let project = one_stage(&format!("{count}, http: 'http://pay.invalid/{{seen.n}}'"));
    project.write("replies", "{status: 200, times: 3}");
    let lines = tried(&project, "--replies replies", &backlog());
    let urls = having(&lines, "call").into_iter().map(|line| line["url"].as_str().unwrap());
    assert!(urls.eq((4..=40).map(|n| format!("http://pay.invalid/{n}"))));
    assert_eq!(having(&lines, "delivered").len(), 3);
}

#[test]
fn try_prints_one_outcome_for_a_record_whatever_its_parts() {
    let project = one_stage("explode: value, key: string(value), dedupe: {id: key, for: 1h}, require: value > 0");
    let lines = tried(&project, "", &[json!([1, 2]), json!([2, 1]), json!([1, 0])].map(|it| json!({"value": it})));
    let shown = Vec::from_iter(lines.iter().map(|it| format!("{} {}", it["outcome"].as_str().unwrap(), it["value"])));
    assert_eq!(shown, ["delivered 1", "delivered 2", "filtered [2,1]", "dead_letter 0"]);
}

#[test]
fn a_result_of_a_join_that_a_later_filter_drops_is_shown() {
    let join = "join: {with: other, within: 1h, into: it, missing: null}";
    let records = [("in", "a", 1), ("in", "b", 2), ("in", "c", 3), ("other", "a", 0), ("other", "b", 9)]
        .map(|(topic, key, value)| json!({"topic": topic, "key": key, "value": value}));
    // In the second stage, the filter comes after a further repartition.
    for between in ["", "dedupe: {id: key, for: 1h}, "] {
        let project = one_stage(&format!("{join}, {between}filter: it != null && it > 0"));
        let lines = tried(&project, "", &records);
        let values = |outcome| {
            let mut values = Vec::from_iter(having(&lines, outcome).iter().map(|line| line["value"].to_string()));
            values.sort();
            values
        };
        assert_eq!([values("filtered"), values("delivered")], [vec!["1", "3"], vec!["2"]], "{lines:?}");
        let expect = json!({"expect": [{"filtered": {"key": "a", "value": 1}}]});
        case(&project, &json!([{"send": [records[0], records[3]]}, {"wait": "2m"}, expect])).succeeded();
    }
}

#[test]
fn a_timestamp_ahead_of_the_clock_moves_time_in_a_case_and_not_in_try() {
    let project = one_stage("state: {into: last, next: value, expire: {after: 5m}}, map: '[last]'");
    let records = |ahead_of: i64| {
        let ahead = json!({"key": "e", "value": 2, "timestamp": ahead_of + 30 * 60_000});
        [json!({"key": "d", "value": 1}), ahead, json!({"key": "d", "value": 3})]
    };
    let forgotten = vec![json!({"output": {"value": [null]}}); 3];
    let [first, ahead, last] = records(START_MS);
    case(&project, &json!([{"send": first}, {"send": ahead}, {"send": last}, {"expect": forgotten}])).succeeded();
    assert_eq!(tried(&project, "", &records(now()))[2]["value"], json!([1]));
}

#[test]
fn a_row_that_is_valid_from_a_later_day_does_not_end_the_history() {
    let file = "name: t\ntables: {rates: {topic: rates, time: timestampMillis(value.from)}}
stages: {s: {from: in, to: out, steps: [lookup: {table: rates, as_of: timestampMillis(value), into: it}, map: it.n]}}";
    let project = Project::offline(file);
    let rows = |now: i64| {
        [(1, now - 1000), (2, now + 90 * 86_400_000)]
            .map(|(n, from)| json!({"key": "a", "value": {"n": n, "from": from}}))
    };
    let [current, mut later] = rows(now());
    for timestamp in [Value::Null, later["value"]["from"].clone()] {
        later["timestamp"] = timestamp;
        project.write("rows", format!("{current}\n{later}\n"));
        assert_eq!(tried(&project, "--table rates=rows", &[json!({"key": "a", "value": now()})])[0]["value"], 1);
    }
    let mut rows = rows(START_MS);
    rows.iter_mut().for_each(|row| row["topic"] = json!("rates"));
    let steps =
        json!([{"send": rows}, {"send": {"key": "a", "value": START_MS}}, {"expect": {"output": {"value": 1}}}]);
    case(&project, &steps).succeeded();

    let check =
        |file: &str| Project::offline(&format!("{BROKERS}{file}")).run("check topology.yaml").succeeded().stdout;
    assert!(!check(file).contains("warning"));
    assert!(check(&file.replace("as_of: timestampMillis(value), ", "")).starts_with("warning: the table `rates` has"));
}

#[test]
fn a_join_is_described_and_its_mistakes_are_named_in_its_own_words() {
    let join = |keys: &str| {
        let steps = format!("[join: {{after: 15m, into: it, {keys}}}]");
        Project::offline(&format!("{BROKERS}name: t\nstages: {{s: {{from: in, to: out, steps: {steps}}}}}"))
    };
    let (project, check) = (join("with: other"), "check topology.yaml");
    assert!(project.run(check).succeeded().stdout.contains("join: from 0s before to 15m after, all"));
    join("with: other, type: left").run(check).exited_with(2).saying("`missing: null` for a left join");
    join("with: {topic: other, tombstones: pass}")
        .run(check)
        .exited_with(2)
        .saying("a tombstone of `with` cannot pass");

    let lines = tried(&project, "", &[json!({"topic": "other", "key": "a", "value": null})]);
    assert!(lines[0]["error"]["message"].as_str().unwrap().ends_with("set `with.tombstones` to drop or process"));
    let mistyped = project.run_with_stdin("try topology.yaml --records", r#"{"topic":"othr","value":1}"#);
    mistyped.exited_with(1).saying("line 1").saying("write one of in, other");
}
