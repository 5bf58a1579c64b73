//! Answers a scenario's question from all of its payments at once, with none of the engine's code, and holds the
//! output against that.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::broker::Stored;
use super::inputs::{Nature, field, place_of};
use super::payments::{END_OF_SUMMER, Payment};
use super::questions::{Answer, GroupBy, HOUR, Question, Window};
use super::scenario::TARGET;
use super::world::World;
use crate::base::value::Timestamp;

/// A group's key, and a window's start and end.
type WindowId = (String, i64, i64);

struct Expected {
    fields: Value,
    /// The window closes once the watermark is here.
    closes_at: i64,
}

impl World<'_> {
    /// Whether there is no more to wait for: all that the input calls for has come out, or something wrong has.
    pub fn has_all_answers(&mut self) -> bool {
        let Some(question) = &self.scenario.question else { return true };
        let outputs = Some(self.broker.committed(TARGET).count());
        if std::mem::replace(&mut self.payments.judged_outputs, outputs) == outputs {
            return false;
        }
        let findings = self.judge_answers(question);
        findings.is_empty() || findings.iter().any(|finding| !finding.starts_with("missing"))
    }

    pub fn judge_answers(&self, question: &Question) -> Vec<String> {
        let outputs = Vec::from_iter(self.broker.committed(TARGET).map(read));
        let counts = |it: &&Payment| matches!(it.nature, Nature::Sound | Nature::Flaky(_));
        let counted = Vec::from_iter(self.payments.all.iter().filter(counts));
        let mut findings = self.judge_failures();
        findings.extend(match question.answer {
            Answer::Final(_) | Answer::RollUp { .. } => self.judge_windows(question, &counted, &outputs),
            Answer::Into(_) | Answer::Updates => self.judge_merge(question, &counted, &outputs),
            Answer::Previous(after) => {
                let (events, payments): (Vec<_>, Vec<_>) =
                    outputs.into_iter().partition(|(_, value)| value.get("expired").is_some());
                let findings = self.judge_merge(question, &counted, &payments);
                if findings.is_empty() { self.judge_expiries(question, after, &payments, &events) } else { findings }
            }
            Answer::Join(join) => self.judge_join(question, join, &counted, &outputs),
            Answer::Unique => {
                let events = BTreeSet::from_iter(counted.iter().map(|it| it.event));
                judge_once("event", events, outputs.iter().map(|(_, value)| value["event"].as_u64().unwrap()))
            }
        });
        findings
    }

    /// No scenario has a topic for late records, so one that is late shows here.
    fn judge_failures(&self) -> Vec<String> {
        let stages = self.scenario.stages.iter();
        let topics = stages.flat_map(|stage| stage.source.topics.iter().map(|it| stage.topic(it.dead_letters)));
        let failing = self.payments.all.iter().filter(|it| matches!(it.nature, Nature::Rejected | Nature::Hopeless));
        let (mut due, mut findings) = (BTreeSet::from_iter(failing.map(|it| it.id)), Vec::new());
        for dead_letter in BTreeSet::from_iter(topics).into_iter().flat_map(|topic| self.broker.committed(topic)) {
            if !field(dead_letter, "id").is_some_and(|id| due.remove(&id)) {
                let cause = dead_letter.headers.iter().find(|(name, _)| name == b"x-ex-message");
                let cause = text(cause.and_then(|(_, cause)| cause.as_ref()));
                findings.push(format!("dead letter: {}: {cause}", text(dead_letter.value.as_ref())));
            }
        }
        findings.extend(due.iter().map(|id| format!("missing dead letter: {id}")));
        findings
    }

    fn judge_windows(&self, question: &Question, counted: &[&Payment], outputs: &[(String, Value)]) -> Vec<String> {
        let watermark = counted.iter().map(|it| it.at).max().unwrap_or(0) - question.grace;
        let (mut expected, due_to) = match question.answer {
            Answer::Final(window) => (windows(question.group, window, counted), watermark),
            _ => roll_up(question, counted, watermark),
        };
        // A payment that does not count may still show how far its partition has got.
        let furthest = self.payments.all.iter().map(|it| it.at).max().unwrap_or(0) - question.grace;
        let mut findings = Vec::new();
        for (key, value) in outputs {
            let time = |name: &str| Timestamp::parse(value[name].as_str().unwrap()).unwrap().as_millis();
            let id = (key.clone(), time("start"), time("end"));
            findings.extend(match expected.remove(&id) {
                None => Some(format!("no such window, or a second result: {id:?} with {value}")),
                Some(it) if it.closes_at > furthest && !question.has_idle => Some(format!("closed early: {id:?}")),
                Some(it) => judge_fields(&format!("{id:?}"), &value["fields"], &it.fields),
            });
        }
        let missing = expected.iter().filter(|(_, it)| question.has_idle || it.closes_at <= due_to);
        findings.extend(missing.map(|(id, _)| format!("missing window: {id:?}")));
        findings
    }

    /// `payments` has every payment's output, in an order that has been judged.
    fn judge_expiries(
        &self,
        question: &Question,
        after: i64,
        payments: &[(String, Value)],
        events: &[(String, Value)],
    ) -> Vec<String> {
        let (mut groups, mut expected) = (BTreeMap::<&str, Vec<&Payment>>::new(), BTreeMap::new());
        for (key, value) in payments {
            groups.entry(key).or_default().push(&self.payments.all[place_of(value["payment"].as_u64().unwrap())]);
        }
        for group in groups.values() {
            for (life, is_last) in lives(group, after).iter().rev().zip((0..).map(|back| back == 0)) {
                let deadline = life.iter().map(|it| it.at + after).max().filter(|_| is_last);
                expected.insert(life[life.len() - 1].id, deadline);
            }
        }
        let newest = groups.values().flatten().map(|it| it.at).max();
        let found = events.iter().map(|(_, value)| value["expired"].as_u64().unwrap());
        self.judge_deadlines(question, newest, expected, found)
    }

    /// Each expected result comes once: at once, or else when the watermark has reached its deadline, and not before.
    pub fn judge_deadlines<T: Ord + std::fmt::Debug>(
        &self,
        question: &Question,
        newest: Option<i64>,
        mut expected: BTreeMap<T, Option<i64>>,
        found: impl Iterator<Item = T>,
    ) -> Vec<String> {
        let furthest = self.payments.all.iter().map(|it| it.at).max();
        let is_reached =
            |deadline, time: Option<i64>| question.has_idle || deadline <= time.map(|it| it - question.grace);
        let mut findings = Vec::from_iter(found.filter_map(|result| match expected.remove(&result) {
            None => Some(format!("no such result, or a second one: {result:?}")),
            Some(deadline) => (!is_reached(deadline, furthest)).then(|| format!("before its deadline: {result:?}")),
        }));
        let missing = expected.iter().filter(|(_, deadline)| is_reached(**deadline, newest));
        findings.extend(missing.map(|(result, _)| format!("missing result: {result:?}")));
        findings
    }

    /// A group's outputs are in one partition, and so show the order in which its payments have counted.
    fn judge_merge(&self, question: &Question, counted: &[&Payment], outputs: &[(String, Value)]) -> Vec<String> {
        let (mut groups, mut findings) = (BTreeMap::<&str, Vec<&Payment>>::new(), Vec::new());
        // A payment that is out of order has its place at the time that its partition had reached.
        let (mut reached, mut newest) = (Vec::from_iter(self.payments.all.iter().map(|it| it.at)), BTreeMap::new());
        for payment in counted.iter().filter(|_| question.order.keeps_partitions) {
            let newest = newest.entry(&payment.partition).or_insert(payment.at);
            *newest = payment.at.max(*newest);
            reached[place_of(payment.id)] = *newest;
        }
        for (key, value) in outputs {
            let earlier = groups.entry(key).or_default();
            let mut ids = value["fields"]["ids"].as_array().into_iter().flatten().filter_map(Value::as_u64);
            let id = value["payment"].as_u64().or_else(|| ids.find(|&id| earlier.iter().all(|it| it.id != id)));
            let payment = id.map(|id| &self.payments.all[place_of(id)]);
            let Some(payment) = payment.filter(|it| group_of(question.group, it) == *key) else {
                findings.push(format!("no payment of {key}: {value}"));
                continue;
            };
            findings
                .extend(earlier.iter().find_map(|it| judge_order(question, (it, reached[place_of(it.id)]), payment)));
            earlier.push(payment);
            let is_seen = |it: &&Payment| match question.answer {
                Answer::Into(Window::Sliding(size)) => payment.at - size < it.at && it.at <= payment.at,
                Answer::Into(Window::Tumbling(size)) => floor(it.at, size) == floor(payment.at, size),
                _ => true,
            };
            let seen = Vec::from_iter(earlier.iter().copied().filter(is_seen));
            let expected = match question.answer {
                Answer::Previous(after) => {
                    json!({"last": lives(&seen, after).pop().unwrap().iter().nth_back(1).map(|it| it.id)})
                }
                _ => fields(&seen),
            };
            findings.extend(judge_fields(&format!("payment {}", payment.id), &value["fields"], &expected));
        }
        let ids = counted.iter().map(|it| it.id).collect();
        findings.extend(judge_once("payment", ids, groups.values().flatten().map(|it| it.id)));
        findings
    }
}

