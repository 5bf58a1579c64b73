//! What the parts of a stage store: repartitioned records, handovers, and the metadata and state of a merge. Each is held
//! against a golden file, from which a later part must then do its work.

use super::super::handover::{Tasks, state_of};
use super::super::rig::Rig;
use super::super::{header, record};
use super::line;
use crate::base::record::{NextOffset, Record};
use crate::stored::offset_metadata::OffsetMetadata;
use crate::task::Position;
use crate::tests::compatibility::golden;
use crate::tests::compatibility::stored::{self, Stored};

const NEXT_PART: &str = "t.s.repartition-1";

/// What it has written for the next part's first partition, or else for any.
fn forwarded(rig: &Rig) -> String {
    let written = rig.effects.iter().flat_map(|effects| (0..effects.len()).map(|at| effects.get(at)));
    let written = written.filter(|it| it.key.is_some() || it.address.partition == Some(0));
    written.map(|it| line(rig.stage.topic(it.address.output), &it)).collect()
}

fn offset(rig: &Rig) -> String {
    let Position { next, offset_metadata } = rig.driver.task().position();
    stored::line("offset", Some(next.0.to_string().as_bytes()), Some(offset_metadata.encode().as_bytes()), [])
}

fn position(stored: &Stored) -> Position {
    let [next, metadata] = [&stored.key, &stored.value].map(|it| str::from_utf8(it.as_ref().unwrap()).unwrap());
    Position { next: NextOffset(next.parse().unwrap()), offset_metadata: OffsetMetadata::decode(metadata).unwrap() }
}

fn offer_all(rig: &mut Rig, file: &str) {
    for stored in Stored::all(file).iter().filter(|it| it.label == NEXT_PART) {
        rig.offer(Record { timestamp: record("").timestamp, ..stored.record(&stored.headers()) });
    }
}

#[test]
fn repartitioned_records_of_every_form() {
    let file = "task-v1/repartitioned.tsv";
    let body = "from: {topic: in, key_format: json, tombstones: pass}
steps:
  - let: {price: 'decimal(\"4.50\")'}
  - explode: value
  - key: 'value.n == 2 ? 2 : key'
  - set: {at: 'value.n == 2 ? timestampMillis(1) : 0'}
  - tombstone: value.n == 3
  - dedupe: {id: value.n, for: 1h}
  - http: 'http://pay/{value.n}'
  - set: {price: price, offset: meta.offset, isTime: type(value.at) != int}
on_error: {compensate: {topic: undo, when: meta.attempt > 0}}";
    let (mut tasks, headers) = (Tasks::new(body), &[header("h", b"1")]);
    let first = Record { key: Some(br#""k""#), headers, ..record(r#"[{"n":1},{"n":2},{"n":3}]"#) };
    tasks.rigs[1].offer(first).offer(Record { value: None, ..first });
    tasks.rigs[1].replay(7, Record { value: Some(br#"[{"n":4}]"#), ..first }, true);
    golden::hold(file, &forwarded(&tasks.rigs[1]));

    let mut later = Tasks::new(body);
    later.rigs[2].serve(|call| super::super::rig::status(if call.http().url.ends_with('4') { 400 } else { 200 }));
    offer_all(&mut later.rigs[2], file);
    golden::hold("task-v1/repartitioned-results.txt", &(later.outputs().join("\n") + "\n"));
}

#[test]
fn a_handover_of_ids_and_of_state() {
    let (file, steps) = ("task-v1/handover.tsv", "steps: [dedupe: {id: value, for: 1h}, use: sum]");
    let mut old = Tasks::new(steps);
    old.send(0, "k", 1).send(0, "k", 2);
    let body = format!("from: {{topics: [in, more]}}\n{steps}");
    let mut new = old.edited(&body);
    let before = offset(&new.rigs[0]);
    let sent = offset(new.rigs[0].wait(1));
    let new = new.handed_over();
    golden::hold(file, &[before, sent, offset(&new.rigs[0]), forwarded(&new.rigs[0])].concat());

    let mut later = Tasks::new(&body);
    later.rigs[4..].iter_mut().for_each(|rig| offer_all(rig, file));
    assert_eq!(later.send(2, "k", 2).send(2, "k", 4).outputs(), ["out k 7.0"]);
    let waits = Stored::all(file).into_iter().take(3).map(|offset| {
        later.rigs[0].driver.reopen(position(&offset), state_of([]));
        later.rigs[0].driver.task().awaits_handovers()
    });
    assert_eq!(Vec::from_iter(waits), [false, true, false]);
}

#[test]
fn records_that_wait_to_be_merged_and_the_time_that_each_part_has_reached() {
    let (file, body) = ("task-v1/merge-signed-order.tsv", "steps: [key: \"'k'\", use: sum]");
    let mut tasks = Tasks::new(body);
    tasks.rigs.iter_mut().for_each(|rig| rig.is_alone = false);
    for (task, key, time, value) in [(0, b"a", 3000, "1"), (1, b"b", 2000, "2"), (1, b"b", 4000, "4")] {
        tasks.rigs[task].offer(Record { key: Some(key), timestamp: Some(time), ..record(value) });
    }
    let at = tasks.pass_on().rigs.iter().position(|rig| rig.driver.task().merging_records() == 3).unwrap();
    let entries = tasks.rigs[at].driver.state();
    let entries = entries.iter().map(|(key, value)| stored::line("state", Some(key), Some(value), []));
    golden::hold(file, &[offset(&tasks.rigs[1]), offset(&tasks.rigs[at]), entries.collect()].concat());

    for file in ["task-v1/merge.tsv", file] {
        let (mut later, all) = (Tasks::new(body), Stored::all(file));
        assert_eq!(Vec::from_iter(position(&all[0]).offset_metadata.time.sent.into_values()), [4000]);
        let entries = all[2..].iter().map(|it| (it.key.as_deref().unwrap().into(), it.value.clone()));
        later.rigs[at].driver.reopen(position(&all[1]), state_of(entries));
        assert_eq!(later.wait(1).outputs(), ["out k 2.0", "out k 3.0", "out k 7.0"]);
        assert_eq!(later.rigs[at].driver.state().len(), 1);
    }
}
