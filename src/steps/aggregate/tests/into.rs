use crate::base::record::Record;
use crate::task::tests::rig::{CALL, Rig};
use crate::task::tests::{header, outcome, record};

const RECENT: &str = "aggregate: {time: timestampMillis(value * 1000), window: {sliding: 10s}, grace: 5s, into: recent, fields: {all: collect(value)}}";

#[test]
fn the_record_goes_on_with_its_value_headers_and_names() {
    let mut rig =
        Rig::new(&format!("steps: [let: {{twice: value * 2}}, {RECENT}, filter: recent.all.size() + twice > 3]"));
    rig.send("k", 1).offer(Record { headers: &[header("trace", b"7")], ..record("2") });
    assert_eq!(rig.expect(&["0 filtered", "1 delivered"]).lines, ["out k 2 trace=7"]);
}

#[test]
fn a_sliding_window_leaves_out_its_first_instant_and_all_that_is_after_its_record() {
    let mut rig = Rig::new(&format!("steps: [{RECENT}, map: [int(window.start), int(window.end), recent.all]]"));
    rig.send("k", 10).send("k", 11).send("k", 20).send("k", 15).send("k", 20);
    let expected = ["[0,10,[10]]", "[1,11,[10,11]]", "[10,20,[11,20]]", "[5,15,[10,11,15]]", "[10,20,[11,15,20,20]]"];
    assert_eq!(rig.lines, expected.map(|it| format!("out k {it}")));
    assert!(rig.send("k", 14).outcomes().last().unwrap().contains("it is late"));
}

#[test]
fn a_key_is_one_open_window_until_event_time_has_passed_its_records() {
    let mut rig = Rig::new(&format!("steps: [{RECENT}]"));
    let open = |rig: &mut Rig| rig.driver.task().position().offset_metadata.windows.unwrap().open;
    assert_eq!(open(rig.send("k", 9).send("k", 19).send("k", 22).send("j", 23)), 2);
    assert_eq!(open(rig.send("j", 45)), 1);
    assert!(rig.outcomes().iter().all(|outcome| !outcome.ends_with("closed")), "freeing a pane closes no window");
}

#[test]
fn a_record_that_has_waited_in_a_tier_still_finds_its_window() {
    let mut rig = Rig::new(&format!(
        "steps: [{CALL}, {RECENT}, map: recent.all]\non_error: {{attempts: 1, retry: [1m], breaker: off}}"
    ));
    rig.fail(&["k/2"]).send("k", 1).send("k", 2).send("other", 100).fail(&[]).wait(61_000);
    assert_eq!(rig.lines.last().unwrap(), "out k [1,2]");
}

#[test]
fn a_tombstone_needs_a_policy_as_for_any_aggregate() {
    let tombstone = Record { value: None, ..record("") };
    assert!(outcome(&format!("steps: [{RECENT}]"), &tombstone).unwrap_err().contains("the stage aggregates"));
}
