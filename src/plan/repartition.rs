//! A stage of the file runs as several parts if its records must change partitions on the way. Each part is a
//! [`Stage`](super::Stage) with the same name, and a repartition topic joins it to the next.

use super::Output;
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
