//! The redacted dead letter of a later part, and the record that is kept for it.

use super::super::rig::Rig;
use super::super::{NOW_MS, record};
use super::line;
use crate::base::record::{Partition, Record};
use crate::format::codec::Catalog;
use crate::stored::headers;
use crate::stored::replay::{Restore, replay_block};
use crate::stored::state_keys::KEPT;
use crate::task::{Effects, Event, Outcome, TestDriver};
use crate::tests::compatibility::{golden, plan, stored};

const TOPOLOGY: &str = "name: t
stages:
  s:
    from: in
    steps: [let: {n: value + 1}, key: value, dedupe: {id: value, for: 1h}, require: n > 9]
    to: out
    on_error: {dead_letter: {redact: true}}";

fn settled(driver: &mut TestDriver) -> (Outcome, Effects) {
    let Ok(Some(Event::Settled(settled, effects))) = driver.next_event(&Catalog::default()) else { panic!("it waits") };
    (settled.outcome, effects)
}

#[test]
fn a_record_is_kept_as_in_the_golden_file_and_a_replay_without_it_is_no_tombstone() {
    let (parts, catalog) = (plan(TOPOLOGY).stages, &Catalog::default());
    let mut first = Rig::of(parts[0].clone()).driver;
    first.offer(&record("4"), catalog);
    let (effects, source) = (settled(&mut first).1, Partition::new(&parts[1].id, 0));
    let (written, mut later) = (effects.get(0), TestDriver::new(&parts[1], source.clone(), NOW_MS));
    later.offer(&Record { key: written.key, headers: &Vec::from_iter(written.headers()), ..record("4") }, catalog);
    let letter = line("dead letter", &settled(&mut later).1.get(0));
    let kept = later.state().into_iter().filter(|(key, _)| key[0] == KEPT);
    let kept = String::from_iter(kept.map(|(key, value)| stored::line("state", Some(&key), Some(&value), [])));

    let replay = Record { key: written.key, value: None, ..record("") };
    let mut block = replay_block(&parts[1].id, &source, &replay, 1, None, false);
    block.add(headers::RESTORE, Some(Restore::Value.name()));
    let shown = stored::line("replay", replay.key, None, block.headers());
    golden::hold("kept-record-v1.tsv", &[letter, kept, shown].concat());

    let mut failure = |is_released| {
        if is_released {
            later.release(replay.offset, catalog);
            assert!(matches!(settled(&mut later).0, Outcome::Released));
        }
        later.offer_replay(&Record { headers: &Vec::from_iter(block.headers()), ..replay }, catalog);
        let Outcome::DeadLetter(failure, _) = settled(&mut later).0 else { panic!("it has passed") };
        failure.step().to_owned()
    };
    assert_eq!([failure(false), failure(true)], ["steps[3].require", "from"]);
}
