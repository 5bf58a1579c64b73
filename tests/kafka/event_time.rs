//! Lag never changes an answer: every kind of window against a recount, through repartitions, retries and faults.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Instance, Kafka, Project, Record, Service, Stage, now, unique, wait_until};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// Noon of 1 March 2026, in UTC.
const START: i64 = 1_772_366_400_000;
const KOLKATA: i64 = 5 * HOUR + 30 * MINUTE;
const ROUNDS: usize = 6;
/// The fourth stays empty.
const BUSY_PARTITIONS: i32 = 3;
const LAGGING: i32 = 2;

const FIELDS: &str = "{n: count(), sum: sum(value.cents), avg: avg(value.cents), min: min(value.cents), \
    max: max(value.cents), first: first(value.id), last: last(value.id), cards: countDistinct(value.card), \
    ids: collect(value.id), cheapest: 'minBy(value.id, value.cents)', dearest: 'maxBy(value.id, value.cents)', \
    top: 'top(2, value.id, value.cents)'}";

#[derive(Clone, Copy)]
struct Event {
    id: i64,
    at: i64,
    card: i32,
    shop: u8,
    cents: i64,
}

impl Event {
    fn partition(&self) -> i32 {
        self.card % BUSY_PARTITIONS
    }

    fn record(&self) -> Record {
        let Event { id, at, card, shop, cents } = *self;
        let value = json!({"id": id, "at": at, "card": card, "shop": format!("s{shop}"), "cents": cents});
        Record::new(card.to_string(), value.to_string()).in_partition(self.partition())
    }
}

/// Each round spans about three hours. Some neighbours come in the wrong order, within the default grace.
fn rounds(lag: i64) -> Vec<Vec<Event>> {
    let (mut random, mut at, mut id) = (fastrand::Rng::with_seed(17), START, 0);
    let mut round = || {
        let mut events = Vec::from_iter((0..250).map(|_| {
            (at, id) = (at + 2 * random.i64(1..45_000), id + 1);
            let card = random.i32(0..30);
            // The odd millisecond keeps all times different.
            let at = if card % BUSY_PARTITIONS == LAGGING && lag > 0 { at - lag + 1 } else { at };
            Event { id, at, card, shop: random.u8(..5), cents: random.i64(1..20) }
        }));
        for pair in events.chunks_exact_mut(2).filter(|pair| (0..9000).contains(&(pair[1].at - pair[0].at))) {
            pair.swap(0, 1);
        }
        events
    };
    (0..ROUNDS).map(|_| round()).collect()
}

fn fields(events: &[Event]) -> Value {
    let mut events = events.to_vec();
    events.sort_by_key(|event| event.at);
    let (ids, cents) = (Vec::from_iter(events.iter().map(|it| it.id)), || events.iter().map(|it| it.cents));
    let mut dearest = events.clone();
    dearest.sort_by_key(|event| -event.cents);
    json!({
        "n": ids.len(), "sum": cents().sum::<i64>(), "avg": cents().sum::<i64>() as f64 / ids.len() as f64,
        "min": cents().min(), "max": cents().max(), "first": ids[0], "last": ids[ids.len() - 1],
        "cards": BTreeSet::from_iter(events.iter().map(|it| it.card)).len(), "ids": ids,
        "cheapest": events.iter().min_by_key(|it| it.cents).unwrap().id, "dearest": dearest[0].id,
        "top": Vec::from_iter(dearest.iter().take(2).map(|it| it.id)),
    })
}

/// Each shop's results, in order.
type Results = BTreeMap<String, Vec<Value>>;

fn by_shop(events: &[Event], results: impl Fn(&[Event]) -> Vec<Value>) -> Results {
    let of_shop = |shop| Vec::from_iter(events.iter().copied().filter(|event| event.shop == shop));
    (0..5).map(|shop| (format!("s{shop}"), results(&of_shop(shop)))).collect()
}

/// The windows are `size` long, and one starts `every` so often, `shift` before UTC's.
fn fixed(events: &[Event], size: i64, every: i64, shift: i64) -> Vec<Value> {
    let starts = ((START - 2 * DAY) / every..(START + 2 * DAY) / every).map(|number| number * every - shift);
    let within = |start| Vec::from_iter(events.iter().copied().filter(|it| (start..start + size).contains(&it.at)));
    starts.map(within).filter(|window| !window.is_empty()).map(|window| fields(&window)).collect()
}

