//! Every kind of window against a plain recount, over disorder, repeats, any batching, and crashes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bumpalo::Bump;
use fastrand::Rng;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::super::Period;
use crate::base::record::{NextOffset, Partition, Record};
use crate::format::codec::Catalog;
use crate::plan::Stage;
use crate::store::{Changes, Checkpoint, MemoryStore, State, Store};
use crate::stored::changelog;
use crate::stored::offset_metadata::TierPosition;
use crate::task::tests::{NOW_MS, stage};
use crate::task::{Advanced, Context, Effects, Input, Pace, Task, TaskStart, TopicRules};

const SEEDS: u64 = 40;
const FIELDS: &str = "{n: count(), sum: sum(value.cents), min: min(value.cents), max: max(value.cents), \
    avg: avg(value.cents), first: first(value.id), last: last(value.id), buyers: countDistinct(value.buyer), \
    ranks: countDistinct(value.rank), all: collect(value.buyer), least: 'minBy(value.id, value.rank)', \
    most: 'maxBy(value.id, value.rank)', top: 'top(3, value.id, value.rank)', \
    lowest: 'allMinBy(value.id, value.rank)', highest: 'allMaxBy(value.id, value.rank)'}";
/// For calendar windows, an event's time counts half hours from 25 March 2025. Europe's clocks change five days later.
const CALENDAR: (i64, i64) = (1_742_860_800_000, 1_800_000);
const ZONES: [&str; 4] = ["Europe/Berlin", "Europe/London", "UTC", "Asia/Kolkata"];

#[derive(Clone, Copy)]
struct Event {
    id: usize,
    key: u8,
    time: i64,
    cents: i64,
    buyer: Option<u8>,
    /// There are few, so that they tie.
    rank: u8,
    zone: &'static str,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Running,
    Hopping(i64, i64),
    Session(i64),
    Calendar(Period),
    Sliding(i64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Final,
    Updates,
    Into,
}

/// What has committed.
#[derive(Default)]
struct Kafka {
    next: i64,
    changelog: Changes,
    open_windows: u64,
    /// By topic.
    written: BTreeMap<String, Vec<Value>>,
}

#[test]
fn running_and_fixed_windows_equal_a_recount() {
    equal_a_recount(|rng| {
        let size = rng.i64(5..40);
        let (tumbling, hopping) = (Kind::Hopping(size, size), Kind::Hopping(size, rng.i64(2..size).max(size / 5)));
        vec![
            (Kind::Running, any(rng, &[Mode::Updates, Mode::Into])),
            (tumbling, any(rng, &ALL)),
            (hopping, any(rng, &ALL[..2])),
        ]
    });
}

#[test]
fn sessions_equal_a_recount() {
    equal_a_recount(|rng| [Mode::Final, Mode::Updates].map(|mode| (Kind::Session(rng.i64(2..20)), mode)).into());
}

#[test]
fn calendar_windows_equal_a_recount() {
    equal_a_recount(|rng| {
        vec![(Kind::Calendar(any(rng, &[Period::Day, Period::Day, Period::Week, Period::Month])), any(rng, &ALL))]
    });
}

#[test]
fn sliding_windows_equal_a_recount() {
    equal_a_recount(|rng| {
        [any(rng, &[1, 2, 8, 9, 64, 65]), rng.i64(3..200)].map(|size| (Kind::Sliding(size), Mode::Into)).into()
    });
}

const ALL: [Mode; 3] = [Mode::Final, Mode::Updates, Mode::Into];

fn any<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn equal_a_recount(cases: impl Fn(&mut Rng) -> Vec<(Kind, Mode)>) {
    let (mut late, mut compared) = (0, 0);
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (mut events, mut grace) = (events(&mut rng), rng.i64(0..30));
        // In any order at all, large sessions join, and sliding windows fill from both sides.
        if seed % 3 == 0 {
            let last = events.len() - 1;
            rng.shuffle(&mut events[..last]);
            grace = 1000;
        }
        for (kind, mode) in cases(&mut rng) {
            let (origin, unit) = if matches!(kind, Kind::Calendar(_)) { CALENDAR } else { (0, 1) };
            let events = Vec::from_iter(events.iter().map(|it| Event { time: origin + it.time * unit, ..*it }));
            let (stage, case) = (topology(kind, mode, grace * unit), format!("seed {seed}, {kind:?}, {mode:?}"));
            let kafka = run(&stage, &events, &mut rng);
            let (results, late_ids) = recount(kind, mode, grace * unit, &events);
            let mut found = kafka.written.get("out").cloned().unwrap_or_default();
            // Each key's stay in their order, but two zones' windows that end together have none.
            if matches!((kind, mode), (Kind::Calendar(_), Mode::Final)) {
                found.sort_by_key(|result| (result["end"].as_i64(), result["start"].as_i64()));
            }
            found.sort_by_key(|result| result["key"].as_str().map(str::to_owned));
            found.iter().zip(&results).for_each(|(found, result)| assert_eq!(found, result, "{case}"));
            assert_eq!(found.len(), results.len(), "{case}");
            let found = kafka.written.get("late").into_iter().flatten().map(|it| it["id"].as_u64().unwrap() as usize);
            assert_eq!(Vec::from_iter(found), late_ids, "{case}");
            assert!(!kafka.written.contains_key("in.DLT"), "{case}");

            if !matches!(kind, Kind::Running) {
                let alone = run(&stage, &events[events.len() - 1..], &mut rng);
                assert_eq!(kafka.kept(), alone.kept(), "{case}: only the last event's windows stay");
            }
            (late, compared) = (late + late_ids.len(), compared + results.len());
        }
    }
    assert!(late > 20 && compared > 1000, "{late} were late, and {compared} results were compared");
}

