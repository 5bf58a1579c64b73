//! Is it the service, or these records? Long waits are played by `onceflow test`, and the rest on Kafka.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Call, Kafka, Project, Record, Service, Stage};

/// Each call's URL ends in its record's value.
fn play(step: &str, on_error: &str, replies: Value, steps: Value) {
    let project = Project::offline(&format!(
        "name: t
stages:
  s:
    from: in
    steps: [http: {{url: 'http://pay/{{value}}', {step}}}]
    to: out
    on_error: {{{on_error}}}"
    ));
    let cases = json!({"cases": [{"name": "it", "replies": replies, "steps": steps}]});
    project.write("topology.test.yaml", cases.to_string());
    project.run("test topology.yaml").succeeded();
}

/// Each has a key of its own.
fn send<'v>(values: impl IntoIterator<Item = &'v str>) -> Value {
    json!({"send": Vec::from_iter(values.into_iter().enumerate().map(|(key, value)| json!({"key": key, "value": value})))})
}

fn many(runs: &[(&'static str, usize)]) -> Vec<&'static str> {
    runs.iter().flat_map(|&(item, count)| std::iter::repeat_n(item, count)).collect()
}

#[test]
fn two_records_wait_out_14_minutes_of_503() {
    let replies = json!([{"status": 503, "times": 850}, {"times": 2}]);
    let steps = json!([send(["a", "b"]), {"wait": "14m"}, {"expect": "outage"}, {"wait": "1m"}, {"expect": ["output", "output"]}]);
    play("", "", replies, steps);
}

#[test]
fn good_records_behind_900_bad_ones_are_out_within_a_minute() {
    for (status, good) in [(500, 1), (500, 50), (503, 1), (401, 2)] {
        let replies = json!([{"url": "bad", "status": status, "times": "always", "delay": "5ms"}, {"url": "good", "times": good}]);
        let expected = many(&[("dead_letter", 900), ("output", good)]);
        play(
            "",
            "",
            replies,
            json!([send(many(&[("bad", 900), ("good", good)])), {"wait": "1m"}, {"expect": expected}]),
        );
    }
}

#[test]
fn a_service_that_answers_500_to_everything_for_a_while_costs_no_record() {
    let replies = json!([{"status": 500, "times": 1500, "delay": "50ms"}, {"times": 2000}]);
    let steps = json!([send(many(&[("a", 2000)])), {"wait": "25m"}, {"expect": many(&[("output", 2000)])}]);
    play("", "breaker: {max_outage: 1h}", replies, steps);
}

#[test]
fn a_409_after_a_time_out_is_tried_again() {
    let replies = json!([{"fail": "timeout"}, {"status": 409}, {"status": 200}]);
    play("", "", replies, json!([send(["a"]), {"expect": "output"}]));
}

#[test]
fn a_500_is_not_repeated_under_idempotent_false() {
    let steps = json!([send(["a"]), {"expect": ["call", {"dead_letter": {"message": "may have taken effect"}}]}]);
    play("method: POST, idempotent: false", "", json!({"status": 500}), steps);
}

#[test]
fn a_large_reply_that_is_not_read_and_a_303_are_answers() {
    for reply in [json!({"body": "x".repeat(2000)}), json!({"status": 303})] {
        play("method: POST, max_reply: 1KiB", "", reply, json!([send(["a"]), {"expect": ["call", "output"]}]));
    }
}

#[test]
fn retry_after_is_kept_in_every_form_and_with_a_403() {
    for (status, after) in [(403, "60"), (503, "Thursday, 01-Jan-26 00:01:00 GMT"), (429, "Thu Jan  1 00:01:00 2026")] {
        let replies = json!([{"status": status, "headers": {"Retry-After": after}}, {"status": 200}]);
        let steps = json!([send(["a"]), {"wait": "59s"}, {"expect": "retry"}, {"wait": "1s"}, {"expect": "output"}]);
        play("", "retry: 1s", replies, steps);
    }
}

#[test]
fn a_long_retry_after_keeps_no_other_key_in_its_tier() {
    let replies = json!([{"status": 429, "headers": {"Retry-After": "120"}}, {"status": 503}, {"times": 2}]);
    let output = |value| json!({"expect": {"output": {"value": value}}});
    let steps = json!([send(["a", "b"]), {"wait": "10s"}, output("b"), {"wait": "110s"}, output("a")]);
    play("", "attempts: 1, retry: 10s", replies, steps);
}

fn stage_calling(
    service: &Service,
    settings: &str,
    partitions: i32,
    count: u64,
    key: impl Fn(u64) -> u64,
) -> Stage<'static> {
    let stage = Stage::new(Kafka::shared(), partitions, &format!("{}\n{settings}", service.steps("value")));
    stage.send((0..count).map(|id| Record::new(key(id).to_string(), id.to_string())));
    stage
}

#[test]
fn two_records_wait_out_a_short_outage() {
    let began = Arc::new(OnceLock::new());
    let service =
        Service::new(
            move |_| if began.get_or_init(Instant::now).elapsed() < Duration::from_secs(5) { 503 } else { 200 },
        );
    let stage = stage_calling(&service, "", 1, 2, |id| id);
    stage.drain().succeeded();
    assert_eq!((stage.outputs().len(), stage.dead_letters().len()), (2, 0));
}

#[test]
fn a_run_of_2000_bad_records_costs_at_most_twice_their_attempts() {
    let service = Service::new(|call| if call.id < 2000 { 500 } else { 200 });
    let stage = stage_calling(&service, "on_error: {dead_letter: {limit: off}}", 1, 2100, |id| id);
    stage.drain().succeeded();
    assert_eq!((stage.outputs().len(), stage.dead_letters().len()), (100, 2000));
    assert!(service.calls().len() <= 2 * 3 * 2000 + 100, "{} calls", service.calls().len());
}

#[test]
fn records_that_each_fail_once_leave_the_breaker_closed() {
    let service = Service::failing(|id| u32::from(id % 1500 < 60));
    let stage = stage_calling(&service, "", 1, 3000, |id| id % 1500);
    let stderr = &stage.drain().succeeded().stderr;
    assert!(!stderr.contains("breaker open"), "{stderr}");
    assert_eq!((stage.outputs().len(), service.calls().len()), (3000, 3120));
}

#[test]
fn one_tenants_401_fails_only_its_own_records() {
    // It has the last record too, which no later answer can speak against.
    for (settings, keys) in [("on_error: {breaker: off}", 10), ("", 1000)] {
        let service = Service::new(|call| if call.id % 10 == 9 { 401 } else { 200 });
        let stage = stage_calling(&service, settings, 1, 1000, |id| id % keys);
        let stderr = &stage.drain().succeeded().stderr;
        assert!(!stderr.contains("breaker open"), "{stderr}");
        assert_eq!((stage.outputs().len(), stage.dead_letters().len()), (900, 100));
        assert!(stage.dead_letters().iter().all(|letter| letter.header("x-exception-class") == Some("invalid")));
    }
}

#[test]
fn concurrency_holds_across_workers() {
    let (service, latency) = (Service::new(|_| 200), Duration::from_millis(50));
    service.set_latency(latency);
    let stage = stage_calling(&service, "concurrency: 1\nworkers: 4", 4, 0, |id| id);
    let mut instance = stage.start("a");
    instance.wait_for_log("task started", 4);
    stage.send((0..60).map(|id| Record::new(id.to_string(), id.to_string())));
    stage.progress().wait_until_settled(60);
    assert!(instance.terminate().success());
    // A call that a rebalance has cancelled frees its place early, and is made again later.
    let (calls, was_answered) = (service.calls(), |call: &Call| call.earlier + 1 == service.times_called(call.id));
    let overlaps = calls.windows(2).filter(|pair| was_answered(&pair[0]) && pair[1].at - pair[0].at < latency);
    assert_eq!(overlaps.count(), 0);
}
