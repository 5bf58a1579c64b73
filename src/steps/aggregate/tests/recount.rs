//! Every kind of window against a plain recount, over disorder, repeats, any batching, and crashes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bumpalo::Bump;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::base::record::{NextOffset, Partition, Record};
use crate::format::codec::Catalog;
use crate::plan::Stage;
use crate::store::{Changes, Checkpoint, MemoryStore, State, Store};
use crate::stored::changelog;
use crate::stored::offset_metadata::TierPosition;
use crate::task::tests::{NOW_MS, stage};
use crate::task::{Advanced, Context, Effects, Input, Pace, Task, TaskStart, TopicRules};

const SEEDS: u64 = 60;
const FIELDS: &str = "{n: count(), sum: sum(value.cents), min: min(value.cents), max: max(value.cents), \
    avg: avg(value.cents), first: first(value.id), last: last(value.id)}";

#[derive(Clone, Copy)]
struct Event {
    id: usize,
    key: u8,
    time: i64,
    cents: i64,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Running,
    Hopping(i64, i64),
    Session(i64),
}

/// What has committed.
#[derive(Default)]
struct Kafka {
    next: i64,
    changelog: Changes,
    /// By topic.
    written: BTreeMap<String, Vec<Value>>,
}

#[test]
fn every_kind_of_window_equals_a_recount() {
    let (mut late, mut closed) = (0, 0);
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (events, grace, size) = (events(&mut rng), rng.i64(0..30), rng.i64(5..40));
        for kind in
            [Kind::Running, Kind::Hopping(size, size), Kind::Hopping(size, rng.i64(2..size)), Kind::Session(size / 2)]
        {
            let kafka = run(&topology(kind, grace), &events, &mut rng);
            let (results, late_ids) = recount(kind, grace, &events);
            let mut found = kafka.written.get("out").cloned().unwrap_or_default();
            // Each key's stay in their order.
            found.sort_by_key(|result| result["key"].as_str().map(str::to_owned));
            assert_eq!(found, results, "seed {seed}, {kind:?}");
            let found = kafka.written.get("late").into_iter().flatten().map(|it| it["id"].as_u64().unwrap() as usize);
            assert_eq!(Vec::from_iter(found), late_ids, "seed {seed}, {kind:?}");
            assert!(!kafka.written.contains_key("in.DLT"), "seed {seed}, {kind:?}");

            let kept = kafka.changelog.iter().filter(|(key, value)| b"as".contains(&key[0]) && value.is_some());
            assert!(kept.count() as i64 <= 2 + size, "seed {seed}, {kind:?}: only the last event's windows stay");
            (late, closed) = (late + late_ids.len(), closed + results.len());
        }
    }
    assert!(late > 100 && closed > 10_000, "{late} were late, and {closed} closed");
}

/// The last one closes the windows of all the others.
fn events(rng: &mut Rng) -> Vec<Event> {
    let (mut events, mut now, disorder) = (Vec::<Event>::new(), 0, rng.i64(1..70));
    for id in 0..rng.usize(20..120) {
        now += rng.i64(0..9);
        let fresh =
            Event { id, key: rng.u8(b'a'..b'e'), time: (now - rng.i64(0..disorder)).max(0), cents: rng.i64(-99..999) };
        events.push(if id > 0 && rng.u8(..10) == 0 { events[rng.usize(..events.len())] } else { fresh });
    }
    events.push(Event { id: 999, key: b'z', time: now + 1000, cents: 0 });
    events
}

fn topology(kind: Kind, grace: i64) -> Arc<Stage> {
    let window = match kind {
        Kind::Running => None,
        Kind::Hopping(size, every) if size == every => Some(format!("tumbling: {size}ms")),
        Kind::Hopping(size, every) => Some(format!("hopping: {{size: {size}ms, every: {every}ms}}")),
        Kind::Session(gap) => Some(format!("session: {gap}ms")),
    };
    let millis = |side| format!("{side}: int(window.{side}) * 1000 + window.{side}.getMilliseconds()");
    let span = window.as_ref().map(|_| format!(", {}, {}", millis("start"), millis("end"))).unwrap_or_default();
    let window = window.map(|it| format!("window: {{{it}}}, grace: {grace}ms, late: late,")).unwrap_or_default();
    stage(&format!(
        "steps:
  - dedupe: {{id: value.id, for: 1h}}
  - aggregate: {{time: timestampMillis(value.time), {window} fields: {FIELDS}}}
  - set: {{key: key{span}}}"
    ))
}

