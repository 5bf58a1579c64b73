//! Records that come after their window has closed, and what else depends on a stage's state.

use serde_json::{Value, json};

use crate::support::{Admin, Record, Stage, wait_until};

fn counting(settings: &str, rest: &str) -> String {
    let aggregate = "time: timestampMillis(value), window: {tumbling: 1s}, grace: 0s, fields: {n: count()}";
    format!("steps: [require: value > 0, aggregate: {{{aggregate}{settings}}}{rest}]")
}

fn forecast(stage: &Stage<'_>) -> Value {
    serde_json::from_str(&stage.project.run("dlt replay topology.yaml --dry-run --json").succeeded().stdout).unwrap()
}

#[test]
fn late_records_are_counted_logged_and_shown_as_late() {
    let stage = Stage::simple(&counting(", late: '${OUT}.late'", ""));
    let tried = stage.project.run_with_stdin("try topology.yaml --key 'k'", "5000\n1\n").succeeded().stdout;
    assert!(tried.lines().nth(1).unwrap().starts_with(r#"{"outcome":"late""#), "{tried}");

    stage.send_under("k", [5000, 1, 2]);
    stage.drain().succeeded().saying("record is late").saying("delivered=1 filtered=0 late=2");
    stage.send_under("k", [3]);
    let mut instance = stage.start("a");
    wait_until("it has settled", || stage.committed() == [Some(4)]);
    let admin = Admin::of(&instance);
    wait_until("the metric and the console say so", || {
        let (text, overview) = (admin.get("/metrics", &[]).body, admin.get("/api/overview", &[]).json());
        let shown = &overview["stages"][0];
        text.lines().any(|line| line.contains(r#"outcome="late""#) && line.ends_with(" 1.0"))
            && (&shown["live"]["late"], &shown["live"]["delivered"]) == (&json!(1), &json!(0))
            && shown["status"]["partitions"][0]["windows"]["late"]["records"] == 3
    });
    assert!(instance.terminate().success());
    let status = stage.project.run("status topology.yaml").succeeded().stdout;
    assert!(status.contains(&format!("! {}/0 has sent 3 late records", stage.input)), "{status}");
}

#[test]
fn a_dry_run_promises_nothing_of_late_records_and_follows_a_result_past_the_aggregate() {
    let stage = Stage::simple(&counting("", ", require: value.n > 1"));
    stage.send_under("k", [1, 5000, 2, 3, 0]);
    stage.drain().succeeded();
    stage.rewrite("", &counting("", ""));
    let forecast = forecast(&stage);
    assert_eq!(["letters", "pass", "fail", "dependOnState"].map(|name| &forecast[name]), [4, 1, 1, 2], "{forecast}");
    let text = stage.project.run("dlt replay topology.yaml --dry-run").succeeded().stdout;
    assert!(text.contains("2  would depend on the stage's state"), "{text}");
}

#[test]
fn a_dry_run_promises_nothing_of_records_that_may_be_repeats() {
    let body =
        |filter, least| format!("steps: [filter: {filter}, dedupe: {{id: key, for: 1h}}, require: value > {least}]");
    let stage = Stage::simple(&body("value > 0", 5));
    stage.send([("a", "3"), ("a", "9"), ("b", "2"), ("c", "1")].map(|(key, value)| Record::new(key, value)));
    stage.drain().succeeded();
    stage.rewrite("", &body("value > 1", 2));
    let forecast = forecast(&stage);
    assert_eq!(["pass", "filtered", "fail", "dependOnState"].map(|name| &forecast[name]), [0, 1, 0, 2], "{forecast}");
    assert_eq!(forecast["possibleCauses"][0]["step"], "steps[2].require");
}
