//! `dlt replay --wait`.

use std::time::{Duration, Instant};

use anyhow::bail;

use super::DltStage;
use crate::app::cli::output;
use crate::base::record::Partition;
use crate::kafka::{Bound, Cluster, Isolation, Reader};
use crate::ops::control::Control;
use crate::plan::Stage;
use crate::stored::offset_metadata::OffsetMetadata;

const STEP: Duration = Duration::from_millis(200);
const HINT_AFTER: Duration = Duration::from_secs(15);

/// Waits until the stage has committed past all that its replay topics hold now.
pub fn until_taken(dlt: &DltStage) -> anyhow::Result<()> {
    dlt.loaded.chosen.iter().try_for_each(|part| until_taken_by(dlt, part))
}

fn until_taken_by(DltStage { loaded, cluster, .. }: &DltStage, stage: &Stage) -> anyhow::Result<()> {
    let reader = Reader::new(&cluster.connection, "onceflow", &stage.group, Isolation::Uncommitted)?;
    let (mut sources, mut replays) = (Vec::new(), Vec::new());
    for source in &stage.source.topics {
        let count = cluster.existing(&source.name)?.partitions;
        sources.extend(Partition::all(&source.name, count));
        replays.extend(Partition::all(stage.topic(source.replay), count));
    }
    let (ends, control) = (reader.bounds(&replays, Bound::End, Cluster::TIMEOUT)?, Control::unread(&loaded.plan)?);
    let (bar, mut moved) = (output::progress("{spinner} {human_pos} offsets for the stage to take"), Instant::now());
    loop {
        let (commits, mut left) = (reader.committed(&sources, Cluster::TIMEOUT)?, 0);
        for ((committed, replay), end) in commits.iter().zip(&replays).zip(&ends) {
            let metadata = OffsetMetadata::decode(committed.as_ref().map_or("", |it| &it.metadata))?;
            let tier = metadata.tiers.iter().find(|tier| *tier.topic == *replay.topic);
            left += (end.0 - tier.map_or(0, |tier| tier.next)).max(0) as u64;
        }
        if left == 0 {
            return Ok(());
        }
        control.catch_up_to_stable()?;
        if let Some(pause) = control.pause(stage) {
            let reason = output::printable(&pause.reason);
            bail!("the dead letters are sent, and wait for `onceflow resume`: the stage is paused: {reason}");
        }
        if left != bar.position() {
            moved = Instant::now();
        } else if moved.elapsed() >= HINT_AFTER {
            tracing::info!(left, "the dead letters are sent, and wait for an instance of the stage to take them");
            moved = Instant::now();
        }
        bar.set_position(left);
        reader.drain_notices();
        std::thread::sleep(STEP);
    }
}
