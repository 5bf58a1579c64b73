//! Edits that cut a stage into other parts than it had, and would strand records or state in the old ones.

use super::open_state::OpenState;
use super::{EngineError, opening};
use crate::base::record::Partition;
use crate::kafka::{Bound, Cluster, Isolation, Reader};
use crate::plan::{PlacedStep, Plan, Stage};
use crate::steps::postgres::Postgres;
use crate::stored::control::{Manifest, ManifestPart};
use crate::stored::offset_metadata::OffsetMetadata;
use crate::task::Position;

#[derive(Debug, thiserror::Error)]
pub enum Recut {
    #[error(
        "about {records} records are halfway through stage `{stage}`, in {topic} or waiting behind it, \
         and this file would lose them or give them to the wrong steps.\n\
         Put the stage back as it was, and change it after `run --drain` with nothing writing to its sources; \
         or delete {topic} and the group `{group}` to give the records up."
    )]
    Records { stage: String, topic: String, group: String, records: u64 },
    #[error("stage `{stage}` has {} behind {topic}, which this file would no longer read.\n{}.", .open.contents(), .open.way_out())]
    Open { stage: String, topic: String, open: OpenState },
    #[error(
        "a `join` of stage `{stage}` has records waiting to be matched with those of {topic}, which its `with` no longer names.\n{}.",
        OpenState::JoinRecords.way_out()
    )]
    OtherSide { stage: String, topic: String },
    #[error(
        "{step} of stage `{stage}` has its state behind {topic}, and in this file would run before that topic and forget it.\n\
         Put `key: key` where a `key` step or a source has gone, which keeps the repartition. \
         To start with no state, give the step a new `{id_key}`."
    )]
    State { stage: String, step: String, topic: String, id_key: &'static str },
    #[error(
        "{step} of stage `{stage}` would move across a repartition, away from its marks, while {records} records wait \
         that may have run its statements, and would run them again.\n\
         Run the stage as it was with `--drain` first, and replay or discard its dead letters."
    )]
    Marks { stage: String, step: String, records: u64 },
}

pub fn check(plan: &Plan, manifests: &[Manifest], cluster: &Cluster) -> Result<(), EngineError> {
    let stage_of = |own_id: &str| plan.stages().find(|stage| stage.own_id == own_id);
    for old in manifests {
        match (&old.part, stage_of(&old.stage)) {
            (Some(part), Some(now)) if ManifestPart::of(now).as_ref() == Some(part) => {}
            (Some(part), now) => check_left(old, stage_of(&part.of), now.is_none(), cluster)?,
            (None, _) => {}
        }
    }
    for side in plan.stages().filter(|stage| stage.side_of.is_some()) {
        check_side(side, manifests, cluster)?;
    }
    for old in manifests.iter().filter(|old| old.part.is_none()) {
        let Some(stage) = stage_of(&old.stage) else { continue };
        for step in &stage.whole.steps {
            let number = old.part_of(step).filter(|&number| number != step.part);
            let is_it =
                |it: &&Manifest| it.part.as_ref().is_some_and(|it| it.of == old.stage && Some(it.number) == number);
            let former = if number == Some(0) { Some(old) } else { manifests.iter().find(is_it) };
            former.map_or(Ok(()), |former| check_moved(stage, step, former, cluster))?;
        }
    }
    Ok(())
}

/// Fails if a topic has left a join's `with` while records wait. They would be matched with another topic's, or be read
/// in its format.
fn check_side(side: &Stage, manifests: &[Manifest], cluster: &Cluster) -> Result<(), EngineError> {
    let Some(old) = manifests.iter().find(|old| old.stage == side.own_id) else { return Ok(()) };
    let is_read = |topic: &str| side.source.topics.iter().any(|source| source.name == topic);
    let dropped = old.sources.iter().find(|(topic, source)| source.read && !is_read(topic));
    let joining = manifests.iter().find(|it| Some(&*it.stage) == side.own_id.strip_suffix(".with"));
    match dropped.zip(joining) {
        Some(((topic, _), joining)) if left_in(joining, cluster)? != (0, None) => {
            Err(Recut::OtherSide { stage: side.name.clone(), topic: topic.clone() }.into())
        }
        _ => Ok(()),
    }
}

