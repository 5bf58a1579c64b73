//! The topologies that go by event time. Each asks one question about the same kind of input, which is payments.

use std::ops::RangeInclusive;

use super::joins::Join;
use super::scenario::{SOURCE, Scenario, TARGET, compile_file};

pub const MINUTE: i64 = 60_000;
pub const HOUR: i64 = 60 * MINUTE;
/// A stage that calls has this many tiers.
pub const TIERS: usize = 2;
pub const ON_ERROR: &str = "on_error: {attempts: 1, retry: [60ms, 500ms], breaker: off}";

pub const FILTER: &str = "filter: value.wanted";
pub const KEY: &str = "key: value.shop";
const DEDUPE: &str = "dedupe: {id: value.event, for: 60d}";
pub const CALL: &str = "http: {url: 'http://service/{value.id}', id: first}";
pub const LATER_CALL: &str = "http: {url: 'http://service/{value.id}', id: later}";
/// The question's own `aggregate` takes this place.
const AGGREGATE: &str = "aggregate";
/// The one that sums up its results takes this place.
const ROLL_UP: &str = "roll up";
const NAME_START: &str = "set: {start: window.start}";

pub const TIME: &str = "time: timestampMillis(value.at)";
const FIELDS: &str = "id: min(value.id), n: count(), total: sum(value.amount), high: max(value.amount), \
    mean: avg(value.amount), opened: first(value.at), closed: last(value.at), amounts: countDistinct(value.amount), \
    ids: collect(value.id), least: 'minBy(value.id, value.amount)', most: 'maxBy(value.id, value.amount)', \
    best: 'top(2, value.id, value.amount)'";
const SHOW_WINDOW: &str = "map: {start: window.start, end: window.end, fields: value}";

#[derive(Clone, Copy, Debug)]
pub struct Question {
    pub answer: Answer,
    pub group: GroupBy,
    /// A roll-up puts the results of all groups together.
    pub has_one_total: bool,
    pub grace: i64,
    /// Event time then follows the clock, as `idle` takes it to.
    pub has_idle: bool,
    pub filters: bool,
    /// A payment whose call fails for good does not count.
    pub calls_first: bool,
    pub order: Order,
    pub load: Load,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    Light,
    /// Records carry their writers' progress, and a merge holds more than it keeps in memory.
    Heavy,
    /// One partition has a long backlog, another cannot be read for a time, and nothing else goes wrong.
    Flood,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Final(Window),
    /// Each payment goes on with its window's fields so far.
    Into(Window),
    /// A running aggregate sends its fields for each payment.
    Updates,
    /// The results of windows are summed up in tumbling ones of a greater size. A result's time is the start of its
    /// window, or else its timestamp.
    RollUp {
        first: Window,
        size: i64,
        goes_by_start: bool,
    },
    /// Each event passes once.
    Unique,
    /// Each payment goes on with the one before it in its group, unless that state has expired after this long.
    Previous(i64),
    Join(Join),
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
        if self.load == Load::Flood { 60..=60 } else { 2..=4 }
    }

    /// Event time goes on by about this much from one payment to the next.
    pub fn pace(&self) -> i64 {
        match self.answer {
            Answer::Final(Window::DayInParis) => 3 * HOUR,
            Answer::RollUp { size, .. } => self.grace.max(size / 30),
            _ => self.grace,
        }
    }

    fn aggregate(&self) -> String {
        if let Answer::Previous(after) = self.answer {
            let expire = format!("after: {after}ms, topic: {TARGET}, value: {{expired: state}}");
            return format!("state: {{{}, into: last, next: value.id, expire: {{{expire}}}}}", self.deadline_time());
        }
        let window = |window| match window {
            Window::Tumbling(size) => format!("window: {{tumbling: {size}ms}}"),
            Window::Hopping { size, every } => format!("window: {{hopping: {{size: {size}ms, every: {every}ms}}}}"),
            Window::Session(gap) => format!("window: {{session: {gap}ms}}"),
            Window::DayInParis => "window: {calendar: day, zone: Europe/Paris}".to_owned(),
            Window::Sliding(size) => format!("window: {{sliding: {size}ms}}"),
        };
        let kind = match self.answer {
            Answer::Final(it) | Answer::RollUp { first: it, .. } => format!("{}{}", window(it), self.idle()),
            Answer::Into(it) => format!("{}, into: seen", window(it)),
            _ => "emit: updates".to_owned(),
        };
        format!("aggregate: {{{TIME}, {kind}, fields: {{{FIELDS}}}}}")
    }

    fn roll_up(&self) -> String {
        let Answer::RollUp { size, goes_by_start, .. } = self.answer else { return String::new() };
        let (time, idle) = (if goes_by_start { "time: timestamp(value.start), " } else { "" }, self.idle());
        let fields = "n: sum(value.n), total: sum(value.total), results: count()";
        format!("aggregate: {{{time}window: {{tumbling: {size}ms}}{idle}, fields: {{{fields}}}}}")
    }

    /// Without it, the grace is the default.
    fn idle(&self) -> String {
        if self.has_idle { format!(", grace: {}ms, idle: 100ms", self.grace) } else { String::new() }
    }

    /// These steps have an `idle` by default, which would soon make the old times of the other runs late.
    pub fn deadline_time(&self) -> String {
        format!("{TIME}{}", if self.has_idle { self.idle() } else { ", idle: 3000d".to_owned() })
    }

    fn last_step(&self) -> &'static str {
        match self.answer {
            Answer::Final(_) | Answer::RollUp { .. } => SHOW_WINDOW,
            Answer::Into(_) => "map: {payment: value.id, fields: seen}",
            Answer::Updates => "map: {fields: value}",
            Answer::Unique => "map: {event: value.event}",
            Answer::Previous(_) => "map: {payment: value.id, fields: {last: last}}",
            Answer::Join(_) => unreachable!("a join writes its own file"),
        }
    }
}

