//! An outbox's table. A row is pending until it is deleted or marked, so one that commits late is found like any other.
//! One that the application deletes while it is pending moves to a side table with its number, and is read from there.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use serde::Serialize;
use tokio_postgres::Statement;
use tokio_postgres::types::{FromSql, Type};

use super::PostgresError;
use super::outbox_setup::{LOCK_SPACE, SideTables, literal};
use super::session::{PATIENCE, SqlSession, within};
use crate::base::runtime;
use crate::plan::{AfterRelay, Outbox, ServerRole, SqlName};

/// Statistics of a table that is nearly always empty would have the planner sort a backlog for every batch.
const SETTINGS: &str =
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; SET statement_timeout = '60s'";
const STATEMENT_LIMIT: Duration = Duration::from_secs(65);
const PENDING: &str = "onceflow_relayed_at IS NULL";

pub struct OutboxTable {
    session: SqlSession,
    name: SqlName,
    /// The table that says which stage relays this one.
    relay: SqlName,
    first: Statement,
    among: Statement,
    /// The first is for the table, and the second for its deleted rows.
    finish: [Statement; 2],
    mark: [Statement; 2],
    backlog: String,
}

pub struct OutboxRow(tokio_postgres::Row);

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OutboxBacklog {
    pub rows: i64,
    /// This is the age of the oldest row.
    pub age_ms: Option<i64>,
    /// The lowest and the highest number.
    #[serde(skip)]
    pub span: Option<(i64, i64)>,
}

impl OutboxTable {
    /// The server ends a session that has been silent for `idle_limit`, and so frees the lock of a frozen relay.
    pub async fn open(outbox: &Outbox, idle_limit: Option<Duration>) -> Result<OutboxTable, PostgresError> {
        let limits = idle_limit.map(|limit| limit.as_millis());
        let names = ["idle_session_timeout", "idle_in_transaction_session_timeout", "tcp_user_timeout"];
        let limits = limits.map(|it| names.map(|name| format!("SET {name} = {it}")).join("; "));
        let session =
            SqlSession::open(&outbox.database, &format!("{SETTINGS}; {}", limits.unwrap_or_default())).await?;
        within(PATIENCE, OutboxTable::prepare(outbox, session)).await
    }

