//! The `postgres` step: it turns a record into its statements' parameters, and their outcome into a value.

use std::io;
use std::ops::RangeInclusive;

use super::{Execution, PostgresClient, PostgresError, Work};
use crate::steps::prelude::*;
use crate::stored::sql_datum::Datum;
use crate::stored::sql_results::StatementResults;

#[derive(Debug)]
pub struct Postgres {
    /// It is part of the step's marks.
    pub id: String,
    pub database: Arc<Database>,
    pub once: Option<Marks>,
    pub statements: Vec<Statement>,
    pub on_unmet: OnUnmet,
    pub into: Option<Slot>,
    pub timeout: Duration,
}

impl Postgres {
    /// A statement's `expect_rows` has not held, which is an answer only if the step takes it as one.
    pub fn unmet(&self, statement: usize, count: u64) -> Result<StatementResults, PostgresError> {
        let cause = format!("statements[{statement}]: `expect_rows` does not hold for {count} rows");
        match self.on_unmet {
            OnUnmet::DeadLetter => Err(PostgresError::Invalid(cause)),
            OnUnmet::Retry => Err(PostgresError::Transient(cause)),
            OnUnmet::Result => {
                Ok(StatementResults { unmet: Some(statement), ..StatementResults::empty(self.statements.len()) })
            }
        }
    }

    pub fn automatic_marks(&self) -> Option<&Marks> {
        self.once.as_ref().filter(|marks| marks.is_automatic)
    }

    /// Whether it is certain to set marks. Of any other step with automatic marks, only the server can tell.
    pub fn needs_marks(&self) -> bool {
        self.once.as_ref().is_some_and(|marks| !marks.is_automatic || self.statements.iter().any(|it| it.writes))
    }
}

/// Where `once` notes what it has done.
#[derive(Debug)]
pub struct Marks {
    pub table: SqlName,
    /// A table that is not in our layout names the column of the ids, and any for the results.
    pub own_columns: Option<(SqlName, Option<SqlName>)>,
    /// `once` is left out. A mark goes by its record's coordinates, is set only if the step writes, and is pruned.
    pub is_automatic: bool,
}

#[derive(Debug)]
pub struct Statement {
    pub sql: String,
    /// Its first word says that it writes. Any other statement may write too.
    pub writes: bool,
    /// It is a `SET TRANSACTION` before the step's first query, and so must come before any query of ours.
    pub sets_transaction: bool,
    pub when: Option<Program>,
    pub params: Vec<Template>,
    /// The list comes with the slot of `item`.
    pub for_each: Option<(Template, Slot)>,
    /// It must hold for each execution.
    pub expect_rows: Option<RangeInclusive<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnUnmet {
    DeadLetter,
    Retry,
    Result,
}

impl Step for Postgres {
    fn needs(&self) -> Needs<'_> {
        let runs_again = self.once.is_none() || self.automatic_marks().is_some();
        Needs {
            service: Some(self),
            identity: Some(StepIdentity { id: &self.id, id_key: "id", main_key: "statements" }),
            reread_warning: runs_again
                .then_some("The statements of `postgres` steps take effect again, unless they have `once: true`."),
            ..Needs::default()
        }
    }

    fn apply<'a>(&'a self, _: &mut Draft<'a>, cx: &mut dyn StepContext<'a>) -> Result<Flow<'a>, Fault> {
        let Some(answer) = cx.answer() else {
            let mut executions = Vec::new();
            for (at, statement) in self.statements.iter().enumerate() {
                bind(cx, at, statement, &mut executions).map_err(|it| it.within(format_args!("statements[{at}]")))?;
            }
            let SourceRecord { event_id, is_replay, topic_id, partition, record, .. } = cx.source();
            // Automatic marks are pruned by the offsets of the topic that this part reads.
            let id = match self.automatic_marks() {
                Some(_) => mark_id(cx, None, (topic_id, partition, record.offset)),
                None => mark_id(cx, event_id, cx.origin()),
            };
            let work = Work { id, is_replay, executions };
            let size = work.size();
            return cx.call(Arc::new(work), size).map(|()| Flow::Ends);
        };
        if let Some(slot) = self.into {
            let frame = cx.frame();
            frame.set(slot, StatementResults::decode(&answer.body)?.value(frame.arena())?);
        }
        Ok(Flow::On)
    }
}

