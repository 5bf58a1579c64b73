//! A stage of the file runs as several parts if its records must change partitions on the way. Each part is a
//! [`Stage`] with the same name, and a repartition topic joins it to the next. Wherever a user names or sees a stage, its
//! first part stands for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Fingerprint, Output, Plan, Stage, StageStep};
use crate::expr::Slot;
use crate::format::codec::Codecs;
use crate::stored::repartition::Carried;

/// What a stage of the file is recognised by after an edit, however it is cut into parts.
#[derive(Debug, Default)]
pub struct WholeStage {
    /// These are its steps that have an id.
    pub steps: Vec<PlacedStep>,
    pub targets: BTreeSet<String>,
    pub has_routes: bool,
}

#[derive(Debug)]
pub struct PlacedStep {
    pub step: StageStep,
    pub fingerprint: Fingerprint,
    pub part: usize,
}

impl WholeStage {
    pub fn of(parts: &[Stage]) -> WholeStage {
        let steps = parts.iter().flat_map(|part| part.steps.iter().map(|step| (step, part.part)));
        let placed = |(step, part): (&StageStep, _)| {
            Some(PlacedStep { fingerprint: step.fingerprint.clone()?, step: step.clone(), part })
        };
        let targets = parts.iter().flat_map(|part| part.targets().map(|target| part.topic(target.output).to_owned()));
        let has_routes = parts.iter().any(|part| !part.routes.is_empty());
        WholeStage { steps: steps.filter_map(placed).collect(), targets: targets.collect(), has_routes }
    }
}

/// What a part does in place of routing.
#[derive(Debug)]
pub struct Forward {
    pub output: Output,
    pub names: CarriedNames,
    /// A record that cannot be handed on fails under this label, which is that of the step that it is handed to.
    pub label: String,
    /// The next step is of this kind, and takes no record without a key.
    pub needs_key: Option<&'static str>,
    /// Its records are a join's other side, and this slot has the event time of each.
    pub other_time: Option<Slot>,
    /// Later parts make idempotency keys or marks from a record's place in its source.
    pub needs_topic_id: bool,
    /// It is there if a later part has a `dedupe` or a stateful `use`.
    pub handover: Option<StateHandover>,
}

/// The steps of later parts that may have run in this one, before an upgrade or an edit, and left state here.
#[derive(Debug)]
pub struct StateHandover {
    /// It changes with those steps and their parts.
    pub id: String,
    /// The repartition topics of the parts that claim ids.
    pub claims_to: Vec<Output>,
    /// The ids of the stateful `use` steps.
    pub state_ids: Vec<String>,
    /// The part only brings several sources together, so their state stays under the keys that it has.
    pub keeps_keys: bool,
    /// A key is the same bytes in the source and in the repartition topic.
    pub has_text_keys: bool,
}

/// The source of a later part.
#[derive(Debug)]
pub struct Repartitioned {
    /// The codecs of the topics that the file names as the stage's sources.
    pub origins: Vec<Codecs>,
    /// The same for the other side, if the part begins with a join.
    pub other_origins: Vec<Codecs>,
    pub names: CarriedNames,
    /// A key's records may come from several partitions. Otherwise the topic only lets them wait and be retried.
    pub regroups: bool,
}

/// The names that steps before the topic give, and steps after it read.
pub type CarriedNames = Vec<(String, Slot)>;

impl Repartitioned {
    /// All sources have one format, so the first serves for one that has left the file.
    #[inline]
    pub fn codecs_of(&self, carried: &Carried<'_>) -> &Codecs {
        let is_other = carried.other_time.is_some() && !self.other_origins.is_empty();
        let origins = if is_other { &self.other_origins } else { &self.origins };
        origins.iter().find(|codecs| codecs.value.topic == carried.topic).unwrap_or(&origins[0])
    }
}

/// The stages of the file among these parts, each as its first part.
pub fn file_stages(parts: &[Arc<Stage>]) -> impl Iterator<Item = &Arc<Stage>> {
    parts.iter().filter(|stage| stage.is_first())
}

impl Plan {
    /// Every part of the stage that `stage` is one of, with the other sides of its joins. The part that reads `from` comes
    /// first, and the rest in flow order.
    pub fn parts_of<'p>(&'p self, stage: &'p Stage) -> impl Iterator<Item = &'p Arc<Stage>> {
        let parts = self.stages.iter().filter(|part| part.whole_id == stage.whole_id);
        parts.clone().filter(|part| part.is_first()).chain(parts.filter(|part| !part.is_first()))
    }
}

/// Returns the id of the stage, if `id` is that of the other side of one of its joins.
pub fn stage_of_side(id: &str) -> Option<&str> {
    let (stage, number) = id.strip_suffix(".with")?.rsplit_once(".repartition-")?;
    number.parse::<u32>().is_ok().then_some(stage)
}

impl Stage {
    /// Whether it is the part that reads the stage's `from`.
    pub fn is_first(&self) -> bool {
        self.part == 0 && self.side_of.is_none()
    }

    /// Whether it reads topics that the file names, in `from` or in a join's `with`.
    pub fn reads_sources(&self) -> bool {
        self.part == 0
    }

    /// The step that moves its watermark.
    pub fn timed_step(&self) -> Option<&StageStep> {
        self.timing().map(|(at, _)| &self.steps[at])
    }

    /// The label of a failure after its last step.
    #[cold]
    pub fn exit_label(&self) -> &str {
        self.forward.as_ref().map_or("to", |forward| &forward.label)
    }

    pub fn joins(&self) -> bool {
        self.needs().any(|needs| needs.joins)
    }

    /// The `own_id` of its first part. All parts share the pause that goes under it.
    pub fn whole_own_id(&self) -> &str {
        self.own_id.strip_suffix(&self.id[self.whole_id.len()..]).unwrap_or(&self.own_id)
    }
}
