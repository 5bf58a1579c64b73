//! Stages whose keyed steps have moved behind a repartition, with what they had stored before.

use std::sync::Arc;

use super::rig::{CALL, Rig, header_of, status};
use super::{NOW_MS, header, parts, record};
use crate::base::record::{NextOffset, Partition, Record};
use crate::format::codec::Catalog;
use crate::plan::Stage;
use crate::steps::rust::tests as library;
use crate::store::{Changes, Checkpoint, MemoryStore, State, Store};
use crate::stored::handover;
use crate::task::{Effects, PartitionFacts, Position};

const PARTITIONS: i32 = 3;
const DEDUPE: &str = "dedupe: {id: value, for: 1h}";
const TIER: &str = "on_error: {attempts: 1, retry: [10s], breaker: off}";
const BOTH: &str = "from: {topics: [in, more]}";

/// Every task of a stage. The first are those of its first part.
pub struct Tasks {
    pub rigs: Vec<Rig>,
    /// How many of each one's effects have reached the next part.
    passed: Vec<usize>,
}

impl Tasks {
    pub fn new(body: &str) -> Tasks {
        library::register();
        let of_part = |part: &Arc<Stage>| {
            let count = if part.part == 0 { 2 } else { PARTITIONS };
            let partitions = part.source.topics.iter().flat_map(|source| Partition::all(&source.name, count));
            Vec::from_iter(partitions.map(|partition| Rig::at(Arc::clone(part), partition)))
        };
        let mut rigs = Vec::from_iter(parts(body).iter().flat_map(of_part));
        rigs.iter_mut().for_each(|rig| rig.driver.spread_over(PARTITIONS));
        Tasks { passed: vec![0; rigs.len()], rigs }
    }

    /// Starts the stage as `body` has it, from all that this one has stored. No task knows yet how far the others are.
    pub fn edited(&self, body: &str) -> Tasks {
        let mut new = Tasks::new(body);
        for rig in &mut new.rigs {
            let old = self.rigs.iter().find(|old| old.driver.task().partition() == rig.driver.task().partition());
            let fresh = Position { next: NextOffset(0), offset_metadata: rig.driver.task().position().offset_metadata };
            let mut position = old.map_or(fresh, |old| old.driver.task().position());
            position.offset_metadata.handover.take_if(|_| old.is_none());
            let entries = old.filter(|old| old.stage.has_state()).map(|old| old.driver.state()).unwrap_or_default();
            rig.offset = position.next.0;
            rig.driver.set_clock(self.rigs[0].driver.now_ms());
            rig.driver.reopen(position, state_of(entries.into_iter().map(|(key, it)| (key[..].into(), Some(it)))));
            for effects in old.iter().flat_map(|old| old.effects.iter().map(move |effects| (old, effects))) {
                each_record(effects.0, effects.1, |topic, _, record| {
                    if topic.ends_with(".retry.1") {
                        rig.driver.offer_retry(&record, &Catalog::default());
                    }
                });
            }
        }
        new
    }

    /// Tells each task what those of its part have committed.
    pub fn survey(&mut self) -> &mut Tasks {
        let facts = |rig: &Rig| PartitionFacts { end: NextOffset(0), committed: Some(rig.driver.task().position()) };
        for at in 0..self.rigs.len() {
            let own = self.rigs.iter().filter(|rig| rig.stage.part == self.rigs[at].stage.part);
            let survey = vec![vec![own.map(facts).collect()]];
            self.rigs[at].driver.task_mut().follow_handover(&survey);
        }
        self
    }

    pub fn handed_over(mut self) -> Tasks {
        self.wait(1).survey().wait(1);
        self
    }

    pub fn wait(&mut self, millis: i64) -> &mut Tasks {
        self.rigs.iter_mut().for_each(|rig| _ = rig.wait(millis));
        self.pass_on()
    }

    pub fn send(&mut self, task: usize, key: &str, value: impl ToString) -> &mut Tasks {
        self.rigs[task].send(key, value);
        self.pass_on()
    }