impl Service for Postgres {
    fn client(&self, stage: &Arc<Stage>, place: usize, may_create: bool) -> io::Result<CallClient> {
        let client = PostgresClient::new(stage, place, may_create)?;
        Ok(call_client(client, |client, work| async move { Reply::of(client.transact(work).await) }))
    }

    fn describe(&self, _: &Stage, _: usize) -> (String, &str) {
        (self.database.name.clone(), "SQL")
    }
}

impl From<PostgresError> for Reply {
    fn from(failure: PostgresError) -> Reply {
        match failure {
            PostgresError::Invalid(cause) => Reply::Invalid(cause),
            PostgresError::Transient(cause) => Reply::Failed(cause),
            PostgresError::Busy(cause) => Reply::Unknown(cause),
            PostgresError::Rejected(cause) => Reply::Rejected(cause),
            PostgresError::Refused(cause) => Reply::Refused(cause),
            PostgresError::Outage(cause) => Reply::Outage(cause),
        }
    }
}

fn bind<'a>(
    cx: &mut dyn StepContext<'a>,
    at: usize,
    statement: &'a Statement,
    executions: &mut Vec<Execution>,
) -> Result<(), Fault> {
    // A condition that does not read `item` also guards the list.
    let (of_item, of_record) = match (&statement.when, &statement.for_each) {
        (Some(when), Some((_, item))) if when.reads(*item) => (Some(when), None),
        (when, _) => (None, when.as_ref()),
    };
    let holds = |when: Option<&'a Program>, frame: &mut Frame<'a>| {
        when.map_or(Ok(true), |it| it.test(frame)).map_err(|error| Fault::from(error).within(format_args!("when")))
    };
    if !holds(of_record, cx.frame())? {
        return Ok(());
    }
    let Some((list, slot)) = &statement.for_each else {
        return execution(cx, at, statement).map(|execution| executions.push(execution));
    };
    let items = list.elements(cx.frame())?;
    cx.count_fan_out(items.len())?;
    for item in items {
        cx.frame().set(*slot, *item);
        if holds(of_item, cx.frame())? {
            executions.push(execution(cx, at, statement)?);
        }
    }
    Ok(())
}

fn execution<'a>(cx: &mut dyn StepContext<'a>, at: usize, statement: &'a Statement) -> Result<Execution, Fault> {
    let parameters = statement.params.iter().zip(1..).map(|(template, number)| {
        let mut datum = || {
            let datum = Datum::of(template.build(cx.frame())?)?;
            cx.frame().charge(1, datum.size())?;
            Ok(datum)
        };
        datum().map_err(|fault: Fault| fault.within(format_args!("parameter ${number}")))
    });
    Ok(Execution { statement: at, parameters: parameters.collect::<Result<_, _>>()? })
}

/// The event's id as it stands, so that a table which another program has filled still counts. A correction keeps
/// it: what the record has done once, it must not do again.
fn mark_id(
    cx: &dyn StepContext<'_>,
    event_id: Option<&[u8]>,
    (topic_id, partition, offset): (&str, i32, i64),
) -> String {
    let event = match event_id.map(|id| (id, str::from_utf8(id))) {
        Some((_, Ok(text))) if !text.contains('\0') => text.to_owned(),
        Some((bytes, _)) => format!("\\x{}", hex::encode(bytes)),
        None => format!("{}@{}", partition_in_marks(topic_id, partition), offset),
    };
    cx.element_path().as_chunks().0.iter().fold(event, |id, element| format!("{id}/{}", u32::from_be_bytes(*element)))
}

/// What the marks of a partition's records begin with, if they go by coordinates.
pub fn partition_in_marks(topic_id: &str, partition: i32) -> String {
    format!("{topic_id}/{partition}")
}
