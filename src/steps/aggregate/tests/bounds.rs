//! What one record or one timer may cost, however much its key has.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::base::limits;
use crate::base::record::{NextOffset, Record};
use crate::format::codec::Catalog;
use crate::store::{Changes, Checkpoint, MemoryStore, State, Store, StoreError};
use crate::task::tests::record;
use crate::task::tests::rig::Rig;
use crate::task::{Event, Outcome};

/// Counts the entries that are read and written.
struct CountingStore(MemoryStore, Arc<AtomicUsize>);

impl Store for CountingStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.1.fetch_add(1, Relaxed);
        self.0.get(key)
    }

    fn scan(&self, range: Range<&[u8]>, visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<(), StoreError> {
        self.0.scan(range, &mut |key, value| {
            self.1.fetch_add(1, Relaxed);
            visit(key, value)
        })
    }

    fn checkpoint(&self) -> Result<Option<Checkpoint>, StoreError> {
        self.0.checkpoint()
    }

    fn apply(&mut self, changes: Changes, checkpoint: &Checkpoint) -> Result<(), StoreError> {
        self.1.fetch_add(changes.len(), Relaxed);
        self.0.apply(changes, checkpoint)
    }

    fn clear(&mut self) -> Result<(), StoreError> {
        self.0.clear()
    }
}

/// Each record is a time in milliseconds and a value.
fn counted(settings: &str) -> (Rig, Arc<AtomicUsize>) {
    let fields = "fields: {n: count(), kinds: 'countDistinct(value[1])'}";
    let mut rig = Rig::new(&format!("steps: [aggregate: {{time: 'timestampMillis(value[0])', {settings}, {fields}}}]"));
    let (touched, checkpoint) =
        (Arc::<AtomicUsize>::default(), Checkpoint { topic_id: String::new(), next: NextOffset(0), at_ms: 0 });
    let store = CountingStore(MemoryStore::default(), Arc::clone(&touched));
    rig.driver.reopen(rig.driver.task().position(), State::new(Box::new(store), checkpoint));
    touched.store(0, Relaxed);
    (rig, touched)
}

#[test]
fn a_record_of_a_hot_key_touches_few_entries_of_its_sliding_window_in_any_order() {
    let (mut rig, touched) = counted("window: {sliding: 4s}, grace: 1m, into: recent");
    let mut rng = fastrand::Rng::with_seed(1);
    for number in 0..5000 {
        rig.send("k", format!("[{},{}]", rng.u32(..6000), rng.u32(..2000))).expect(&[&format!("{number} delivered")]);
        let touched = touched.swap(0, Relaxed);
        assert!(touched < 100, "record {number} has touched {touched} entries");
    }
}

#[test]
fn distinct_values_outgrow_a_summary_at_the_same_cost_each_and_are_freed_in_pieces() {
    const VALUES: usize = 5000;
    let (mut rig, touched) = counted("window: {tumbling: 1m}, grace: 0s");
    for number in 0..VALUES {
        rig.send("k", format!(r#"[1,"customer-number-{number}"]"#));
        assert!(touched.swap(0, Relaxed) <= 6);
    }
    rig.driver.offer(&Record { offset: rig.offset, ..record("[60000,null]") }, &Catalog::default());
    let mut closed = Vec::new();
    while let Some(Event::Settled(settled, effects)) = rig.driver.next_event(&Catalog::default()).unwrap() {
        assert!(touched.swap(0, Relaxed) < 50);
        assert!(rig.driver.task().position().offset_metadata.windows.unwrap().open <= 2);
        closed.extend(matches!(settled.outcome, Outcome::Closed).then(|| effects.get(0).value.unwrap().to_vec()));
    }
    assert_eq!(closed, [format!(r#"{{"n":{VALUES},"kinds":{VALUES}}}"#).into_bytes()]);
    assert_eq!(rig.driver.state().len(), 2, "the next window and the watermark stay");
}

#[test]
fn large_sessions_join_without_moving_their_values() {
    let (mut rig, _) = counted("window: {session: 10ms}, grace: 1s");
    for (time, values) in [(0, 0..300), (20, 200..400), (40, 350..500)] {
        values.for_each(|value| _ = rig.send("k", format!("[{time},{value}]")));
    }
    let before = rig.driver.state();
    rig.send("k", "[10,399]").send("k", "[30,499]").send("k", "[30,500]");
    assert!(rig.driver.state().keys().filter(|key| !before.contains_key(*key)).count() <= 1);
    assert_eq!(rig.send("other", "[5000,null]").lines, [r#"out k {"n":653,"kinds":501}"#]);
    assert_eq!(rig.driver.state().len(), 3, "the other key's session, its bounds and the watermark stay");
}

#[test]
fn a_list_that_outgrows_a_limit_fails_that_record_and_names_the_field() {
    let mut rig = Rig::new("steps: [aggregate: {fields: {n: count(), all: collect(value)}}, map: [value.n]]");
    let long = format!("{:?}", "x".repeat(40_000));
    let outcomes = rig.send("k", &long).send("k", &long).send("k", 1).outcomes();
    assert!(outcomes[1].starts_with("1 invalid: field all:") && outcomes[1].contains("60 kB"), "{outcomes:?}");
    assert_eq!(rig.lines.last().unwrap(), "out k [2]");

    // Two sessions that join reach the limit soonest.
    let window = "time: 'timestampMillis(value[0])', window: {session: 1ms}, grace: 1m";
    for function in ["collect(value[0])", "allMaxBy(value[0], 1)"] {
        let mut rig = Rig::new(&format!("steps: [aggregate: {{{window}, fields: {{all: '{function}'}}}}]"));
        let (size, parts) = (100, limits::LIST_ITEMS / 100);
        (0..size * parts).for_each(|number| _ = rig.send("k", format!("[{}]", number % parts * 2)));
        rig.outcomes();
        (0..parts - 1).for_each(|part| _ = rig.send("k", format!("[{}]", part * 2 + 1)));
        let failures = Vec::from_iter(rig.outcomes().into_iter().filter(|outcome| outcome.contains("invalid")));
        let message = "field all: the list would pass the limit of 5000 items";
        assert!(matches!(&failures[..], [one] if one.ends_with(message)), "{function}: {failures:?}");
    }
}
