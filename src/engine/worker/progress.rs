//! Moves the records that wait in tasks: takes replies, settles what is ready, and makes calls.

use super::Worker;
use crate::engine::EngineError;
use crate::engine::host::Host;

impl<H: Host> Worker<H> {
    /// Says whether there is more to do at once.
    pub(super) fn progress(&mut self) -> Result<bool, EngineError> {
        self.intake.look_at(&self.host);
        if self.intake.schemas.update()? {
            self.slots.each_running().for_each(|(_, running)| running.lacks_schema = false);
        }
        self.slots.take_replies(&self.host, self.intake.now_ms);
        for watch in &mut self.time_watches {
            watch.follow(&mut self.slots, &self.host, self.intake.now_ms)?;
        }
        if let Some(watch) = &mut self.handover_watch {
            watch.follow(&mut self.slots, &self.host, self.intake.now_ms)?;
        }
        self.has_unconfirmed |= self.slots.has_kept;
        self.intake.tables.confirm_ends(&mut self.slots, self.intake.now_ms);
        let advanced = self.intake.advance(&mut self.slots)?;
        self.intake.tables.ask_for_ends(&mut self.slots, &self.host, self.intake.now_ms)?;
        if let Some(reason) = advanced.halt {
            self.halt(reason);
            return Ok(false);
        }
        let decided = self.may_call() && self.slots.make_calls(&self.host, self.intake.now_ms);
        self.slots.steer_reading(&self.host, self.intake.now_ms)?;
        self.host.note_dormancy(self.is_dormant().then(|| self.slots.len()));
        Ok(advanced.has_more || decided)
    }
}
