//! Which offsets of a dead-letter topic a stage's operators have closed.

use std::collections::BTreeMap;

use crate::base::record::NextOffset;
use crate::kafka::topic_id;
use crate::stored::control::{ClosedRanges, Disposition, Signature};

#[derive(Default, PartialEq)]
pub struct Closed {
    /// Maps a range's partition and first offset to the offset past it, and the index of its signature.
    ranges: BTreeMap<(i32, i64), (i64, usize)>,
    signatures: Vec<(Signature, u64)>,
}

impl Closed {
    pub fn of(topic: &str, id: &str, mut closures: Vec<ClosedRanges>) -> Closed {
        closures.retain(|closure| closure.topic == topic && topic_id::is_same(&closure.topic_id, id));
        closures.sort_by_key(|closure| (closure.partition, closure.ranges.first().copied()));
        let mut closed = Closed::default();
        for (at, ClosedRanges { partition, ranges, letters, signature, .. }) in closures.into_iter().enumerate() {
            closed.ranges.extend(ranges.into_iter().map(|(from, to)| ((partition, from), (to, at))));
            closed.signatures.push((signature, letters));
        }
        closed
    }

    fn range_at(&self, partition: i32, offset: i64) -> Option<(i64, usize)> {
        let (_, range) = self.ranges.range((partition, i64::MIN)..=(partition, offset)).next_back()?;
        Some(*range).filter(|(to, _)| offset < *to)
    }

    pub fn signature(&self, partition: i32, offset: i64) -> Option<&Signature> {
        self.range_at(partition, offset).map(|(_, at)| &self.signatures[at].0)
    }

    /// The first offset from here on that may hold an open dead letter.
    pub fn skip(&self, partition: i32, mut from: NextOffset) -> NextOffset {
        while let Some((to, _)) = self.range_at(partition, from.0) {
            from = NextOffset(to);
        }
        from
    }

    pub fn count(&self, action: Disposition) -> u64 {
        self.signatures.iter().filter(|(signature, _)| signature.action == action).map(|(_, letters)| letters).sum()
    }
}