    async fn prepare(outbox: &Outbox, session: SqlSession) -> Result<OutboxTable, PostgresError> {
        let Outbox { table, id, route, key, payload, headers, .. } = outbox;
        let columns = Vec::from_iter([id, route, key, payload].into_iter().chain(headers));
        let listed = Vec::from_iter(columns.iter().map(ToString::to_string)).join(", ");
        let described = session.prepare(&format!("SELECT {listed} FROM {table}")).await?;
        let SideTables { deleted, relay } = SideTables::find(&session, table).await?;
        // A row has either its `column_N`, or `fields` if it was deleted.
        let as_bytes = |(at, (name, column)): (usize, (&&SqlName, &tokio_postgres::Column))| {
            let kind = if *column.type_() == Type::BYTEA { "bytea" } else { "text" };
            format!("coalesce(column_{at}::{kind}, (fields ->> {})::{kind})", literal(&name.name))
        };
        let read = Vec::from_iter(columns.iter().zip(described.columns()).enumerate().map(as_bytes));
        let aliases = String::from_iter((0..columns.len()).map(|at| format!("column_{at}, ")));
        let nulls = "NULL, ".repeat(columns.len());
        // One statement reads both, so that a row which moves between them meanwhile is seen exactly once.
        let of_both = |clauses: &str| {
            format!(
                "((SELECT onceflow_seq, onceflow_created_at, {listed}, NULL::jsonb FROM {table} {clauses})
                  UNION ALL (SELECT onceflow_seq, onceflow_created_at, {nulls}fields FROM {deleted} {clauses})
                 ) pending (onceflow_seq, created_at, {aliases}fields)"
            )
        };
        let size = "coalesce(pg_column_size(column_3), pg_column_size(fields), 0)";
        let first = format!(
            "SELECT onceflow_seq, {} FROM (
               SELECT *, sum({size}) OVER (ORDER BY onceflow_seq ROWS UNBOUNDED PRECEDING) - {size} AS onceflow_before
               FROM (SELECT * FROM {} ORDER BY onceflow_seq LIMIT $1) oldest
             ) weighed WHERE onceflow_before < $2::bigint ORDER BY onceflow_seq",
            read.join(", "),
            of_both(&format!("WHERE {PENDING} ORDER BY onceflow_seq LIMIT $1"))
        );
        let chosen = format!("WHERE onceflow_seq = ANY($1) AND {PENDING}");
        let mark = |table| format!("UPDATE {table} SET onceflow_relayed_at = now() {chosen}");
        let delete = |table| format!("DELETE FROM {table} {chosen}");
        let finish = if outbox.after == AfterRelay::Delete { delete(table) } else { mark(table) };
        let age = "(extract(epoch FROM greatest(now() - min(created_at), '0')) * 1000)::bigint";
        let pending = of_both(&format!("WHERE {PENDING}"));
        let backlog = format!("SELECT count(*), {age}, min(onceflow_seq), max(onceflow_seq) FROM {pending}");
        Ok(OutboxTable {
            first: session.prepare(&first).await?,
            among: session.prepare(&format!("SELECT onceflow_seq, {} FROM {}", read[0], of_both(&chosen))).await?,
            finish: [session.prepare(&finish).await?, session.prepare(&delete(&deleted)).await?],
            mark: [session.prepare(&mark(table)).await?, session.prepare(&mark(&deleted)).await?],
            backlog,
            name: table.clone(),
            relay,
            session,
        })
    }

    /// Fails as invalid unless the table has its trigger, no other stage relays it, and any receipt that is needed
    /// lies in the topic with the id `receipts`.
    pub async fn check(&self, stage: &str, receipts: Option<&str>) -> Result<(), PostgresError> {
        let OutboxTable { session, name, relay, .. } = self;
        within(PATIENCE, SideTables::find(session, name)).await?;
        let last = self.ask(session.client.query_opt(&format!("SELECT stage, receipts FROM {relay}"), &[])).await?;
        let Some(last) = last else { return Ok(()) };
        let (other, needed): (&str, Option<&str>) = (last.get(0), last.get(1));
        if other != stage {
            return Err(PostgresError::Invalid(format!(
                "stage `{other}` relays {name}, and each row goes to one stage only. To hand the table to `{stage}`, \
                 let `run --drain` of `{other}` end, and then run `DELETE FROM {relay}`"
            )));
        }
        if needed.zip(receipts).is_some_and(|(needed, found)| needed != found) && !self.first(1, 1).await?.is_empty() {
            return Err(PostgresError::Invalid(format!(
                "the last relay of {name} did not stop in order, and its topic of receipts was deleted or is in \
                 another cluster, so the oldest rows may have been relayed already. Set `onceflow_relayed_at` of \
                 those that have, and then run `DELETE FROM {relay}`"
            )));
        }
        Ok(())
    }

    /// Notes, under the lock, that this stage relays the table with its receipts in the topic that has this id.
    pub async fn claim(&self, stage: &str, receipts: &str) -> Result<(), PostgresError> {
        let OutboxTable { session, relay, .. } = self;
        self.check(stage, Some(receipts)).await?;
        let sql = format!(
            "INSERT INTO {relay} (stage, receipts) VALUES ($1, $2) ON CONFLICT (only_row) DO UPDATE SET receipts = $2"
        );
        self.ask(session.client.execute(&sql, &[&stage, &receipts])).await.map(drop)
    }

    /// Notes that every relayed row is finished, so that the next relay needs no receipt.
    pub async fn release(&self) -> Result<(), PostgresError> {
        self.ask(self.session.client.batch_execute(&format!("UPDATE {} SET receipts = NULL", self.relay))).await
    }

    /// Whether this session now holds the table's lock. It keeps it until it ends.
    pub async fn try_lock(&self) -> Result<bool, PostgresError> {
        let sql = "SELECT pg_try_advisory_lock($1, $2::text::regclass::oid::int4)";
        self.ask(self.session.client.query_one(sql, &[&LOCK_SPACE, &self.name.to_string()])).await.map(|row| row.get(0))
    }

    pub async fn stay_alive(&self) -> Result<(), PostgresError> {
        self.ask(self.session.client.batch_execute("")).await
    }

    /// The first pending rows: at least one, and no more once they have `max_bytes`.
    pub async fn first(&self, max_rows: usize, max_bytes: usize) -> Result<Vec<OutboxRow>, PostgresError> {
        self.ask(async {
            let mut found =
                pin!(self.session.client.query_raw(&self.first, [max_rows as i64, max_bytes as i64]).await?);
            let (mut rows, mut bytes) = (Vec::new(), 0);
            // The server has gone by their compressed sizes.
            while bytes < max_bytes
                && let Some(row) = found.try_next().await?
            {
                bytes += row.raw_size_bytes();
                rows.push(OutboxRow(row));
            }
            Ok(rows)
        })
        .await
    }

    /// Returns those of these rows that are pending, with only their number and id.
    pub async fn among(&self, numbers: &[i64]) -> Result<Vec<OutboxRow>, PostgresError> {
        Ok(self.ask(self.session.client.query(&self.among, &[&numbers])).await?.into_iter().map(OutboxRow).collect())
    }

    /// Deletes or marks these rows, and marks those to be `kept`.
    pub async fn finish(&self, numbers: &[i64], kept: &[i64]) -> Result<(), PostgresError> {
        for (statements, numbers) in [(&self.finish, numbers), (&self.mark, kept)] {
            let mut left = numbers.len() as u64;
            // The first waits for any transaction that is deleting one of the rows, and the second then finds that row.
            for statement in statements {
                if left > 0 {
                    left = left.saturating_sub(self.ask(self.session.client.execute(statement, &[&numbers])).await?);
                }
            }
            if left > 0 && !self.among(numbers).await?.is_empty() {
                return Err(PostgresError::Outage("a trigger or a row policy keeps relayed rows pending".into()));
            }
        }
        Ok(())
    }

    /// Behind a pooler, the relay keeps one of its sessions for good. This fails if that leaves none for others. The
    /// error is invalid only if the pooler keeps an instance that `is_starting` waiting, since any other failure may
    /// pass.
    pub async fn check_spare_session(&self, outbox: &Outbox, is_starting: bool) -> Result<(), PostgresError> {
        if !self.session.is_shared {
            return Ok(());
        }
        let deadline = Instant::now() + outbox.database.connect_timeout.unwrap_or(PATIENCE);
        let mut another = pin!(SqlSession::connect(&outbox.database, ServerRole::Any));
        loop {
            let ended = tokio::time::timeout(Duration::from_millis(250), &mut another).await;
            self.stay_alive().await?;
            if let Ok(connected) = ended {
                return connected.map(SqlSession::close).map_err(|failure| {
                    let is_lasting = is_starting && Instant::now() >= deadline;
                    let kind = if is_lasting { PostgresError::Invalid } else { PostgresError::Outage };
                    kind(format!(
                        "each instance's relay keeps a session of the pooler, which then has no session to spare ({failure}). \
                         Raise its `pool_size`, or connect the outbox to PostgreSQL itself"
                    ))
                });
            }
        }
    }

    async fn ask<T>(
        &self,
        question: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, PostgresError> {
        within(STATEMENT_LIMIT, async {
            let answer = question.await.map_err(PostgresError::outage)?;
            self.session.commit().await.map(|()| answer)
        })
        .await
    }
}

