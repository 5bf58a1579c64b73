//! `onceflow tail`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};

use super::file::{FileArgs, Loaded};
use super::output;
use super::record_line::OwnedRecord;
use super::translator::Translator;
use crate::kafka::{Bound, Cluster, Fetch, Isolation, Reader};
use crate::record::{NextOffset, Partition, Record};
use crate::registry::Purpose;
use crate::topology::Reach;

const SILENCE: Duration = Duration::from_secs(30);
const FOR_EVER: NextOffset = NextOffset(i64::MAX);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    /// The topic to read
    topic: String,
    /// How many of the newest records to print
    #[arg(short = 'n', long, default_value_t = 10)]
    limit: usize,
    /// Print every record
    #[arg(long, visible_alias = "from-beginning", conflicts_with = "limit")]
    all: bool,
    /// Go on printing records as they are committed
    #[arg(short, long)]
    follow: bool,
    /// Changes nothing: the output is always JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let loaded = args.file.load(Reach::Cluster)?;
    let (codecs, mut translator) = (loaded.codecs_of(&args.topic), Translator::new(&loaded.plan, Purpose::Rehearse));
    let mut print = |record: OwnedRecord| Ok(output::json_line(&record.line(&codecs, &mut translator)?)?);
    let log = Log::open(&loaded, &args.topic)?;
    if args.all {
        log.read(log.starts.iter().copied().zip(log.ends.iter().copied()), &mut print)?;
    } else {
        log.newest(args.limit)?.into_iter().try_for_each(&mut print)?;
    }
    if args.follow {
        log.read(log.ends.iter().map(|&end| (end, FOR_EVER)), print)?;
    }
    Ok(())
}

/// What was committed in a topic when it was opened.
pub struct Log {
    reader: Reader,
    partitions: Vec<Partition>,
    starts: Vec<NextOffset>,
    ends: Vec<NextOffset>,
}

impl Log {
    pub fn open(loaded: &Loaded, topic: &str) -> anyhow::Result<Log> {
        let partitions =
            Partition::all(topic, Cluster::connect(&loaded.plan.kafka, topic)?.existing(topic)?.partitions);
        let reader = Reader::new(&loaded.plan.kafka, "onceflow", &loaded.chosen[0].group, Isolation::Committed)?;
        let starts = reader.bounds(&partitions, Bound::Start, Cluster::TIMEOUT)?;
        let ends = reader.bounds(&partitions, Bound::End, Cluster::TIMEOUT)?;
        Ok(Log { reader, partitions, starts, ends })
    }

    /// Oldest first, and in order within each partition.
    pub fn newest(&self, count: usize) -> anyhow::Result<Vec<OwnedRecord>> {
        let mut kept: Vec<VecDeque<OwnedRecord>> = self.partitions.iter().map(|_| VecDeque::new()).collect();
        let (mut unread, mut reach) = (self.ends.clone(), i64::try_from(count).unwrap_or(i64::MAX).saturating_mul(2));
        // Markers, aborted writes and compaction leave offsets without records, so look ever further back.
        loop {
            let range = |at: usize| {
                let from = NextOffset(unread[at].0.saturating_sub(reach)).max(self.starts[at]);
                (if kept[at].len() < count { from } else { unread[at] }, unread[at])
            };
            let ranges: Vec<_> = (0..kept.len()).map(range).collect();
            if ranges.iter().all(|(from, to)| from >= to) {
                break;
            }
            let mut older: Vec<VecDeque<OwnedRecord>> = kept.iter().map(|_| VecDeque::new()).collect();
            self.read(ranges.iter().copied(), |record| {
                let records = &mut older[record.partition.unwrap_or_default() as usize];
                records.push_back(record);
                records.drain(..records.len().saturating_sub(count));
                Ok(())
            })?;
            older.iter_mut().zip(&mut kept).for_each(|(older, newer)| older.append(newer));
            (kept, unread, reach) = (older, ranges.iter().map(|(from, _)| *from).collect(), reach.saturating_mul(8));
        }
        let newest_left = |kept: &mut Vec<VecDeque<OwnedRecord>>| {
            kept.iter_mut().max_by_key(|records| records.back().map(|record| record.timestamp))?.pop_back()
        };
        let mut newest: Vec<_> = std::iter::from_fn(|| newest_left(&mut kept)).take(count).collect();
        newest.reverse();
        Ok(newest)
    }

    /// `ranges` has one for each partition.
    fn read(
        &self,
        ranges: impl Iterator<Item = (NextOffset, NextOffset)>,
        mut take: impl FnMut(OwnedRecord) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut ends = Vec::new();
        for (partition, (from, to)) in self.partitions.iter().zip(ranges) {
            ends.push((from < to).then_some(to));
            if from < to {
                self.reader.start(partition, from)?;
            }
        }
        let (mut heard, mut open) = (Instant::now(), ends.iter().flatten().count());
        while open > 0 {
            let reached = self.reader.poll(Duration::from_millis(200), |fetch| match fetch {
                Fetch::Record(message) => {
                    let (number, headers) =
                        (message.partition_number(), Vec::from_iter(message.headers().into_iter().flatten()));
                    let record = Record { headers: &headers, ..message.record() };
                    if ends[number as usize].is_some_and(|end| record.offset < end.0) {
                        take(OwnedRecord::copy(&self.partitions[0].topic, number, &record))?;
                    }
                    Ok(Some((number as usize, NextOffset(record.offset + 1))))
                }
                Fetch::End(partition, next) => Ok(Some((partition.number as usize, next))),
                Fetch::OutOfRange(partition) | Fetch::Truncated(partition, _) => {
                    bail!("records of {partition} were deleted while we read it; try again")
                }
                Fetch::Stuck(error) => Err(error.into()),
                Fetch::Notice => Ok(None),
            });
            match reached.transpose()?.flatten() {
                Some((at, next)) if ends[at].take_if(|end| next >= *end).is_some() => {
                    self.reader.stop(&self.partitions[at])?;
                    open -= 1;
                }
                Some(_) => heard = Instant::now(),
                None => {
                    ensure!(heard.elapsed() < SILENCE || ends.contains(&Some(FOR_EVER)), "Kafka has stopped answering")
                }
            }
        }
        Ok(())
    }
}
