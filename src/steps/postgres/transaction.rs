//! The `postgres` step: one record's statements and its mark, in one transaction.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::try_join;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;
use tokio_postgres::types::FromSql;

use super::marks::{self, MarkCheck, MarkWriter, Sign};
use super::parameter::Parameter;
use super::query::{Preparer, Query};
use super::session::{PATIENCE, SqlSession, within};
use super::{OnUnmet, Postgres, PostgresError};
use crate::base::limits;
use crate::plan::Stage;
use crate::stored::sql_datum::Datum;
use crate::stored::sql_results::{AffectedRows, StatementResults};

/// Executions that are sent without waiting for the ones before.
const PIPELINE: usize = 64;
/// The server's own time-out comes first, and leaves the connection fit for use.
pub(super) const GRACE: Duration = Duration::from_secs(1);
/// Preparing a statement locks the tables that it would change, also from within a `WITH`.
const WOULD_WRITE: &str = "SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock'";
/// A transaction gets its id at its first write. Running it read-only would not tell, since a function can catch that error.
const HAS_WRITTEN: &str = "SELECT WHERE pg_current_xact_id_if_assigned() IS NOT NULL";

/// What one record asks for.
#[derive(Clone, PartialEq, Eq)]
pub struct Work {
    /// What its mark is known by.
    pub id: String,
    pub is_replay: bool,
    pub executions: Vec<Execution>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Execution {
    pub statement: usize,
    pub parameters: Vec<Datum>,
}

/// A step on one connection.
pub(super) struct PreparedStep {
    /// With a mark check, [`HAS_WRITTEN`] follows the step's own statements.
    statements: Vec<Query>,
    mark_writer: Option<MarkWriter>,
    /// It takes the place of the mark writer for as long as a step with automatic marks is not known to write.
    mark_check: Option<MarkCheck>,
    pub would_write: bool,
    begin: String,
}

pub(super) enum Ended {
    /// It holds the encoded [`StatementResults`].
    Done(String),
    /// The transaction is still open. It must be rolled back, and the step prepared anew.
    Stopped(Sign),
}

impl Work {
    pub fn size(&self) -> usize {
        let of_execution =
            |it: &Execution| size_of::<Execution>() + it.parameters.iter().map(Datum::size).sum::<usize>();
        self.id.len() + self.executions.iter().map(of_execution).sum::<usize>()
    }
}

pub(super) fn settings(step: &Postgres, is_marked: bool) -> String {
    // The second frees the locks of an instance that is frozen or cut off.
    let (limit_ms, idle_ms) = (step.timeout.as_millis(), (step.timeout + GRACE).as_millis());
    // The mark is sent right behind `BEGIN`. Were that cancelled, the mark would commit without the statements.
    let guard = if is_marked { "; SET default_transaction_read_only = on" } else { "" };
    format!("SET statement_timeout = {limit_ms}; SET idle_in_transaction_session_timeout = {idle_ms}{guard}")
}

/// The text includes the step's own `SET TRANSACTION`, which may end in a comment.
fn begin(step: &Postgres, is_marked: bool) -> String {
    let own = step.statements.iter().filter(|it| it.sets_transaction).map(|it| format!("; {}\n", it.sql));
    match (String::from_iter(own), is_marked) {
        (own, false) => format!("BEGIN{own}"),
        (own, true) if own.is_empty() => "BEGIN READ WRITE".to_owned(),
        (own, true) => format!("BEGIN{own}; SET TRANSACTION READ WRITE"),
    }
}

impl PreparedStep {
    /// After a failure, the session must be dropped.
    pub async fn open(
        session: &mut SqlSession,
        stage: &Stage,
        step: &Postgres,
        is_marked: bool,
    ) -> Result<PreparedStep, PostgresError> {
        within(PATIENCE, async {
            let (preparer, scope) = (Preparer::begin(session).await?, [stage.whole_id.as_str(), &step.id]);
            let begin = begin(step, is_marked && step.once.is_some());
            let mut prepared =
                PreparedStep { statements: Vec::new(), mark_writer: None, mark_check: None, would_write: false, begin };
            if let Some(marks) = step.once.as_ref().filter(|_| is_marked) {
                let mark_writer = MarkWriter::prepare(&preparer, marks, scope).await;
                prepared.mark_writer = Some(mark_writer.map_err(|failure| marks::unusable(marks, failure))?);
            }
            for (at, statement) in step.statements.iter().enumerate() {
                let query =
                    preparer.query(&statement.sql).await.and_then(|it| usable(it, statement.params.len(), step));
                prepared.statements.push(query.map_err(|failure| failure.within(format_args!("statements[{at}]")))?);
            }
            if let Some(marks) = step.automatic_marks().filter(|_| !is_marked) {
                prepared.would_write = !preparer.session.rows::<0>(WOULD_WRITE).await?.is_empty();
                prepared.statements.push(preparer.query(HAS_WRITTEN).await?);
                prepared.mark_check = Some(MarkCheck::prepare(&preparer, marks, scope).await?);
            }
            preparer.end().await.map(|()| prepared)
        })
        .await
    }

