//! Membership of a consumer group. The member only learns which partitions are ours: a
//! [`Reader`](super::Reader) fetches them, which keeps librdkafka from choosing a start offset and
//! from throwing its prefetch away at every rebalance.

use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::native::{Content, Generation, Native};
use super::{ClientError, notices, settings};
use crate::plan::Connection;
use crate::record::Partition;

pub struct Member {
    native: Native<BaseConsumer>,
    topics: Vec<String>,
    classic: bool,
    /// The member id and generation of the last assignment.
    confirmed: Option<(String, i32)>,
    held: usize,
    /// Whether the change that the group waits on is an assignment.
    unacknowledged: Option<bool>,
}

/// The group waits for [`Member::acknowledge`] before it goes on.
pub enum Change {
    Assigned(Vec<Partition>, Continuity),
    Revoked(Vec<Partition>),
    /// Others may own them already.
    Lost(Vec<Partition>),
}

/// Whether the partitions held before an assignment were ours all along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    Unbroken,
    /// We missed a generation.
    Doubtful,
    /// Nothing vouches for them: the group may have expelled us without the client saying so.
    Broken,
}

impl Member {
    pub fn join(connection: &Connection, id: &str, group: &str, topics: Vec<String>) -> Result<Member, ClientError> {
        let mut config = settings::consumer(connection, id);
        let classic = settings::is_classic(&config);
        // Under KIP-848 a static member that restarts is refused until its old session expires.
        if classic {
            config.set("group.instance.id", id);
        }
        let native = Native::new(config.set("group.id", group).create()?, BaseConsumer::client);
        let member = Member { native, topics, classic, confirmed: None, held: 0, unacknowledged: None };
        member.subscribe()?;
        Ok(member)
    }

    pub fn subscribe(&self) -> Result<(), ClientError> {
        Ok(self.native.client.subscribe(&self.topics.iter().map(String::as_str).collect::<Vec<_>>())?)
    }

    /// An error means that this member is finished.
    pub fn poll(&mut self, wait: Duration) -> Result<Option<Change>, ClientError> {
        while let Some(event) = self.native.poll(wait) {
            match event.content() {
                Content::Assign => {
                    let now = self.standing().map(|(_, id, number)| (id, number));
                    let continuity = continuity(self.confirmed.as_ref(), now.as_ref(), self.classic);
                    let partitions = event.partitions();
                    self.confirmed = now.or(self.confirmed.take());
                    (self.held, self.unacknowledged) = (self.held + partitions.len(), Some(true));
                    return Ok(Some(Change::Assigned(partitions, continuity)));
                }
                Content::Revoke => {
                    let (partitions, lost) = (event.partitions(), self.native.client.assignment_lost());
                    self.confirmed.take_if(|_| lost);
                    (self.held, self.unacknowledged) = (self.held.saturating_sub(partitions.len()), Some(false));
                    return Ok(Some(if lost { Change::Lost(partitions) } else { Change::Revoked(partitions) }));
                }
                Content::Error(error, _) if error.is_permanent() => return Err(error),
                other => match self.native.fatal_error() {
                    Some(error) => return Err(error),
                    None => notices::log(&other),
                },
            }
        }
        Ok(None)
    }

    /// Answers the last change, if that has not been done.
    pub fn acknowledge(&mut self) -> Result<(), ClientError> {
        let (client, none) = (&self.native.client, TopicPartitionList::new());
        let answered = match self.unacknowledged.take() {
            Some(true) => client.incremental_assign(&none),
            Some(false) => client.incremental_unassign(&none),
            None => Ok(()),
        };
        answered.map_err(|error| self.native.fatal_error().unwrap_or(error.into()))
    }

    /// After its session times out, the client forgets its member id but may still send a heartbeat,
    /// which the broker fences as if a twin had come.
    pub fn has_timed_out(&self) -> bool {
        self.native.generation().is_some_and(|generation| generation.member_id().is_empty())
    }

    /// What offsets may be committed with, unless our partitions may have had another owner since
    /// the last assignment. The broker checks the generation but not who owns a partition, so a
    /// zombie that has rejoined in the background would otherwise commit its old work.
    pub fn generation(&self) -> Option<Generation> {
        let (generation, id, number) = self.standing()?;
        let unbroken = continuity(self.confirmed.as_ref(), Some(&(id, number)), self.classic) == Continuity::Unbroken;
        unbroken.then_some(generation)
    }

    /// Without a number or an id, the broker would skip its check altogether.
    fn standing(&self) -> Option<(Generation, String, i32)> {
        let generation = self.native.generation()?;
        let (id, number) = (generation.member_id(), generation.number());
        (number > 0 && !id.is_empty()).then_some((generation, id, number))
    }

    /// Gives up all partitions. Merely closing would keep a static member's idle until it times out.
    pub fn leave(&mut self, give_up: impl Fn() -> bool) -> Result<(), ClientError> {
        self.acknowledge()?;
        self.native.fatal_error().map_or(Ok(()), Err)?;
        self.native.client.unsubscribe();
        while !give_up() && (self.poll(Duration::from_millis(20))?.is_some() || self.held > 0) {
            self.acknowledge()?;
        }
        self.confirmed = None;
        Ok(())
    }
}

/// A member that joins generation n + 1 claims what it held in n, so nobody else is given that.
/// KIP-848's epochs jump, and its client reports every loss.
fn continuity(before: Option<&(String, i32)>, now: Option<&(String, i32)>, classic: bool) -> Continuity {
    match (before, now) {
        (None, _) => Continuity::Broken,
        (Some((old, _)), Some((new, _))) if old != new => Continuity::Broken,
        (Some((_, old)), Some((_, new))) if !classic || matches!(new - old, 0 | 1) => Continuity::Unbroken,
        _ => Continuity::Doubtful,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_member_in_the_same_or_next_generation_is_trusted() {
        let at = |id: &str, number| Some((id.to_owned(), number));
        let judge = |before: Option<_>, now: Option<_>| continuity(before.as_ref(), now.as_ref(), true);
        assert_eq!(judge(at("a", 4), at("a", 4)), Continuity::Unbroken);
        assert_eq!(judge(at("a", 4), at("a", 5)), Continuity::Unbroken);
        assert_eq!(judge(at("a", 4), at("a", 6)), Continuity::Doubtful);
        assert_eq!(judge(at("a", 4), at("b", 5)), Continuity::Broken);
        assert_eq!(judge(at("a", 4), None), Continuity::Doubtful);
        assert_eq!(judge(None, at("a", 1)), Continuity::Broken);
    }
}
