//! Moves an outbox's rows to its stage's source topic, each once. The stage's workers take them from there.
//!
//! Every relay of a stage has the same transactional id. Taking it ends the last holder's transaction and fences its
//! next, so the receipt that is read afterwards is final. Its rows are finished before any others are read. The lock in
//! the database only keeps the instances from taking turns.
//!
//! `every_committed_row_goes_once_and_in_order_while_relays_are_killed_and_frozen`
//! and `rows_that_reached_kafka_are_not_sent_again_after_a_crash_before_their_deletion` play this.

mod leader;
mod retention;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::startup::StageRun;
use super::{EngineError, ask_again};
use crate::base::sync::Throttle;
use crate::base::{runtime, text};
use crate::kafka::{ClientError, CommitError, settings};
use crate::plan::{Outbox, Plan};
use crate::steps::postgres::{OutboxTable, PostgresError, SchemaChange};
use leader::Leader;

const STANDBY_PAUSE: Duration = Duration::from_millis(250);
/// The least time between two log lines with the same cause.
const QUIET: Duration = Duration::from_secs(30);

pub struct Relay {
    pub plan: Plan,
    pub run: Arc<StageRun>,
    pub outbox: Arc<Outbox>,
    /// Whether it may prepare the table, and create the topics that rows name.
    pub may_create: bool,
    pub stop: Arc<AtomicBool>,
}

impl Relay {
    /// Relays until it is told to stop. It waits out whatever may pass.
    pub fn work(self: &Arc<Self>) -> Result<(), EngineError> {
        let relay = Arc::clone(self);
        let trimming = super::spawn("outbox-trimmer", move || relay.keep_trimming())?;
        self.keep_relaying()?;
        trimming.join().map_err(|_| EngineError::Panicked(format!("{}.relay", self.run.stage.id)))
    }

    fn keep_relaying(&self) -> Result<(), EngineError> {
        let (logged, mut is_starting) = (Throttle::new(QUIET), true);
        while !self.is_stopping() {
            let Err(error) = self.stand_by_and_lead(std::mem::take(&mut is_starting)) else { continue };
            let (stage, cause) = (self.run.stage.name.clone(), text::with_causes(&error));
            if is_permanent(&error) {
                return Err(EngineError::Relay { stage, cause });
            }
            if logged.allows(cause.clone()) {
                tracing::warn!(stage, cause, "the outbox's rows wait; trying again");
            }
            std::thread::sleep(ask_again::PAUSE);
        }
        Ok(())
    }

    fn stand_by_and_lead(&self, is_starting: bool) -> anyhow::Result<()> {
        if self.may_create {
            let applied = runtime::block_on(SchemaChange::for_outbox(&self.outbox).apply());
            applied.map_err(|failure| failure.within("cannot do what `onceflow database apply` does"))?;
        }
        let idle_limit = settings::transaction_timeout(&self.plan.kafka);
        let table = runtime::block_on(OutboxTable::open(&self.outbox, Some(idle_limit)))?;
        runtime::block_on(table.check(&self.run.stage.id, None))?;
        runtime::block_on(table.check_spare_session(&self.outbox, is_starting))?;
        while !runtime::block_on(table.try_lock())? {
            if self.is_stopping() {
                return Ok(());
            }
            std::thread::sleep(STANDBY_PAUSE);
        }
        Leader::serve(self, table)
    }

    fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

fn is_permanent(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(ClientError::is_permanent)
        || matches!(error.downcast_ref(), Some(CommitError::Fatal(_)))
        || error.is::<leader::UnknownReceipt>()
        || matches!(error.downcast_ref(), Some(PostgresError::Invalid(_)))
}