fn recount(events: &[Event]) -> BTreeMap<&'static str, Results> {
    let mut in_time = events.to_vec();
    in_time.sort_by_key(|event| event.at);
    // The merge takes a record at the time that its partition has reached with it.
    let (mut reached, mut merged) = ([0; BUSY_PARTITIONS as usize], Vec::new());
    for event in events {
        let reached = &mut reached[event.partition() as usize];
        *reached = event.at.max(*reached);
        merged.push((*reached, *event));
    }
    merged.sort_by_key(|(reached, _)| *reached);
    let merged = Vec::from_iter(merged.into_iter().map(|(_, event)| event));
    let sliding = |events: &[Event]| {
        let recent = |at: usize| {
            let is_recent = |it: &&Event| (events[at].at - 20 * MINUTE + 1..=events[at].at).contains(&it.at);
            fields(&Vec::from_iter(events[..=at].iter().filter(is_recent).copied()))
        };
        (0..events.len()).map(recent).collect()
    };
    let sessions = |events: &[Event]| events.chunk_by(|a, b| b.at - a.at <= 5 * MINUTE).map(fields).collect();
    BTreeMap::from([
        ("tumbling", by_shop(events, |events| fixed(events, 30 * MINUTE, 30 * MINUTE, 0))),
        ("hopping", by_shop(events, |events| fixed(events, HOUR, 20 * MINUTE, 0))),
        ("calendar", by_shop(events, |events| fixed(events, DAY, DAY, KOLKATA))),
        ("session", by_shop(&in_time, sessions)),
        ("sliding", by_shop(&merged, sliding)),
        ("running", by_shop(&merged, |events| (1..=events.len()).map(|end| fields(&events[..end])).collect())),
    ])
}

struct Shops {
    kafka: &'static Kafka,
    name: String,
    project: Project,
    instances: Vec<Instance>,
    _service: Service,
}

impl Shops {
    fn new() -> Shops {
        let (kafka, name) = (Kafka::shared(), unique("t"));
        // A first failure moves a record to the tier, and holds its card's later ones.
        let service = Service::new(|call| if call.id % 40 == 0 && call.earlier < 2 { 500 } else { 200 });
        let call = format!("http: '{}/{{value.id}}'", service.url());
        let retries = "on_error: {attempts: 1, retry: [300ms, 300ms, 300ms], breaker: off}";
        let sum = |more: &str| format!("aggregate: {{time: timestampMillis(value.at), fields: {FIELDS}, {more}}}");
        let [tumbling, hopping, calendar, session, sliding, running] = [
            "window: {tumbling: 30m}",
            "window: {hopping: {size: 1h, every: 20m}}",
            "window: {calendar: day, zone: Asia/Kolkata}",
            "window: {session: 5m}",
            "window: {sliding: 20m}, into: recent",
            "emit: updates",
        ]
        .map(sum);
        let key = "key: value.shop";
        let topology = format!(
            "name: {name}
kafka:
  brokers: ${{KAFKA_BROKERS}}
  consumer: {{session.timeout.ms: 5000, heartbeat.interval.ms: 500}}
topics: {{defaults: {{partitions: 2}}}}
stages:
  checked: {{from: {name}.in, steps: [{call}, {key}], to: {name}.by-shop, {retries}}}
  tumbling: {{from: {name}.by-shop, steps: [{tumbling}], to: {name}.tumbling}}
  calendar: {{from: {name}.by-shop, steps: [{calendar}], to: {name}.calendar}}
  hopping: {{from: {name}.in, steps: [{call}, {key}, {hopping}], to: {name}.hopping, {retries}}}
  session: {{from: {name}.in, steps: [{key}, {session}], to: {name}.session}}
  sliding: {{from: {name}.in, steps: [{key}, {sliding}, map: recent], to: {name}.sliding}}
  running: {{from: {name}.in, steps: [{key}, {running}], to: {name}.running}}
"
        );
        kafka.create_topic(&format!("{name}.in"), BUSY_PARTITIONS + 1, &[]);
        let project = Project::new(kafka, "");
        project.write("topology.yaml", topology);
        project.run("topics apply topology.yaml").succeeded();
        Shops { kafka, name, project, instances: Vec::new(), _service: service }
    }

