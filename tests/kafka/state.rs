//! A task's state, when its process or its disk fails.

use std::fs;
use std::ops::Range;
use std::path::Path;

use crate::support::{Instance, Stage, wait_until};

/// A number and that number plus any multiple of this are one event.
const IDS: u32 = 1_000_000;

fn deduplicating(keep: &str) -> Stage<'static> {
    Stage::simple(&format!("steps: [{{dedupe: {{id: value % {IDS}, for: {keep}}}}}]\ncommit: {{max_records: 200}}"))
}

/// These events, and among them repeats from all of those before.
fn with_repeats(events: Range<u32>) -> impl Iterator<Item = u32> {
    events.flat_map(|event| [event, IDS + fastrand::Rng::with_seed(event.into()).u32(..=event)])
}

/// The first offset of the changelog that it reads on starting. `None` if its store lacks nothing.
fn restores_from(instance: &Instance) -> Option<u32> {
    instance.wait_for_log("task started", 1);
    let log = instance.log();
    let line = log.lines().find(|line| line.contains("restoring state"))?;
    Some(line.split(' ').find_map(|field| field.strip_prefix("from=")).unwrap().parse().unwrap())
}

fn each_file(folder: &Path, visit: &impl Fn(&Path)) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() { each_file(&path, visit) } else { visit(&path) }
    }
}

fn change(path: &Path, edit: impl Fn(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn repeats_are_dropped_through_kills_and_a_torn_a_lost_and_a_damaged_store() {
    const BATCH: u32 = 3_000;
    let stage = deduplicating("1h");
    let (progress, folder, mut events) = (stage.progress(), stage.data_folder("a"), 0);
    // Kills it at work, and returns how many ids its store must have by then.
    let mut feed_and_kill = |mut instance: Instance| {
        stage.send_numbers(with_repeats(events..events + BATCH));
        events += BATCH;
        // A transaction begins only once the one before it has reached the store.
        let stored = events - BATCH;
        wait_until("it is at work on these", || progress.total() > u64::from(2 * stored));
        instance.kill9();
        stored
    };
    feed_and_kill(stage.start("a"));
    let mut instance = stage.start("a");
    for _ in 0..3 {
        let stored = feed_and_kill(instance);
        instance = stage.start("a");
        let from = restores_from(&instance);
        // One batch may straddle two instalments.
        assert!(from.is_none_or(|from| from + 200 >= stored), "it read from {from:?}, and had {stored}");
    }

    feed_and_kill(instance);
    each_file(&folder, &|path| {
        if path.ends_with("journal") {
            change(path, |bytes| bytes.truncate(bytes.len() / 2));
        }
    });
    instance = stage.start("a");
    assert!(restores_from(&instance) > Some(0), "only what the store lacks is read");

    feed_and_kill(instance);
    fs::remove_dir_all(&folder).unwrap();
    instance = stage.start("a");
    assert_eq!(restores_from(&instance), Some(0));

    feed_and_kill(instance);
    each_file(&folder.join("0/state-0"), &|path| change(path, |bytes| bytes.iter_mut().for_each(|byte| *byte ^= 0x55)));
    stage.send_numbers((0..events).map(|event| IDS + event));
    stage.drain_as("a").succeeded().saying("the local state is damaged").saying("from=0 ");
    assert!(stage.output_numbers() == Vec::from_iter(0..events));
}

#[test]
fn expired_ids_are_deleted_from_the_changelog_and_pass_again() {
    let stage = deduplicating("1s");
    stage.send_numbers(0..50);
    let mut instance = stage.start("a");
    let progress = stage.progress();
    wait_until("all have settled", || progress.total() == 50);
    wait_until("each id has a tombstone", || {
        let changes = stage.kafka.read_all(&stage.changelog());
        let (deleted, written): (Vec<_>, Vec<_>) = changes.iter().partition(|change| change.value.is_none());
        written.len() == 50 && written.iter().all(|id| deleted.iter().any(|deleted| deleted.key == id.key))
    });
    stage.send_numbers([7]);
    wait_until("the repeat has settled", || progress.total() == 51);
    assert!(instance.terminate().success());
    assert_eq!(stage.output_numbers(), Vec::from_iter((0..50).chain([7])));
}

#[test]
fn a_full_disk_stops_the_stage_and_loses_nothing() {
    let stage = deduplicating("1h");
    stage.send_numbers(with_repeats(0..6_000));
    // No file may pass 100 blocks. With that signal ignored, the write that would fails.
    let limit = "trap '' XFSZ; ulimit -f 100";
    let mut instance = stage.project.start_after(limit, "run topology.yaml --create-topics --instance a");
    assert_eq!(instance.wait().code(), Some(1));
    assert!(instance.log().contains("Nothing is lost. Free some space"));
    assert!((1..12_000).contains(&stage.progress().total()));

    stage.drain_as("a").succeeded().saying("restoring state");
    assert!(stage.output_numbers() == Vec::from_iter(0..6_000));
}
