//! Finds where a task starts. It is the same after an assignment, a failed commit and a pause.

use super::EngineError;
use super::startup::StageRun;
use crate::kafka::{Bound, Cluster, Reader};
use crate::plan::OnGap;
use crate::record::{NextOffset, Partition};

pub struct Opening {
    pub committed: Option<NextOffset>,
    pub start: NextOffset,
    /// The control topic does not know yet that this partition has an offset.
    pub unmarked: bool,
}

/// May wait long, for another worker's open transaction, and so runs on a thread of its own.
pub fn find(run: &StageRun, reader: &Reader, partitions: &[Partition]) -> Result<Vec<Opening>, EngineError> {
    let committed = reader.committed(partitions, Cluster::TIMEOUT)?;
    // After the offsets, so that a pause or a mark which committed with them is seen as well.
    run.control.catch_up()?;
    run.check_topics()?;
    let firsts = run.control.probe.bounds(partitions, Bound::Start, Cluster::TIMEOUT)?;
    let ends = run.control.probe.bounds(partitions, Bound::End, Cluster::TIMEOUT)?;
    let each = partitions.iter().zip(committed).zip(firsts.into_iter().zip(ends));
    each.map(|((partition, committed), (first, end))| decide(run, partition, committed, first, end)).collect()
}

fn decide(
    run: &StageRun,
    partition: &Partition,
    committed: Option<NextOffset>,
    first: NextOffset,
    end: NextOffset,
) -> Result<Opening, EngineError> {
    let marked = run.control.has(&run.manifest.started(partition));
    let (partition, group) = (partition.clone(), run.stage.group.clone());
    let position = match committed {
        Some(committed) => committed,
        None if marked => return Err(EngineError::OffsetExpired { partition, group }),
        None => run.manifest.start(&partition),
    };
    if position > end {
        return Err(EngineError::Truncated { partition, group, committed: position.0, end: end.0 });
    }
    if position < first {
        let (from, to) = (position.0, first.0 - 1);
        if run.stage.source.on_gap == OnGap::Stop {
            return Err(EngineError::Gap { partition, from, to });
        }
        tracing::warn!(
            stage = run.stage.name,
            "skipping offsets {from} to {to} of {partition}: deleted before they were read"
        );
    }
    Ok(Opening { committed, start: position.max(first), unmarked: !marked })
}
