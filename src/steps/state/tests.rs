use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::task::tests::NOW_MS;
use crate::task::tests::flow::{Flow, Logged, PARTITIONS, START};
use crate::topology::tests::assert_one_mistake;

const GRACE: i64 = 2000;
const AFTER: i64 = 3000;
const NEXT: &str = "next: 'value.ends ? null : {\"id\": value.id, \"due\": value.due}'";
const SHOW: &str = "map: {id: value.id, last: 'last == null ? null : last.id'}";
const EXPIRIES: [&str; 3] = ["", "after: 3s", "at: 'state.due == null ? null : timestampMillis(state.due)'"];

#[derive(Clone, Copy)]
struct Event {
    id: usize,
    key: u8,
    partition: i32,
    time: i64,
    /// Its partition has got this far with it.
    reached: i64,
    ends: bool,
    due: Option<i64>,
}

/// Many records fall on a deadline. Two partitions never share a time, so that they merge in only one order.
fn events(random: &mut Rng, has_new_key: bool) -> Vec<Event> {
    let (mut newest, mut reached, keys) = (10_000, [0; PARTITIONS as usize], random.u8(1..6));
    let event = |id| {
        let key = random.u8(..keys) * random.u8(..2);
        let partition = if has_new_key { random.i32(0..PARTITIONS) } else { i32::from(key) % PARTITIONS };
        newest += [0, 500, 500, 1000, 1000, 2000, 3000, 20_000][random.usize(..8)];
        let time = newest - [0, 0, 500, GRACE - 500][random.usize(..4)] + i64::from(partition);
        let reached = &mut reached[partition as usize];
        *reached = time.max(*reached);
        let due = (random.u8(..4) > 0).then(|| time + 500 * random.i64(1..8));
        Event { id, key, partition, time, reached: *reached, ends: random.u8(..6) == 0, due }
    };
    (0..60).map(event).collect()
}

/// What one key's records write, with the timestamps, and whether a state is left.
fn recount(events: &[Event], expiry: usize) -> (Vec<(Value, i64)>, bool) {
    let (mut written, mut state, mut newest) = (Vec::new(), None::<(usize, Option<i64>)>, 0);
    for event in events.iter().map(Some).chain([None]) {
        if let Some((id, Some(deadline))) = state.filter(|(_, at)| event.is_none_or(|next| *at <= Some(next.time))) {
            written.push((json!({"expired": id}), deadline));
            state = None;
        }
        let Some(event) = event else { break };
        written.push((json!({"id": event.id, "last": state.map(|(id, _)| id)}), event.time));
        newest = event.time.max(if state.is_some() { newest } else { 0 });
        state = (!event.ends).then_some((event.id, [None, Some(newest + AFTER), event.due][expiry]));
    }
    (written, state.is_some())
}

#[test]
fn states_and_their_expiries_equal_a_batch_computation() {
    for seed in 0..60 {
        let (random, has_new_key, expiry) = (&mut Rng::with_seed(seed as u64), seed % 2 == 0, seed % 3);
        let expire = format!(", expire: {{{}, topic: out, value: {{expired: state.id}}}}", EXPIRIES[expiry]);
        let (key, expire) =
            (if has_new_key { "key: string(value.key), " } else { "" }, if expiry > 0 { &expire } else { "" });
        let mut flow = Flow::new(&format!("steps: [{key}state: {{into: last, grace: 2s, {NEXT}{expire}}}, {SHOW}]"));
        let mut events = events(random, has_new_key);
        let record = |it: &Event| {
            let value = json!({"id": it.id, "key": it.key, "ends": it.ends, "due": it.due.map(|due| START + due)});
            let key = if has_new_key { it.id } else { it.key.into() };
            ("in", it.partition, Logged::new(&key.to_string(), it.time, value))
        };
        flow.play(events.iter().map(record), random);

        let (mut found, mut left) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for output in flow.take("out") {
            found
                .entry(output.key.clone().unwrap())
                .or_default()
                .push((output.json(), output.timestamp.unwrap() - START));
        }
        events.sort_by_key(|it| (it.key, it.reached));
        for of_key in events.chunk_by(|one, other| one.key == other.key) {
            let (expected, has_state) = recount(of_key, expiry);
            assert_eq!(found.remove(of_key[0].key.to_string().as_bytes()), Some(expected), "seed {seed}");
            left += usize::from(has_state);
        }
        let open =
            flow.tasks.iter().filter_map(|(_, it)| it.task().position().offset_metadata.windows).map(|it| it.open);
        assert_eq!((found.len(), flow.entries().len(), open.sum::<u64>()), (0, left, left as u64), "seed {seed}");
    }
}

fn keeping(settings: &str, later: &str) -> Flow {
    Flow::new(&format!("steps: [state: {{into: last, {settings}}}, {later}map: '[last]']"))
}

