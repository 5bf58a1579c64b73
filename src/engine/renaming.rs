//! Recognises a stage or a topology that was renamed. Under its new name it has no offsets, state or idempotency keys,
//! and would do all of its work again.

use std::cell::OnceCell;

use super::EngineError;
use crate::kafka::{Cluster, Start};
use crate::ops::control::Control;
use crate::ops::topics::Topics;
use crate::plan::{Plan, Stage, control_topic, stage_of_side};
use crate::stored::control::Manifest;

#[derive(Debug, thiserror::Error)]
pub enum Renamed {
    #[error(
        "stage `{stage}` is new to {topic}, and takes the place of stage `{old}`, so it would repeat or skip records.\n\
         If it is that stage renamed, give it `id: {old}`, which keeps its offsets, state, topics and idempotency keys. \
         To start afresh, write a `from.start` that its file did not have, such as a time."
    )]
    Stage { stage: String, old: String, topic: String },
    #[error(
        "stage `{stage}` is new, and relays the outbox that stage `{old}` did, so it could repeat or lose rows.\n\
         If it is that stage renamed, give it `id: {old}`. Otherwise run that stage with `--drain`, and delete {topic}."
    )]
    Relay { stage: String, old: String, topic: String },
    #[error(
        "stage `{stage}` is new to {topic}, and does what a stage of topology `{old}` has done, so it would repeat records.\n\
         If this is that topology renamed, put `name: {old}` back. \
         To start afresh, write a `{key}.start` that its file did not have, such as a time."
    )]
    Topology { stage: String, old: String, topic: String, key: &'static str },
    #[error(
        "stage `{stage}` would read {topic} under a new group, though stage `{old}` has read it before, \
         so its `join` would match records again or skip them.\n\
         If the stage is renamed, give it `id: {old}`. If the `join` has moved or changed sides, put it back. \
         To start afresh, write a `{key}.start` that its file did not have, such as a time."
    )]
    Join { stage: String, old: String, topic: String, key: &'static str },
}

/// Fails if the stage meets a source for the first time, in place of another stage, with no word on where to start.
/// `names` keeps the list of the cluster's topics for the next stage.
pub fn check(
    plan: &Plan,
    stage: &Stage,
    control: &Control,
    cluster: &Cluster,
    (topics, names): (&Topics, &OnceCell<Vec<String>>),
) -> Result<(), EngineError> {
    // A later part reads a topic that is named after it, and its first part speaks for it.
    if stage.part > 0 {
        return Ok(());
    }
    let (own, mut others) = (control.manifest(stage), control.manifests());
    others.retain(|other| other.stage != stage.own_id);
    others.sort_by_key(|other| std::cmp::Reverse(other.since));
    for topic in stage.source.topics.iter().map(|source| &source.name) {
        if own.as_ref().is_some_and(|own| own.knows(topic)) {
            continue;
        }
        if stage.source.outbox.is_some() {
            return check_relay(plan, stage, &others, cluster);
        }
        let has_left = |other: &Manifest| {
            !plan.stages().any(|it| it.own_id == other.stage && it.source.topics.iter().any(|it| it.name == *topic))
        };
        let is_alike = |other: &Manifest| other.shares_target(stage).is_none_or(|it| it || other.shares_step(stage));
        let old = others.iter().find(|it| it.has_read(topic, &topics[topic].id) && has_left(it) && is_alike(it));
        let (name, key) = (stage.name.clone(), if stage.is_first() { "from" } else { "with" });
        if let Some(old) = old.filter(|old| !has_new_start(stage, old)) {
            let is_of_join = !stage.is_first() || stage_of_side(&old.stage).is_some();
            let (stage, old, topic) = (name, old.whole_stage().to_owned(), topic.clone());
            let renamed = if is_of_join {
                Renamed::Join { stage, old, topic, key }
            } else {
                Renamed::Stage { stage, old, topic }
            };
            return Err(renamed.into());
        }
        let names = names.get_or_init(|| cluster.topic_names().unwrap_or_default());
        if let Some(old) = former_topology(plan, stage, (topic, &topics[topic].id), (cluster, names)) {
            return Err(Renamed::Topology { stage: name, old, topic: topic.clone(), key }.into());
        }
    }
    Ok(())
}

/// A `start` that the file has had all along says nothing about this change. A manifest without targets does not tell
/// which it had either, so then only a time counts.
fn has_new_start(stage: &Stage, old: &Manifest) -> bool {
    let can_tell = old.shares_target(stage).is_some() || matches!(stage.source.start, Start::Time(_));
    can_tell && stage.source.written_start().is_some_and(|start| Some(start) != old.start)
}

/// A stage with an outbox reads a topic that is named after it, so the table is what it shares with its former self.
fn check_relay(plan: &Plan, stage: &Stage, others: &[Manifest], cluster: &Cluster) -> Result<(), EngineError> {
    for old in others.iter().filter(|old| plan.stages().all(|it| it.own_id != old.stage) && old.may_relay_as(stage)) {
        let topic = format!("{}.{}.outbox", plan.name, old.stage);
        if old.knows(&topic) && cluster.topics([&*topic])?.get(&topic).is_some_and(|it| old.has_read(&topic, &it.id)) {
            return Err(Renamed::Relay { stage: stage.name.clone(), old: old.stage.clone(), topic }.into());
        }
    }
    Ok(())
}

/// Every stage leaves a replay topic that is named after its source, its topology and itself. That leads to the control
/// topic, if this client may see both.
fn former_topology(
    plan: &Plan,
    stage: &Stage,
    (topic, id): (&str, &str),
    (cluster, names): (&Cluster, &[String]),
) -> Option<String> {
    let (prefix, suffix) = (format!("{topic}."), format!(".{}.replay", stage.own_id));
    let topologies = names.iter().filter_map(|name| name.strip_prefix(&prefix)?.strip_suffix(&suffix));
    let did_the_same = |name: &str| {
        let control = Control::unread(&Plan { name: name.to_owned(), ..plan.clone() }).ok()?;
        control.catch_up_to_stable().ok()?;
        let old = control.manifest(stage).filter(|old| old.has_read(topic, id) && !has_new_start(stage, old))?;
        match old.shares_target(stage) {
            // Its manifest does not say what it writes, so only that it no longer runs speaks for a rename.
            None => Some(cluster.members(&old.group).ok()?.is_empty()),
            Some(is_shared) => Some(is_shared || !stage.whole.has_routes && old.shares_step(stage)),
        }
    };
    let mut others = topologies.filter(|name| *name != plan.name && names.contains(&control_topic(name)));
    others.find(|name| did_the_same(name) == Some(true)).map(str::to_owned)
}
