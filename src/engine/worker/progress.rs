//! Moves the records that wait in tasks: takes replies, settles what is ready, and makes calls.

use std::time::Duration;

use super::Worker;
use super::seat::Running;
use crate::base::record::Partition;
use crate::engine::EngineError;
use crate::engine::host::Host;

/// How long a task that is about to close may take to record the calls that it has made.
const FINISH_TIMEOUT: Duration = Duration::from_secs(3);
const FINISH_STEP: Duration = Duration::from_millis(2);

impl<H: Host> Worker<H> {
    /// Says whether there is more to do at once.
    pub(super) fn progress(&mut self) -> Result<bool, EngineError> {
        self.intake.look_at(&self.host);
        if self.intake.schemas.update()? {
            self.seats.each_running().for_each(|(_, running)| running.lacks_schema = false);
        }
        self.seats.take_replies(&self.host, self.intake.now_ms);
        for (_, Running { task, idleness, .. }) in self.seats.each_running() {
            idleness.follow(task, &self.host, self.intake.now_ms)?;
        }
        self.has_unconfirmed |= self.seats.has_kept;
        let advanced = self.intake.advance(&mut self.seats)?;
        if let Some(reason) = advanced.halt {
            return self.halt(reason).map(|()| false);
        }
        let decided = self.may_call() && self.seats.make_calls(&self.host, self.intake.now_ms);
        self.seats.steer_reading(&self.host)?;
        Ok(advanced.has_more || decided)
    }

    /// Lets the calls that these tasks have made come to their commit, so that their next owner need not repeat them.
    pub(super) fn finish_calls(&mut self, chosen: impl Fn(&Partition) -> bool) -> Result<(), EngineError> {
        let deadline = self.host.now() + FINISH_TIMEOUT;
        loop {
            let mut unfinished = false;
            for (_, running) in self.seats.each_running().filter(|(_, running)| chosen(running.task.partition())) {
                running.task.wind_down();
                unfinished |= running.task.has_unsettled_calls();
            }
            if !unfinished || self.seats.dispatcher.has_outage() || self.host.now() >= deadline {
                return Ok(());
            }
            self.host.sleep(FINISH_STEP);
            self.take_reports(Duration::ZERO)?;
            let progressed = self.progress().map(|_| self.commit_if_due(false));
            self.mend(progressed)?;
        }
    }
}
