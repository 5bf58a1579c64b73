//! What an operator has sent is read back, and what a newer release has stored is refused.

use super::super::{header, record};
use super::rig;
use crate::base::record::Record;
use crate::stored::changelog;
use crate::stored::replay::Correction;
use crate::task::replay;
use crate::task::{Blocked, retry};
use crate::tests::compatibility::golden;
use crate::tests::compatibility::stored::Stored;

#[test]
fn the_replay_commands_of_version_1_are_read() {
    let (rig, golden) = (rig("from: in"), golden::read("replay-v1.txt"));
    let pairs = |at| golden.lines().nth(at).unwrap().split(' ').map(|pair| pair.split_once('=').unwrap());
    let blocks = [0, 1].map(|at| Vec::from_iter(pairs(at).map(|(name, value)| header(name, value.as_bytes()))));
    let [replay, release] = blocks.each_ref().map(|headers| {
        replay::read(&Record { offset: 0, headers, ..record("5") }, &rig.driver.task().id, None).unwrap()
    });
    let (arena, replay, release) = (bumpalo::Bump::new(), replay.unwrap(), release.unwrap());
    assert!(!replay.is_release && release.is_release);
    let input = replay.input(&arena);
    assert_eq!((input.record.offset, input.record.timestamp), (7, record("5").timestamp));
    assert_eq!((input.past.replays, input.past.correction), (2, Some(Correction::of(&record("5")))));
    assert_eq!(release.input(&arena).record.offset, 7);
}

#[test]
fn a_newer_retry_or_replay_command_stops_the_task() {
    let (rig, stored) = (rig("from: in"), Stored::all("task-v1/corrected-retry.tsv").pop().unwrap());
    let (task, mut headers) = (&rig.driver.task().id, stored.headers());
    assert!(retry::read(&stored.record(&headers), task).unwrap().is_some());
    headers[0] = header("x-letter-version", b"2");
    assert!(matches!(retry::read(&stored.record(&headers), task), Err(Blocked::NewerRetry(2))));
    assert!(matches!(replay::read(&stored.record(&headers), task, None), Err(Blocked::NewerRetry(2))));
}

#[test]
fn a_newer_changelog_record_is_refused() {
    let refusal = changelog::decode(Some(b"w"), Some(b"\x02")).unwrap_err().to_string();
    assert!(refusal.contains("format version 2") && refusal.contains("upgrade"), "{refusal}");
}
