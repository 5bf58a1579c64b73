//! A quick look into many partitions at once. It gives up rather than keep a sample waiting.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use crate::base::record::{NextOffset, Partition, Record};
use crate::kafka::{ClientError, Fetch, Isolation, Reader, SharedClients};

const PATIENCE: Duration = Duration::from_secs(5);

/// Lends `take` each record, without its headers, and its stretch's place in the list. A break ends that stretch
/// alone. Returns the offset that each has reached.
pub fn scan(
    clients: &SharedClients,
    isolation: Isolation,
    stretches: &[(Partition, Range<i64>)],
    take: impl FnMut(usize, &Record<'_>) -> ControlFlow<()>,
) -> Result<Vec<i64>, ClientError> {
    read_if_any((clients, isolation), stretches, false, take)
}

/// It is [`scan`] for those who need the headers, which take time to parse.
pub fn scan_with_headers(
    clients: &SharedClients,
    stretches: &[(Partition, Range<i64>)],
    take: impl FnMut(usize, &Record<'_>) -> ControlFlow<()>,
) -> Result<Vec<i64>, ClientError> {
    read_if_any((clients, Isolation::Committed), stretches, true, take)
}

/// A stage that has read everything needs no reader.
fn read_if_any(
    (clients, isolation): (&SharedClients, Isolation),
    stretches: &[(Partition, Range<i64>)],
    with_headers: bool,
    take: impl FnMut(usize, &Record<'_>) -> ControlFlow<()>,
) -> Result<Vec<i64>, ClientError> {
    if stretches.iter().all(|(_, offsets)| offsets.is_empty()) {
        return Ok(stretches.iter().map(|(_, offsets)| offsets.start).collect());
    }
    clients.with_reader(isolation, |reader| read_stretches(reader, stretches, with_headers, take))
}

fn read_stretches(
    reader: &Reader,
    stretches: &[(Partition, Range<i64>)],
    with_headers: bool,
    mut take: impl FnMut(usize, &Record<'_>) -> ControlFlow<()>,
) -> Result<Vec<i64>, ClientError> {
    let mut reached = Vec::from_iter(stretches.iter().map(|(_, offsets)| offsets.start));
    let mut open = Vec::new();
    let mut read = || {
        for (at, (partition, offsets)) in stretches.iter().enumerate().filter(|(_, (_, offsets))| !offsets.is_empty()) {
            reader.start(partition, NextOffset(offsets.start))?;
            open.push(at);
        }
        let deadline = Instant::now() + PATIENCE;
        while !open.is_empty() && Instant::now() < deadline {
            let find = |is_it: &dyn Fn(&Partition) -> bool| open.iter().copied().find(|&at| is_it(&stretches[at].0));
            let finished = reader.poll(Duration::from_millis(50), |fetch| match fetch {
                Fetch::Record(message) => Ok(find(&|partition| message.is_from(partition)).filter(|&at| {
                    let headers =
                        Vec::from_iter(with_headers.then(|| message.headers()).flatten().into_iter().flatten());
                    let (record, end) = (Record { headers: &headers, ..message.record() }, stretches[at].1.end);
                    reached[at] = end.min(record.offset + 1);
                    record.offset >= end || take(at, &record).is_break() || reached[at] == end
                })),
                Fetch::End(partition, next) => Ok(find(&|other| *other == partition)
                    .inspect(|&at| reached[at] = next.0.clamp(reached[at], stretches[at].1.end))),
                // Retention or trimming got there first, which the next sample will show.
                Fetch::OutOfRange(partition) | Fetch::Truncated(partition, _) => Ok(find(&|other| *other == partition)),
                Fetch::Stuck(error) => Err(error),
                Fetch::Notice => Ok(None),
            });
            if let Some(at) = finished.transpose()?.flatten() {
                open.retain(|&other| other != at);
                reader.stop(&stretches[at].0)?;
            }
        }
        Ok(())
    };
    let result: Result<(), ClientError> = read();
    open.iter().try_for_each(|&at| reader.stop(&stretches[at].0))?;
    result.map(|()| reached)
}
