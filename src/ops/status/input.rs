//! Where a stage stands in one source partition, and in the partitions that go with it.

use serde::Serialize;

use crate::base::record::{NextOffset, Partition};
use crate::kafka::Committed;
use crate::stored::offset_metadata::OffsetMetadata;

pub struct InputPosition {
    pub partition: Partition,
    /// The topic is the stage's own, so no `--to` and no `on_gap` applies to it.
    pub is_repartition: bool,
    pub committed: Option<Committed>,
    pub basis: Basis,
    /// Where a task would start, if it could.
    pub next: Option<NextOffset>,
    pub extent: Extent,
    pub metadata: OffsetMetadata,
    pub followed: Vec<Followed>,
    /// The changelog, if it is not the one that the offset was committed with, or is shorter.
    pub lost_changelog: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    Committed,
    /// It has never had an offset, and `from.start` applies.
    Start,
    /// It had an offset, which has expired or was deleted.
    Expired,
}

#[derive(Clone, Copy)]
pub struct Extent {
    pub first: NextOffset,
    /// Where an open transaction begins, or else the end.
    pub stable: NextOffset,
    pub end: NextOffset,
}

/// A partition of a retry tier or of the replay topic.
pub struct Followed {
    pub partition: Partition,
    pub role: InputRole,
    pub next: NextOffset,
    /// It is `None` if the topic has been deleted since records went to wait in it.
    pub extent: Option<Extent>,
    pub waiting: u64,
    /// Whether `next` is a committed position, and not just the log's start.
    pub is_committed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputRole {
    Tier,
    /// A tier that has left the file.
    Retired,
    Replay,
}

impl InputPosition {
    /// Where reading goes on, once what was deleted has been skipped. With no position, all of the log counts as unread.
    pub fn readable(&self) -> NextOffset {
        self.next.map_or(self.extent.first, |next| next.max(self.extent.first))
    }

    pub fn deleted_unread(&self) -> u64 {
        self.next.map_or(0, |next| (self.extent.first.0 - next.0).max(0) as u64)
    }

    pub fn is_truncated(&self) -> bool {
        self.next > Some(self.extent.end)
    }

    pub fn waiting_retries(&self) -> u64 {
        self.followed.iter().filter(|it| it.role != InputRole::Replay).map(|it| it.waiting).sum()
    }

    pub fn merging_records(&self) -> u64 {
        self.metadata.time.merging as u64
    }

    pub fn waiting_replays(&self) -> u64 {
        self.followed.iter().filter(|it| it.role == InputRole::Replay).map(|it| it.waiting).sum()
    }

    /// The tiers of which no offset says any more how far the stage has read them. Beside a source offset, an empty
    /// one needs none.
    pub fn expired_tiers(&self) -> impl Iterator<Item = &Followed> {
        let is_ours = self.committed.as_ref().is_some_and(|it| OffsetMetadata::is_in(&it.metadata));
        let has_expired = self.basis != Basis::Start && !is_ours;
        let is_empty = move |it: &Followed| self.committed.is_some() && it.extent.is_none_or(|it| it.first == it.end);
        self.followed.iter().filter(move |it| has_expired && !it.is_committed && !is_empty(it))
    }

    /// Describes what the offset's metadata names and Kafka no longer has.
    pub fn losses(&self) -> impl Iterator<Item = String> {
        let lost = self.followed.iter().filter(|it| it.is_lost());
        let tiers = lost.map(|Followed { partition, waiting, .. }| match waiting {
            0 => format!("{partition} was deleted or has lost records, with whatever was unread in it"),
            _ => format!("{partition} was deleted or has lost records; {waiting} waited in it"),
        });
        let changelog = self.lost_changelog.iter().map(|topic| {
            let (partition, held) = (Partition::new(topic, self.partition.number), self.metadata.held_records);
            let held = held + self.merging_records();
            format!("{partition} was deleted or has lost records, with its seen ids and {held} held records")
        });
        let has_lost = self.is_repartition && (self.deleted_unread() > 0 || self.is_truncated());
        tiers.chain(changelog).chain(has_lost.then(|| format!("{} has lost records", self.partition)))
    }
}

impl Followed {
    pub fn is_lost(&self) -> bool {
        self.extent.is_none_or(|extent| self.next > extent.end || self.waiting > 0 && self.next == extent.end)
    }
}
