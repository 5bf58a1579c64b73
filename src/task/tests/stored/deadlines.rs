//! What `join` and `state` store. Each form is held against a golden file, from which a task must then do its work.

use super::super::flow::{Flow, Logged};
use super::super::handover::state_of;
use crate::base::record::NextOffset;
use crate::stored::headers::StoredBlock;
use crate::stored::offset_metadata::OffsetMetadata;
use crate::task::Position;
use crate::tests::compatibility::golden;
use crate::tests::compatibility::stored::{self, Stored};

pub const JOIN: &str = "steps:
  - join: {with: other, into: other, after: 1500ms, grace: 0s, missing: null, unmatched: lone}
  - require: {that: other != 0 || value != 0, message: no}
  - map: '[value, other]'";
pub const STATE: &str = "steps:
  - state:
      into: last
      next: value
      expire: {at: 'state.n > 0 ? timestampMillis(state.at) : null', topic: gone, value: 6 / (int(state.n) - 1)}
  - map: '[last]'";
const REPARTITION: &str = "t.s.repartition-1";

fn lines(flow: &Flow, at: usize) -> String {
    let driver = &flow.tasks[at].1;
    let Position { next, offset_metadata } = driver.task().position();
    let offset =
        stored::line("offset", Some(next.0.to_string().as_bytes()), Some(offset_metadata.encode().as_bytes()), []);
    driver.state().iter().fold(offset, |lines, (key, value)| lines + &stored::line("state", Some(key), Some(value), []))
}

/// Starts the task from the file alone.
fn restore(body: &str, at: usize, file: &str) -> Flow {
    let (mut flow, all) = (Flow::new(body), Stored::all(file));
    let [next, metadata] = [&all[0].key, &all[0].value].map(|it| str::from_utf8(it.as_ref().unwrap()).unwrap());
    let (next, offset_metadata) = (NextOffset(next.parse().unwrap()), OffsetMetadata::decode(metadata).unwrap());
    let driver = &mut flow.tasks[at].1;
    flow.logs.insert(driver.task().partition().clone(), vec![Logged::default(); next.0 as usize]);
    let entries = all[1..].iter().map(|it| (it.key.as_deref().unwrap().into(), it.value.clone()));
    driver.reopen(Position { next, offset_metadata }, state_of(entries));
    flow
}

#[test]
fn the_waiting_records_timers_and_results_of_a_join() {
    let (file, mut flow) = ("task-v1/join.tsv", Flow::new(JOIN));
    // The first has expired by the end.
    flow.send("in", "a", -1600, 30).run().send("in", "a", 0, 0).run();
    (1..10).for_each(|id| _ = flow.send("in", "a", 1000, id));
    flow.run().send("other", "a", 999, 20).run().send("other", "a", 2500, 21);
    let at = flow
        .tasks
        .iter()
        .position(|(stage, it)| stage.part == 1 && !it.state().is_empty() && it.task().awaits_time())
        .unwrap();
    // The last record is matched, and its results have yet to go on.
    (0..flow.tasks.len()).for_each(|task| _ = flow.step(task, true));
    golden::hold(file, &lines(&flow, at));

    let mut later = restore(JOIN, at, file);
    assert_eq!(later.run().values("out"), Vec::from_iter((1..10).map(|id| format!("[{id},21]"))));
    assert_eq!(
        later.send("in", "a", 2500, 10).send("in", "a", 2501, 11).idle().values("out"),
        ["[10,21]", "[11,null]"]
    );
    assert!(later.values("lone").is_empty() && later.entries().is_empty());
}

#[test]
fn a_record_of_the_other_side_and_a_pair_in_a_dead_letter() {
    let (file, mut flow) = ("task-v1/join-records.tsv", Flow::new(JOIN));
    let failed = flow.send("in", "a", 0, 0).send("other", "a", 1, 0).run().dead_letter("in.DLT", "no");
    let (partition, log) = flow.logs.iter().find(|(partition, _)| *partition.topic == *REPARTITION).unwrap();
    let lines = log.iter().chain([&failed]).map(|it| {
        stored::line(
            &it.timestamp.unwrap().to_string(),
            it.key.as_deref(),
            it.value.as_deref(),
            StoredBlock::split(&it.headers()).0.to_vec(),
        )
    });
    golden::hold(file, &String::from_iter(lines));

    let mut later = Flow::new("steps: [join: {with: other, into: other, after: 1ms}, map: '[value, other]']");
    for stored in Stored::all(file) {
        let headers = stored.headers().iter().map(|it| (it.name.into(), it.value.map(Vec::from))).collect();
        let record = Logged { timestamp: stored.label.parse().ok(), key: stored.key, value: stored.value, headers };
        later.append(REPARTITION, partition.number, record);
    }
    assert_eq!(later.run().values("out"), ["[0,0]"; 2]);
}

#[test]
fn states_with_and_without_a_deadline_and_an_event_that_has_failed() {
    let (file, mut flow) = ("task-v1/state.tsv", Flow::new(STATE));
    let state = |n, time| format!(r#"{{"n":{n},"at":{}}}"#, super::super::flow::START + time);
    flow.send("in", "a", 0, state(0, 0)).send("in", "b", 0, state(1, 5)).send("in", "b", 5, state(3, 9000));
    while flow.step(0, true) && flow.tasks[0].1.task().position().next < NextOffset(3) {}
    golden::hold(file, &lines(&flow, 0));

    let mut later = restore(STATE, 0, file);
    assert_eq!(later.send("in", "a", 6, "null").idle().values("out"), [format!("[{}]", state(0, 0))]);
    assert_eq!(later.dead_letter("in.DLT", "expire").json()["n"], 1);
    assert!(later.values("gone") == ["3"] && later.entries().is_empty());
}