    pub fn pass_on(&mut self) -> &mut Tasks {
        for at in 0..self.rigs.len() {
            let (before, later) = self.rigs.split_at_mut(at + 1);
            for effects in &before[at].effects[self.passed[at]..] {
                each_record(&before[at], effects, |topic, number, record| {
                    let partition = Partition::new(topic, number.unwrap_or(-1));
                    let reader = later.iter_mut().find(|rig| *rig.driver.task().partition() == partition);
                    reader.into_iter().for_each(|rig| _ = rig.offer(record));
                });
            }
            self.passed[at] = before[at].effects.len();
        }
        self
    }

    /// What has been written to topics that are not the stage's own since the last look, sorted.
    pub fn outputs(&mut self) -> Vec<String> {
        let is_output = |line: &String| !line.split(' ').next().unwrap().contains('.');
        let mut lines = Vec::from_iter(self.rigs.iter_mut().flat_map(|rig| rig.lines.drain(..)).filter(is_output));
        lines.sort();
        lines
    }

    fn handovers(&self) -> usize {
        let written = self.rigs.iter().flat_map(|rig| &rig.effects).flat_map(|it| (0..it.len()).map(|at| it.get(at)));
        written.filter(|record| record.headers().any(|header| header == handover::HEADER)).count()
    }

    fn idempotency_keys(&self) -> Vec<String> {
        let calls = self.rigs.iter().flat_map(|rig| &rig.calls);
        calls.map(|(_, call)| header_of(call, "idempotency-key").unwrap().to_owned()).collect()
    }
}