impl OutboxRow {
    pub fn number(&self) -> i64 {
        self.0.get(0)
    }

    pub fn id(&self) -> Option<&[u8]> {
        self.bytes(1)
    }

    pub fn route(&self) -> Option<&[u8]> {
        self.bytes(2)
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.bytes(3)
    }

    pub fn payload(&self) -> Option<&[u8]> {
        self.bytes(4)
    }

    /// There is one for each of [`Outbox::headers`].
    pub fn headers(&self) -> impl Iterator<Item = Option<&[u8]>> {
        (5..self.0.len()).map(|at| self.bytes(at))
    }

    pub fn size(&self) -> usize {
        self.0.raw_size_bytes()
    }

    fn bytes(&self, column: usize) -> Option<&[u8]> {
        self.0.get::<_, Option<TextOrBytes<'_>>>(column).map(|raw| raw.0)
    }
}

/// Text or `bytea`.
struct TextOrBytes<'r>(&'r [u8]);

impl<'r> FromSql<'r> for TextOrBytes<'r> {
    fn from_sql(_: &Type, raw: &'r [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(TextOrBytes(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Tells an outbox's backlog, over a connection that it keeps.
pub struct Gauge {
    outbox: Arc<Outbox>,
    /// The session comes with its query.
    session: Option<(SqlSession, String)>,
}

impl Gauge {
    pub fn new(outbox: &Arc<Outbox>) -> Gauge {
        Gauge { outbox: Arc::clone(outbox), session: None }
    }

    /// Blocks.
    pub fn backlog(&mut self) -> Result<OutboxBacklog, PostgresError> {
        runtime::block_on(async {
            let (session, sql) = match self.session.take() {
                Some(kept) => kept,
                None => match OutboxTable::open(&self.outbox, None).await? {
                    OutboxTable { session, backlog, .. } if !session.is_shared => (session, backlog),
                    // One query needs no session of the pooler to itself.
                    table => {
                        let backlog = table.backlog.clone();
                        drop(table);
                        (SqlSession::connect(&self.outbox.database, ServerRole::Primary).await?, backlog)
                    }
                },
            };
            let asked = async { session.client.query_typed_one(&sql, &[]).await.map_err(PostgresError::outage) };
            let row = within(PATIENCE, asked).await?;
            self.session = Some((session, sql));
            let span = row.get::<_, Option<i64>>(2).zip(row.get(3));
            Ok(OutboxBacklog { rows: row.get(0), age_ms: span.map(|_| row.get(1)), span })
        })
    }
}