    fn topic(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.name)
    }

    fn start(&self, instance: usize) -> Instance {
        self.project.start(&format!("run topology.yaml --instance i{instance} --data-dir data-{instance}"))
    }

    /// Starts three instances in the first round, and hurts one in each later round.
    fn strike(&mut self, round: usize) {
        let victim = round % 3;
        match round {
            0 => {
                self.instances = (0..3).map(|instance| self.start(instance)).collect();
                self.instances[0].wait_for_log("task started", 1);
            }
            1 => {
                self.project.run("pause topology.yaml --stage checked").succeeded();
                self.instances[victim].kill9();
                self.instances[victim] = self.start(victim);
            }
            2 => {
                self.instances[victim].freeze();
                std::thread::sleep(Duration::from_secs(7));
                self.instances[victim].thaw();
            }
            3 => _ = self.project.run("resume topology.yaml --stage checked").succeeded(),
            _ => {
                self.instances[victim].wait_for_log("task started", 1);
                self.instances[victim].kill9();
                std::fs::remove_dir_all(self.project.path().join(format!("data-{victim}"))).unwrap();
                self.instances[victim] = self.start(victim);
            }
        }
    }

    /// One record of another shop closes every window, in every partition.
    fn assert_recount(&self, events: &[Event]) {
        let last = Event { id: 1, at: START + 3 * DAY, card: 0, shop: 9, cents: 1 };
        self.kafka.send(&self.topic("in"), [last.record()]);
        for (kind, expected) in recount(events) {
            let (mut found, count) = (Results::new(), |results: &Results| results.values().flatten().count());
            wait_until(&format!("the {kind} results are out"), || {
                let letters = ["in.DLT", "by-shop.DLT"].map(|topic| self.kafka.read_visible(&self.topic(topic)));
                assert_eq!(letters.iter().flatten().next().map(|letter| letter.header("x-ex-message")), None);
                found.clear();
                for record in self.kafka.read_visible(&self.topic(kind)).iter().filter(|it| it.key_text() != "s9") {
                    found.entry(record.key_text().to_owned()).or_default().push(record.json());
                }
                count(&found) >= count(&expected)
            });
            let mut pairs = found.values().flatten().zip(expected.values().flatten());
            assert_eq!(
                (pairs.find(|(found, expected)| found != expected), count(&found)),
                (None, count(&expected)),
                "{kind}"
            );
        }
    }
}

#[test]
fn a_backlog_with_a_partition_an_hour_behind_equals_the_recount_through_faults() {
    let (mut shops, events) = (Shops::new(), rounds(HOUR).concat());
    shops.kafka.send(&shops.topic("in"), events.iter().map(Event::record));
    (0..ROUNDS).for_each(|round| shops.strike(round));
    shops.assert_recount(&events);
}

#[test]
fn live_records_with_a_partition_hours_behind_equal_the_recount_through_faults() {
    let (mut shops, rounds, mut lagging) = (Shops::new(), rounds(0), None);
    for (round, events) in rounds.iter().enumerate() {
        shops.strike(round);
        let records = |is_lagging| events.iter().filter(move |it| (it.partition() == LAGGING) == is_lagging);
        // Its records have reached Kafka in time, but stay uncommitted until the next round's have been committed.
        let open = shops.kafka.transaction().send(&shops.topic("in"), records(true).map(Event::record));
        shops.kafka.transaction().send(&shops.topic("in"), records(false).map(Event::record)).commit();
        lagging.replace(open).into_iter().for_each(|earlier| earlier.commit());
    }
    lagging.unwrap().commit();
    shops.assert_recount(&rounds.concat());
}

#[test]
fn idle_waits_for_an_upstream_stage_in_another_process() {
    let stage = Stage::new(Kafka::shared(), 2, "steps: [key: value.shop]");
    let (kafka, totals) = (stage.kafka, format!("{}.totals", stage.name));
    let count =
        "aggregate: {time: timestampMillis(value.at), window: {tumbling: 1m}, idle: 200ms, fields: {n: count()}}";
    stage.project.append(&format!("  t: {{from: {}, steps: [{count}], to: {totals}}}\n", stage.output));
    let event = |card| Event { id: 1, at: START, card, shop: 0, cents: 1 }.record();
    stage.send([event(0)]);
    stage.project.run("run topology.yaml --drain --create-topics --stage s").succeeded();
    stage.send([event(1)]);

    let _downstream = stage.project.start("run topology.yaml --create-topics --stage t");
    let progress = kafka.progress(&format!("{}.t", stage.name), &stage.output);
    wait_until("the window is open", || progress.open_windows() == 1);
    std::thread::sleep(Duration::from_secs(2));
    let _upstream = stage.project.start("run topology.yaml --stage s");
    wait_until("the window has closed", || !kafka.read_visible(&totals).is_empty());
    assert_eq!(kafka.read_visible(&totals)[0].text(), r#"{"n":2}"#);
}

#[test]
fn a_record_dated_ahead_makes_no_other_key_late_and_an_old_result_outlives_retention() {
    let stage = Stage::simple(
        "steps: [aggregate: {time: timestampMillis(value), window: {tumbling: 1m}, fields: {n: count()}}]",
    );
    stage.kafka.create_topic(&stage.output, 1, &[("retention.ms", "604800000")]);
    let (now, event) = (now(), |key, at: i64| Record::new(key, at.to_string()));
    stage.send([event("old", now - 100 * DAY), event("ahead", now + 50 * MINUTE), event("present", now)]);
    stage.drain().succeeded();
    assert!(stage.dead_letters().is_empty());
    let outputs =
        Vec::from_iter(stage.outputs().iter().map(|it| (it.key_text().to_owned(), it.timestamp >= Some(now))));
    assert_eq!(outputs, [("old".to_owned(), true)]);
}
