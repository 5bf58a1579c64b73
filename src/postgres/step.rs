//! The `postgres` step: one record's statements and its mark, in one transaction.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::{try_join, try_join3};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_postgres::Statement;
use tokio_postgres::types::FromSql;

use super::marks::Ledger;
use super::parameter::Parameter;
use super::session::{PATIENCE, Session, within};
use super::{Change, Datum, Failure, Outcome, Rows};
use crate::limits;
use crate::plan::{Callee, OnUnmet, Postgres, Stage};

/// Executions that are sent without waiting for the ones before.
const PIPELINE: usize = 64;
/// The server's own time-out comes first, and leaves the connection fit for use.
const GRACE: Duration = Duration::from_secs(1);

/// What one record asks for.
#[derive(Clone, PartialEq, Eq)]
pub struct Work {
    /// What its mark is known by.
    pub id: String,
    pub executions: Vec<Execution>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Execution {
    pub statement: usize,
    pub parameters: Vec<Datum>,
}

/// One step's connections. One is put back only between transactions, so a call that is cancelled takes its own along.
pub struct Pool {
    stage: Arc<Stage>,
    place: usize,
    idle: Mutex<Vec<Prepared>>,
    room: Semaphore,
    /// Only at the start: a table of marks that vanishes later must not quietly come back empty.
    may_create: AtomicBool,
}

pub(super) struct Prepared {
    session: Session,
    ledger: Option<Ledger>,
    statements: Vec<Statement>,
}

impl Work {
    pub fn size(&self) -> usize {
        let of_execution =
            |it: &Execution| size_of::<Execution>() + it.parameters.iter().map(Datum::size).sum::<usize>();
        self.id.len() + self.executions.iter().map(of_execution).sum::<usize>()
    }
}

impl Pool {
    pub fn new(stage: &Arc<Stage>, place: usize, step: &Postgres, may_create: bool) -> Pool {
        let (room, may_create) = (Semaphore::new(step.database.connections), may_create.into());
        Pool { stage: Arc::clone(stage), place, idle: Mutex::default(), room, may_create }
    }

    /// Returns the encoded [`Outcome`].
    pub async fn transact(&self, work: &Work) -> Result<String, Failure> {
        let Callee::Postgres(step) = self.stage.callee(self.place) else { unreachable!("it was made for this step") };
        let _room = self.room.acquire().await;
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = std::iter::from_fn(|| idle().pop()).find(|kept| !kept.session.client.is_closed());
        let prepared = match kept {
            Some(prepared) => prepared,
            None => self.connect(step).await?,
        };
        let result = prepared.transact(step, work).await;
        let is_clean = match &result {
            Ok(_) => true,
            Err(Failure::Outage(_)) => false,
            Err(_) => within(GRACE, prepared.session.run("ROLLBACK")).await.is_ok(),
        };
        idle().extend(is_clean.then_some(prepared));
        result
    }

    async fn connect(&self, step: &Postgres) -> Result<Prepared, Failure> {
        if let Some(change) = Change::for_step(step).filter(|_| self.may_create.load(Ordering::Relaxed)) {
            change.apply().await?;
            self.may_create.store(false, Ordering::Relaxed);
        }
        Prepared::open(&self.stage, step).await
    }
}

impl Prepared {
    pub async fn open(stage: &Stage, step: &Postgres) -> Result<Prepared, Failure> {
        // The second frees the locks of a copy that is frozen or cut off.
        let (limit_ms, idle_ms) = (step.timeout.as_millis(), (step.timeout + GRACE).as_millis());
        let mut settings =
            format!("SET statement_timeout = {limit_ms}; SET idle_in_transaction_session_timeout = {idle_ms}");
        if step.once.is_some() {
            // The mark is sent right behind `BEGIN`. Were that cancelled, the mark would commit without the statements.
            settings += "; SET default_transaction_read_only = on";
        }
        let session = Session::open(&step.database, &settings).await?;
        within(PATIENCE, async {
            let (mut ledger, mut statements) = (None, Vec::new());
            if let Some(marks) = &step.once {
                let prepared = Ledger::prepare(&session, marks, [&stage.id, &step.id]).await;
                let hint =
                    if marks.own_columns.is_none() { ", whose table `onceflow database apply` creates" } else { "" };
                ledger = Some(prepared.map_err(|failure| failure.within(format_args!("`once`{hint}")))?);
            }
            for (at, statement) in step.statements.iter().enumerate() {
                let prepared =
                    session.prepare(&statement.sql).await.and_then(|it| usable(it, statement.params.len(), step));
                statements.push(prepared.map_err(|failure| failure.within(format_args!("statements[{at}]")))?);
            }
            Ok(Prepared { session, ledger, statements })
        })
        .await
    }