/// The last one closes the windows of all the others.
fn events(rng: &mut Rng) -> Vec<Event> {
    let (mut events, mut now, disorder) = (Vec::<Event>::new(), 0, rng.i64(1..70));
    let (keys, buyers) = (rng.u8(1..5), rng.u8(2..40));
    for id in 0..rng.usize(20..120) {
        now += rng.i64(0..9);
        let fresh = Event {
            id,
            key: b'a' + rng.u8(..keys),
            time: (now - rng.i64(0..disorder)).max(0),
            cents: rng.i64(-99..999),
            buyer: Some(rng.u8(..buyers)).filter(|_| rng.u8(..8) > 0),
            rank: rng.u8(..6),
            zone: any(rng, &ZONES),
        };
        events.push(if id > 0 && rng.u8(..10) == 0 { events[rng.usize(..events.len())] } else { fresh });
    }
    events.push(Event { id: 999, key: b'z', time: now + 4000, ..events[0] });
    events
}

fn topology(kind: Kind, mode: Mode, grace: i64) -> Arc<Stage> {
    let window = match kind {
        Kind::Running => None,
        Kind::Hopping(size, every) if size == every => Some(format!("tumbling: {size}ms")),
        Kind::Hopping(size, every) => Some(format!("hopping: {{size: {size}ms, every: {every}ms}}")),
        Kind::Session(gap) => Some(format!("session: {gap}ms")),
        Kind::Calendar(period) => {
            Some(format!("calendar: {}, zone: {{of: value.zone}}", Period::NAMES[period as usize].0))
        }
        Kind::Sliding(size) => Some(format!("sliding: {size}ms")),
    };
    // A sliding window may start before 1970.
    let millis =
        |side| format!("{side}: int(window.{side} + duration('1s')) * 1000 - 1000 + window.{side}.getMilliseconds()");
    let span = window.as_ref().map(|_| format!(", {}, {}", millis("start"), millis("end"))).unwrap_or_default();
    let window = window.map(|it| format!("window: {{{it}}}, grace: {grace}ms, late: late,")).unwrap_or_default();
    let (mode, unpack) = match mode {
        Mode::Final => ("emit: final", ""),
        Mode::Updates => ("emit: updates", ""),
        Mode::Into => ("into: recent", "\n  - map: recent"),
    };
    stage(&format!(
        "steps:
  - dedupe: {{id: value.id, for: 1h}}
  - aggregate: {{time: timestampMillis(value.time), {window} {mode}, fields: {FIELDS}}}{unpack}
  - set: {{key: key{span}}}"
    ))
}

/// A window's key, start and end, and its events, each behind its place in the input.
type Window = (u8, i64, i64, Vec<(usize, Event)>);