/// Where all payments are in order, this allows only the order of their times.
fn judge_order(question: &Question, (first, reached): (&Payment, i64), second: &Payment) -> Option<String> {
    let (order, is_overtaken) = (question.order, second.id < first.id && first.partition == second.partition);
    let flaw = match () {
        () if is_overtaken && order.keeps_keys && first.key == second.key => "of a key",
        () if is_overtaken && order.keeps_partitions => "of a partition",
        () if order.is_by_time && reached > second.newest => "in time",
        () => return None,
    };
    Some(format!("order {flaw}: {first:?} has counted before {second:?}"))
}

/// Cuts a group's payments wherever its state has expired.
fn lives<'p>(payments: &[&'p Payment], after: i64) -> Vec<Vec<&'p Payment>> {
    let mut lives = Vec::<Vec<&Payment>>::new();
    for &payment in payments {
        match lives.last_mut().filter(|life| life.iter().any(|it| payment.at < it.at + after)) {
            Some(life) => life.push(payment),
            None => lives.push(vec![payment]),
        }
    }
    lives
}

fn judge_once(what: &str, mut due: BTreeSet<u64>, found: impl Iterator<Item = u64>) -> Vec<String> {
    let extra = Vec::from_iter(found.filter(|id| !due.remove(id)).map(|id| format!("{what} {id} is one too many")));
    due.iter().map(|id| format!("missing {what}: {id}")).chain(extra).collect()
}