#[test]
fn a_state_over_its_limit_and_a_later_failure_leave_the_old_state_and_its_deadline() {
    let mut flow =
        keeping("next: value, expire: {after: 1m, topic: gone}", "require: {that: value != 0, message: zero}, ");
    flow.send("in", "a", 0, 1)
        .send("in", "a", 1, json!("x".repeat(33_000)))
        .run()
        .dead_letter("in.DLT", "limit of 32 KiB");
    flow.send("in", &"k".repeat(70_000), 1, 1).run().dead_letter("in.DLT", "limit of 32 KiB");
    flow.send("in", "", 2, 1).run().dead_letter("in.DLT", "its key is null");
    flow.send("in", "a", 61_000, 0).run().dead_letter("in.DLT", "zero");
    let gone = flow.idle().take("gone");
    assert_eq!(Vec::from_iter(gone.iter().map(|it| (it.json(), it.timestamp))), [(json!(1), Some(START + 60_000))]);
    assert_eq!(flow.values("out"), ["[null]"]);
}

#[test]
fn a_deadline_may_lie_in_the_past_or_centuries_ahead() {
    let mut flow = keeping("next: value, expire: {at: state, topic: gone, when: key != 'b'}", "");
    let [past, far] = [r#""1969-01-01T00:00:00Z""#, r#""9999-12-31T23:59:59Z""#];
    flow.send("in", "a", 0, past).send("in", "b", 0, past).send("in", "c", 0, far);
    assert_eq!(flow.run().values("gone"), [past]);
    flow.send("in", "c", 1, 7).run().dead_letter("in.DLT", "expire.at");
    assert_eq!(flow.idle().send("in", "c", 2, "null").run().values("out")[3], format!("[{far}]"));
    assert!(flow.values("gone").is_empty() && flow.entries().is_empty());
}

#[test]
fn an_event_that_cannot_be_written_is_one_dead_letter_and_does_not_fail_the_next_record() {
    let value = format!("value: 'int(state) / (now() > timestampMillis({NOW_MS}) ? 1 : 0)'");
    // The key's next record meets the deadline in one case, and the watermark in the other.
    for (key, time) in [("a", 60_000), ("b", 80_000)] {
        let mut flow = keeping(&format!("next: value, expire: {{after: 1m, topic: gone, {value}}}"), "");
        flow.send("in", "a", 0, 7).send("in", key, time, "null").send("in", "c", 90_000, "null");
        let failed = flow.run().dead_letter("in.DLT", "expire");
        assert_eq!(flow.values("out"), ["[null]"; 3]);
        let gone = flow.idle().replay(&failed, |_| ()).take("gone");
        assert_eq!(Vec::from_iter(gone.iter().map(|it| (it.json(), it.timestamp))), [(json!(7), Some(START + 60_000))]);
        assert!(flow.values("out").is_empty() && flow.entries().is_empty());
    }
}

#[test]
fn a_state_that_had_no_deadline_expires_on_quiet_input_once_it_has_one() {
    let due = |time: i64| format!("{{\"due\":{}}}", START + time);
    let at = "expire: {at: 'has(state.due) ? timestampMillis(state.due) : null', topic: gone}";
    // It gets the deadline from its next record alone, or from an edit and its next record.
    for (key, first) in ["", "key: key, "].into_iter().flat_map(|key| [(key, at), (key, "grace: 10s")]) {
        let body = |settings| format!("steps: [{key}state: {{next: value, {settings}}}]");
        let mut flow = Flow::new(&body(first));
        flow.send("in", "a", 0, "{}").send("in", "b", 0, "{}").idle().edit(&body(at));
        assert_eq!((flow.idle().values("gone").len(), flow.entries().len()), (0, 2), "{key}{first}");
        assert!(flow.send("in", "a", 1000, due(90_000)).run().values("gone").is_empty(), "{key}{first}");
        assert_eq!(flow.idle().values("gone"), [due(90_000)], "{key}{first}");
        assert!(flow.send("in", "b", 95_000, due(200_000)).run().values("gone").is_empty(), "{key}{first}");
        assert_eq!((flow.idle().values("gone"), flow.entries().len()), (vec![due(200_000)], 0), "{key}{first}");
    }
}

#[test]
fn a_state_that_cannot_work_is_refused() {
    for (settings, phrase) in [
        ("into: last", "`next`"),
        ("next: last", "unknown name `last`"),
        ("next: value, idle: 1m", "nothing waits for the clock"),
        ("next: value, expire: {topic: gone}", "either `after` or `at`"),
        ("next: value, expire: {after: 1m, at: state}", "both `after` and `at`"),
        ("next: value, expire: {after: 1m, topic: gone, value: value.n}", "write `state`"),
        ("next: value, expire: {at: value.due}", "unknown name `value`"),
        ("next: value, expire: {after: 1m, value: state}", "has no `topic`"),
    ] {
        assert_one_mistake(
            &format!("name: t\nstages:\n  s: {{from: in, to: out, steps: [state: {{{settings}}}]}}"),
            &[phrase],
        );
    }
}