    pub fn is_marked(&self) -> bool {
        self.mark_writer.is_some()
    }

    pub async fn transact(&self, session: &SqlSession, step: &Postgres, work: &Work) -> Result<Ended, PostgresError> {
        let (PreparedStep { mark_writer, mark_check, .. }, limit) = (self, step.timeout + GRACE);
        if self.would_write {
            return Ok(Ended::Stopped(Sign::Writes));
        }
        let has_savepoint = mark_writer.is_some() && step.on_unmet == OnUnmet::Result;
        let mark = async {
            match (mark_writer, mark_check) {
                (Some(mark_writer), _) => Ok((mark_writer.mark(session, work).await?, None)),
                (_, Some(mark_check)) => Ok((true, mark_check.look(session, &work.id).await?)),
                (None, None) => Ok((true, None)),
            }
        };
        let savepoint = async { if has_savepoint { session.run("SAVEPOINT marked").await } else { Ok(()) } };
        let begun = async {
            let begin = session.begin(&self.begin);
            // A shared session cannot be read-only by default, so nothing may be sent behind its `BEGIN`.
            if session.is_shared {
                begin.await?;
                return try_join(mark, savepoint).await;
            }
            Ok(try_join(begin, try_join(mark, savepoint)).await?.1)
        };
        let ((is_new, sign), ()) = within(limit, begun).await.map_err(in_doubt)?;
        if let Some(sign) = sign {
            return Ok(Ended::Stopped(sign));
        }
        if let Some(mark_writer) = mark_writer.as_ref().filter(|_| !is_new) {
            let first = within(limit, try_join(mark_writer.result(session, &work.id), session.run("ROLLBACK")));
            return Ok(Ended::Done(
                first
                    .await
                    .map_err(in_doubt)?
                    .0
                    .unwrap_or_else(|| StatementResults::empty(step.statements.len()).encode()),
            ));
        }

        let timed_out =
            |_| PostgresError::Busy(format!("timed out after {}", humantime::format_duration(step.timeout)));
        let Some(outcome) = timeout(limit, self.execute(session, step, work)).await.map_err(timed_out)?? else {
            return Ok(Ended::Stopped(Sign::Writes));
        };
        let end = async {
            if outcome.unmet.is_some() {
                // The mark stays, so that a repeat gets this answer too.
                session.run(if has_savepoint { "ROLLBACK TO marked" } else { "ROLLBACK; BEGIN" }).await?;
            }
            let kept = mark_writer.as_ref().filter(|_| step.into.is_some());
            let keep = async {
                if let Some(mark_writer) = kept { mark_writer.keep(session, &work.id, &outcome).await } else { Ok(()) }
            };
            // If the first fails, the second rolls back.
            try_join(keep, async { session.client.batch_execute("COMMIT").await.map_err(PostgresError::of) }).await
        };
        within(limit, end).await.map(|_| Ended::Done(outcome.encode()))
    }

