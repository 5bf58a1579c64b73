//! Stored state. The first byte chooses a stage, which runs on the changelog records that follow: each a key and a
//! value behind a byte of length. Past the last stage, it chooses one of the other stored forms.

use std::sync::{Arc, LazyLock};

use bumpalo::Bump;

use super::Target;
use super::task::{self, NOW_MS, Run};
use super::values::as_json;
use crate::base::record::{Partition, Record};
use crate::plan::Stage;
use crate::store::table::Row;
use crate::store::{Buffer, Changes, Journal};
use crate::stored::offset_metadata::TierPosition;
use crate::stored::replay::release_block;
use crate::stored::sql_results::StatementResults;
use crate::stored::value::{put_bytes, take_bytes};
use crate::stored::{changelog, checkpoint};
use crate::task::tests::{deadlines, parts};
use crate::task::{Blocked, Input, KeyHold};
use crate::tests::compatibility::stored::Stored;

pub const TARGET: Target = Target { name: "state", seeds, check, rounds: 200 };

/// Those that wrote the golden files.
pub static STAGES: LazyLock<[Arc<Stage>; 5]> = LazyLock::new(|| {
    let (call, retry) = ("http: 'http://pay/'", "attempts: 1, retry: [1m], breaker: off");
    let fields = "fields: {n: count(), mean: avg(value), all: first(value)}";
    let aggregate = |window| task::stage(&format!("{call}, aggregate: {{{window} {fields}}}"), retry);
    [
        aggregate(""),
        aggregate("window: {tumbling: 1m}, idle: 1m,"),
        aggregate("window: {session: 1m},"),
        task::stage(&format!("dedupe: {{id: value, for: 1h}}, {call}"), retry),
        task::stage("require: value > 0", "dead_letter: {then: hold_key}"),
    ]
});

const OTHER_FORMS: [fn(&[u8]) -> bool; 6] =
    [check_journal, check_checkpoint, check_row, check_mark, |it| check_step(0, it), |it| check_step(1, it)];

/// These parts wrote the golden files of `join` and `state`.
static TIMED_PARTS: LazyLock<[Arc<Stage>; 2]> =
    LazyLock::new(|| [deadlines::JOIN, deadlines::STATE].map(|body| parts(body).pop().unwrap()));

fn seeds() -> Vec<Vec<u8>> {
    let unhex = |text: &str| hex::decode(text.trim()).unwrap();
    let changelog = |golden: &str| {
        let entries = golden.lines().filter_map(|line| line.split_once('\t'));
        let parts = entries.flat_map(|(key, value)| [unhex(key), unhex(&format!("01{value}"))]);
        Vec::from_iter(parts.flat_map(|part| [vec![part.len() as u8], part].concat()))
    };
    let aggregates = include_str!("../../../tests/golden/aggregate-v1.tsv").split_terminator("}\n");
    let holds =
        [include_str!("../../../tests/golden/changelog-v1.tsv"), include_str!("../../../tests/golden/replay-v1.txt")];
    let others = [
        unhex(include_str!("../../../tests/golden/journal-v1.hex")),
        unhex(include_str!("../../../tests/golden/checkpoint-v1.hex")),
        unhex(include_str!("../../../tests/golden/table-v1.hex").lines().nth(6).unwrap()),
        include_bytes!("../../../tests/golden/processed-event-v1.json").to_vec(),
    ];
    let of_steps = ["join", "state"].map(|name| {
        let (mut seed, all) = (Vec::new(), Stored::all(&format!("task-v1/{name}.tsv")));
        let entries = all.iter().filter(|it| it.label == "state");
        entries.flat_map(|it| [&it.key, &it.value]).flatten().for_each(|part| put_bytes(part, &mut seed));
        seed
    });
    let seeds = aggregates.chain(holds).map(changelog).chain(others).chain(of_steps);
    seeds.enumerate().map(|(choice, seed)| [vec![choice as u8], seed].concat()).collect()
}

