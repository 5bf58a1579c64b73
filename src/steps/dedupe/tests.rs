use crate::plan::CallRequest;
use crate::task::tests::rig::{CALL, Rig, answer, status};

const BY_VALUE: &str = "dedupe: {id: value, for: 1h}";

#[test]
fn a_repeat_is_dropped_until_its_id_expires() {
    let mut rig = Rig::new(&format!("steps: [{BY_VALUE}]"));
    rig.send("a", 1).send("b", 1).send("a", 2).expect(&["0 delivered", "1 filtered", "2 delivered"]);
    rig.wait(3_599_999).send("a", 1).expect(&["3 filtered"]);
    rig.wait(1).send("a", 1).send("a", 1).expect(&["4 delivered", "5 filtered"]);
}

#[test]
fn expired_ids_are_swept_within_a_quarter_of_their_time() {
    let mut rig = Rig::new(&format!("steps: [{BY_VALUE}]"));
    (0..3000).for_each(|id| _ = rig.send("k", id));
    let mut after = |minutes| {
        (0..minutes).for_each(|_| _ = rig.wait(60_000).send("k", "oops"));
        rig.driver.state().len()
    };
    assert_eq!(after(59), 3000);
    assert!((1000..2000).contains(&after(8)));
    assert_eq!(after(8), 0);
}

#[test]
fn a_record_without_an_id_is_a_dead_letter_and_no_repeat() {
    let mut rig = Rig::new("from: {topic: in, event_id: value.?id}\nsteps: [dedupe: {for: 1h}]");
    for value in ["{}", r#"{"id":null}"#, r#"{"id":""}"#] {
        assert!(rig.send("k", value).outcomes()[0].ends_with("invalid: the id is null or empty"));
    }
    rig.send("k", format!(r#"{{"id":"{}"}}"#, "x".repeat(1025)))
        .expect(&["3 invalid: the id has more than 1024 bytes"]);
}

#[test]
fn an_id_counts_at_once_and_lets_its_owners_retries_pass() {
    let mut rig = Rig::new(&format!("steps: [{BY_VALUE}, {CALL}]\non_error: {{attempts: 1, retry: 1s}}"));
    rig.serve(|_| None).send("a", 1).send("b", 1).answer("a/1", status(503)).expect(&["0 tier 1", "1 filtered"]);
    rig.send("c", 1).expect(&["2 filtered"]).fail(&[]).wait(1000).expect(&["0 delivered"]);
    assert_eq!(rig.send("c", 1).expect(&["3 filtered"]).urls(), ["a/1", "a/1"]);
}

#[test]
fn a_dead_letter_frees_its_id_even_if_its_last_attempt_fails_before_the_step() {
    let steps = format!("[require: {{that: meta.attempt < 2, message: late}}, {BY_VALUE}, {CALL}]");
    let mut rig = Rig::new(&format!("steps: {steps}\non_error: {{attempts: 1, retry: 1s}}"));
    rig.fail(&[""]).send("a", 1).wait(1000).expect(&["0 tier 1", "0 invalid: late"]);
    rig.serve(|_| status(400)).send("a", 1).expect(&["1 invalid: the service answered 400"]);
    rig.fail(&[]).send("a", 1).expect(&["2 delivered"]);
}

#[test]
fn after_a_call_the_earlier_record_wins_whichever_is_answered_first() {
    let mut rig = Rig::new(&format!("steps: [{CALL}, {BY_VALUE}]"));
    rig.serve(|_| None).send("a", 1).send("b", 1).answer("b/1", status(200)).answer("a/1", status(200));
    rig.expect(&["0 delivered", "1 filtered"]);
}

#[test]
fn elements_are_repeats_by_their_own_id_but_not_by_their_events() {
    let mut rig = Rig::new(&format!("steps: [explode: value, {BY_VALUE}]"));
    assert_eq!(rig.send("k", "[1,2,1]").send("k", "[2,3]").lines, ["out k 1", "out k 2", "out k 3"]);

    let mut rig = Rig::new("from: {topic: in, event_id: key}\nsteps: [explode: value, dedupe: {for: 1h}]");
    assert_eq!(rig.send("k", "[1,1]").send("k", "[1,1]").lines, ["out k 1", "out k 1"]);
}

#[test]
fn a_retry_keeps_its_ids_though_its_elements_have_changed() {
    let steps = format!("[http: {{url: 'http://pay/list', into: items}}, explode: items.body, {BY_VALUE}, {CALL}]");
    let mut rig = Rig::new(&format!("steps: {steps}\non_error: {{attempts: 1, retry: 1s}}"));
    let list = |items, code| {
        move |call: &CallRequest| if call.http().url.ends_with("list") { answer(200, &[], items) } else { status(code) }
    };
    rig.serve(list("[1,2,3]", 503)).send("k", 0).serve(list("[2,1]", 200)).wait(1000);
    assert_eq!(rig.serve(list("[1,3]", 200)).send("k", 0).lines[1..], ["out k 2", "out k 1", "out k 3"]);
}