    /// `None` if it has written without the mark that it should have.
    async fn execute(
        &self,
        session: &SqlSession,
        step: &Postgres,
        work: &Work,
    ) -> Result<Option<StatementResults>, PostgresError> {
        let (mut outcome, mut bytes) = (StatementResults::empty(step.statements.len()), 0);
        let has_written =
            self.mark_check.as_ref().map(|_| Execution { statement: step.statements.len(), parameters: Vec::new() });
        let executions = work.executions.iter().chain(&has_written);
        let executions = Vec::from_iter(executions.map(|execution| self.query(session, step, execution)));
        let mut results = pin!(stream::iter(executions).buffered(PIPELINE));
        for &Execution { statement: at, .. } in &work.executions {
            let result = results.next().await.expect("there is one for each");
            let (AffectedRows { count, columns, rows }, size) =
                result.map_err(|failure| failure.within(format_args!("statements[{at}]")))?;
            if step.statements[at].expect_rows.as_ref().is_some_and(|expected| !expected.contains(&count)) {
                return step.unmet(at, count).map(Some);
            }
            bytes += size;
            check_size(bytes)?;
            let all: &mut AffectedRows = &mut outcome.statements[at];
            if all.rows.is_empty() {
                all.columns = columns;
            }
            all.count += count;
            all.rows.extend(rows);
        }
        Ok(results.try_next().await?.is_none_or(|(written, _)| written.count == 0).then_some(outcome))
    }

    /// It also returns the size of the rows.
    async fn query(
        &self,
        session: &SqlSession,
        step: &Postgres,
        execution: &Execution,
    ) -> Result<(AffectedRows, usize), PostgresError> {
        // It has gone with `BEGIN`.
        if step.statements.get(execution.statement).is_some_and(|it| it.sets_transaction) {
            return Ok((AffectedRows { count: 0, columns: Vec::new(), rows: Vec::new() }, 0));
        }
        let (statement, keeps_rows) = (&self.statements[execution.statement], step.into.is_some());
        let parameters =
            execution.parameters.iter().zip(&statement.params).zip(1..).map(|((datum, wanted), number)| {
                Parameter::new(datum, wanted)
                    .map_err(|cause| PostgresError::Invalid(format!("parameter ${number}: {cause}")))
            });
        let parameters = parameters.collect::<Result<Vec<_>, _>>()?;
        let mut found = pin!(statement.send(session, parameters).await.map_err(PostgresError::of)?);
        let (mut columns, mut rows, mut size) = (Vec::new(), Vec::new(), 0);
        while let Some(row) = found.try_next().await.map_err(PostgresError::of)? {
            if keeps_rows {
                let unreadable =
                    |at: usize| PostgresError::Invalid(format!("cannot read column {}", row.columns()[at].name()));
                let data = (0..row.len()).map(|at| row.try_get(at).map_err(|_| unreadable(at)));
                let data = data.collect::<Result<Vec<Datum>, _>>()?;
                size += size_of_val(&data) + data.iter().map(Datum::size).sum::<usize>();
                check_size(size)?;
                if rows.is_empty() {
                    columns = row.columns().iter().map(|column| column.name().to_owned()).collect();
                }
                rows.push(data);
            }
        }
        Ok((AffectedRows { count: found.rows_affected().unwrap_or(0), columns, rows }, size))
    }
}

/// While the mark cannot be asked, an earlier try may be committing. The record must not be given up on.
fn in_doubt(failure: PostgresError) -> PostgresError {
    match failure.within("`once`") {
        invalid @ PostgresError::Invalid(_) => invalid,
        other => PostgresError::Outage(other.to_string()),
    }
}

fn check_size(bytes: usize) -> Result<(), PostgresError> {
    let limit = limits::RESULT_BYTES;
    if bytes <= limit {
        Ok(())
    } else {
        Err(PostgresError::Invalid(format!("its rows pass the limit of {} MiB", limit >> 20)))
    }
}

fn usable(statement: Query, given: usize, step: &Postgres) -> Result<Query, PostgresError> {
    let (taken, mut columns) = (statement.params.len(), statement.columns.iter());
    if taken != given {
        return Err(PostgresError::Outage(format!("it takes {taken} parameters, and `params` has {given}")));
    }
    match columns.find(|(_, kind)| step.into.is_some() && !Datum::accepts(kind)) {
        Some((name, kind)) => Err(PostgresError::Outage(format!("column {name} has the type {kind}; cast it to text"))),
        None => Ok(statement),
    }
}
