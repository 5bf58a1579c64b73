//! Topologies that could be misread, or that would cost far more than their size. None needs a broker.

use serde_json::{Value, json};

use crate::support::Project;

fn stage(from: &str, steps: &str) -> Project {
    let steps = String::from_iter(steps.lines().map(|line| format!("      {line}\n")));
    Project::offline(&format!("name: t\nstages:\n  s:\n    from: {from}\n    steps:\n{steps}    to: out\n"))
}

fn outcome(project: &Project, input: &str) -> Value {
    serde_json::from_str(&project.run_with_stdin("try topology.yaml", input).succeeded().stdout).unwrap()
}

#[test]
fn a_division_that_the_spelling_of_a_number_would_decide_is_refused() {
    let refused = stage("in", "- map: value.price / 4").run("check topology.yaml").exited_with(2);
    refused.saying("`double(value.price) / 4`").saying("`int(value.price) / 4`");
    let refused =
        stage("in", "- map: (value.a * value.b + 1) / (size(key) * 2)").run("check topology.yaml").exited_with(2);
    refused.saying("`(decimal(value.a) * decimal(value.b) + 1) / (size(key) * 2)`");
    for steps in [
        "- map: 100 / value.qty",
        "- map: value.?price.orValue(0) / 4",
        "- map: value.items.map(i, i.price / 4)",
        "- map: value.?items.orValue([]).map(i, i.price).sum() / size(value.items)",
        "- map: 'math.abs(value.ok ? value.a : 1) / 2'",
        "- map: parseJson(key).price / 4",
        "- let: {price: value.price}\n- map: price / 4",
        "- set: {other: double(value.price)}\n- map: value.price / 4",
        "- map: {net: value.price}\n- explode: value.net\n- map: value / 4",
        "- http: {url: 'http://localhost/', into: reply}\n- map: reply.body.price / 4",
        "- aggregate: {fields: {total: sum(value.price), n: count()}}\n- map: value.total / value.n",
    ] {
        stage("in", steps).run("check topology.yaml").exited_with(2).saying("is an integer");
    }
}

#[test]
fn a_division_of_known_kind_gives_one_result_for_both_spellings() {
    for (steps, result) in [
        ("- map: double(value.price) / 4", json!(2.5)),
        ("- map: decimal(value.price) / 4", json!(2.5)),
        ("- map: int(value.price) / 4", json!(2)),
        ("- map: value.price / 4.0", json!(2.5)),
        ("- map: value.price * 0.5 / 2", json!(2.5)),
        ("- let: {rate: 4.0}\n- map: value.price / rate", json!(2.5)),
        ("- set: {price: double(value.price)}\n- map: value.price / 4", json!(2.5)),
        ("- map: {price: int(value.price)}\n- map: value.price / 4", json!(2)),
        ("- map: size(value) / 2", json!(0)),
    ] {
        for input in [r#"{"price":10}"#, r#"{"price":10.0}"#] {
            assert_eq!(outcome(&stage("in", steps), input)["value"], result, "{steps} on {input}");
        }
    }
}

#[test]
fn a_schema_decides_a_division_only_where_it_fixes_the_type() {
    let registry = "schema_registry: {url: 'http://127.0.0.1:1'}\n";
    let project = stage("{topic: in, format: avro}", "- map: value.price / 4");
    project.append(registry);
    project.run("check topology.yaml").succeeded();
    for (kind, code) in [("integer", 0), ("number", 2)] {
        let project = stage("{topic: in, format: json_schema, schema: in.json}", "- filter: value.price / 4 > 1");
        project.append(registry);
        project.write("in.json", json!({"type": "object", "properties": {"price": {"type": kind}}}).to_string());
        project.run("check topology.yaml").exited_with(code);
    }
}

#[test]
fn a_unit_with_no_fixed_length_or_two_meanings_is_refused_wherever_a_duration_is_taken() {
    let window = |size| stage("in", &format!("- aggregate: {{window: {{tumbling: {size}}}, fields: {{n: count()}}}}"));
    for (duration, reason) in [("1month", "no fixed length"), ("1d 1Y", "no fixed length"), ("5M", "minutes or months")]
    {
        window(duration).run("check topology.yaml").exited_with(2).saying(reason);
        let project = stage("in", &format!("- dedupe: {{id: key, for: {duration}}}"));
        project.run("check topology.yaml").exited_with(2).saying(reason);
        for command in ["offsets reset topology.yaml --to", "database prune topology.yaml --older-than"] {
            let project = window("1m").with_env("KAFKA_BROKERS", "127.0.0.1:1");
            project.run(&format!("{command} {}", duration.replace(' ', ""))).exited_with(2).saying(reason);
        }
        let project = stage("in", &format!("- map: duration(\"{duration}\")"));
        project.run("check topology.yaml").exited_with(2).saying("not a duration");
    }
    for duration in ["5MIN", "500MS", "1H 30m", "2weeks"] {
        window(duration).run("check topology.yaml").succeeded();
    }
}

#[test]
fn the_patterns_of_a_file_have_one_limit_together() {
    let checked = |stages: usize, pattern: &str| {
        let stage = |at| format!("  s{at}:\n    from: in\n    steps:\n      - require: key.matches(r\"{pattern}\")\n");
        Project::offline(&format!("name: t\nstages:\n{}", String::from_iter((0..stages).map(stage))))
            .run("check topology.yaml")
    };
    checked(40, r"\pL{60}").exited_with(2).saying("together pass the limit of 64 MiB");
    checked(100, r"^[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+$").succeeded();
}

#[test]
fn many_fields_are_set_and_removed_in_one_copy_of_a_large_object() {
    let large = Value::from_iter((0..50_000).map(|at| (format!("k{at}"), json!(at))));
    let names = || (0..40).map(|at| at * 2_000);
    let sets = Vec::from_iter(names().map(|at| format!("large.k{at}: -1"))).join(", ");
    let removals = Vec::from_iter(names().map(|at| format!("large.k{}", at + 1))).join(", ");
    let project = stage("in", &format!("- set: {{{sets}}}\n- remove: [{removals}]"));
    let mut expected = large.clone();
    for at in names() {
        expected[format!("k{at}")] = json!(-1);
        expected.as_object_mut().unwrap().shift_remove(&format!("k{}", at + 1));
    }
    let result = outcome(&project, &json!({"large": large}).to_string());
    assert_eq!(result["error"], Value::Null);
    assert!(result["value"]["large"].as_object().unwrap().iter().eq(expected.as_object().unwrap()));
}

#[test]
fn an_edit_that_fails_among_others_is_named_by_its_own_path() {
    let project = stage("in", "- set: {a.x: 1, a.gone: value.?none, a.b.c: 2, d: 3}");
    let message = &outcome(&project, r#"{"a":{"b":7}}"#)["error"]["message"];
    assert!(message.as_str().unwrap().contains("a.b.c"), "{message}");
    assert_eq!(outcome(&project, r#"{"a":{"gone":1}}"#)["value"].to_string(), r#"{"a":{"x":1,"b":{"c":2}},"d":3}"#);
}
