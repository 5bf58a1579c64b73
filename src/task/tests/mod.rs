//! Tasks built from topology files, as users write them.

mod breaker;
mod calls;
pub mod flow;
mod formats;
mod handover;
mod hosts;
mod letters;
mod mixes;
mod public_data;
mod replays;
mod reshaping;
mod retries;
pub mod rig;
mod shortcuts;
mod stored;
mod timers;

use std::path::Path;
use std::sync::Arc;

use super::{Effects, Event, Outcome, TestDriver};
use crate::base::record::{Header, NextOffset, Partition, Record};
use crate::format::codec::Catalog;
use crate::format::registry::{Purpose, Resolver};
use crate::plan::Stage;
use crate::topology::{self, Reach};

pub use self::stored::deadlines;

pub const NOW_MS: i64 = 1_772_359_207_007;

/// `body` has the stage's lines. Unless they say otherwise, it reads `in` and writes `out`.
pub fn stage(body: &str) -> Arc<Stage> {
    parts(body).remove(0)
}

pub fn parts(body: &str) -> Vec<Arc<Stage>> {
    let defaults =
        ["from: in", "to: out"].into_iter().filter(|line| !body.lines().any(|own| own.starts_with(&line[..3])));
    let body: String = defaults.chain(body.lines()).map(|line| format!("    {line}\n")).collect();
    let plan = topology::compile(
        &format!("name: t\nstages:\n  s:\n{body}tables: {{users: people}}"),
        Path::new("t.yaml"),
        Arc::default(),
        Reach::Offline,
        &Default::default(),
    );
    plan.unwrap_or_else(|mistakes| panic!("{mistakes}")).stages
}

pub fn record(value: &str) -> Record<'_> {
    Record { offset: 7, timestamp: Some(NOW_MS - 1000), key: Some(b"k"), value: Some(value.as_bytes()), headers: &[] }
}

pub fn header<'a>(name: &'a str, value: &'a [u8]) -> Header<'a> {
    Header { name: name.as_bytes(), value: Some(value) }
}

pub fn settle(stage: &Arc<Stage>, record: &Record<'_>) -> (Outcome, Effects) {
    let mut driver = TestDriver::new(stage, Partition::new("in", 2), NOW_MS);
    let (mut catalog, mut resolver) = (Catalog::default(), Resolver::new(None, Purpose::DryRun));
    driver.offer(record, &catalog);
    loop {
        match driver.next_event(&catalog) {
            Ok(Some(Event::Settled(settled, effects))) => {
                assert_eq!(driver.task().position().next, NextOffset(record.offset + 1));
                return (settled.outcome, effects);
            }
            Ok(_) => panic!("the record has not settled"),
            Err(need) => catalog.learn(&need, resolver.answer(&need).unwrap()),
        }
        assert_eq!(driver.task().position().next, NextOffset(record.offset), "a record that waits is not passed");
    }
}

/// A line for each record written: its topic, key, value and headers.
pub fn written(stage: &Stage, effects: &Effects) -> Vec<String> {
    let show = |bytes: Option<&[u8]>| {
        bytes.map_or("-".to_owned(), |bytes| {
            str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), str::to_owned)
        })
    };
    let line = |at| {
        let record = effects.get(at);
        let headers: String =
            record.headers().map(|header| format!(" {}={}", show(Some(header.name)), show(header.value))).collect();
        format!("{} {} {}{headers}", stage.topic(record.address.output), show(record.key), show(record.value))
    };
    (0..effects.len()).map(line).collect()
}

/// What is written, or the step and message of the one dead letter.
pub fn outcome(body: &str, record: &Record<'_>) -> Result<Vec<String>, String> {
    let stage = stage(body);
    match settle(&stage, record) {
        (Outcome::DeadLetter(failure, _), effects) => {
            assert_eq!(effects.len(), 1, "a failed attempt leaves only its dead letter");
            Err(format!("{}: {}", failure.step(), failure.message()))
        }
        (_, effects) => Ok(written(&stage, &effects)),
    }
}
