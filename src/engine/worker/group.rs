//! Follows rebalances. The group goes on only once a change is acknowledged, and by then no work
//! from a partition that has left us remains: under the next generation it would commit.

use super::Worker;
use super::watch::Watch;
use crate::base::record::Partition;
use crate::engine::EngineError;
use crate::engine::host::Host;
use crate::kafka::{MemberIdentity, MemberMetadata, Rebalance};

pub struct Membership {
    /// As of the last assignment.
    confirmed: Option<MemberIdentity>,
    must_rejoin: bool,
    /// A generation in which another member may hold what we were given. If our leaving gets lost, we come back to it.
    disputed: Option<i32>,
    watch: Watch,
}

/// Whether the partitions held before were ours all along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Continuity {
    Unbroken,
    /// We missed a generation.
    Doubtful,
    /// Nothing vouches for them: the group may have expelled us without the client saying so.
    Broken,
}

impl Membership {
    pub fn new(must_rejoin: bool, seed: u64) -> Self {
        Membership { confirmed: None, must_rejoin, disputed: None, watch: Watch::new(seed) }
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirmed.is_some()
    }

    /// The generation after a revocation gives those partitions to others. The client may have been in this one already
    /// when we took the last assignment.
    fn note_revocation(&mut self, now: Option<&MemberIdentity>) {
        if let (Some(confirmed), Some(now)) = (&mut self.confirmed, now) {
            confirmed.number = confirmed.number.min(now.number - 1);
        }
    }

    /// A member that joins generation n + 1 claims what it held in n, so nobody else is given that.
    /// KIP-848's epochs jump, and its client reports every loss.
    fn continuity(&self, now: Option<&MemberIdentity>) -> Continuity {
        match (&self.confirmed, now) {
            (None, _) => Continuity::Broken,
            (Some(old), Some(new)) if old.member != new.member => Continuity::Broken,
            (Some(old), Some(new)) if !new.is_classic || matches!(new.number - old.number, 0 | 1) => {
                Continuity::Unbroken
            }
            _ => Continuity::Doubtful,
        }
    }
}

impl<H: Host> Worker<H> {
    /// Without a number or an id, the broker would skip its check altogether.
    fn standing(&self) -> Option<MemberMetadata<H::Generation>> {
        self.host.standing().filter(|standing| standing.place.has_joined())
    }

    /// What offsets may be committed with, unless our partitions may have had another owner since
    /// the last assignment. The broker checks the generation but not who owns a partition, so a
    /// zombie that has rejoined in the background would otherwise commit its old work.
    pub(super) fn generation(&self) -> Option<H::Generation> {
        let MemberMetadata { place, generation } = self.standing()?;
        (self.membership.continuity(Some(&place)) == Continuity::Unbroken).then_some(generation)
    }

    pub(super) fn follow_group(&mut self) -> Result<(), EngineError> {
        while let Some(change) = self.host.group_change()? {
            self.membership.watch.restart(!self.membership.is_confirmed());
            match &change {
                Rebalance::Assigned(partitions) => self.on_assigned(partitions)?,
                Rebalance::Revoked(partitions) => {
                    let place = self.standing().map(|standing| standing.place);
                    self.membership.note_revocation(place.as_ref());
                    self.finish_calls(|partition| partitions.contains(partition))?;
                    self.commit_now()?;
                    self.give_up(partitions, "partitions revoked")?;
                }
                Rebalance::Lost(partitions) => {
                    // The group need not wait: the batch in flight has the old generation, and no other is sealed.
                    self.membership.confirmed = None;
                    self.host.acknowledge()?;
                    self.await_commit()?;
                    self.recover()?;
                    self.give_up(partitions, "partitions lost")?;
                }
            }
            self.host.acknowledge()?;
            if matches!(change, Rebalance::Assigned(_)) && std::mem::take(&mut self.membership.must_rejoin) {
                return self.rejoin();
            }
        }
        if self.membership.watch.calls_for_rejoin(&self.host)? {
            tracing::warn!(worker = self.id, "the group is at rest, but has left out a partition or this worker");
            self.finish_calls(|_| true)?;
            self.commit_now()?;
            self.rejoin()?;
        }
        Ok(())
    }

    fn on_assigned(&mut self, partitions: &[Partition]) -> Result<(), EngineError> {
        let place = self.standing().map(|standing| standing.place);
        let continuity = self.membership.continuity(place.as_ref());
        if continuity != Continuity::Unbroken && !self.seats.is_empty() {
            self.await_commit()?;
            self.recover()?;
            // We claimed partitions that another member may have claimed too.
            if continuity == Continuity::Broken {
                (self.membership.must_rejoin, self.membership.disputed) = (true, place.as_ref().map(|it| it.number));
            }
        }
        self.membership.must_rejoin |= place.as_ref().is_some_and(|it| Some(it.number) == self.membership.disputed);
        self.membership.confirmed = place.or(self.membership.confirmed.take());
        let sources = &self.stage.source.topics;
        self.membership.must_rejoin |=
            partitions.iter().any(|partition| sources.iter().all(|source| *source.name != *partition.topic));
        self.seats.add(partitions);
        Ok(())
    }

    fn give_up(&mut self, partitions: &[Partition], what: &str) -> Result<(), EngineError> {
        tracing::info!(worker = self.id, count = partitions.len(), "{what}");
        partitions.iter().for_each(|partition| self.intake.refusals.forget_all(partition));
        self.seats.remove(&self.host, |partition| partitions.contains(partition))
    }

    fn rejoin(&mut self) -> Result<(), EngineError> {
        tracing::info!(worker = self.id, "joining the group again, for a fresh assignment");
        self.await_commit()?;
        self.recover()?;
        self.seats.remove(&self.host, |_| true)?;
        self.membership.confirmed = None;
        self.host.rejoin()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_member_in_the_same_or_next_generation_is_trusted() {
        let at = |member: &str, number| Some(MemberIdentity { member: member.to_owned(), number, is_classic: true });
        let judge =
            |confirmed, now: Option<_>| Membership { confirmed, ..Membership::new(false, 0) }.continuity(now.as_ref());
        assert_eq!(judge(at("a", 4), at("a", 4)), Continuity::Unbroken);
        assert_eq!(judge(at("a", 4), at("a", 5)), Continuity::Unbroken);
        assert_eq!(judge(at("a", 4), at("a", 6)), Continuity::Doubtful);
        assert_eq!(judge(at("a", 4), at("b", 5)), Continuity::Broken);
        assert_eq!(judge(at("a", 4), None), Continuity::Doubtful);
        assert_eq!(judge(None, at("a", 1)), Continuity::Broken);

        let mut revoked = Membership { confirmed: at("a", 4), ..Membership::new(false, 0) };
        revoked.note_revocation(at("a", 4).as_ref());
        assert_eq!(revoked.continuity(at("a", 4).as_ref()), Continuity::Unbroken);
        assert_eq!(revoked.continuity(at("a", 5).as_ref()), Continuity::Doubtful);
    }
}
