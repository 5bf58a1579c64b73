//! The topologies that go by event time. Each asks one question about the same kind of input, which is payments.

use std::ops::RangeInclusive;

use super::scenario::{SOURCE, Scenario, TARGET, compile_file};

pub const MINUTE: i64 = 60_000;
pub const HOUR: i64 = 60 * MINUTE;
/// A stage that calls has this many tiers.
pub const TIERS: usize = 2;
const ON_ERROR: &str = "on_error: {attempts: 1, retry: [60ms, 500ms], breaker: off}";

const FILTER: &str = "filter: value.wanted";
const KEY: &str = "key: value.shop";
const DEDUPE: &str = "dedupe: {id: value.event, for: 60d}";
const CALL: &str = "http: {url: 'http://service/{value.id}', id: first}";
const LATER_CALL: &str = "http: {url: 'http://service/{value.id}', id: later}";
/// The question's own `aggregate` takes this place.
const AGGREGATE: &str = "aggregate";

const TIME: &str = "time: timestampMillis(value.at)";
const FIELDS: &str = "id: min(value.id), n: count(), total: sum(value.amount), high: max(value.amount), \
    mean: avg(value.amount), opened: first(value.at), closed: last(value.at), amounts: countDistinct(value.amount), \
    ids: collect(value.id), least: 'minBy(value.id, value.amount)', most: 'maxBy(value.id, value.amount)', \
    best: 'top(2, value.id, value.amount)'";
const MINUTES: &str = "aggregate: {time: timestampMillis(value.at), window: {tumbling: 1m}, \
    fields: {n: count(), total: sum(value.amount)}}";
const NAME_MINUTE: &str = "set: {minute: window.start}";
const HOURS: &str = "aggregate: {time: timestamp(value.minute), window: {tumbling: 1h}, \
    fields: {n: sum(value.n), total: sum(value.total), minutes: count()}}";
const SHOW_WINDOW: &str = "map: {start: window.start, end: window.end, fields: value}";

#[derive(Clone, Copy, Debug)]
pub struct Question {
    pub answer: Answer,
    pub group: GroupBy,
    pub grace: i64,
    /// Event time then follows the clock, as `idle` takes it to.
    pub has_idle: bool,
    pub filters: bool,
    /// A payment whose call fails for good does not count.
    pub calls_first: bool,
    pub order: Order,
    /// One partition has a long backlog, another cannot be read for a time, and nothing else goes wrong.
    pub is_flood: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Final(Window),
    /// Each payment goes on with its window's fields so far.
    Into(Window),
    /// A running aggregate sends its fields for each payment.
    Updates,
    /// The results of minutes are summed up in hours.
    Hours,
    /// Each event passes once.
    Unique,
}

/// Spans are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Tumbling(i64),
    Hopping { size: i64, every: i64 },
    Session(i64),
    DayInParis,
    Sliding(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupBy {
    SourceKey,
    Shop,
    /// The last step has one key for all.
    Nothing,
}

/// What is promised of the order in which a group's payments count.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub is_by_time: bool,
    pub keeps_keys: bool,
    /// With no tiers and no stage in between, not even a payment that is out of order passes another of its partition.
    pub keeps_partitions: bool,
}

impl Question {
    pub fn partitions(&self) -> RangeInclusive<i32> {
        // The more partitions share the lead that a stage may have, the sooner one of them pauses.
        if self.is_flood { 60..=60 } else { 2..=4 }
    }

    /// Event time goes on by about this much from one payment to the next.
    pub fn pace(&self) -> i64 {
        match self.answer {
            Answer::Final(Window::DayInParis) | Answer::Into(Window::DayInParis) => 3 * HOUR,
            Answer::Hours => 4 * MINUTE,
            _ => self.grace,
        }
    }

    fn aggregate(&self) -> String {
        let window = |window| match window {
            Window::Tumbling(size) => format!("window: {{tumbling: {size}ms}}"),
            Window::Hopping { size, every } => format!("window: {{hopping: {{size: {size}ms, every: {every}ms}}}}"),
            Window::Session(gap) => format!("window: {{session: {gap}ms}}"),
            Window::DayInParis => "window: {calendar: day, zone: Europe/Paris}".to_owned(),
            Window::Sliding(size) => format!("window: {{sliding: {size}ms}}"),
        };
        let kind = match self.answer {
            Answer::Final(it) if self.has_idle => format!("{}, grace: {}ms, idle: 100ms", window(it), self.grace),
            Answer::Final(it) => window(it),
            Answer::Into(it) => format!("{}, into: seen", window(it)),
            _ => "emit: updates".to_owned(),
        };
        format!("aggregate: {{{TIME}, {kind}, fields: {{{FIELDS}}}}}")
    }

    fn last_step(&self) -> &'static str {
        match self.answer {
            Answer::Final(_) | Answer::Hours => SHOW_WINDOW,
            Answer::Into(_) => "map: {payment: value.id, fields: seen}",
            Answer::Updates => "map: {fields: value}",
            Answer::Unique => "map: {event: value.event}",
        }
    }
}

/// A name, the number of sources, and the steps of each stage.
type Shape = (&'static str, usize, &'static [&'static [&'static str]]);