/// By key and then in time; and the ids of the late events.
fn recount(kind: Kind, grace: i64, events: &[Event]) -> (Vec<Value>, Vec<usize>) {
    let (mut seen, mut late, mut watermark, mut results) = (BTreeSet::new(), Vec::new(), 0, Vec::new());
    let mut windows = Vec::<(u8, i64, i64, Vec<(usize, Event)>)>::new();
    for (order, &event) in events.iter().filter(|event| seen.insert(event.id)).enumerate() {
        let Event { key, time, .. } = event;
        let spans = match kind {
            Kind::Running => vec![(0, i64::MAX)],
            Kind::Hopping(size, every) => {
                (0..=time).filter(|start| start % every == 0 && time < start + size).map(|it| (it, it + size)).collect()
            }
            Kind::Session(gap) => {
                let near =
                    |it: &mut (u8, i64, i64, _)| it.0 == key && it.2 + gap >= watermark.max(time) && it.1 - gap <= time;
                let mut all = Vec::from_iter(windows.extract_if(.., near).flat_map(|(.., events)| events));
                all.push((order, event));
                let times = || all.iter().map(|(_, event)| event.time);
                let (start, end) = (times().min().unwrap(), times().max().unwrap());
                if end + gap < watermark {
                    late.push(event.id)
                } else {
                    windows.push((key, start, end, all))
                }
                Vec::new()
            }
        };
        if spans.iter().any(|&(_, end)| end <= watermark) {
            late.push(event.id);
            continue;
        }
        for (start, end) in spans {
            let at = windows.iter().position(|it| (it.0, it.1) == (key, start)).unwrap_or(windows.len());
            windows.extend((at == windows.len()).then(|| (key, start, end, Vec::new())));
            windows[at].3.push((order, event));
            results.extend(matches!(kind, Kind::Running).then(|| (key, 0, summary(&windows[at].3))));
        }
        watermark = watermark.max(time - grace);
    }
    for (key, start, end, events) in windows.iter().filter(|it| it.0 != b'z' && it.2 < i64::MAX) {
        let mut result = summary(events);
        (result["start"], result["end"]) = (json!(start), json!(end));
        results.push((*key, *end, result));
    }
    results.sort_by_key(|(key, end, _)| (*key, *end));
    (results.into_iter().map(|(.., result)| result).collect(), late)
}

fn summary(events: &[(usize, Event)]) -> Value {
    let (cents, in_time) =
        (|| events.iter().map(|(_, it)| it.cents), |(order, it): &&(usize, Event)| (it.time, *order));
    let (first, last) = (events.iter().min_by_key(in_time).unwrap().1, events.iter().max_by_key(in_time).unwrap().1);
    let sum: i64 = cents().sum();
    json!({
        "n": events.len(), "sum": sum, "min": cents().min(), "max": cents().max(), "avg": sum as f64 / events.len() as f64,
        "first": first.id, "last": last.id, "key": char::from(first.key),
    })
}

