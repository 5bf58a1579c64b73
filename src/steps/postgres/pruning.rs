//! Deletes automatic marks: those whose records have settled, and those that `offsets reset` goes back over.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, SystemTime};

use tokio_postgres::types::{ToSql, Type};

use super::marks::{self, SETTLED_BEFORE, offset_in, partition_in};
use super::pool::Share;
use super::session::{SqlSession, within};
use super::{PostgresError, schema};
use crate::plan::{SqlName, Stage};

const SETTINGS: &str = "SET statement_timeout = '60s'; SET idle_in_transaction_session_timeout = '10s'; SET jit = off";
const LIMIT: Duration = Duration::from_secs(65);
/// Rows in one transaction.
const BATCH: u64 = 100_000;
/// Two instances that delete the same rows could deadlock.
const TAKE_TURNS: &str = "SELECT pg_advisory_xact_lock(8029464472961049464 + hashtext($1 || $2))";

/// The automatic marks of one step. Its methods block.
pub struct AutomaticMarks {
    scope: [String; 2],
    table: SqlName,
    share: Share,
}

/// Which records cannot come again. A partition has the name that its marks' ids begin with.
#[derive(Default)]
pub struct SettledOffsets {
    pub before: BTreeMap<String, i64>,
    /// A replay may bring these back.
    pub except: Vec<(String, i64)>,
}

type Argument<'a> = (&'a (dyn ToSql + Sync), Type);

impl AutomaticMarks {
    pub fn of(stage: &Stage) -> io::Result<Vec<AutomaticMarks>> {
        let steps = schema::steps(stage).filter_map(|(at, step)| Some((at, step, &step.automatic_marks()?.table)));
        let marks = steps.map(|(at, step, table)| {
            let share = Share::new(&step.database, stage, at)?;
            Ok(AutomaticMarks { scope: [stage.whole_id.clone(), step.id.clone()], table: table.clone(), share })
        });
        marks.collect()
    }

    /// The server's time, unless the step has never set a mark.
    pub fn now_if_any(&self) -> Result<Option<SystemTime>, PostgresError> {
        self.in_transaction("BEGIN", async |session| {
            if !marks::is_usable(session, &self.table).await? {
                return Ok(None);
            }
            let sql = format!("SELECT now() FROM {} WHERE stage = $1 AND step = $2 LIMIT 1", self.table);
            let rows = session.client.query_typed(&sql, &self.arguments(&[])).await.map_err(PostgresError::outage)?;
            Ok(rows.first().map(|row| row.get(0)))
        })
    }

    /// `settled` must have been found after `asked_at`. A later mark may be of a replay or a reset that it knows nothing of.
    pub fn prune(&self, settled: &SettledOffsets, asked_at: SystemTime) -> Result<(), PostgresError> {
        let (table, before) = (&self.table, as_json(&settled.before));
        // It follows the offsets back too, so that no record is kept out after another tool has moved them. But a note
        // from after `asked_at` knows better: this instance may have been frozen while another pruned further.
        let note = format!(
            "INSERT INTO {table} AS known (stage, step, id, result)
             SELECT $1, $2, key, jsonb_build_object('version', 1, 'settledBefore', value) FROM jsonb_each($3::jsonb)
             ON CONFLICT (stage, step, id) DO UPDATE SET result = excluded.result, processed_at = clock_timestamp()
             WHERE known.result <> excluded.result
             AND (known.processed_at < $4 OR known.result->'settledBefore' < excluded.result->'settledBefore')"
        );
        self.change(&note, &[(&before, Type::TEXT), (&asked_at, Type::TIMESTAMPTZ)])?;

        let (partition, offset) = (partition_in("id"), offset_in("id"));
        let delete = format!(
            "DELETE FROM {table} WHERE stage = $1 AND step = $2 AND id = ANY(ARRAY(
               SELECT id FROM {table} WHERE stage = $1 AND step = $2 AND processed_at < $5
               AND {offset} < ((SELECT $3::jsonb)->>{partition})::bigint
               AND NOT (SELECT $4::jsonb) ? ({partition} || '@' || {offset}) LIMIT {BATCH}))"
        );
        let except = as_json(&settled.except.iter().map(|(name, offset)| (format!("{name}@{offset}"), 0)).collect());
        let arguments: [Argument<'_>; 3] =
            [(&before, Type::TEXT), (&except, Type::TEXT), (&asked_at, Type::TIMESTAMPTZ)];
        while self.change(&delete, &arguments)? == BATCH {}
        Ok(())
    }

    /// Whether the step has any. Fails if they could not be deleted.
    pub fn has_any_to_forget(&self) -> Result<bool, PostgresError> {
        if self.now_if_any()?.is_none() {
            return Ok(false);
        }
        self.change(&format!("DELETE FROM {} WHERE stage = $1 AND step = $2 AND false", self.table), &[]).map(|_| true)
    }

    /// Lets the records from these offsets on take effect again.
    pub fn forget(&self, from: &BTreeMap<String, i64>) -> Result<(), PostgresError> {
        let delete = format!(
            "DELETE FROM {} WHERE stage = $1 AND step = $2
             AND coalesce({}, {SETTLED_BEFORE} - 1) >= ((SELECT $3::jsonb)->>{})::bigint",
            self.table,
            offset_in("id"),
            partition_in("id")
        );
        self.change(&delete, &[(&as_json(from), Type::TEXT)]).map(drop)
    }

    /// `$1` and `$2` are the stage and the step.
    fn change(&self, sql: &str, rest: &[Argument<'_>]) -> Result<u64, PostgresError> {
        self.in_transaction("BEGIN ISOLATION LEVEL READ COMMITTED", async |session| {
            session.client.execute_typed(TAKE_TURNS, &self.arguments(&[])).await.map_err(PostgresError::outage)?;
            session.client.execute_typed(sql, &self.arguments(rest)).await.map_err(PostgresError::outage)
        })
    }

    fn arguments<'a>(&'a self, rest: &[Argument<'a>]) -> Vec<Argument<'a>> {
        self.scope.iter().map(|part| (part as _, Type::TEXT)).chain(rest.iter().cloned()).collect()
    }

    fn in_transaction<T>(
        &self,
        begin: &str,
        work: impl AsyncFnOnce(&SqlSession) -> Result<T, PostgresError>,
    ) -> Result<T, PostgresError> {
        self.share.runtime().block_on(async {
            let turn = self.share.turn().await;
            let mut connection = turn.connection().await?;
            let session = &mut connection.session;
            let result = within(LIMIT, async {
                session.configure(self.share.user, SETTINGS.to_owned()).await?;
                session.begin(begin).await?;
                let result = work(session).await?;
                session.run("COMMIT").await.map(|()| result)
            });
            result.await.inspect(|_| turn.put_back(connection))
        })
    }
}

fn as_json(offsets: &BTreeMap<String, i64>) -> String {
    serde_json::to_string(offsets).expect("they are plain data")
}