    async fn transact(&self, step: &Postgres, work: &Work) -> Result<String, Failure> {
        let (Prepared { session, ledger, .. }, limit) = (self, step.timeout + GRACE);
        let has_savepoint = ledger.is_some() && step.on_unmet == OnUnmet::Result;
        let mark = async { if let Some(ledger) = ledger { ledger.mark(session, &work.id).await } else { Ok(true) } };
        let savepoint = async { if has_savepoint { session.run("SAVEPOINT marked").await } else { Ok(()) } };
        let begin = if ledger.is_some() { "BEGIN READ WRITE" } else { "BEGIN" };
        let ((), is_new, ()) = within(limit, try_join3(session.run(begin), mark, savepoint)).await.map_err(in_doubt)?;
        if let Some(ledger) = ledger.as_ref().filter(|_| !is_new) {
            let first = within(limit, try_join(ledger.result(session, &work.id), session.run("ROLLBACK")));
            return Ok(first.await.map_err(in_doubt)?.0.unwrap_or_else(|| Outcome::empty(step).encode()));
        }

        let timed_out = |_| Failure::Transient(format!("timed out after {}", humantime::format_duration(step.timeout)));
        let outcome = timeout(limit, self.execute(step, work)).await.map_err(timed_out)??;
        let end = async {
            if outcome.unmet.is_some() {
                // The mark stays, so that a repeat gets this answer too.
                session.run(if has_savepoint { "ROLLBACK TO marked" } else { "ROLLBACK; BEGIN" }).await?;
            }
            let kept = ledger.as_ref().filter(|_| step.into.is_some());
            let keep =
                async { if let Some(ledger) = kept { ledger.keep(session, &work.id, &outcome).await } else { Ok(()) } };
            // If the first fails, the second rolls back.
            try_join(keep, async { session.client.batch_execute("COMMIT").await.map_err(Failure::of) }).await
        };
        within(limit, end).await.map(|_| outcome.encode())
    }

    async fn execute(&self, step: &Postgres, work: &Work) -> Result<Outcome, Failure> {
        let (mut outcome, mut bytes) = (Outcome::empty(step), 0);
        let executions =
            Vec::from_iter(work.executions.iter().map(|execution| self.query(execution, step.into.is_some())));
        let mut results = pin!(stream::iter(executions).buffered(PIPELINE));
        for &Execution { statement: at, .. } in &work.executions {
            let result = results.next().await.expect("there is one for each");
            let (count, rows, size) = result.map_err(|failure| failure.within(format_args!("statements[{at}]")))?;
            if step.statements[at].expect_rows.as_ref().is_some_and(|expected| !expected.contains(&count)) {
                return Outcome::unmet(step, at, count);
            }
            bytes += size;
            check_size(bytes)?;
            let all: &mut Rows = &mut outcome.statements[at];
            if all.rows.is_empty() && !rows.is_empty() {
                all.columns = self.statements[at].columns().iter().map(|column| column.name().to_owned()).collect();
            }
            all.count += count;
            all.rows.extend(rows);
        }
        Ok(outcome)
    }

    /// The number of rows that it has touched, those that it returns, and their size.
    async fn query(&self, execution: &Execution, keeps_rows: bool) -> Result<(u64, Vec<Vec<Datum>>, usize), Failure> {
        let statement = &self.statements[execution.statement];
        let parameters =
            execution.parameters.iter().zip(statement.params()).zip(1..).map(|((datum, wanted), number)| {
                Parameter::new(datum, wanted).map_err(|cause| Failure::Invalid(format!("parameter ${number}: {cause}")))
            });
        let parameters = parameters.collect::<Result<Vec<_>, _>>()?;
        let mut found = pin!(self.session.client.query_raw(statement, parameters).await.map_err(Failure::of)?);
        let (mut rows, mut size) = (Vec::new(), 0);
        while let Some(row) = found.try_next().await.map_err(Failure::of)? {
            if keeps_rows {
                let unreadable =
                    |at: usize| Failure::Invalid(format!("cannot read column {}", row.columns()[at].name()));
                let data = (0..row.len()).map(|at| row.try_get(at).map_err(|_| unreadable(at)));
                let data = data.collect::<Result<Vec<Datum>, _>>()?;
                size += size_of_val(&data) + data.iter().map(Datum::size).sum::<usize>();
                check_size(size)?;
                rows.push(data);
            }
        }
        Ok((found.rows_affected().unwrap_or(0), rows, size))
    }
}

/// While the mark cannot be asked, an earlier try may be committing. The record must not be given up on.
fn in_doubt(failure: Failure) -> Failure {
    match failure.within("`once`") {
        Failure::Transient(cause) | Failure::Refused(cause) => Failure::Outage(cause),
        other => other,
    }
}

fn check_size(bytes: usize) -> Result<(), Failure> {
    let limit = limits::RESULT_BYTES;
    if bytes <= limit {
        Ok(())
    } else {
        Err(Failure::Invalid(format!("its rows pass the limit of {} MiB", limit >> 20)))
    }
}

fn usable(statement: Statement, given: usize, step: &Postgres) -> Result<Statement, Failure> {
    let (taken, mut columns) = (statement.params().len(), statement.columns().iter());
    if taken != given {
        return Err(Failure::Outage(format!("it takes {taken} parameters, and `params` has {given}")));
    }
    match columns.find(|column| step.into.is_some() && !Datum::accepts(column.type_())) {
        Some(it) => Err(Failure::Outage(format!("column {} has the type {}; cast it to text", it.name(), it.type_()))),
        None => Ok(statement),
    }
}