/// A name, the topics, and the steps of each stage.
type Shape = (&'static str, Wiring, &'static [&'static [&'static str]]);

/// Each stage has its sources and its target.
type Wiring = &'static [(&'static str, &'static str)];

const ONE: Wiring = &[(SOURCE, TARGET)];
const TWO_SOURCES: Wiring = &[("[in, in-2]", TARGET)];
const CHAIN: Wiring = &[(SOURCE, "between"), ("between", TARGET)];
const TWO_WRITERS: Wiring = &[(SOURCE, "between"), ("in-2", "between"), ("between", TARGET)];
const CHAIN_AND_SOURCE: Wiring = &[(SOURCE, "between"), ("[between, in-2]", TARGET)];

const SHAPES: [Shape; 13] = [
    ("one stage with a new key", ONE, &[&[FILTER, KEY, AGGREGATE]]),
    ("two stages", CHAIN, &[&[KEY], &[AGGREGATE]]),
    ("two sources", TWO_SOURCES, &[&[AGGREGATE]]),
    ("the source's own key", ONE, &[&[FILTER, AGGREGATE]]),
    ("a filter stage in front", CHAIN, &[&[FILTER], &[AGGREGATE]]),
    ("a filter stage in front of a new key", CHAIN, &[&[FILTER], &[KEY, AGGREGATE]]),
    ("two stages that write one topic", TWO_WRITERS, &[&[KEY], &[KEY], &[AGGREGATE]]),
    ("a stage in front of one of two sources", CHAIN_AND_SOURCE, &[&[LATER_CALL], &[KEY, AGGREGATE]]),
    ("tiers and the source's own key", ONE, &[&[CALL, AGGREGATE]]),
    ("tiers before the repartition", TWO_SOURCES, &[&[CALL, KEY, AGGREGATE]]),
    ("tiers on both sides of the repartition", ONE, &[&[CALL, KEY, DEDUPE, LATER_CALL, AGGREGATE]]),
    ("two stages with tiers", CHAIN, &[&[CALL, KEY], &[LATER_CALL, AGGREGATE]]),
    ("a call after the aggregate", ONE, &[&[KEY, AGGREGATE, LATER_CALL]]),
];

const OF_ROLL_UPS: [Shape; 4] = [
    ("one stage", ONE, &[&[KEY, AGGREGATE, NAME_START, ROLL_UP]]),
    ("one stage and one key", ONE, &[&[CALL, KEY, AGGREGATE, NAME_START, ONE_KEY, ROLL_UP]]),
    ("two stages", CHAIN, &[&[KEY, AGGREGATE, NAME_START], &[ROLL_UP]]),
    ("two stages, tiers and one key", CHAIN, &[&[AGGREGATE, NAME_START], &[LATER_CALL, ONE_KEY, ROLL_UP]]),
];
const ONE_KEY: &str = r#"key: '"all"'"#;

