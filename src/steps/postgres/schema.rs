//! What onceflow needs of a database, and the upkeep of its marks.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::session::{PATIENCE, SqlSession, within};
use super::transaction::{self, PreparedStep};
use super::{OutboxTable, Postgres, PostgresError, marks, outbox_setup};
use crate::plan::{Database, Outbox, SqlName, Stage};

/// Two instances that start together would both create the table. An `ALTER` that waits keeps the application waiting
/// too.
const CAUTION: &str = "SELECT pg_advisory_xact_lock(8029464472961049463); SET LOCAL lock_timeout = '3s'";

pub struct SchemaChange {
    pub database: Arc<Database>,
    pub sql: String,
    /// Can be prepared once the change is made.
    probe: String,
    must_find_row: bool,
    /// It is a table of marks for steps that may never write.
    pub is_optional: bool,
}

/// Each once.
pub fn changes<'s>(stages: impl IntoIterator<Item = &'s Stage>) -> Vec<SchemaChange> {
    let mut changes = Vec::<SchemaChange>::new();
    for stage in stages {
        let of_steps = steps(stage).filter_map(|(_, step)| SchemaChange::for_step(step));
        for change in stage.source.outbox.as_deref().map(SchemaChange::for_outbox).into_iter().chain(of_steps) {
            match changes.iter_mut().find(|it| (&it.database.name, &it.sql) == (&change.database.name, &change.sql)) {
                Some(known) => known.is_optional &= change.is_optional,
                None => changes.push(change),
            }
        }
    }
    changes
}

impl SchemaChange {
    pub(super) fn for_step(step: &Postgres) -> Option<SchemaChange> {
        let table = own_marks(step)?;
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {table} (
  stage text NOT NULL,
  step text NOT NULL,
  id text NOT NULL,
  result jsonb,
  processed_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (stage, step, id)
);"
        );
        Some(SchemaChange {
            database: Arc::clone(&step.database),
            sql,
            probe: format!("SELECT FROM {table}"),
            must_find_row: false,
            is_optional: !step.needs_marks(),
        })
    }

    pub fn for_outbox(Outbox { database, table, .. }: &Outbox) -> SchemaChange {
        let (sql, probe) = (outbox_setup::sql(table), outbox_setup::probe(table));
        SchemaChange { database: Arc::clone(database), sql, probe, must_find_row: true, is_optional: false }
    }

    pub async fn is_missing(&self) -> Result<bool, PostgresError> {
        let session = SqlSession::open(&self.database, "").await?;
        let probed = async {
            match session.client.prepare(&self.probe).await {
                Err(error)
                    if matches!(error.code(), Some(&SqlState::UNDEFINED_TABLE | &SqlState::UNDEFINED_COLUMN)) =>
                {
                    Ok(true)
                }
                Ok(probe) if self.must_find_row => {
                    session.client.query(&probe, &[]).await.map(|rows| rows.is_empty()).map_err(PostgresError::outage)
                }
                other => other.map(|_| false).map_err(PostgresError::outage),
            }
        };
        within(PATIENCE, probed).await
    }

    /// Says whether it was missing.
    pub async fn apply(&self) -> Result<bool, PostgresError> {
        if !self.is_missing().await? {
            return Ok(false);
        }
        let session = SqlSession::open(&self.database, "").await?;
        // The commands of one request are one transaction.
        session.run(&format!("{CAUTION}; {}", self.sql)).await?;
        session.commit().await?;
        tracing::info!(
            database = self.database.name,
            "{}",
            self.sql.lines().next().unwrap_or_default().trim_end_matches(" (")
        );
        Ok(true)
    }
}

/// Prepares all that the stage would run, and returns what fails. `receipts` is the id of an outbox's topic of those.
pub async fn inspect(stage: &Stage, receipts: Option<&str>) -> Vec<PostgresError> {
    let mut failures = Vec::new();
    if let Some(outbox) = &stage.source.outbox {
        let checked = async { OutboxTable::open(outbox, None).await?.check(&stage.id, receipts).await };
        failures.extend(checked.await.err().map(|failure| failure.within("from.outbox")));
    }
    for (at, step) in steps(stage) {
        failures.extend(inspect_step(stage, step).await.err().map(|failure| failure.within(stage.label(at))));
    }
    failures
}

async fn inspect_step(stage: &Stage, step: &Postgres) -> Result<(), PostgresError> {
    let mut session = SqlSession::connect(&step.database, step.database.role).await?;
    session.configure(0, transaction::settings(step, false)).await?;
    if let Some(marks) = step.automatic_marks() {
        let writes = PreparedStep::open(&mut session, stage, step, false).await?.would_write || step.needs_marks();
        // The step creates the table when it needs it.
        if !writes || within(PATIENCE, marks::can_be_created(&session, marks)).await? {
            return Ok(());
        }
    }
    PreparedStep::open(&mut session, stage, step, step.once.is_some()).await.map(drop)
}

/// Deletes the marks of the stage's `once` that are older than `age`, and returns their number. A table in another layout has no time.
pub async fn prune(stage: &Stage, age: Duration) -> Result<u64, PostgresError> {
    let mut deleted = 0;
    let with_once = steps(stage).filter(|(_, step)| step.automatic_marks().is_none());
    for (step, table) in with_once.filter_map(|(_, step)| Some((step, own_marks(step)?))) {
        let sql = format!(
            "DELETE FROM {table} WHERE stage = $1 AND step = $2 AND processed_at < now() - make_interval(secs => $3)"
        );
        let session = SqlSession::open(&step.database, "").await?;
        deleted += session
            .client
            .execute(&sql, &[&stage.whole_id, &step.id, &age.as_secs_f64()])
            .await
            .map_err(PostgresError::outage)?;
        session.commit().await?;
    }
    Ok(deleted)
}

pub(super) fn steps(stage: &Stage) -> impl Iterator<Item = (usize, &Postgres)> {
    stage.steps.iter().enumerate().filter_map(|(at, step)| Some((at, step.as_kind()?)))
}

fn own_marks(step: &Postgres) -> Option<&SqlName> {
    step.once.as_ref().filter(|marks| marks.own_columns.is_none()).map(|marks| &marks.table)
}