fn each_record(rig: &Rig, effects: &Effects, mut visit: impl FnMut(&str, Option<i32>, Record<'_>)) {
    for written in (0..effects.len()).map(|at| effects.get(at)) {
        let (address, key, value, headers) =
            (written.address, written.key, written.value, &Vec::from_iter(written.headers()));
        let record = Record { offset: 0, timestamp: address.timestamp, key, value, headers };
        visit(rig.stage.topic(address.output), address.partition, record);
    }
}

pub fn state_of(entries: impl IntoIterator<Item = (crate::store::Key, Option<Vec<u8>>)>) -> State {
    let checkpoint = Checkpoint { topic_id: String::new(), next: NextOffset(0), at_ms: NOW_MS };
    let mut store = Box::<MemoryStore>::default();
    store.apply(Changes::from_iter(entries), &checkpoint).unwrap();
    State::new(store, checkpoint)
}

#[test]
fn a_repeat_waits_until_every_partition_has_handed_over() {
    let mut old = Tasks::new(&format!("steps: [{DEDUPE}]"));
    old.send(0, "a", 1).send(1, "b", 2);
    let mut new = old.edited(&format!("{BOTH}\nsteps: [{DEDUPE}]"));
    // The partition that has seen 2 does nothing yet.
    new.send(0, "c", 2).send(2, "b", 2).send(2, "b", 3).survey().send(3, "a", 1).survey().send(0, "a", 4);
    assert_eq!(new.outputs(), [""; 0]);
    assert_eq!(new.handed_over().outputs(), ["out a 4", "out b 3"]);
}

#[test]
fn many_ids_go_in_bounded_records_through_restarts_and_expire_as_before() {
    let (mut old, body) = (Tasks::new(&format!("steps: [{DEDUPE}]")), format!("steps: [key: string(value), {DEDUPE}]"));
    (0..3000).for_each(|id| _ = old.send(0, "a", id));
    old.wait(1_800_000).send(0, "a", 3000);
    let mut new = old.edited(&body);
    // It is stopped after one piece of work, whose records have been committed.
    let first = new.rigs[0].driver.next_event(&Catalog::default()).unwrap();
    let Some(crate::task::Event::Settled(_, effects)) = first else { panic!("it hands nothing over") };
    assert!(effects.len() == PARTITIONS as usize && effects.get(0).value.unwrap().len() < 33_000);
    new.rigs[0].effects.push(effects);
    let mut new = new.pass_on().edited(&body).handed_over();
    assert_eq!(new.handovers(), 3 * PARTITIONS as usize);

    (0..=3001).for_each(|id| _ = new.send(1, "b", id));
    assert_eq!(new.outputs(), ["out 3001 3001"]);
    assert_eq!(new.wait(1_800_000).send(1, "b", 7).send(1, "b", 3000).outputs(), ["out 7 7"]);
}

#[test]
fn a_stage_with_nothing_stored_sends_nothing_and_does_not_wait_again() {
    let body = format!("steps: [{DEDUPE}, use: sum, key: string(value), {DEDUPE}, use: {{name: sum, id: b}}]");
    let mut first = Tasks::new(&body);
    first.send(0, "a", 1);
    let mut again = first.edited(&body);
    assert_eq!(again.send(0, "a", 2).outputs(), ["out 3.0 3.0"]);
    assert_eq!((first.handovers(), again.handovers()), (0, 0));
}

#[test]
fn records_in_a_tier_and_behind_their_key_keep_their_ids_and_their_idempotency_keys() {
    let mut old = Tasks::new(&format!("steps: [{DEDUPE}, {CALL}]\n{TIER}"));
    // The first repeat will have the offset in the repartition topic that its id's owner has in the source.
    old.rigs[0].offset = 1;
    old.rigs[0].fail(&["/1"]).send("a", 1).send("a", 2).expect(&["1 tier 1", "2 held"]);
    let mut new = old.edited(&format!("steps: [key: key, {DEDUPE}, {CALL}]\n{TIER}")).handed_over();
    assert_eq!(new.send(1, "a", 1).send(1, "b", 1).outputs(), [""; 0]);
    assert_eq!(new.wait(10_000).outputs(), ["out a 1", "out a 2"]);
    assert_eq!(new.idempotency_keys()[0], old.idempotency_keys()[0]);
    assert_eq!(new.send(1, "a", 1).outputs(), [""; 0]);
}

#[test]
fn a_retry_that_is_given_up_on_either_side_frees_its_id() {
    let late = "require: {that: meta.attempt < 2, message: late}";
    for (before, code) in [(format!("{late}, key: key"), 200), ("key: key".to_owned(), 400)] {
        let mut old = Tasks::new(&format!("steps: [{DEDUPE}, {CALL}]\n{TIER}"));
        old.rigs[0].fail(&[""]).send("a", 1);
        let mut new = old.edited(&format!("steps: [{before}, {DEDUPE}, {CALL}]\n{TIER}")).handed_over();
        new.rigs.iter_mut().for_each(|rig| _ = rig.serve(move |_| status(code)));
        assert_eq!(new.wait(10_000).outputs(), [""; 0]);
        new.rigs.iter_mut().for_each(|rig| _ = rig.fail(&[]));
        assert_eq!(new.send(1, "a", 1).send(1, "a", 1).outputs(), ["out a 1"], "{before}");
    }
}

#[test]
fn ids_and_state_reach_their_steps_through_several_parts() {
    let mut old = Tasks::new(&format!("steps: [{DEDUPE}, use: sum]"));
    old.send(0, "a", 1).send(0, "a", 2);
    let first = "dedupe: {id: meta.offset, for: 1h, name: first}";
    let body =
        format!("steps: [key: key + 'x', {first}, key: key + 'y', dedupe: {{id: value, for: 1h, name: 1}}, use: sum]");
    assert_eq!(old.edited(&body).handed_over().send(0, "a", 2).send(0, "a", 4).outputs(), ["out axy 7.0"]);
}

#[test]
fn a_second_source_finds_the_state_of_the_first_whatever_the_keys_format() {
    for (format, key) in [("text", "a"), ("json", r#""a""#)] {
        let mut old = Tasks::new(&format!("from: {{topic: in, key_format: {format}}}\nsteps: [use: sum]"));
        old.send(0, key, 1);
        let body = format!("from: {{topics: [in, more], key_format: {format}}}\nsteps: [use: sum]");
        let mut new = old.edited(&body).handed_over();
        assert_eq!(new.send(3, key, 2).send(0, key, 4).outputs(), [format!("out {key} 3.0"), format!("out {key} 7.0")]);
        assert!(new.rigs[0].driver.state().is_empty(), "it cannot be handed over again");
    }
}

#[test]
fn after_key_the_state_of_a_source_key_goes_to_one_new_key_that_has_none() {
    let mut old = Tasks::new("steps: [use: sum]");
    old.send(0, "a", 100).send(1, "b", 200);
    let body = "steps: [require: {that: value > 0, message: no}, key: string(value % 10), use: sum]";
    let mut new = old.edited(body).handed_over();
    assert_eq!(new.send(0, "a", 0).send(0, "a", 1).send(0, "a", 2).outputs(), ["out 1 101.0", "out 2 2.0"]);
    let mut again = new.edited(body);
    assert_eq!(
        again.send(0, "a", 3).send(1, "b", 11).send(1, "b", 4).outputs(),
        ["out 1 112.0", "out 3 3.0", "out 4 4.0"]
    );
    assert!(again.rigs[..2].iter().all(|rig| rig.driver.state().is_empty()));
}

#[test]
fn records_that_are_read_again_pass_once_more_and_their_repeats_do_not() {
    let mut tasks = Tasks::new(&format!("steps: [explode: value, key: key, {DEDUPE}]"));
    assert_eq!(tasks.send(0, "a", "[1,2,1]").send(0, "a", "[2]").outputs(), ["out a 1", "out a 2"]);
    let position = Position { next: NextOffset(0), ..tasks.rigs[0].driver.task().position() };
    tasks.rigs[0].driver.reopen(position, state_of([]));
    tasks.rigs[0].offset = 0;
    assert_eq!(tasks.send(0, "a", "[1,2,1]").send(0, "a", "[2]").outputs(), ["out a 1", "out a 2"]);
}

/// Each stage runs as it is, and with a repartition in place of `CUT`.
#[test]
fn a_repartition_changes_nothing_that_a_stage_writes_or_calls() {
    let compensate = "compensate: {topic: undo, when: meta.attempt > 0, value: {was: value, at: meta.offset}}";
    let call = "http: 'http://pay/{value.n}'";
    let bodies = [
        "from: {topic: in, tombstones: pass}\nsteps: [let: {at: now()}, set: {a: meta.offset}, CUT, set: {from: meta, h: headers.h, at: at}]".to_owned(),
        "from: {topic: in, tombstones: drop}\nsteps: [emit: {topic: before}, headers: {h: \"'2'\"}, CUT, emit: {topic: after}, tombstone: value.n == 2]".to_owned(),
        "from: {topic: in, tombstones: pass}\nsteps: [CUT]\nto: [{topic: one, when: value.n == 1}, other]".to_owned(),
        "from: {topic: in, tombstones: process}\nsteps: [CUT, map: {was: value}]".to_owned(),
        format!("steps: [set: {{m: 1}}, CUT, {call}]\non_error: {{attempts: 1, retry: [1s], breaker: off, {compensate}}}"),
        format!("from: {{topic: in, event_id: value.n}}\nsteps: [explode: '[value]', CUT, {call}]\non_error: {{attempts: 1, breaker: off, {compensate}}}"),
        format!("steps: [CUT, {call}]\non_error: {{attempts: 1, retry: [{{delay: 1s, topic: my.tier}}], order: none, breaker: off}}"),
    ];
    for body in bodies {
        let [whole, cut] = ["", "key: key, "].map(|key| {
            let mut tasks = Tasks::new(&body.replace("CUT", &format!("{key}dedupe: {{id: meta.offset, for: 1h}}")));
            tasks.rigs.iter_mut().for_each(|rig| _ = rig.fail(&["/2"]));
            let headers = &[header("h", b"1"), header("x-handover", b"1")];
            for value in [Some(r#"{"n":1,"x":1.50}"#), Some(r#"{"n":2}"#), None, Some(r#"{"n":3}"#)] {
                tasks.rigs[1].offer(Record { headers, value: value.map(str::as_bytes), ..record("") });
            }
            tasks.pass_on().wait(5000).rigs[1].replay(9, record(r#"{"n":4}"#), true);
            let (outputs, mut keys) = (tasks.pass_on().outputs(), tasks.idempotency_keys());
            keys.sort();
            (outputs, keys, tasks.rigs.len())
        });
        assert!(whole.0.len() >= 3 && whole.2 < cut.2, "{body}");
        assert_eq!((whole.0, whole.1), (cut.0, cut.1), "{body}");
    }
}