fn check(input: &[u8]) -> bool {
    let Some((&choice, rest)) = input.split_first() else { return false };
    let choice = usize::from(choice) % (STAGES.len() + OTHER_FORMS.len());
    STAGES.get(choice).map_or_else(|| OTHER_FORMS[choice - STAGES.len()](rest), |stage| check_changelog(stage, rest))
}

fn check_changelog(stage: &Arc<Stage>, mut rest: &[u8]) -> bool {
    let mut part = || rest.split_off_first().and_then(|&length| rest.split_off(..length.into()));
    let records = std::iter::from_fn(|| part().zip(part()));
    let entries = Changes::from_iter(records.filter_map(|(key, value)| changelog::decode(Some(key), Some(value)).ok()));
    entries.values().flatten().for_each(|value| _ = KeyHold::read(value));
    // With no retry in its tier, a task frees the keys that wait for one.
    [0, 1].map(|waiting| work_on(stage, entries.clone(), waiting).is_ok()) == [true; 2]
}

/// Their entries are longer, so each key and value stands behind a varint of length.
fn check_step(choice: usize, mut rest: &[u8]) -> bool {
    let records = std::iter::from_fn(|| take_bytes(&mut rest).zip(take_bytes(&mut rest)));
    let entries = records.filter_map(|(key, value)| changelog::decode(Some(key), Some(&[&[1], value].concat())).ok());
    work_on(&TIMED_PARTS[choice], entries.collect(), 0).is_ok()
}

pub fn work_on(stage: &Arc<Stage>, entries: Changes, waiting: u64) -> Result<(), Blocked> {
    let mark = TierPosition { topic: String::new(), id: String::new(), next: 0, waiting };
    let mut run = Run::open(stage, &[mark], entries)?;
    run.offer(Input::SOURCE, task::record("k", "7"))?;
    let release = release_block(&stage.id, &Partition::new("in", 2), 0);
    let replays = 1 + stage.source.topics[0].tiers.len();
    run.offer(replays, Record { headers: &Vec::from_iter(release.headers()), ..Record::default() })?;
    run.offer(Input::SOURCE, Record { timestamp: Some(NOW_MS + 600_000), ..task::record("j", "0.5") })?;
    run.wait(7_200_000)?;
    run.status = 503;
    run.offer(Input::SOURCE, task::record("k", "0"))
}

/// A mutation breaks its batch's checksum, so the bytes after the first header are taken for a batch in any case.
fn check_journal(bytes: &[u8]) -> bool {
    let (file, mut buffer, mut batches) = (tempfile::NamedTempFile::new().unwrap(), Buffer::default(), 0);
    std::fs::write(&file, bytes).unwrap();
    Journal::open(file.path(), 0, |_| batches += 1).unwrap();
    assert!(bytes.starts_with(&std::fs::read(&file).unwrap()));
    (0..2).for_each(|_| buffer.add(bytes.get(16..).unwrap_or_default()));
    let entries = Vec::from_iter(buffer.from(&[]));
    assert!(entries.is_sorted_by(|a, b| a.0 < b.0) && entries.len() == buffer.keys());
    assert!(entries.iter().all(|entry| buffer.get(entry.0) == Some(*entry)));
    batches > 0
}

fn check_checkpoint(bytes: &[u8]) -> bool {
    checkpoint::decode(bytes).inspect(|read| assert_eq!(checkpoint::encode(read), bytes)).is_ok()
}

fn check_row(bytes: &[u8]) -> bool {
    matches!(Row::read(bytes), Some(Row::Value(value, _)) if bytes.ends_with(value))
}

/// What a `postgres` step keeps of a transaction.
fn check_mark(bytes: &[u8]) -> bool {
    StatementResults::decode(bytes)
        .is_ok_and(|outcome| outcome.value(&Bump::new()).is_ok_and(|value| as_json(value).is_some()))
}