const SHAPES: [Shape; 11] = [
    ("one stage with a new key", 1, &[&[FILTER, KEY, AGGREGATE]]),
    ("two stages", 1, &[&[KEY], &[AGGREGATE]]),
    ("two sources", 2, &[&[AGGREGATE]]),
    ("the source's own key", 1, &[&[FILTER, AGGREGATE]]),
    ("a filter stage in front", 1, &[&[FILTER], &[AGGREGATE]]),
    ("a filter stage in front of a new key", 1, &[&[FILTER], &[KEY, AGGREGATE]]),
    ("tiers and the source's own key", 1, &[&[CALL, AGGREGATE]]),
    ("tiers before the repartition", 2, &[&[CALL, KEY, AGGREGATE]]),
    ("tiers on both sides of the repartition", 1, &[&[CALL, KEY, DEDUPE, LATER_CALL, AGGREGATE]]),
    ("two stages with tiers", 1, &[&[CALL, KEY], &[LATER_CALL, AGGREGATE]]),
    ("a call after the aggregate", 1, &[&[KEY, AGGREGATE, LATER_CALL]]),
];

const OF_HOURS: [Shape; 4] = [
    ("one stage", 1, &[&[KEY, MINUTES, NAME_MINUTE, HOURS]]),
    ("one stage and one key", 1, &[&[CALL, KEY, MINUTES, NAME_MINUTE, ONE_KEY, HOURS]]),
    ("two stages", 1, &[&[KEY, MINUTES, NAME_MINUTE], &[HOURS]]),
    ("two stages and one key", 1, &[&[MINUTES, NAME_MINUTE], &[ONE_KEY, HOURS]]),
];
const ONE_KEY: &str = r#"key: '"all"'"#;

const OF_EVENTS: [Shape; 2] =
    [("a new key", 1, &[&[KEY, DEDUPE]]), ("two sources and tiers", 2, &[&[FILTER, KEY, DEDUPE, LATER_CALL]])];

pub fn scenarios() -> Vec<Scenario> {
    let by_time = [
        Answer::Final(Window::Tumbling(MINUTE)),
        Answer::Final(Window::Hopping { size: MINUTE, every: MINUTE / 2 }),
        Answer::Final(Window::Session(20_000)),
        Answer::Final(Window::DayInParis),
        Answer::Into(Window::Tumbling(MINUTE)),
        Answer::Into(Window::Sliding(MINUTE)),
        Answer::Updates,
    ];
    let by_clock = [Answer::Final(Window::Tumbling(200)), Answer::Final(Window::Session(100))];
    let answers = by_time.map(|it| (it, false)).into_iter().chain(by_clock.map(|it| (it, true)));
    let all = answers.flat_map(|(answer, has_idle)| SHAPES.map(|shape| (shape, answer, has_idle)));
    let all = all.chain(OF_HOURS.map(|it| (it, Answer::Hours, false)));
    let all = all.chain(OF_EVENTS.map(|it| (it, Answer::Unique, false)));
    let commits = ["max_records: 4", "interval: 60ms"].into_iter().cycle();
    all.zip(commits).map(|((shape, answer, has_idle), commit)| scenario(shape, answer, has_idle, commit)).collect()
}

pub fn flood() -> Scenario {
    let shape: Shape = ("a flood", 1, &[&[KEY, AGGREGATE]]);
    let mut scenario = scenario(shape, Answer::Final(Window::Tumbling(MINUTE)), false, "max_records: 100");
    scenario.question.iter_mut().for_each(|question| question.is_flood = true);
    scenario
}

fn scenario((name, sources, stages): Shape, answer: Answer, has_idle: bool, commit: &str) -> Scenario {
    let has = |step| stages.concat().contains(&step);
    // A stage that reads another's topic with no new key knows only its records' times, and merges only for `into`.
    let reads_a_mix = stages.len() > 1 && !stages[1].contains(&KEY);
    let question = Question {
        answer,
        group: match (has(ONE_KEY), has(KEY)) {
            (true, _) => GroupBy::Nothing,
            (_, true) => GroupBy::Shop,
            _ => GroupBy::SourceKey,
        },
        grace: if has_idle { 50 } else { 10_000 },
        has_idle,
        filters: has(FILTER),
        calls_first: has(CALL),
        is_flood: false,
        order: Order {
            is_by_time: !reads_a_mix || answer != Answer::Updates,
            keeps_keys: !reads_a_mix || answer == Answer::Updates,
            keeps_partitions: stages.len() == 1 && !has(CALL),
        },
    };
    let (mut text, aggregate) = ("name: t\nstages:\n".to_owned(), question.aggregate());
    let mut from = if sources == 1 { SOURCE.to_owned() } else { format!("[{SOURCE}, {SOURCE}-2]") };
    for (at, steps) in stages.iter().enumerate() {
        let is_last = at + 1 == stages.len();
        let to = if is_last { TARGET.to_owned() } else { format!("after-{at}") };
        text += &format!("  s{at}:\n    from: {from}\n    to: {to}\n    commit: {{{commit}}}\n    steps:\n");
        for step in steps.iter().copied().chain(is_last.then(|| question.last_step())) {
            text += &format!("      - {}\n", if step == AGGREGATE { &aggregate } else { step });
        }
        if steps.contains(&CALL) || steps.contains(&LATER_CALL) {
            text += &format!("    {ON_ERROR}\n");
        }
        from = to;
    }
    let name = format!("{answer:?}{}, {name}", if has_idle { " with idle" } else { "" });
    Scenario::of_stages(name, compile_file(&text), Some(question))
}
