use std::collections::{BTreeMap, BTreeSet};

use bumpalo::Bump;
use fastrand::Rng;
use serde_json::json;

use crate::base::limits;
use crate::base::record::Record;
use crate::format::codec::Catalog;
use crate::task::tests::NOW_MS;
use crate::task::tests::flow::{Flow, Logged, PARTITIONS, START};
use crate::topology::tests::assert_one_mistake;

const GRACE: i64 = 2000;
const TOPICS: [&str; 3] = ["in", "other", "third"];
/// Each has its words, and how far it reaches back and ahead.
const INTERVALS: [(&str, i64, i64); 5] = [
    ("after: 3s", 0, 3000),
    ("before: 1500ms", 1500, 0),
    ("within: 2s", 2000, 2000),
    ("before: 500ms, after: 10s", 500, 10_000),
    ("within: 0s", 0, 0),
];
const SHOW: &str = "map: '[value, other]'";

#[derive(Clone, Copy, Debug)]
struct Event {
    id: usize,
    side: usize,
    key: u8,
    time: i64,
}

/// Most times are whole half seconds, so that they repeat, and fall on the ends of intervals or a millisecond off.
fn events(random: &mut Rng, sides: usize, disorder: i64) -> Vec<Event> {
    let (mut newest, keys) = (20_000, random.u8(1..5));
    let event = |id| {
        let ahead = [0, 0, 1, 500 - newest % 500, 500, 1000, 1000, 4000][random.usize(..8)];
        newest += if random.u8(..40) == 0 { 60_000 } else { ahead };
        let time = newest - [0, 0, disorder, random.i64(0..=disorder)][random.usize(..4)];
        Event { id, side: random.usize(..sides), key: random.u8(..keys) * random.u8(..2), time }
    };
    (0..60).map(event).collect()
}

/// Each record's partition follows from the event alone, so that two runs differ only in their lag and their crashes.
fn play(steps: &str, events: &[Event], random: &mut Rng) -> Flow {
    let mut flow = Flow::new(&format!("steps: [{steps}]"));
    let record = |it: &Event| Logged::new(&it.key.to_string(), it.time, it.id);
    flow.play(events.iter().map(|it| (TOPICS[it.side], it.id as i32 % PARTITIONS, record(it))), random);
    let failures = TOPICS.map(|topic| flow.take(&format!("{topic}.DLT"))).concat();
    assert_eq!(failures.first().map(|it| it.header("x-ex-message")), None, "{steps}");
    // A block may outlast its records, until a later one moves time on.
    assert_eq!(flow.entries().iter().find(|(key, _)| key[0] != b'g' || !steps.contains("first")), None, "{steps}");
    flow
}

