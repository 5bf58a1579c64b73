//! A rebalance takes a partition from its owner in one round, and gives it to another in a second, for which the old
//! owner must ask. If that one is restarted in between, it gets its static place back and never asks. Kafka then leaves
//! the partition unread until the next rebalance, so each member that is new to the group looks for such orphans.

use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use crate::engine::EngineError;
use crate::engine::host::{Clock, Group, OrphanInquiry};

/// Longer than an owner takes to finish its calls and let go.
const HANDOVER: Duration = Duration::from_secs(5);

pub enum OrphanWatch {
    Off,
    Waiting(Instant),
    Asked(OrphanInquiry),
}

impl OrphanWatch {
    pub fn start(now: Instant) -> OrphanWatch {
        OrphanWatch::Waiting(now + HANDOVER)
    }

    /// Ends with the first answer.
    pub fn has_found_any(&mut self, host: &(impl Clock + Group)) -> Result<bool, EngineError> {
        match self {
            OrphanWatch::Waiting(until) if host.now() >= *until => *self = OrphanWatch::Asked(host.ask_orphans()?),
            OrphanWatch::Asked(inquiry) => match inquiry.try_recv() {
                Ok(Ok(has_orphans)) => {
                    *self = OrphanWatch::Off;
                    return Ok(has_orphans);
                }
                Ok(Err(_)) | Err(TryRecvError::Disconnected) => *self = OrphanWatch::start(host.now()),
                Err(TryRecvError::Empty) => {}
            },
            OrphanWatch::Off | OrphanWatch::Waiting(_) => {}
        }
        Ok(false)
    }
}
