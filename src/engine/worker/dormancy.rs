//! A worker that has long had nothing to do stops looking for work, and is woken when some comes. Each look costs
//! little, but a process with many idle stages would do nothing else.

use std::time::Duration;

use super::Worker;
use crate::engine::host::Host;

/// It must have committed nothing for this long. That outlasts the first looks that a newcomer takes at its group.
const DORMANT_AFTER: Duration = Duration::from_secs(10);

impl<H: Host> Worker<H> {
    /// Nothing that the worker looks at in each turn may be waiting, unless that wakes it.
    pub(super) fn is_dormant(&self) -> bool {
        self.run.ready_since().is_some_and(|since| self.host.now() - since >= DORMANT_AFTER)
            && self.intake.batch.opened.is_none()
            && self.stale.is_none()
            && self.group.is_stable()
            && self.intake.tables.are_loaded()
            && self.slots.await_only_records()
    }
}
