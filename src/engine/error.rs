//! Why a run ends before it is told to. Each needs a person, and says what to do.

use std::io;
use std::path::PathBuf;

use super::incompatible_change::IncompatibleChange;
use super::recutting::Recut;
use super::renaming::Renamed;
use super::retention::ShortRetention;
use crate::base::descriptors;
use crate::base::record::Partition;
use crate::format::registry::RegistryError;
use crate::kafka::{ClientError, ConnectError};
use crate::ops::control::{ControlError, Misfit, MovedKeys};
use crate::ops::topics::Finding;
use crate::store::StoreError;
use crate::stored::offset_metadata::UnreadableMetadata;
use crate::task::Blocked;

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("Kafka: {0}")]
    Kafka(#[from] ClientError),
    #[error(transparent)]
    Control(#[from] ControlError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Misfit(#[from] Misfit),
    #[error(transparent)]
    Renamed(#[from] Renamed),
    #[error(transparent)]
    Recut(#[from] Recut),
    #[error(transparent)]
    MovedKeys(#[from] MovedKeys),
    #[error("{}", .0.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))]
    Topics(Vec<Finding>),
    #[error("{}", .0.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))]
    Refused(Vec<Finding>),
    #[error("cannot keep this instance's id and state in {}: {cause}\n{}", .path.display(), advice(.cause, "Choose another `--data-dir`, or for a stage with no state give `--instance`."))]
    DataDir { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Incompatible(#[from] IncompatibleChange),
    #[error(transparent)]
    Retention(#[from] ShortRetention),
    #[error(
        "cannot keep the stage's state on disk: {0}\nNothing is lost. {advice}",
        advice = advice(.0, "Free some space or choose another `--data-dir`, then start again.")
    )]
    Store(#[from] StoreError),
    #[error("cannot read offset {offset} of {partition}: {cause}")]
    Unreadable { partition: Partition, offset: i64, cause: String },
    #[error("cannot use the group's offset for {partition}: {cause}")]
    Metadata { partition: Partition, cause: UnreadableMetadata },
    #[error(
        "another instance runs as {0}, and has taken over.\nGive each instance its own `--instance` or `--data-dir`."
    )]
    Displaced(String),
    #[error(
        "offsets {from} to {to} of {partition} were deleted before they were read.\n\
         To accept the loss and go on, set `from.on_gap: skip`; for a repartition topic, \
         run `onceflow offsets reset FILE --accept-loss`."
    )]
    Gap { partition: Partition, from: i64, to: i64 },
    #[error(
        "{partition} ends at offset {end}, before the committed offset {committed}: the log has lost records.\n\
         Stop every instance in group `{group}`. Then for a source, say where to go on with \
         `onceflow offsets reset FILE --partition {} --to latest`; for a retry, replay or repartition topic, \
         run `onceflow offsets reset FILE --accept-loss`.",
        .partition.number
    )]
    Truncated { partition: Partition, group: String, committed: i64, end: i64 },
    #[error(
        "there is no {0}, though the stage has read that partition of its source.\nAdd it with `onceflow topics apply FILE`."
    )]
    MissingPartition(Partition),
    #[error(
        "Kafka has lost commits of the group's offset for {0}; to repeat no record, set it with `onceflow offsets reset` first"
    )]
    OffsetLost(Partition),
    #[error(
        "group `{group}` had an offset for {partition}, and it has expired or was deleted: \
         starting over would repeat records.\n\
         Say where to go on with `onceflow offsets reset FILE --to`, or give the stage a new `id` and a `start`, to start afresh."
    )]
    OffsetExpired { partition: Partition, group: String },
    #[error(
        "`start: committed` takes over group `{group}`, which has no offset for {partition}.\n\
         Check `group`, or choose another `start`."
    )]
    NothingToTakeOver { partition: Partition, group: String },
    #[error(
        "group `{group}` is in use by another program (client `{client}`).\nStop that program first, or choose another `group`."
    )]
    GroupInUse { group: String, client: String },
    #[error("{topic} refuses even the smallest record that we can write to it: {cause}\nCheck that topic's settings.")]
    Unwritable { topic: String, cause: ClientError },
    #[error("stage `{stage}` is paused: {reason}.\nGo on with `onceflow resume FILE --stage {stage}`.")]
    Paused { stage: String, reason: String },
    #[error(
        "{records} records of stage `{stage}` wait behind dead letters, under `then: hold_key`.\n\
         Replay or discard those with `onceflow dlt`."
    )]
    HeldByLetters { stage: String, records: u64 },
    #[error("cannot relay the outbox of stage `{stage}`: {cause}")]
    Relay { stage: String, cause: String },
    #[error("stopped before the input had drained")]
    NotDrained,
    #[error("stopped before it had started")]
    NotStarted,
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
    #[error("{0} failed on a bug in onceflow. Nothing is lost, and it is safe to start again.")]
    Panicked(String),
}

fn advice(cause: &impl ToString, usual: &str) -> String {
    descriptors::shortage_in(&cause.to_string()).unwrap_or_else(|| usual.to_owned())
}

impl EngineError {
    /// Says what has stopped a task at this offset, other than a schema that can be fetched.
    #[cold]
    pub(in crate::engine) fn of_task(blocked: Blocked, partition: &Partition, offset: i64) -> EngineError {
        match blocked {
            Blocked::Store(error) => EngineError::Store(*error),
            Blocked::NewerRetry(version) => {
                let cause = format!("it has format version {version}, from a newer onceflow; upgrade this instance");
                EngineError::Unreadable { partition: partition.clone(), offset, cause }
            }
            Blocked::Edited(outline) => {
                IncompatibleChange::TimedStepEdited { partition: partition.clone(), outline }.into()
            }
            Blocked::Need(_) | Blocked::Table(_) => unreachable!("a record that waits for a schema or a table is kept"),
        }
    }
}