fn partners(events: &[Event], own: &Event, side: usize, (_, before, after): (&str, i64, i64)) -> Vec<Event> {
    let is_partner =
        |it: &&Event| it.side == side && it.key == own.key && (-before..=after).contains(&(it.time - own.time));
    events.iter().filter(is_partner).copied().collect()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// Holds the outputs and the counts against the partners that each of the stage's own records is to have.
fn check(mut flow: Flow, events: &[Event], pairs: &BTreeMap<usize, Vec<usize>>, keeps: [bool; 2], what: &str) {
    let lone =
        Vec::from_iter(pairs.iter().filter(|(_, partners)| partners.is_empty()).map(|(own, _)| json!([own, null])));
    let paired = pairs.iter().flat_map(|(own, partners)| partners.iter().map(move |other| json!([own, other])));
    let expected = paired.chain(lone.iter().filter(|_| keeps[0]).cloned()).map(|it| it.to_string());
    assert_eq!(sorted(flow.values("out")), sorted(expected.collect()), "{what}");

    let met = BTreeSet::from_iter(pairs.values().flatten());
    let unmet =
        Vec::from_iter(events.iter().filter(|it| it.side == 1 && !met.contains(&it.id)).map(|it| it.id.to_string()));
    let counts = [[lone.len(), pairs.len() - lone.len()], [unmet.len(), met.len()]];
    assert_eq!(flow.joined, counts.map(|side| side.map(|count| count as u64)), "{what}");
    assert_eq!(sorted(flow.values("lone")), if keeps[1] { sorted(unmet) } else { Vec::new() }, "{what}");
}

#[test]
fn inner_left_and_outer_joins_equal_a_batch_computation() {
    let forms = [("drop", [false, false]), ("null", [true, false]), ("null, unmatched: lone", [true, true])];
    for seed in 0..45 {
        let (random, interval, (missing, keeps)) =
            (&mut Rng::with_seed(seed as u64), INTERVALS[seed % 5], forms[seed % 3]);
        let steps =
            format!("join: {{with: other, into: other, grace: 2s, {}, missing: {missing}}}, {SHOW}", interval.0);
        let events = events(random, 2, GRACE);
        let ids = |own| Vec::from_iter(partners(&events, own, 1, interval).iter().map(|it| it.id));
        let pairs = events.iter().filter(|it| it.side == 0).map(|own| (own.id, ids(own))).collect();
        check(play(&steps, &events, random), &events, &pairs, keeps, &format!("seed {seed}"));
    }
}

#[test]
fn the_first_partner_is_the_earliest_and_does_not_depend_on_lag() {
    for seed in 0..30 {
        let (random, interval, disorder) =
            (&mut Rng::with_seed(seed), INTERVALS[seed as usize % 5], seed as i64 % 2 * GRACE);
        let settings = format!("grace: 2s, {}, match: first, missing: null, unmatched: lone", interval.0);
        let (steps, events) =
            (format!("join: {{with: other, into: other, {settings}}}, {SHOW}"), events(random, 2, disorder));
        let chosen = play(&steps, &events, random).take("out");
        let chosen =
            BTreeMap::from_iter(chosen.iter().map(|it| (it.json()[0].as_u64().unwrap(), it.json()[1].as_u64())));
        let mut pairs = BTreeMap::new();
        for own in events.iter().filter(|it| it.side == 0) {
            let (all, chosen) = (partners(&events, own, 1, interval), chosen[&(own.id as u64)].map(|id| id as usize));
            let earliest = all.iter().map(|it| it.time).min();
            let is_first = |id| all.iter().any(|it| it.id == id && Some(it.time - disorder) <= earliest);
            assert!(chosen.map_or(all.is_empty(), is_first), "seed {seed}: {own:?} has met {chosen:?} of {all:?}");
            pairs.insert(own.id, Vec::from_iter(chosen));
        }
        check(play(&steps, &events, random), &events, &pairs, [true; 2], &format!("seed {seed}"));
    }
}

#[test]
fn a_topic_that_is_joined_with_itself_has_its_sides_merged_by_time() {
    let steps = "filter: value < 100, join: {with: {topic: in, filter: value >= 100}, into: other, grace: 2s, \
        after: 3s, match: first, missing: null, unmatched: lone}";
    // One key has an order each minute, and every second one is paid.
    let order = |id| Event { id, side: 0, key: 0, time: 60_000 * id as i64 };
    let payment = |id| Event { id: id + 100, side: 1, time: order(id).time + 1000, ..order(id) };
    let events =
        Vec::from_iter((1..30).flat_map(|id| [order(id)].into_iter().chain((id % 2 == 0).then(|| payment(id)))));
    let pairs = (1..30).map(|id| (id, Vec::from_iter((id % 2 == 0).then_some(id + 100)))).collect();
    for seed in 0..12 {
        let mut flow = Flow::new(&format!("steps: [{steps}, {SHOW}]"));
        flow.play(events.iter().map(|it| ("in", 0, Logged::new("k", it.time, it.id))), &mut Rng::with_seed(seed));
        check(flow, &events, &pairs, [true; 2], &format!("seed {seed}"));
    }
}

#[test]
fn under_hold_key_no_pair_passes_one_of_its_key_that_has_failed() {
    let mut flow = Flow::new(&format!(
        "on_error: {{dead_letter: {{then: hold_key}}}}\n\
         steps: [join: {{with: other, into: other, after: 10s}}, require: other != 3, {SHOW}]"
    ));
    flow.send("in", "a", 0, 1).send("other", "a", 1, 2).send("other", "a", 2, 3).send("other", "a", 3, 4).idle();
    assert_eq!((flow.values("out"), flow.take("in.DLT").len()), (vec!["[1,2]".to_owned()], 1));
}

#[test]
fn a_second_join_and_a_call_meet_every_result_of_the_first() {
    for seed in 0..20 {
        let (random, one, two) = (&mut Rng::with_seed(seed as u64), INTERVALS[seed % 5], INTERVALS[seed % 4]);
        let join = |with, (interval, ..): (&str, i64, i64)| {
            format!("join: {{with: {with}, into: {with}, grace: 2s, {interval}, missing: null}}")
        };
        let call = "map: '[value, other, third]', let: {names: 'value.map(it, it == null ? -1 : it)'}, \
            http: 'http://pay/{names[0]}/{names[1]}/{names[2]}'";
        let events = events(random, 3, GRACE);
        let mut flow = play(&format!("{}, {}, {call}", join("other", one), join("third", two)), &events, random);
        let mut expected = Vec::new();
        for own in events.iter().filter(|it| it.side == 0) {
            let [others, thirds] = [(1, one), (2, two)].map(|(side, interval)| {
                let ids = Vec::from_iter(partners(&events, own, side, interval).iter().map(|it| Some(it.id)));
                if ids.is_empty() { vec![None] } else { ids }
            });
            for other in others {
                expected.extend(thirds.iter().map(|third| json!([own.id, other, third]).to_string()));
            }
        }
        let (calls, keys) = (BTreeSet::from_iter(&flow.calls), BTreeSet::from_iter(flow.calls.iter().map(|it| &it.1)));
        assert_eq!([calls.len(), keys.len()], [expected.len(); 2], "seed {seed}: each result has one key of its own");
        assert_eq!(sorted(flow.values("out")), sorted(expected), "seed {seed}");
    }
}

fn joining(settings: &str, later: &str) -> Flow {
    Flow::new(&format!("steps: [join: {{into: other, after: 10s, grace: 0s, {settings}}}, {later}]"))
}

#[test]
fn a_deadline_waits_for_the_end_of_its_interval_and_a_record_behind_it_is_late() {
    let mut flow = joining("with: other, missing: null, late: late", SHOW);
    assert_eq!(flow.send("in", "a", 500, 1).send("in", "b", 10_500, 2).run().values("out"), [""; 0]);
    assert_eq!(flow.send("in", "b", 10_501, 3).run().values("out"), ["[1,null]"]);
    assert_eq!(flow.send("other", "a", 600, 4).run().values("late"), ["4"]);
    assert_eq!(flow.idle().values("out"), ["[2,null]", "[3,null]"]);
    assert_eq!((flow.joined, flow.turned_away), ([[3, 0], [0, 0]], [[0, 0], [1, 0]]));
}

#[test]
fn a_record_behind_the_watermark_waits_out_its_interval_and_is_late_only_if_no_partner_comes() {
    // A long record is stored in another way.
    for (padding, late) in [0, 70_000].into_iter().flat_map(|it| [(it, ", late: late"), (it, "")]) {
        let mut flow = joining(&format!("with: other, missing: null{late}"), "map: '[value[0], other]'");
        let order = |id| json!([id, "x".repeat(padding)]);
        flow.send("in", "a", 5000, order(1)).run().send("in", "a", 4000, order(2)).send("in", "a", 0, order(3)).run();
        assert_eq!(flow.send("other", "a", 12_000, 4).idle().values("out"), ["[2,4]", "[1,4]"]);
        assert_eq!(flow.joined, [[0, 2], [0, 1]]);
        if late.is_empty() {
            let failed = flow.dead_letter("in.DLT", "it is late");
            assert_eq!((failed.json(), flow.turned_away), (order(3), [[0, 1], [0, 0]]));
            flow.replay(&failed, |_| ()).dead_letter("in.DLT", "it is late");
        } else {
            assert_eq!((flow.values("late"), flow.turned_away), (vec![order(3).to_string()], [[1, 0], [0, 0]]));
            let stored = flow.tasks.iter().filter_map(|(_, it)| it.task().position().offset_metadata.windows?.late);
            assert_eq!(stored.map(|late| late.records).sum::<i64>(), 1);
        }
        assert!(flow.values("out").is_empty() && flow.entries().is_empty());
    }
}

#[test]
fn of_two_partners_with_one_time_the_same_is_first_whichever_was_repartitioned_first() {
    let [one, other] = [[0, 1], [1, 0]].map(|order| {
        let mut flow = joining("with: other, before: 1s, match: first", SHOW);
        for partition in order {
            flow.append("other", partition, Logged::new("a", 0, partition));
            (0..flow.tasks.len()).for_each(|task| _ = flow.step(task, true));
        }
        flow.send("in", "a", 1, 7).idle().values("out")
    });
    assert!(one.len() == 1 && one == other, "{one:?} {other:?}");
}

#[test]
fn a_null_key_and_an_undecodable_record_are_each_one_dead_letter_that_replays_to_its_own_side() {
    let mut flow = joining("with: other", SHOW);
    let own = flow.send("in", "", 0, 1).run().dead_letter("in.DLT", "its key is null");
    let keyless = flow.send("other", "", 0, 2).run().dead_letter("other.DLT", "its key is null");
    let garbled = flow.send("other", "a", 0, "{3").run().dead_letter("other.DLT", "decode the value");
    assert_eq!([&own, &keyless].map(|it| it.header("x-step").unwrap()), ["steps[0].join", "steps[0].join.with"]);
    flow.replay(&keyless, |it| it.key = Some("a".into())).replay(&own, |it| it.key = Some("a".into()));
    assert_eq!(flow.replay(&garbled, |it| it.value = Some("3".into())).idle().values("out"), ["[1,2]", "[1,3]"]);
    assert_eq!((flow.joined, flow.take("in.DLT").len()), ([[0, 1], [0, 2]], 0));
}

#[test]
fn the_other_side_has_its_own_filter_key_and_time() {
    let with = "with: {topic: other, filter: value.ok, key: value.order, time: timestampMillis(value.at)}";
    let mut flow = joining(with, "map: other.n");
    let payment = |n, ok, time| json!({"n": n, "ok": ok, "order": 17, "at": START + time});
    flow.send("in", "17", 0, 1).send("other", "x", 99_000, payment(1, false, 5));
    flow.send("other", "", 99_000, payment(2, true, 10_000)).send("other", "17", 99_000, payment(3, true, 10_001));
    assert_eq!(flow.idle().values("out"), ["2"]);
    assert_eq!(flow.joined, [[0, 1], [1, 1]]);
}

#[test]
fn no_entry_grows_with_a_hot_key_or_with_a_long_record() {
    let mut flow = joining("with: other, unmatched: lone", "map: '[size(value), other]'");
    let lengths = Vec::from_iter((0..300).chain([59_000, 130_000]).chain(59_880..59_960));
    lengths.iter().for_each(|&length| _ = flow.send("in", "a", 0, json!("x".repeat(length))));
    flow.send("other", "b", 0, json!("y".repeat(200_000))).run();
    assert_eq!(flow.entries().iter().map(|(_, value)| value.len()).max(), Some(60_001));
    (0..flow.tasks.len()).for_each(|task| flow.restart(task));

    let expected = [1, 2].into_iter().flat_map(|other| lengths.iter().map(move |length| format!("[{length},{other}]")));
    assert_eq!(flow.send("other", "a", 1, 1).send("other", "a", 2, 2).idle().values("out"), Vec::from_iter(expected));
    assert!(flow.values("lone") == [json!("y".repeat(200_000)).to_string()] && flow.entries().is_empty());
}

#[test]
fn a_record_with_too_many_matches_fails_and_marks_none_of_them() {
    let mut flow = joining("with: other, missing: drop", SHOW);
    (0..=limits::JOIN_MATCHES).for_each(|id| _ = flow.send("in", "a", i64::from(id > 0), id));
    flow.run().send("other", "a", 1, 1).run().dead_letter("in.DLT", "more than the limit of 10000 records");
    assert_eq!((flow.values("out").len(), flow.joined), (0, [[0; 2]; 2]));
    assert_eq!(flow.turned_away, [[0, 0], [0, 1]]);
    assert_eq!(flow.send("other", "a", 10_001, 2).run().values("out").len(), limits::JOIN_MATCHES);
}

#[test]
fn a_result_that_fails_is_one_dead_letter_that_keeps_its_match_and_replays() {
    let later = format!("require: {{that: 'other != 3 || now() > timestampMillis({NOW_MS})', message: no}}, {SHOW}");
    for (matching, others) in [("all", &["[1,4]"][..]), ("first", &[])] {
        let mut flow = joining(&format!("with: other, match: {matching}"), &later);
        let failed = flow
            .send("in", "a", 0, 1)
            .send("other", "a", 1, 3)
            .send("other", "a", 2, 4)
            .run()
            .dead_letter("in.DLT", "no");
        assert_eq!(flow.idle().values("out"), others);
        let counts = flow.joined;
        assert_eq!(flow.replay(&failed, |_| ()).idle().values("out"), ["[1,3]"]);
        assert_eq!((flow.take("in.DLT").len(), flow.joined[0], flow.joined), (0, [0, 1], counts));
        assert_eq!(flow.turned_away, [[0; 2]; 2]);
    }
}

#[test]
fn a_record_with_no_partner_is_a_dead_letter_by_default() {
    let mut flow = joining("with: other", SHOW);
    let failed = flow.send("in", "a", 0, 1).idle().dead_letter("in.DLT", "set `missing: null`");
    let mut edited = joining("with: other, missing: null", SHOW);
    assert_eq!(edited.replay(&failed, |_| ()).values("out"), ["[1,null]"]);
}

#[test]
fn each_pair_has_its_own_idempotency_key_which_a_repeat_of_both_events_shares() {
    let join = "join: {with: {topic: other, event_id: value}, into: other, after: 10s}";
    let mut flow =
        Flow::new(&format!("from: {{topic: in, event_id: value}}\nsteps: [{join}, http: 'http://pay/{{other}}']"));
    flow.send("in", "a", 0, 1)
        .send("other", "a", 1, 2)
        .send("other", "a", 2, 3)
        .send("in", "a", 0, 1)
        .send("other", "a", 2, 2);
    let keys = BTreeSet::from_iter(flow.run().calls.iter().map(|(_, key)| key.clone()));
    assert_eq!((flow.calls.len(), BTreeSet::from_iter(&flow.calls).len(), keys.len()), (6, 2, 2));
}

#[test]
fn what_is_left_of_an_old_interval_ends_no_record_of_the_new_one() {
    let body = |after: i64| {
        let settings = format!("after: {after}ms, grace: 0s, match: first, missing: null");
        format!("steps: [join: {{with: other, into: other, {settings}}}, {SHOW}]")
    };
    const HOUR: i64 = 3_600_000;
    // The old interval would end between the two new ones.
    for after in [HOUR, 5 * HOUR] {
        let mut flow = Flow::new(&body(36 * HOUR));
        assert_eq!(flow.send("in", "a", 0, 1).send("other", "a", 1, 2).idle().values("out"), ["[1,2]"]);
        let now = flow.tasks[0].1.now_ms() - START;
        flow.edit(&body(after)).send("in", "a", now, 3).send("in", "b", now, 4).run();
        flow.tasks.iter_mut().for_each(|(_, driver)| driver.set_clock(START + now + after));
        assert!(flow.send("in", "c", now + after, 5).run().values("out").is_empty(), "{after}");
        flow.send("other", "a", now + after, 6).idle().idle();
        assert_eq!(sorted(flow.values("out")), ["[3,6]", "[4,null]", "[5,null]"], "{after}");
        assert_eq!(flow.joined, [[2, 2], [0, 2]], "{after}");
        // What is left goes once time has passed it.
        let now = flow.idle().tasks[0].1.now_ms() - START;
        flow.send("in", "d", now, 7);
        assert!(flow.idle().idle().entries().is_empty(), "{after}");
    }
}

#[test]
fn records_with_no_partner_whose_intervals_end_in_one_second_go_on_in_order_however_time_moves() {
    let in_order = Vec::from_iter((0..300).map(|id| 100 + 3 * id));
    let shuffled = Vec::from_iter((0..300).map(|id| in_order[id * 7 % 300]));
    let state = "state: {into: last, next: value}";
    for (times, later) in [(&in_order, "filter: true"), (&in_order, state), (&shuffled, state)] {
        for stride in [70, 400, 5000] {
            let join = "join: {with: other, into: other, after: 10s, grace: 1s, missing: null}";
            let mut flow = Flow::new(&format!("steps: [{join}, filter: value > 0, {later}]"));
            times.iter().for_each(|&time| _ = flow.send("in", "a", time, time));
            (10_900..16_000).step_by(stride).for_each(|time| _ = flow.send("in", "a", time, 0).run());
            let found = Vec::from_iter(flow.idle().take("out").iter().map(|it| it.json().as_i64().unwrap()));
            assert_eq!(found, in_order, "{later}, by {stride} ms");
        }
    }
}

#[test]
fn a_record_that_fails_on_both_sides_of_a_self_join_comes_back_once_to_each() {
    let later =
        format!("require: {{that: 'other != 1 || value != 2 || now() > timestampMillis({NOW_MS})', message: no}}");
    let mut flow = joining("with: in, before: 10s", &format!("{later}, {SHOW}"));
    let failed = flow.send("in", "a", 0, 1).send("in", "a", 1, "{2").run().take("in.DLT");
    assert_eq!((failed.len(), flow.values("out")), (2, vec!["[1,1]".to_owned()]));
    failed.iter().for_each(|dead_letter| _ = flow.replay(dead_letter, |it| it.value = Some("2".into())));
    assert_eq!(sorted(flow.values("out")), ["[1,2]", "[2,2]"]);
    let pair = flow.dead_letter("in.DLT", "no");
    assert_eq!(flow.idle().replay(&pair, |_| ()).idle().values("out"), ["[2,1]"]);
    assert_eq!((flow.joined, flow.take("in.DLT").len()), ([[0, 2], [0, 2]], 0));
}

#[test]
fn a_lookup_after_a_join_sees_each_result_and_a_miss_replays_with_its_partner() {
    let lookup = "lookup: {table: users, key: 'other == null ? \"none\" : other', into: user}, map: '[value, user]'";
    let mut flow = joining("with: other, missing: null", lookup);
    let put_row = |flow: &Flow, key: &str, value: &str| {
        let row = Record { key: Some(key.as_bytes()), value: Some(value.as_bytes()), ..Record::default() };
        for (_, driver) in flow.tasks.iter().filter(|(part, _)| !part.tables.is_empty()) {
            driver.tables.borrow_mut()[0].put((0, &row), &Catalog::default(), &Bump::new()).unwrap();
        }
    };
    put_row(&flow, "ann", "10");
    put_row(&flow, "none", "0");
    flow.send("in", "a", 0, 1).send("in", "b", 0, 2).send("other", "a", 1, json!("bob")).send(
        "other",
        "a",
        2,
        json!("ann"),
    );
    let failed = flow.idle().dead_letter("in.DLT", "`users` has no row");
    assert_eq!(flow.values("out"), ["[1,10]", "[2,0]"]);
    put_row(&flow, "bob", "20");
    assert_eq!(flow.replay(&failed, |_| ()).values("out"), ["[1,20]"]);
}

#[test]
fn a_join_that_cannot_work_is_refused() {
    for (settings, phrase) in [
        ("with: other, into: it", "needs an interval"),
        ("with: other, into: it, within: 1s, after: 1s", "`within` sets this already"),
        ("with: other, after: 1s", "`into`"),
        ("into: it, after: 1s", "`with`"),
        ("with: other, into: value, after: 1s", "`value`"),
        ("with: other, into: it, after: 1s, match: last", "`all`, `first`"),
        ("with: other, into: it, after: 1s, missing: keep", "`dead_letter`, `null`, `drop`"),
        ("with: other, into: it, after: 1s, time: it.at", "unknown name `it`"),
        ("with: {topic: other, key: valeu.id}, into: it, after: 1s", "unknown name `valeu`"),
        ("with: other, into: it, after: 1s, unmatched: {topic: lone, when: key == ''}", "remove `when`"),
    ] {
        assert_one_mistake(
            &format!("name: t\nstages:\n  s: {{from: in, to: out, steps: [join: {{{settings}}}]}}"),
            &[phrase],
        );
    }
}