const OF_EVENTS: [Shape; 2] = [
    ("a new key", ONE, &[&[KEY, DEDUPE]]),
    ("two sources and tiers", TWO_SOURCES, &[&[FILTER, KEY, DEDUPE, LATER_CALL]]),
];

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
    let roll_up = |first, size, goes_by_start| Answer::RollUp { first, size, goes_by_start };
    let roll_ups = [
        (roll_up(Window::Tumbling(MINUTE), HOUR, true), false),
        (roll_up(Window::Hopping { size: MINUTE, every: MINUTE / 2 }, 2 * MINUTE, false), false),
        (roll_up(Window::Session(20_000), 2 * MINUTE, false), false),
        (roll_up(Window::Tumbling(200), 600, true), true),
    ];
    let all =
        all.chain(roll_ups.into_iter().flat_map(|(answer, has_idle)| OF_ROLL_UPS.map(|it| (it, answer, has_idle))));
    let all = all.chain(OF_EVENTS.map(|it| (it, Answer::Unique, false)));
    let commits = ["max_records: 4", "interval: 60ms"].into_iter().cycle();
    all.zip(commits).map(|((shape, answer, has_idle), commit)| scenario(shape, answer, has_idle, commit)).collect()
}

pub fn of_state() -> Vec<Scenario> {
    let shapes = SHAPES.into_iter().zip([false, true].into_iter().cycle());
    let all = shapes.clone().chain(shapes.map(|(shape, has_idle)| (shape, !has_idle)));
    let answer = |has_idle| Answer::Previous(if has_idle { 200 } else { MINUTE });
    all.map(|(shape, has_idle)| scenario(shape, answer(has_idle), has_idle, "max_records: 4")).collect()
}

pub fn heavy() -> Vec<Scenario> {
    let answers = [Answer::Into(Window::Tumbling(MINUTE)), Answer::Final(Window::Session(20_000))];
    answers.map(|answer| under_load(answer, Load::Heavy)).into()
}

pub fn flood() -> Scenario {
    under_load(Answer::Final(Window::Tumbling(MINUTE)), Load::Flood)
}

fn under_load(answer: Answer, load: Load) -> Scenario {
    let mut scenario = scenario(("under load", ONE, &[&[KEY, AGGREGATE]]), answer, false, "max_records: 100");
    scenario.question.iter_mut().for_each(|question| question.load = load);
    scenario
}

fn scenario((name, wiring, stages): Shape, answer: Answer, has_idle: bool, commit: &str) -> Scenario {
    let has = |step| stages.concat().contains(&step);
    // A stage that reads another's topic with no new key knows only its records' times, and merges only for `into`.
    let reads_a_mix = stages.len() > 1 && !stages[stages.len() - 1].contains(&KEY);
    let question = Question {
        answer,
        group: if has(KEY) { GroupBy::Shop } else { GroupBy::SourceKey },
        has_one_total: has(ONE_KEY),
        grace: if has_idle { 50 } else { 10_000 },
        has_idle,
        filters: has(FILTER),
        calls_first: has(CALL),
        load: Load::Light,
        order: Order {
            is_by_time: !reads_a_mix || answer != Answer::Updates,
            keeps_keys: !reads_a_mix || answer == Answer::Updates,
            keeps_partitions: stages.len() == 1 && !has(CALL),
        },
    };
    let (mut text, aggregate, roll_up) = ("name: t\nstages:\n".to_owned(), question.aggregate(), question.roll_up());
    for (at, (steps, &(from, to))) in stages.iter().zip(wiring).enumerate() {
        text += &format!("  s{at}:\n    from: {from}\n    to: {to}\n    commit: {{{commit}}}\n    steps:\n");
        for step in steps.iter().copied().chain((to == TARGET).then(|| question.last_step())) {
            let step = match step {
                AGGREGATE => &aggregate,
                ROLL_UP => &roll_up,
                step => step,
            };
            text += &format!("      - {step}\n");
        }
        if steps.contains(&CALL) || steps.contains(&LATER_CALL) {
            text += &format!("    {ON_ERROR}\n");
        }
    }
    let name = format!("{answer:?}{}, {name}", if has_idle { " with idle" } else { "" });
    Scenario::of_stages(name, compile_file(&text), Some(question))
}
