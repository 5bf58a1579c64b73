//! The topologies that join payments of one shop from several topics, and their answers from all payments at once.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::checker::Id;
use super::payments::Payment;
use super::questions::{Answer, CALL, FILTER, GroupBy, KEY, LATER_CALL, Load, ON_ERROR, Order, Question, TIME};
use super::scenario::{SOURCE, Scenario, TARGET, compile_file};
use super::world::World;

const OTHER: &str = "in-2";
const THIRD: &str = "in-3";

/// It is an outer join. Spans are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Join {
    takes_first: bool,
    before: i64,
    after: i64,
    shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Alone,
    TiersBefore,
    TiersBeforeTheOtherSide,
    TiersOnTheOtherSideAndACallAfter,
    CallAfter,
    /// Its tumbling windows are as long as `after`.
    WindowAfter,
    /// It is an inner join.
    JoinAfter,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Row {
    /// It has the ids of a record, of its partner, and of its partner in a second join.
    Joined(Id, Option<Id>, Option<Id>),
    Unmatched(Id),
    /// It has a shop's least id in the window, the count of its results, and the sum of their partners' ids.
    Window([u64; 3]),
}

pub fn scenarios() -> Vec<Scenario> {
    use Shape::*;
    let shapes = [Alone, TiersBefore, TiersBeforeTheOtherSide, TiersOnTheOtherSideAndACallAfter, CallAfter];
    let all = shapes.into_iter().flat_map(|shape| [(shape, false), (shape, true)]);
    let all = all.chain([WindowAfter, JoinAfter].repeat(2).into_iter().map(|shape| (shape, false)));
    let all = all.flat_map(|(shape, takes_first)| [false, true].map(|has_idle| (shape, takes_first, has_idle)));
    all.enumerate().map(scenario).collect()
}

fn scenario((number, (shape, takes_first, has_idle)): (usize, (Shape, bool, bool))) -> Scenario {
    let grace = if has_idle { 50 } else { 10_000 };
    let join = Join { takes_first, before: [0, 2 * grace, 6 * grace][number % 3], after: 6 * grace, shape };
    let question = Question {
        answer: Answer::Join(join),
        group: GroupBy::Shop,
        has_one_total: false,
        grace,
        has_idle,
        filters: true,
        calls_first: false,
        order: Order { is_by_time: true, keeps_keys: true, keeps_partitions: false },
        load: Load::Light,
    };
    let Join { before, after, .. } = join;
    let time = question.deadline_time();
    let step = |topic, settings: &str| {
        let with = format!("with: {{topic: {topic}, {FILTER}, {KEY}, {TIME}}}");
        format!("join: {{{with}, {time}, before: {before}ms, after: {after}ms, {settings}}}")
    };
    let is_fed = matches!(shape, Shape::TiersBeforeTheOtherSide | Shape::TiersOnTheOtherSideAndACallAfter);
    let matching = if takes_first { "first" } else { "all" };
    let settings = format!("into: other, match: {matching}, missing: null, unmatched: {TARGET}");
    let first = step(if is_fed { "between" } else { OTHER }, &settings);
    let show = |third| format!("map: {{own: value.id, other: 'other == null ? null : other.id', third: {third}}}");
    let later = match shape {
        Shape::CallAfter | Shape::TiersOnTheOtherSideAndACallAfter => format!("{LATER_CALL}, {}", show("-1")),
        Shape::WindowAfter => {
            let fields = "least: min(value.id), n: count(), sum: 'sum(other == null ? 0 : other.id)'";
            format!("aggregate: {{{time}, window: {{tumbling: {after}ms}}, fields: {{{fields}}}}}")
        }
        Shape::JoinAfter => format!("{}, {}", step(THIRD, "into: third, missing: drop"), show("third.id")),
        _ => show("-1"),
    };
    let earlier = if shape == Shape::TiersBefore { format!("{FILTER}, {CALL}") } else { FILTER.to_owned() };
    let commit = ["max_records: 4", "interval: 60ms"][number / 3 % 2];
    let stage = |name, from, to, steps: &str| {
        let on_error = if steps.contains("http") { ON_ERROR } else { "" };
        format!("  {name}: {{from: {from}, to: {to}, commit: {{{commit}}}, steps: [{steps}], {on_error}}}\n")
    };
    let feeder = if is_fed { stage("s0", OTHER, "between", CALL) } else { String::new() };
    let own = stage("s1", SOURCE, TARGET, &format!("{earlier}, {KEY}, {first}, {later}"));
    let name = format!("{join:?}{}", if has_idle { " with idle" } else { "" });
    Scenario::of_stages(name, compile_file(&format!("name: t\nstages:\n{feeder}{own}")), Some(question))
}