/// Estimates the records that are unread or wait in a later part, and says what its timed step holds, if anything.
pub fn left_in(old: &Manifest, cluster: &Cluster) -> Result<(u64, Option<OpenState>), EngineError> {
    let Some((topic, source)) = old.sources.first_key_value() else { return Ok((0, None)) };
    let (reader, partitions, committed) = committed(old, cluster)?;
    let mut records = metadata(&committed).map(|it| it.waiting() + it.time.merging as u64).sum();
    if cluster.topics([&**topic])?.get(topic).is_some_and(|facts| facts.is(&source.topic_id)) {
        let [firsts, ends] = [Bound::Start, Bound::End].map(|it| reader.bounds(&partitions, it, Cluster::TIMEOUT));
        for ((first, end), position) in firsts?.into_iter().zip(ends?).zip(&committed) {
            let next = position.as_ref().map_or(first, |position| position.next.max(first));
            // The last offset is a transaction's marker.
            records += (end.0 - next.0 - 1).max(0) as u64;
        }
    }
    let open = OpenState::of(old.aggregate.as_deref().unwrap_or_default());
    Ok((records, metadata(&committed).any(|it| open.is_in(it)).then_some(open)))
}

/// Checks a later part that `is_gone`, or that begins at another step now. `stage` is its stage, if the file has it.
fn check_left(old: &Manifest, stage: Option<&Stage>, is_gone: bool, cluster: &Cluster) -> Result<(), EngineError> {
    let (Some(part), Some(topic)) = (&old.part, old.sources.keys().next()) else { return Ok(()) };
    let name = stage.map_or(&part.of, |stage| &stage.name).clone();
    match left_in(old, cluster) {
        // The permissions for it may have gone with the stage.
        Err(EngineError::Kafka(error)) if stage.is_none() && error.is_permanent() => {
            tracing::warn!(stage = name, cause = %error, "cannot tell whether records wait in {topic}");
            Ok(())
        }
        Err(error) => Err(error),
        Ok((_, Some(open))) if is_gone && stage.is_some() => {
            Err(Recut::Open { stage: name, topic: topic.clone(), open }.into())
        }
        Ok((0, _)) => Ok(()),
        Ok((records, _)) => {
            Err(Recut::Records { stage: name, topic: topic.clone(), group: old.group.clone(), records }.into())
        }
    }
}

/// Checks a step that ran in the `former` part, and runs in another now. State follows it only to a later one.
fn check_moved(stage: &Stage, placed: &PlacedStep, former: &Manifest, cluster: &Cluster) -> Result<(), EngineError> {
    let (stage, step) = (stage.name.clone(), placed.step.label.clone());
    let leaves_state =
        placed.step.needs().has_state() && former.part.as_ref().is_some_and(|it| it.number > placed.part);
    let leaves_marks =
        placed.step.as_kind::<Postgres>().is_some_and(|it| it.automatic_marks().is_some() && it.needs_marks());
    if !leaves_state && !leaves_marks {
        return Ok(());
    }
    let (_, partitions, committed) = committed(former, cluster)?;
    if leaves_state && metadata(&committed).any(|it| it.changelog_end > Some(0)) {
        let (topic, id_key) = (partitions[0].topic.to_string(), placed.fingerprint.id_key);
        return Err(Recut::State { stage, step, topic, id_key }.into());
    }
    match metadata(&committed).map(OffsetMetadata::waiting).sum() {
        records @ 1.. if leaves_marks => Err(Recut::Marks { stage, step, records }.into()),
        _ => Ok(()),
    }
}

type Offsets = (Reader, Vec<Partition>, Vec<Option<Position>>);

fn committed(part: &Manifest, cluster: &Cluster) -> Result<Offsets, EngineError> {
    let reader = Reader::new(&cluster.connection, "onceflow", &part.group, Isolation::Uncommitted)?;
    let partitions = Vec::from_iter(part.partitions());
    let committed = opening::positions(&partitions, reader.committed(&partitions, Cluster::TIMEOUT)?)?;
    Ok((reader, partitions, committed))
}

fn metadata(committed: &[Option<Position>]) -> impl Iterator<Item = &OffsetMetadata> {
    committed.iter().flatten().map(|position| &position.offset_metadata)
}