fn judge_fields(what: &str, found: &Value, expected: &Value) -> Option<String> {
    let is_right = |(name, expected): (&String, &Value)| match (name.as_str(), found[name].as_f64()) {
        ("mean", Some(mean)) => (mean - expected.as_f64().unwrap()).abs() < 1e-9,
        _ => found[name] == *expected,
    };
    (!expected.as_object().unwrap().iter().all(is_right)).then(|| format!("wrong: {what} has {found}, not {expected}"))
}

fn windows(group: GroupBy, window: Window, payments: &[&Payment]) -> BTreeMap<WindowId, Expected> {
    let mut members = BTreeMap::<WindowId, Vec<&Payment>>::new();
    let mut times = BTreeMap::<String, Vec<i64>>::new();
    payments.iter().for_each(|it| times.entry(group_of(group, it)).or_default().push(it.at));
    times.values_mut().for_each(|times| times.sort_unstable());
    for &payment in payments {
        let key = group_of(group, payment);
        let spans = match window {
            Window::Session(gap) => vec![session(&times[&key], gap, payment.at)],
            _ => spans(window, payment.at),
        };
        spans.into_iter().for_each(|(start, end)| members.entry((key.clone(), start, end)).or_default().push(payment));
    }
    let wait = if let Window::Session(gap) = window { gap + 1 } else { 0 };
    let expect =
        |(id, members): (WindowId, Vec<_>)| (id.clone(), Expected { fields: fields(&members), closes_at: id.2 + wait });
    members.into_iter().map(expect).collect()
}

