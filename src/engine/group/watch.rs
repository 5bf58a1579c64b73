//! Looks for a classic group that has come to rest with a partition unowned, or without this worker. Nothing else would
//! mend either until the next rebalance.
//!
//! A rebalance takes a partition from its owner in one round, and gives it to another in a second, for which the old
//! owner must ask. If that one is restarted in between, it gets its static place back and never asks
//! (`a_partition_finds_an_owner_when_its_last_one_restarts_in_a_handover`). An assignor may also not have heard of a
//! new partition.

use std::time::{Duration, Instant};

use crate::kafka::{Coverage, MemberIdentity};

/// A newcomer looks this soon, since it may be such a restart. Twice this outlasts the time that an owner takes to let
/// go.
const SOON: Duration = Duration::from_secs(3);
const ROUTINE: Duration = Duration::from_secs(30);
/// Jitter lets one worker act first, and its rebalance spares the others.
const JITTER_MS: u64 = 15_000;

#[derive(Default)]
pub struct CoverageWatch {
    routine: Duration,
    /// The pause began then, just after the last rebalance or answer.
    since: Option<Instant>,
    is_eager: bool,
    is_asking: bool,
    /// The last answer showed a fault.
    suspects: bool,
    /// It has called for a rejoin, and had no good answer since.
    has_acted: bool,
}

impl CoverageWatch {
    pub fn new(seed: u64) -> CoverageWatch {
        CoverageWatch { routine: ROUTINE + Duration::from_millis(seed % JITTER_MS), ..CoverageWatch::default() }
    }

    /// The group has changed, so an answer that is on its way no longer counts.
    pub fn restart(&mut self, is_newcomer: bool) {
        (self.since, self.is_asking, self.suspects, self.is_eager) =
            (None, false, false, is_newcomer && !self.has_acted);
    }

    /// Says once that it is time to ask.
    pub fn is_due(&mut self, now: Instant) -> bool {
        let pause = if self.is_eager { SOON } else { self.routine };
        now >= *self.since.get_or_insert(now) + pause && !std::mem::replace(&mut self.is_asking, true)
    }

    /// Takes an answer, and says whether two in a row have shown a fault.
    pub fn calls_for_rejoin(&mut self, coverage: Option<Coverage>, identity: Option<MemberIdentity>) -> bool {
        if !std::mem::take(&mut self.is_asking) {
            return false;
        }
        self.since = None;
        let is_faulty = match (coverage, identity.filter(|identity| identity.is_classic)) {
            (_, None) => false,
            (Some(Coverage::Orphans), _) => true,
            (Some(Coverage::Whole), Some(identity)) => !identity.has_joined(),
            (Some(Coverage::Rebalancing) | None, _) => {
                self.suspects = false;
                return false;
            }
        };
        let is_proven = is_faulty && self.suspects;
        self.suspects = is_faulty && !is_proven;
        self.is_eager &= self.suspects;
        self.has_acted = is_proven || self.has_acted && is_faulty;
        is_proven
    }
}
