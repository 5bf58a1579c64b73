//! `retry_rate`: keeps a full tier from falling on a service that has just come back.

use crate::plan::Stage;

/// How far it may catch up after a wait, which makes up for a coarse clock.
const BURST_MS: f64 = 50.0;

/// Each worker has one.
pub struct Pace {
    gap_ms: f64,
    next_ms: f64,
}

impl Pace {
    pub fn new(stage: &Stage) -> Pace {
        Pace { gap_ms: stage.retry.rate.map_or(0.0, |rate| 1000.0 * stage.workers as f64 / rate), next_ms: 0.0 }
    }

    pub(super) fn next_ms(&self) -> i64 {
        self.next_ms.ceil() as i64
    }

    /// Whether a record may be taken now.
    pub(super) fn take(&mut self, now_ms: i64) -> bool {
        let (now_ms, burst_ms) = (now_ms as f64, if self.gap_ms < BURST_MS { BURST_MS } else { 0.0 });
        // The clock may have been set back.
        self.next_ms = self.next_ms.clamp(now_ms - burst_ms, now_ms + self.gap_ms);
        let allowed = self.next_ms <= now_ms;
        if allowed {
            self.next_ms += self.gap_ms;
        }
        allowed
    }
}
