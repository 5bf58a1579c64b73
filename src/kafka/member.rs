//! Membership of a consumer group. The member only learns which partitions are ours: a
//! [`Reader`](super::Reader) fetches them, which keeps librdkafka from choosing a start offset and
//! from throwing its prefetch away at every rebalance.

use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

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
        let member = Member { native, topics, classic, confirmed: None };
        member.subscribe()?;
        Ok(member)
    }

    fn subscribe(&self) -> Result<(), ClientError> {
        Ok(self.native.client.subscribe(&self.topics.iter().map(String::as_str).collect::<Vec<_>>())?)
    }

    /// An error means that this member is finished.
    pub fn poll(&mut self, wait: Duration) -> Result<Option<Change>, ClientError> {
        while let Some(event) = self.native.poll(wait) {
            match event.content() {
                Content::Assign => {
                    let now = self.standing().map(|(_, id, number)| (id, number));
                    let continuity = continuity(self.confirmed.as_ref(), now.as_ref(), self.classic);
                    self.confirmed = now.or(self.confirmed.take());
                    return Ok(Some(Change::Assigned(event.partitions(), continuity)));
                }
                Content::Revoke if self.native.client.assignment_lost() => {
                    self.confirmed = None;
                    return Ok(Some(Change::Lost(event.partitions())));
                }
                Content::Revoke => return Ok(Some(Change::Revoked(event.partitions()))),
                Content::Error(error, _) if error.is_permanent() => return Err(error),
                other => {
                    if let Some((code, text)) = self.native.client.client().fatal_error() {
                        return Err(ClientError::new(code, text));
                    }
                    notices::log(&other);
                }
            }
        }
        Ok(None)
    }

    pub fn acknowledge(&self, change: &Change) -> Result<(), ClientError> {
        let (client, none) = (&self.native.client, TopicPartitionList::new());
        let answered = match change {
            Change::Assigned(..) => client.incremental_assign(&none),
            Change::Revoked(_) | Change::Lost(_) => client.incremental_unassign(&none),
        };
        answered.map_err(|error| {
            client.client().fatal_error().map_or(error.into(), |(code, text)| ClientError::new(code, text))
        })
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
    pub fn leave(&mut self, held: usize) -> Result<(), ClientError> {
        self.native.client.unsubscribe();
        self.confirmed = None;
        let (deadline, mut held) = (Instant::now() + Duration::from_secs(5), held);
        while Instant::now() < deadline {
            let Some(change) = self.poll(Duration::from_millis(20))? else {
                if held == 0 {
                    return Ok(());
                }
                continue;
            };
            held = match &change {
                Change::Assigned(partitions, _) => held + partitions.len(),
                Change::Revoked(partitions) | Change::Lost(partitions) => held.saturating_sub(partitions.len()),
            };
            self.acknowledge(&change)?;
        }
        Err(Code::OperationTimedOut.into())
    }

    /// Follows [`Member::leave`].
    pub fn join_again(&mut self) -> Result<(), ClientError> {
        self.confirmed = None;
        self.subscribe()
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
