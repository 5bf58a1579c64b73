//! A stage of the file runs as several parts if its records must change partitions on the way. Each part is a
//! [`Stage`] with the same name, and a repartition topic joins it to the next. Wherever a user names or sees a stage, its
//! first part stands for it.

use std::sync::Arc;

use super::{Output, Plan, Stage};
use crate::expr::Slot;
use crate::format::codec::Codecs;

/// What a part does in place of routing.
#[derive(Debug)]
pub struct Forward {
    pub output: Output,
    pub names: CarriedNames,
}

/// The source of a later part.
#[derive(Debug)]
pub struct Repartitioned {
    /// The codecs of the topics that the file names as the stage's sources.
    pub origins: Vec<Codecs>,
    pub names: CarriedNames,
    /// A key's records may come from several partitions. Otherwise the topic only lets them wait and be retried.
    pub regroups: bool,
}

/// The names that steps before the topic give, and steps after it read.
pub type CarriedNames = Vec<(String, Slot)>;

impl Repartitioned {
    /// All sources have one format, so the first serves for one that has left the file.
    #[inline]
    pub fn codecs_of(&self, topic: &str) -> &Codecs {
        self.origins.iter().find(|codecs| codecs.value.topic == topic).unwrap_or(&self.origins[0])
    }
}

/// The stages of the file among these parts, each as its first part.
pub fn file_stages(parts: &[Arc<Stage>]) -> impl Iterator<Item = &Arc<Stage>> {
    parts.iter().filter(|stage| stage.part == 0)
}

impl Plan {
    /// Every part of the stage that `stage` is one of, from the first to the last.
    pub fn parts_of<'p>(&'p self, stage: &'p Stage) -> impl Iterator<Item = &'p Arc<Stage>> {
        self.stages.iter().filter(|part| part.whole_id == stage.whole_id)
    }
}

impl Stage {
    /// The `own_id` of its first part. All parts share the pause that goes under it.
    pub fn whole_own_id(&self) -> &str {
        self.own_id.strip_suffix(&self.id[self.whole_id.len()..]).unwrap_or(&self.own_id)
    }
}
