//! Tells tasks when every partition of their part has handed its state over to the later parts.

use std::sync::Arc;
use std::sync::mpsc::TryRecvError;
use std::time::Duration;

use super::slots::TaskSlots;
use crate::base::sync::Throttle;
use crate::engine::EngineError;
use crate::engine::ask_again::{self, AskAgain};
use crate::engine::host::{Host, TimeInquiry};
use crate::plan::{ChainSource, ChainStage, EventClock, Stage};

/// The pause between two surveys doubles from the first of these to the second.
const PAUSE_MS: (i64, i64) = (20, 1000);

pub struct HandoverWatch {
    /// A survey goes by a clock's chain, and this one has only the part itself.
    own_part: Arc<EventClock>,
    inquiry: Option<TimeInquiry>,
    answered_ms: i64,
    pause_ms: i64,
    ask_again: AskAgain,
    logged: Throttle<()>,
}

impl HandoverWatch {
    pub fn of(stage: &Stage) -> Option<HandoverWatch> {
        let id = stage.handover()?.id.clone();
        let sources = stage.source.topics.iter().map(|it| ChainSource { topic: it.name.clone(), feeders: Vec::new() });
        let (name, group) = (stage.name.clone(), stage.group.clone());
        let chain = vec![ChainStage { name, group, sources: sources.collect(), results: None, is_only_way: true }];
        Some(HandoverWatch {
            own_part: Arc::new(EventClock { id, grace: 0, merges: false, chain }),
            inquiry: None,
            answered_ms: 0,
            pause_ms: 0,
            ask_again: AskAgain::default(),
            logged: Throttle::new(Duration::from_secs(30)),
        })
    }

    pub fn follow(&mut self, slots: &mut TaskSlots, host: &impl Host, now_ms: i64) -> Result<(), EngineError> {
        if !slots.each_running().any(|(_, running)| running.task.awaits_handovers()) {
            (self.inquiry, self.pause_ms) = (None, 0);
            return Ok(());
        }
        let stage = &self.own_part.chain[0].name;
        match self.inquiry.as_ref().map(TimeInquiry::try_recv) {
            None if (0..self.pause_ms).contains(&(now_ms - self.answered_ms)) => return Ok(()),
            None => return host.survey(&self.own_part).map(|inquiry| self.inquiry = Some(inquiry)),
            Some(Err(TryRecvError::Empty)) => return Ok(()),
            Some(Err(TryRecvError::Disconnected)) => return Err(EngineError::Panicked("handover".to_owned())),
            Some(Ok(Err(error))) if self.ask_again.allows(&error, host.now()) => {
                if self.logged.allows(()) {
                    tracing::warn!(stage, cause = %error, "cannot find whether all state is handed over; records wait");
                }
                self.pause_ms = ask_again::PAUSE.as_millis() as i64;
            }
            Some(Ok(survey)) => {
                let survey = survey?;
                slots.each_running().for_each(|(_, running)| running.task.follow_handover(&survey));
                if self.pause_ms == PAUSE_MS.1 && self.logged.allows(()) {
                    tracing::info!(stage, "records wait until every partition has handed over its state");
                }
                self.ask_again.clear();
                self.pause_ms = (self.pause_ms * 2).clamp(PAUSE_MS.0, PAUSE_MS.1);
            }
        }
        (self.inquiry, self.answered_ms) = (None, now_ms);
        Ok(())
    }
}