/// Also returns the watermark that the results which have closed must bring about.
fn roll_up(question: &Question, payments: &[&Payment], watermark: i64) -> (BTreeMap<WindowId, Expected>, i64) {
    let Answer::RollUp { first, size, goes_by_start } = question.answer else { unreachable!("it rolls nothing up") };
    let (mut totals, mut newest) = (BTreeMap::<WindowId, [i64; 3]>::new(), 0);
    for ((key, start, _), Expected { fields, closes_at }) in windows(question.group, first, payments) {
        let [n, total, latest] = ["n", "total", "closed"].map(|name| fields[name].as_i64().unwrap());
        let (key, time) =
            (if question.has_one_total { "all".to_owned() } else { key }, if goes_by_start { start } else { latest });
        let sums = totals.entry((key, floor(time, size), floor(time, size) + size)).or_default();
        *sums = [sums[0] + n, sums[1] + total, sums[2] + 1];
        newest = newest.max(if closes_at <= watermark { time } else { 0 });
    }
    // A window that is still open may end with an earlier event than one that has closed.
    let overlap = if let Window::Hopping { size, every } = first { size - every } else { 0 };
    let expect = |(id, [n, total, results]): (WindowId, [i64; 3])| {
        (id.clone(), Expected { fields: json!({"n": n, "total": total, "results": results}), closes_at: id.2 })
    };
    (totals.into_iter().map(expect).collect(), newest - overlap - question.grace)
}

/// `times` ascend.
fn session(times: &[i64], gap: i64, time: i64) -> (i64, i64) {
    let (before, after) = times.split_at(times.partition_point(|&other| other < time));
    let reach = |edge: i64, &other: &i64| if (other - edge).abs() <= gap { Ok(other) } else { Err(edge) };
    let (Ok(start) | Err(start), Ok(end) | Err(end)) =
        (before.iter().rev().try_fold(time, reach), after.iter().try_fold(time, reach));
    (start, end)
}

fn spans(window: Window, time: i64) -> Vec<(i64, i64)> {
    const DAY: i64 = 24 * HOUR;
    match window {
        Window::Tumbling(size) => vec![(floor(time, size), floor(time, size) + size)],
        Window::Hopping { size, every } => {
            (0..size / every).map(|back| floor(time, every) - back * every).map(|start| (start, start + size)).collect()
        }
        Window::DayInParis => {
            let offset = |time| if time < END_OF_SUMMER { 2 * HOUR } else { HOUR };
            let (day, midnight) = (floor(time + offset(time), DAY), |day| day - offset(day));
            vec![(midnight(day), midnight(day + DAY))]
        }
        Window::Session(_) | Window::Sliding(_) => unreachable!("a time alone does not say where these lie"),
    }
}

fn fields(payments: &[&Payment]) -> Value {
    let ids_by = |rank: fn(&Payment) -> i64| {
        let ranked = BTreeSet::from_iter(payments.iter().map(|it| (rank(it), it.at, it.id)));
        Vec::from_iter(ranked.into_iter().map(|(.., id)| id))
    };
    let (amounts, times) = (|| payments.iter().map(|it| it.amount), || payments.iter().map(|it| it.at));
    let (total, greatest) = (amounts().sum::<i64>(), ids_by(|it| -it.amount));
    json!({
        "id": payments.iter().map(|it| it.id).min(),
        "n": payments.len(),
        "total": total,
        "high": amounts().max(),
        "mean": total as f64 / payments.len() as f64,
        "opened": times().min(),
        "closed": times().max(),
        "amounts": BTreeSet::from_iter(amounts()).len(),
        "ids": ids_by(|_| 0),
        "least": ids_by(|it| it.amount)[0],
        "most": greatest[0],
        "best": greatest[..greatest.len().min(2)],
    })
}

fn group_of(group: GroupBy, payment: &Payment) -> String {
    match group {
        GroupBy::SourceKey => payment.key.to_string(),
        GroupBy::Shop => payment.shop.to_string(),
    }
}

fn floor(time: i64, size: i64) -> i64 {
    time - time % size
}

fn read(output: &Stored) -> (String, Value) {
    (text(output.key.as_ref()), serde_json::from_slice(output.value.as_ref().unwrap()).unwrap())
}

fn text(bytes: Option<&Vec<u8>>) -> String {
    String::from_utf8_lossy(bytes.map_or(&[], |bytes| bytes)).into_owned()
}
