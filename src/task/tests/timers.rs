use super::{NOW_MS, record, stage};
use crate::base::record::{Partition, Record};
use crate::format::codec::Catalog;
use crate::format::registry::{Purpose, Resolver};
use crate::task::{Event, Outcome, TestDriver};

#[test]
fn a_timer_whose_dead_letter_must_wait_leaves_no_writes() {
    let steps = "steps: [aggregate: {window: {session: 1s}, fields: {n: count()}}, require: value.n > 1]";
    let stage = stage(&format!("{steps}\non_error: {{dead_letter: {{envelope: avro}}}}"));
    let (mut driver, mut catalog) = (TestDriver::new(&stage, Partition::new("in", 2), NOW_MS), Catalog::default());
    driver.offer(&Record { offset: 0, ..record("1") }, &catalog);
    assert!(matches!(driver.next_event(&catalog), Ok(Some(Event::Settled(..)))));

    driver.close_windows();
    let Err(need) = driver.next_event(&catalog) else { panic!("the envelope needs its schema's id") };
    assert!(driver.task().state.as_ref().unwrap().writes.is_none());

    catalog.learn(&need, Resolver::new(None, Purpose::DryRun).answer(&need).unwrap());
    let Ok(Some(Event::Settled(settled, _))) = driver.next_event(&catalog) else { panic!("the timer fires again") };
    assert!(matches!(settled.outcome, Outcome::DeadLetter(..)));
    assert_eq!(Vec::from_iter(driver.state().into_keys()), [b"w"]);
}