impl World<'_> {
    pub fn judge_join(
        &self,
        question: &Question,
        join: Join,
        counted: &[&Payment],
        outputs: &[(String, Value)],
    ) -> Vec<String> {
        let found = Vec::from_iter(outputs.iter().map(|(_, value)| read(value)));
        let of = |topic: &'static str| counted.iter().copied().filter(move |it| *it.partition.topic == *topic);
        let partners = |own: &Payment, topic| {
            let is_near = |it: &&Payment| (-join.before..=join.after).contains(&(it.at - own.at));
            Vec::from_iter(of(topic).filter(|it| it.shop == own.shop).filter(is_near))
        };
        let (mut expected, mut met, mut windows) = (BTreeMap::new(), BTreeSet::new(), BTreeMap::new());
        for own in of(SOURCE) {
            let all = partners(own, OTHER);
            let mut others = Vec::from_iter(all.iter().map(|it| Some(it.id)));
            if join.takes_first && !all.is_empty() {
                // Within the grace, any may come first that no other is sure to be merged before.
                let may_be_first = all.iter().filter(|it| all.iter().all(|other| other.newest >= it.at));
                let chosen =
                    may_be_first.map(|it| it.id).find(|&id| found.contains(&Row::Joined(own.id, Some(id), None)));
                others = vec![chosen.or(Some(Id::MAX))];
            }
            met.extend(others.iter().flatten().copied());
            let deadline = all.is_empty().then_some(own.at + join.after + 1);
            others.extend(deadline.map(|_| None));
            for other in others {
                match join.shape {
                    Shape::WindowAfter => {
                        let [least, n, sum] = windows.entry((own.shop, own.at / join.after)).or_insert([own.id, 0, 0]);
                        (*least, *n, *sum) = (own.id.min(*least), *n + 1, *sum + other.unwrap_or(0));
                    }
                    Shape::JoinAfter => expected.extend(
                        partners(own, THIRD).iter().map(|third| (Row::Joined(own.id, other, Some(third.id)), deadline)),
                    ),
                    _ => _ = expected.insert(Row::Joined(own.id, other, None), deadline),
                }
            }
        }
        let unmet = of(OTHER).filter(|it| !met.contains(&it.id));
        expected.extend(unmet.map(|it| (Row::Unmatched(it.id), Some(it.at + join.before + 1))));
        // A later step's time trails the join's by its interval, so only `idle` is sure to bring out all of its results.
        let windows =
            windows.into_iter().map(|((_, number), sums)| (Row::Window(sums), Some((number + 1) * join.after)));
        expected.extend(windows.filter(|(row, _)| question.has_idle || found.contains(row)));
        if join.shape == Shape::JoinAfter && !question.has_idle {
            expected.retain(|row, _| matches!(row, Row::Unmatched(_)) || found.contains(row));
        }

        let mut findings = Vec::new();
        let keys_of =
            |id| BTreeSet::from_iter(self.service.calls.iter().filter(|it| it.id == id).map(|it| &it.idempotency_key));
        for own in
            of(SOURCE).filter(|_| matches!(join.shape, Shape::CallAfter | Shape::TiersOnTheOtherSideAndACallAfter))
        {
            let is_its = |row: &&Row| matches!(row, Row::Joined(id, ..) if *id == own.id);
            if !(found.iter().filter(is_its).count()..=expected.keys().filter(is_its).count())
                .contains(&keys_of(own.id).len())
            {
                findings.push(format!("idempotency: the results of {} do not have one key each", own.id));
            }
        }
        let newest = of(SOURCE).chain(of(OTHER)).map(|it| it.at).max();
        [findings, self.judge_deadlines(question, newest, expected, found.into_iter())].concat()
    }
}

fn read(value: &Value) -> Row {
    let number = |name: &str| value[name].as_u64();
    match (number("own"), number("id")) {
        (Some(own), _) => Row::Joined(own, number("other"), number("third")),
        (None, Some(id)) => Row::Unmatched(id),
        (None, None) => Row::Window(["least", "n", "sum"].map(|name| number(name).unwrap())),
    }
}