/// By key and then in time; and the ids of the late events.
fn recount(kind: Kind, mode: Mode, grace: i64, events: &[Event]) -> (Vec<Value>, Vec<usize>) {
    let (mut seen, mut late, mut watermark) = (BTreeSet::new(), Vec::new(), 0);
    let (mut windows, mut updates, mut counted) = (Vec::<Window>::new(), Vec::new(), Vec::new());
    for (order, &event) in events.iter().filter(|event| seen.insert(event.id)).enumerate() {
        let Event { key, time, .. } = event;
        let spans = match kind {
            Kind::Running => vec![(0, i64::MAX)],
            Kind::Hopping(size, every) => {
                (0..=time).filter(|start| start % every == 0 && time < start + size).map(|it| (it, it + size)).collect()
            }
            Kind::Calendar(period) => vec![calendar_span(period, event)],
            Kind::Sliding(_) if time < watermark => vec![(time, time)],
            Kind::Sliding(size) => {
                counted.push((order, event));
                let within = counted.iter().filter(|(_, it)| it.key == key && time - size < it.time && it.time <= time);
                updates.push((key, time - size, time, within.copied().collect()));
                Vec::new()
            }
            Kind::Session(gap) => {
                let near = |it: &mut Window| it.0 == key && it.2 + gap >= watermark.max(time) && it.1 - gap <= time;
                let mut all = Vec::from_iter(windows.extract_if(.., near).flat_map(|(.., events)| events));
                all.push((order, event));
                let times = || all.iter().map(|(_, event)| event.time);
                let (start, end) = (times().min().unwrap(), times().max().unwrap());
                if end + gap < watermark {
                    late.push(event.id)
                } else {
                    updates.push((key, start, end, all.clone()));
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
            let at = windows.iter().position(|it| (it.0, it.1, it.2) == (key, start, end)).unwrap_or(windows.len());
            windows.extend((at == windows.len()).then(|| (key, start, end, Vec::new())));
            windows[at].3.push((order, event));
            updates.push(windows[at].clone());
        }
        watermark = watermark.max(time - grace);
    }
    windows.retain(|window| window.0 != b'z');
    windows.sort_by_key(|&(_, start, end, _)| (end, start));
    let mut results = if mode == Mode::Final { windows } else { updates };
    results.sort_by_key(|window| window.0);
    (results.iter().map(summary).collect(), late)
}

/// Steps both ways, for as long as the local date stays in the event's period.
fn calendar_span(period: Period, Event { time, zone, .. }: Event) -> (i64, i64) {
    let zone = TimeZone::get(zone).unwrap();
    let number = |time| {
        let date = zone.to_datetime(jiff::Timestamp::from_millisecond(time).unwrap()).date();
        [date.day_of_year(), date.iso_week_date().week().into(), date.month().into(), date.year()][period as usize]
    };
    let first_outside = |step| (1..).map(|steps| time + steps * step).find(|&it| number(it) != number(time)).unwrap();
    (first_outside(-CALENDAR.1) + CALENDAR.1, first_outside(CALENDAR.1))
}

fn summary((key, start, end, events): &Window) -> Value {
    let (cents, in_time) =
        (|| events.iter().map(|(_, it)| it.cents), |(order, it): &&(usize, Event)| (it.time, *order));
    let (first, last) = (events.iter().min_by_key(in_time).unwrap().1, events.iter().max_by_key(in_time).unwrap().1);
    let (sum, mut events) = (cents().sum::<i64>(), Vec::from_iter(events.iter().map(|(_, event)| event)));
    events.sort_by_key(|it| (it.time, it.buyer));
    let buyers = Vec::from_iter(events.iter().filter_map(|it| it.buyer));
    events.sort_by_key(|it| (Reverse(it.rank), it.time, it.id));
    let tied_with = |model: &Event| Vec::from_iter(events.iter().filter(|it| it.rank == model.rank).map(|it| it.id));
    let mut result = json!({
        "lowest": tied_with(events[events.len() - 1]), "highest": tied_with(events[0]),
        "n": events.len(), "sum": sum, "min": cents().min(), "max": cents().max(), "avg": sum as f64 / events.len() as f64,
        "first": first.id, "last": last.id, "key": char::from(*key),
        "buyers": BTreeSet::from_iter(&buyers).len(), "all": buyers,
        "ranks": BTreeSet::from_iter(events.iter().map(|it| it.rank)).len(),
        "least": events.iter().min_by_key(|it| (it.rank, it.time, it.id)).unwrap().id,
        "most": events[0].id, "top": Vec::from_iter(events.iter().take(3).map(|it| it.id)),
    });
    if *end < i64::MAX {
        (result["start"], result["end"]) = (json!(start), json!(end));
    }
    result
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
            (1..45, Some(Event { id, key, time, cents, buyer, rank, zone })) => {
                let value = json!({"id": id, "time": time, "cents": cents, "buyer": buyer, "rank": rank, "zone": zone});
                let value = value.to_string();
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
                kafka.open_windows = position.offset_metadata.windows.unwrap().open;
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
    /// How many windows are open, and the keys of the step's entries and timers.
    fn kept(&self) -> (u64, Vec<String>) {
        let kept = self.changelog.iter().filter(|(key, value)| b"as".contains(&key[0]) && value.is_some());
        (self.open_windows, kept.map(|(key, _)| hex::encode(&**key)).collect())
    }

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
    let (stage, arena, catalog) = (topology(Kind::Session(10), Mode::Final, 0), Bump::new(), Catalog::default());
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
        let value = json!({"id": offset, "time": offset, "cents": 1, "buyer": null, "rank": 1}).to_string();
        let record = Record { offset, key: Some(b"k"), value: Some(value.as_bytes()), ..Record::default() };
        task.offer(Input::SOURCE, (&record, true), context, &mut effects).unwrap();
    }
    task.seal(&mut effects);
    let kinds = (0..effects.len()).map(|at| effects.get(at).key.unwrap()[0]).filter(|kind| *kind != b'd');
    assert_eq!(Vec::from_iter(kinds), b"assw", "its summary, its bounds, its one rank and the watermark");
}
