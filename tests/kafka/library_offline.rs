//! What the commands that need no broker make of `use`.

use serde_json::{Value, json};

use crate::support::Project;

const BUDGET: &str = "{use: {name: budget, with: {limit_cents: 10}}}";
const RESERVE: &str = "{use: {name: reserve, with: {address: '${WAREHOUSE}'}}}";

fn topology(steps: &str) -> String {
    format!("name: t\nstages:\n  s:\n    from: in\n    to: out\n    steps: [{steps}]\n")
}

fn project(steps: &str) -> Project {
    Project::offline(&topology(steps)).with_steps()
}

fn tried(project: &Project, flags: &str, input: &[Value]) -> Vec<Value> {
    let input: String = input.iter().map(|value| format!("{value}\n")).collect();
    let printed = project.run_with_stdin(&format!("try topology.yaml {flags}"), input).succeeded().stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn column(lines: &[Value], pointer: &str) -> Value {
    lines.iter().map(|line| line.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[test]
fn the_example_passes_its_cases() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/steps/topology.yaml");
    let run = project("").command("test").arg(file).output().unwrap();
    let printed = String::from_utf8_lossy(&run.stdout);
    assert!(printed.ends_with("\n3 passed, 0 failed\n"), "{printed}{}", String::from_utf8_lossy(&run.stderr));
}

#[test]
fn check_names_each_mistake_and_no_secret() {
    let budget = |with: &str| format!("{{use: {{name: budget, with: {with}}}}}");
    for (steps, said) in [
        ("{use: budgets}".to_owned(), "did you mean `budget`? This binary has `async-fault`, `budget`, `fault`,"),
        ("{use: zzz}".to_owned(), "no step named `zzz` is registered"),
        ("{use: budget}".to_owned(), "missing field `limit_cents`"),
        (budget("{limit_cents: '${SECRET}'}"), "field limit_cents: expected u64"),
        (budget("{limit_cents: 1, limit: 2}"), "field limit: the step does not know it"),
        ("{use: {name: mask-card, with: {a: 1}}}".to_owned(), "`mask-card` does not take these settings"),
        ("{use: {name: mask-card, timeout: 1s}}".to_owned(), "cannot time out"),
        (RESERVE.to_owned(), "WAREHOUSE is not set"),
        (format!("{BUDGET}, {BUDGET}"), "would share their state"),
    ] {
        let run = project(&steps).with_env("SECRET", "open-sesame").run("check topology.yaml");
        assert!(!run.exited_with(2).saying(said).stderr.contains("open-sesame"));
    }
    Project::offline(&topology(BUDGET)).run("check topology.yaml").exited_with(2).saying("has no steps of its own");

    // The type decides what a variable's digits are.
    let steps = format!("{}, {RESERVE}, {{use: fault}}, {{use: fault}}", budget("{limit_cents: '${WAREHOUSE}'}"));
    let printed = project(&steps).with_env("WAREHOUSE", "7070").run("check topology.yaml").succeeded().stdout;
    assert!(printed.contains("changelog: in.t.s.changelog"), "{printed}");
}

#[test]
fn an_outbox_takes_only_steps_that_neither_keep_state_nor_call() {
    let check = |step: &str| {
        let stage = topology(&format!("{{use: {step}}}")).replace("from: in", "from: {outbox: outbox}");
        Project::offline(&format!("databases: {{db: 'postgres://db.invalid/shop'}}\n{stage}"))
            .with_steps()
            .run("check topology.yaml")
    };
    check("fault").succeeded();
    for step in ["stateful-fault", "async-fault"] {
        check(step).exited_with(2).saying("steps[0].use keeps state or calls out");
    }
}

#[test]
fn try_prints_an_async_steps_call_or_follows_its_replies() {
    let project = project(RESERVE);
    let call = json!({"outcome": "call", "step": "steps[0].use", "use": "reserve", "headers": {}, "body": {"item": 1}});
    assert_eq!(tried(&project, "", &[json!({"item": 1})]), [call]);

    let changes = json!({"key": "new", "value": {"a": 1}, "fields": {"b": 2}, "headers": {"h": "v"}});
    let replies = json!([{"fail": "outage"}, {"returns": changes}, {"returns": null}, {"fail": "invalid"}]);
    project.write("replies.json", replies.to_string());
    let lines = tried(&project, "--replies replies.json", &[json!(1), json!(2), json!(3)]);
    assert_eq!(column(&lines, "/outcome"), json!(["delivered", "filtered", "dead_letter"]));
    assert_eq!([&lines[0]["key"], &lines[0]["value"]], [&json!("new"), &json!({"a": 1, "b": 2})]);
    assert_eq!(lines[0]["headers"], json!([{"name": "h", "value": "v"}]));
}

#[test]
fn try_ends_at_a_synchronous_steps_outage() {
    let project = project("{headers: {fault: value}}, {use: fault}");
    let lines = tried(&project, "", &[json!("outage"), json!("transient"), json!("none")]);
    assert_eq!(column(&lines, "/outcome"), json!(["outage", "dead_letter", "delivered"]));
}

#[test]
fn many_transient_records_are_no_outage_of_a_synchronous_step() {
    let project = project("{use: fault}");
    let records = (0..30).map(|key| json!({"key": key, "value": 1, "headers": {"fault": "transient"}}));
    let expected = vec![json!({"dead_letter": {"class": "transient", "attempt": 3}}); 30];
    let steps = json!([{"send": Vec::from_iter(records)}, {"expect": expected}]);
    project.write("topology.test.yaml", json!({"cases": [{"name": "all fail", "steps": steps}]}).to_string());
    project.run("test topology.yaml").succeeded();
}

#[test]
fn elements_see_each_others_state_and_fail_together() {
    let project = project(&format!("{{explode: value}}, {BUDGET}, {{use: async-fault}}"));
    project.write("replies.json", r#"{"returns": {}, "times": "always"}"#);
    let input = [json!([{"cents": 1}, {"cents": 2}]), json!([{"cents": 3}, {}]), json!([{"cents": 4}])];
    let lines = tried(&project, "--key 1 --replies replies.json", &input);
    assert_eq!(column(&lines, "/value/account/spent"), json!([1, 3, null, 7]));
    assert_eq!(lines[2]["error"]["message"], "element 1: cannot read the value: missing field `cents`");
}

#[test]
fn bad_input_names_its_cause_and_quotes_no_data() {
    let lines = tried(&project(BUDGET), "--key 1", &[json!({"cents": "private, expected private"}), json!("private")]);
    let causes = ["cannot read the value: field cents: expected u64", "cannot read the value: expected struct Order"];
    assert_eq!(column(&lines, "/error/message"), json!(causes));
    let lines = tried(&project(BUDGET), "", &[json!({"cents": 1})]);
    assert_eq!(lines[0]["error"]["message"], "`budget` keeps state by key, and the record has no key");

    let input = [json!("x".repeat((32 << 10) - 2)), json!("y".repeat((32 << 10) - 1)), json!(1)];
    let lines = tried(&project("{use: stateful-fault}"), "--key 1", &input);
    assert_eq!(
        column(&lines, "/error/message"),
        json!([null, "the new state is larger than the limit of 32 KiB", null])
    );
    assert_eq!(lines[2]["headers"][0]["value"], input[0].to_string());
}

#[test]
fn the_graph_shows_async_steps_and_the_schema_takes_both_forms() {
    let project = project(&format!("{BUDGET}, {RESERVE}"));
    let graph: Value = serde_json::from_str(&project.run("graph topology.yaml --json").succeeded().stdout).unwrap();
    let services = graph["nodes"].as_array().unwrap().iter().filter(|node| node["kind"] == "service");
    assert_eq!(Vec::from_iter(services.map(|node| &node["label"])), ["reserve"]);

    let schema = serde_json::from_str(&project.run("schema").succeeded().stdout).unwrap();
    let takes = |step: Value| {
        jsonschema::is_valid(&schema, &json!({"name": "t", "stages": {"s": {"from": "a", "steps": [{"use": step}]}}}))
    };
    assert!(takes(json!("a")) && takes(json!({"name": "a", "with": {"b": [1]}})) && !takes(json!({"with": 1})));
}