/// Reads, closes windows, seals, commits and crashes in any order that a worker could.
fn run(stage: &Arc<Stage>, events: &[Event], rng: &mut Rng) -> Kafka {
    let (mut kafka, rules, catalog) =
        (Kafka::default(), vec![TopicRules::NONE; stage.outputs.len()], Catalog::default());
    let (mut task, mut effects, mut in_flight) = (open(stage, &kafka), Effects::default(), None);
    loop {
        let arena = Bump::new();
        let context = Context {
            arena: &arena,
            now_ms: NOW_MS,
            catalog: &catalog,
            rules: &rules,
            missing_topics: &[],
            verdicts: None,
            tables: &[],
        };
        let offset = task.inputs()[Input::SOURCE].read_to().0;
        match (rng.u8(..100), events.get(offset as usize)) {
            (0, _) => (task, effects, in_flight) = (open(stage, &kafka), Effects::default(), None),
            (1..45, Some(Event { id, key, time, cents })) => {
                let value = json!({"id": id, "time": time, "cents": cents}).to_string();
                let record = Record { offset, key: Some(&[*key]), value: Some(value.as_bytes()), ..Record::default() };
                assert!(task.offer(Input::SOURCE, (&record, true), context, &mut effects).unwrap().is_some());
            }
            (45..60, _) if in_flight.is_none() => {
                task.seal(&mut effects);
                in_flight = Some((std::mem::take(&mut effects), task.position()));
            }
            (60..70, _) if in_flight.is_some() => {
                let (committed, position) = in_flight.take().unwrap();
                kafka.commit(stage, &committed, position.next);
                task.commit(NOW_MS).unwrap();
                if position.next.0 == events.len() as i64 && !position.offset_metadata.windows.unwrap().due {
                    return kafka;
                }
            }
            _ => {
                let advanced = task.advance(context, &mut Pace::new(stage), &mut effects).unwrap();
                assert!(!matches!(advanced, Advanced::Worked));
            }
        }
    }
}

fn open(stage: &Arc<Stage>, kafka: &Kafka) -> Task {
    let (mut store, checkpoint) =
        (Box::<MemoryStore>::default(), Checkpoint { topic_id: String::new(), next: NextOffset(0), at_ms: 0 });
    store.apply(kafka.changelog.clone(), &checkpoint).unwrap();
    let replays = TierPosition { topic: "replay".into(), id: String::new(), next: 0, waiting: 0 };
    let start = TaskStart {
        topic_id: String::new(),
        next: NextOffset(kafka.next),
        tiers: vec![replays],
        ..TaskStart::default()
    };
    Task::open(Arc::clone(stage), Partition::new("in", 0), start, Some(State::new(store, checkpoint)), NOW_MS).unwrap()
}

impl Kafka {
    fn commit(&mut self, stage: &Stage, effects: &Effects, next: NextOffset) {
        let mut changed = BTreeSet::new();
        for record in (0..effects.len()).map(|at| effects.get(at)) {
            if Some(record.address.output) == stage.source.topics[0].changelog {
                let (key, value) = changelog::decode(record.key, record.value).unwrap();
                assert!(changed.insert(key.clone()), "a key reaches the changelog once in a transaction");
                self.changelog.insert(key, value);
            } else {
                let value = serde_json::from_slice(record.value.unwrap()).unwrap();
                self.written.entry(record.topic(stage).to_owned()).or_default().push(value);
            }
        }
        self.next = next.0;
    }
}

#[test]
fn a_session_that_grows_within_one_transaction_reaches_the_changelog_once() {
    let (stage, arena, catalog) = (topology(Kind::Session(10), 0), Bump::new(), Catalog::default());
    let (mut task, mut effects) = (open(&stage, &Kafka::default()), Effects::default());
    let context = Context {
        arena: &arena,
        now_ms: NOW_MS,
        catalog: &catalog,
        rules: &[],
        missing_topics: &[],
        verdicts: None,
        tables: &[],
    };
    for offset in 0..100 {
        let value = json!({"id": offset, "time": offset, "cents": 1}).to_string();
        let record = Record { offset, key: Some(b"k"), value: Some(value.as_bytes()), ..Record::default() };
        task.offer(Input::SOURCE, (&record, true), context, &mut effects).unwrap();
    }
    task.seal(&mut effects);
    let kinds = (0..effects.len()).map(|at| effects.get(at).key.unwrap()[0]).filter(|kind| *kind != b'd');
    assert_eq!(Vec::from_iter(kinds), b"asw");
}
