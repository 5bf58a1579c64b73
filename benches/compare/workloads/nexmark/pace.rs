//! How fast a contender gets through a query's input, up to its last committed result.

use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use rdkafka::Message;

use super::run::Run;
use crate::backlog::cpu_seconds;
use crate::contender::Contender;
use crate::follower::Follower;
use crate::report::Measure;
use crate::support::nexmark::Topic;
use crate::support::{Instance, PATIENCE};
use crate::workloads::BYTES_PER_MB;

/// A processor runs on for longer than a commit takes to come, so that a result too many would show.
const AFTERMATH: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy)]
struct Mark {
    at: Instant,
    committed: u64,
    cpu_seconds: f64,
}

/// Runs the processor until it has committed all its input, and results of this weight in all.
pub fn measure(run: &Run<'_>, results: u64) -> Vec<Measure> {
    let records_in = |topics: &[Topic]| topics.iter().map(|&topic| run.input.records(topic)).sum::<u64>();
    let (is_flink, topics) = (run.contender == Contender::Flink, run.query.topics);
    let (follower, compare) = (Follower::thrifty(run.kafka, &run.target), run.query.compare);
    let start = Mark { at: Instant::now(), committed: 0, cpu_seconds: 0.0 };
    let mut processor = run.start();
    eprint!("(pid {}) ", processor.pid());
    // The group of a stage has no offsets for its tables, nor for the other side of its join.
    let watched = if is_flink { topics } else { &topics[..1] };
    let (commits, end) = thread::scope(|scope| {
        let reader = scope.spawn(move || {
            let mut left = results;
            while left > 0 {
                follower.take(1, |message| left = left.saturating_sub(compare.weight(message.payload().unwrap())));
            }
        });
        watch(run, watched, &mut processor, &reader)
    });
    let peak_bytes = processor.peak_rss_bytes() as f64;
    thread::sleep(AFTERMATH);
    processor.kill9();

    // A later part of a stage lags behind its source's offsets, so onceflow is measured whole, with its start.
    let records = records_in(topics);
    let from = if is_flink { warmed_up(&commits, records).unwrap_or(start) } else { start };
    if is_flink && from.committed < records / 3 {
        eprint!("(too few events: Flink's figures include its warm-up) ");
    }
    let records = (records - from.committed) as f64;
    vec![
        Measure::new("efficiency", "records/CPU-s", records / (end.cpu_seconds - from.cpu_seconds)),
        Measure::new("rate", "records/s", records / (end.at - from.at).as_secs_f64()),
        Measure::new("peak memory", "MB", peak_bytes / BYTES_PER_MB),
    ]
}

/// Returns a mark for each commit of offsets, and one for the end.
fn watch(
    run: &Run<'_>,
    topics: &[Topic],
    processor: &mut Instance,
    reader: &ScopedJoinHandle<'_, ()>,
) -> (Vec<Mark>, Mark) {
    let progress = Vec::from_iter(topics.iter().map(|&topic| run.kafka.progress(&run.group, &run.input.topic(topic))));
    let records: u64 = topics.iter().map(|&topic| run.input.records(topic)).sum();
    let (started, mut commits) = (Instant::now(), Vec::<Mark>::new());
    loop {
        assert!(processor.is_running(), "the processor exited:\n{}", processor.log());
        let committed = progress.iter().map(|progress| progress.total()).sum();
        let mark = Mark { at: Instant::now(), committed, cpu_seconds: cpu_seconds(processor.pid()) };
        match commits.last_mut() {
            // The offsets of Flink's two sources arrive a moment apart.
            Some(last) if committed > last.committed && last.at.elapsed() < Duration::from_millis(200) => *last = mark,
            Some(last) if committed <= last.committed => {}
            _ => commits.push(mark),
        }
        if committed == records && reader.is_finished() {
            return (commits, mark);
        }
        let stalled = commits.last().map_or(started, |last| last.at).elapsed();
        assert!(stalled < 2 * PATIENCE, "the processor is stuck at {committed} records");
        thread::sleep(Duration::from_millis(25));
    }
}

/// The first commit past a third of the records, or else the last one that leaves some to measure.
fn warmed_up(commits: &[Mark], records: u64) -> Option<Mark> {
    let early = || commits.iter().filter(|commit| commit.committed <= records / 5 * 4);
    early().find(|commit| commit.committed >= records / 3).or(early().next_back()).copied()
}
