//! Looks for a classic group that has come to rest with a partition unowned, or without this worker. Nothing else would
//! mend either until the next rebalance.
//!
//! A rebalance takes a partition from its owner in one round, and gives it to another in a second, for which the old
//! owner must ask. If that one is restarted in between, it gets its static place back and never asks. An assignor may
//! also not have heard of a new partition.

use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use crate::engine::EngineError;
use crate::engine::host::{Clock, CoverageInquiry, GroupClient};
use crate::kafka::Coverage;

/// For a newcomer, which may be such a restart. Two of these outlast the time that an owner takes to let go.
const SOON: Duration = Duration::from_secs(3);
const ROUTINE: Duration = Duration::from_secs(30);
/// So that one worker acts, and its rebalance spares the others.
const JITTER_MS: u64 = 15_000;

pub struct Watch {
    routine: Duration,
    /// Of the last change or answer.
    since: Option<Instant>,
    is_eager: bool,
    inquiry: Option<CoverageInquiry>,
    /// The last answer showed a fault.
    suspects: bool,
    /// It has called for a rejoin, and had no good answer since.
    has_acted: bool,
}

impl Watch {
    pub fn new(seed: u64) -> Watch {
        let routine = ROUTINE + Duration::from_millis(seed % JITTER_MS);
        Watch { routine, since: None, is_eager: false, inquiry: None, suspects: false, has_acted: false }
    }

    /// After a change in the group.
    pub fn restart(&mut self, is_newcomer: bool) {
        (self.since, self.inquiry, self.suspects, self.is_eager) = (None, None, false, is_newcomer && !self.has_acted);
    }

    /// Once two answers in a row have shown a fault.
    pub fn calls_for_rejoin(&mut self, host: &(impl Clock + GroupClient)) -> Result<bool, EngineError> {
        let Some(inquiry) = &self.inquiry else {
            let (now, pause) = (host.now(), if self.is_eager { SOON } else { self.routine });
            if now >= *self.since.get_or_insert(now) + pause {
                self.inquiry = Some(host.ask_coverage()?);
            }
            return Ok(false);
        };
        let coverage = match inquiry.try_recv() {
            Err(TryRecvError::Empty) => return Ok(false),
            Err(TryRecvError::Disconnected) => None,
            Ok(answer) => answer.inspect_err(|error| tracing::debug!(cause = %error, "cannot describe the group")).ok(),
        };
        (self.since, self.inquiry) = (None, None);
        let place = host.standing().map(|standing| standing.place).filter(|place| place.is_classic);
        let is_faulty = match (coverage, place) {
            (_, None) => false,
            (Some(Coverage::Orphans), _) => true,
            (Some(Coverage::Whole), Some(place)) => !place.has_joined(),
            (Some(Coverage::Rebalancing) | None, _) => {
                self.suspects = false;
                return Ok(false);
            }
        };
        let is_proven = is_faulty && self.suspects;
        self.suspects = is_faulty && !is_proven;
        self.is_eager &= self.suspects;
        self.has_acted = is_proven || self.has_acted && is_faulty;
        Ok(is_proven)
    }
}
