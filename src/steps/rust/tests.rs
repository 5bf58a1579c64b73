//! Steps in Rust whose failures change from one run to the next, which no example's do.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Once};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::plan::Reply;
use crate::steps::http::HttpRequest;
use crate::steps::rust::{Error, Record, Steps};
use crate::task::tests::rig::{CALL, Rig, status};

thread_local! {
    /// What the next runs of `flaky` fail with.
    static FAILURES: RefCell<VecDeque<Error>> = RefCell::default();
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Fast,
    Slow { by: f64 },
}

type Settings = (Vec<Mode>, BTreeMap<String, bool>, Option<u8>, String, serde_json::Value);

pub fn register() {
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        Steps::new()
            .step("flaky", |(): &(), record| {
                FAILURES.with_borrow_mut(VecDeque::pop_front).map_or(Ok(Some(record)), Err)
            })
            .stateful_step("sum", |(): &(), mut record: Record, sum: &mut Option<f64>| {
                *sum = Some(sum.unwrap_or(0.0) + record.value::<f64>()?);
                record.set_value(*sum).map(|()| Some(record))
            })
            .step("rewrite", |(): &(), mut record: Record| {
                record.set_key(record.value::<Option<String>>()?)?;
                record.set_value(json!({"key": record.key::<String>()?}))?;
                record.set_field("at", record.timestamp())?;
                record.set_header("gone", None);
                Ok(Some(record))
            })
            .step("settings", |settings: &Settings, mut record: Record| {
                record.set_value(settings).map(|()| Some(record))
            })
            .async_step("outside", |_: Arc<()>, record, _| async { Ok(Some(record)) })
            .register();
    });
}

fn rig(body: &str) -> Rig {
    register();
    let mut rig = Rig::new(body);
    let stage = Arc::clone(&rig.stage);
    rig.serve(move |request| {
        match (stage.steps[request.step].as_kind::<super::Use>(), Arc::clone(&request.ask).downcast()) {
            (Some(step), Ok(given)) if step.kind != super::CodeKind::Async => {
                Some(Reply::of_step(step.code.run(given)))
            }
            _ => status(200),
        }
    });
    rig
}

#[test]
fn a_synchronous_steps_outage_ends_when_no_record_waits_for_it() {
    let mut rig = rig("steps: [{use: flaky}]\non_error: {attempts: 1}");
    // It runs as the record comes in and again at the head of the queue, before it is first called.
    FAILURES.set(["away"; 3].map(Error::outage).into_iter().chain([Error::transient("no luck")]).collect());
    rig.send("a", 1).send("b", 2).expect(&[]);
    assert!(rig.driver.has_outage());
    rig.wait(1000).expect(&["0 transient: no luck", "1 delivered"]);
    assert!(!rig.driver.has_outage());
}

#[test]
fn an_element_takes_no_state_to_a_call_before_an_earlier_one_has_written_it() {
    let mut rig = rig(&format!("steps: [{{explode: value}}, {{use: flaky}}, {{use: sum}}, {CALL}]"));
    FAILURES.set([Error::transient("no luck")].into());
    rig.send("a", "[1, 2]").send("a", "[4]").expect(&["0 delivered", "1 delivered"]);
    let calls = rig.calls.iter().filter(|(_, call)| call.ask.is::<HttpRequest>());
    let urls = Vec::from_iter(calls.map(|(_, call)| call.http().url.trim_start_matches("http://pay/a/")));
    assert_eq!(urls, ["1.0", "3.0", "7.0"]);
    assert_eq!(rig.lines, ["out a 1.0", "out a 3.0", "out a 7.0"]);
}

#[test]
fn a_state_that_could_not_be_read_back_is_not_stored() {
    let mut rig = rig("steps: [{use: sum}]");
    rig.send("a", "1e308").send("a", "1e308").send("a", "-1e308");
    rig.expect(&["0 delivered", "1 invalid: cannot read the new state back: expected f64", "2 delivered"]);
    assert_eq!(rig.lines[2], "out a 0.0");
}

#[test]
fn changes_take_effect_in_order_and_later_steps_see_them() {
    let mut rig = rig("steps: [{use: rewrite}, {set: {headers: size(headers)}}]");
    let headers = [crate::task::tests::header("gone", b"1"), crate::task::tests::header("kept", b"2")];
    rig.offer(crate::base::record::Record {
        headers: &headers,
        timestamp: Some(5),
        ..crate::task::tests::record(r#""new""#)
    });
    rig.offer(crate::base::record::Record { timestamp: Some(6), ..crate::task::tests::record("null") });
    assert_eq!(
        rig.lines,
        [r#"out new {"key":"k","at":5,"headers":1} kept=2"#, r#"out - {"key":"k","at":6,"headers":0}"#]
    );
}

#[test]
fn settings_take_the_types_that_the_step_asks_for() {
    let mut rig =
        rig("steps: [{use: {name: settings, with: [[fast, {slow: {by: '1.5'}}], {a: True}, ~, 007, [7, '7']]}}]");
    rig.send("a", 1);
    assert_eq!(rig.lines, [r#"out a [["fast",{"slow":{"by":1.5}}],{"a":true},null,"007",[7,"7"]]"#]);
}

#[test]
fn each_window_of_a_record_gets_its_own_verdict() {
    let hopping = "time: timestampMillis(value), window: {hopping: {size: 3ms, every: 1ms}}, emit: updates";
    let steps = "map: 'string(window.start.getMilliseconds())', use: flaky, use: rewrite";
    let mut rig = rig(&format!("steps: [aggregate: {{{hopping}, fields: {{n: count()}}}}, {steps}]"));
    FAILURES.set(["no luck"; 4].map(Error::transient).into());
    rig.send("k", 5).wait(1000).expect(&["0 delivered"]);
    assert_eq!(Vec::from_iter(rig.lines.iter().map(|line| &line[..5])), ["out 3", "out 4", "out 5"]);
}

#[test]
fn a_key_that_a_step_has_set_is_not_aggregated_under_the_old_one() {
    let mut rig = rig("steps: [use: rewrite, aggregate: {fields: {n: count()}}]");
    assert!(rig.send("k", r#""other""#).outcomes()[0].contains("a `use` step has set its key"));
}
