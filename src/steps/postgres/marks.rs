//! The statements that a step runs on its table of marks.

use std::pin::pin;

use futures_util::TryStreamExt;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::parameter::Parameter;
use super::query::{Preparer, Query};
use super::session::SqlSession;
use super::{Marks, PostgresError, Work};
use crate::plan::SqlName;
use crate::stored::sql_results::StatementResults;

/// Has a row if the table `$1` is there, in our layout, and ours to use.
const IS_USABLE: &str = "SELECT FROM pg_attribute WHERE attrelid = to_regclass($1::text) \
    AND attname IN ('stage', 'step', 'id', 'result', 'processed_at') \
    AND has_table_privilege(attrelid, 'SELECT') AND has_table_privilege(attrelid, 'INSERT') HAVING count(*) = 5";

/// Reads from a partition's own row the offset before which its records have settled, and their marks may be gone.
pub const SETTLED_BEFORE: &str = "(result->>'settledBefore')::bigint";

pub struct MarkWriter {
    /// The stage and the step, if the table has columns for them.
    scope: Vec<String>,
    is_automatic: bool,
    insert: Query,
    /// Reading the result and writing it, if the table has a column for it.
    results: Option<[Query; 2]>,
}

/// Looks, before a step runs without a mark, whether another instance has found that it writes. A function that has
/// written for a record may well do nothing the second time, and give another answer.
pub struct MarkCheck {
    query: Query,
    /// The stage and the step. While there is no table to look in, its name.
    parameters: Vec<String>,
    sign: Sign,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    Writes,
    HasTable,
}

impl MarkWriter {
    pub async fn prepare(
        preparer: &Preparer<'_>,
        marks: &Marks,
        scope: [&str; 2],
    ) -> Result<MarkWriter, PostgresError> {
        let Marks { table, own_columns, is_automatic } = marks;
        let (columns, values, result, scope) = match own_columns {
            None => ("stage, step, id".to_owned(), "$1, $2, $3", Some("result".to_owned()), &scope[..]),
            Some((id, result)) => (id.to_string(), "$1", result.as_ref().map(ToString::to_string), &[][..]),
        };
        let insert = |values: &str| {
            format!("INSERT INTO {table} ({columns}) VALUES ({values}) ON CONFLICT ({columns}) DO NOTHING")
        };
        // Only planning finds that the id is not unique.
        preparer.session.run(&format!("EXPLAIN {}", insert(&vec!["NULL"; scope.len() + 1].join(", ")))).await?;
        let mut results = None;
        if let Some(result) = result {
            let (row, next) = (format!("({columns}) = ({values})"), scope.len() + 2);
            let read = preparer.query(&format!("SELECT {result}::text FROM {table} WHERE {row}")).await?;
            results =
                Some([read, preparer.query(&format!("UPDATE {table} SET {result} = ${next} WHERE {row}")).await?]);
        }
        let insert = preparer.query(&if *is_automatic { insert_automatic(table) } else { insert(values) }).await?;
        let scope = scope.iter().map(|&part| part.to_owned()).collect();
        Ok(MarkWriter { scope, is_automatic: *is_automatic, insert, results })
    }

    /// Whether the id is new. It waits for any transaction that has set the same mark and not yet ended.
    pub async fn mark(&self, session: &SqlSession, work: &Work) -> Result<bool, PostgresError> {
        let is_replay = self.is_automatic.then_some(if work.is_replay { "true" } else { "false" });
        match self.insert.count(session, parameters(&self.scope, [&*work.id].into_iter().chain(is_replay))).await {
            // The table wants a column that no record could fill.
            Err(error) if error.code() == Some(&SqlState::NOT_NULL_VIOLATION) => Err(PostgresError::outage(error)),
            inserted => Ok(inserted.map_err(PostgresError::of)? > 0),
        }
    }

    pub async fn result(&self, session: &SqlSession, id: &str) -> Result<Option<String>, PostgresError> {
        let Some([read, _]) = &self.results else { return Ok(None) };
        let mut rows = pin!(read.send(session, parameters(&self.scope, [id])).await.map_err(PostgresError::of)?);
        let pruned =
            || PostgresError::Outage("the record's mark has been pruned, as another instance has settled it".into());
        rows.try_next().await.map_err(PostgresError::of)?.ok_or_else(pruned)?.try_get(0).map_err(PostgresError::of)
    }

    pub async fn keep(&self, session: &SqlSession, id: &str, outcome: &StatementResults) -> Result<(), PostgresError> {
        let Some([_, write]) = &self.results else { return Ok(()) };
        write
            .count(session, parameters(&self.scope, [id, &outcome.encode()]))
            .await
            .map(drop)
            .map_err(PostgresError::of)
    }
}

/// A zombie's record may have settled long ago. One snapshot shows either its mark or, in its partition's row, that it has.
/// A replay (`$4`) may come from before that offset, so its mark is dated ahead, which keeps it from being pruned.
fn insert_automatic(table: &SqlName) -> String {
    let (row, offset) = (format!("SELECT FROM {table} WHERE stage = $1 AND step = $2 AND id"), offset_in("$3"));
    format!(
        "INSERT INTO {table} (stage, step, id, processed_at)
         SELECT $1::text, $2::text, $3::text, CASE WHEN $4 THEN now() + interval '30 days' ELSE now() END
         WHERE NOT EXISTS ({row} = $3) AND ($4 OR NOT EXISTS ({row} = {} AND {SETTLED_BEFORE} > {offset}))
         ON CONFLICT (stage, step, id) DO NOTHING",
        partition_in("$3")
    )
}

/// Takes the partition from an automatic mark's id, which is `<partition>@<offset>` and then the numbers of any
/// elements.
pub fn partition_in(id: &str) -> String {
    format!("split_part({id}, '@', 1)")
}

/// Null for an id of another form.
pub fn offset_in(id: &str) -> String {
    format!("substring({id} FROM '@([0-9]{{1,18}})')::bigint")
}

impl MarkCheck {
    pub async fn prepare(preparer: &Preparer<'_>, marks: &Marks, scope: [&str; 2]) -> Result<MarkCheck, PostgresError> {
        let table = &marks.table;
        if !is_usable(preparer.session, table).await? {
            let query = preparer.query(IS_USABLE).await?;
            return Ok(MarkCheck { query, parameters: vec![table.to_string()], sign: Sign::HasTable });
        }
        let ids = format!("$3::text, {}", partition_in("$3"));
        let query =
            preparer.query(&format!("SELECT FROM {table} WHERE stage = $1 AND step = $2 AND id IN ({ids})")).await?;
        Ok(MarkCheck { query, parameters: scope.map(str::to_owned).into(), sign: Sign::Writes })
    }

    pub async fn look(&self, session: &SqlSession, id: &str) -> Result<Option<Sign>, PostgresError> {
        let parameters = parameters(&self.parameters, (self.sign == Sign::Writes).then_some(id));
        Ok((self.query.count(session, parameters).await.map_err(PostgresError::outage)? > 0).then_some(self.sign))
    }
}

pub async fn is_usable(session: &SqlSession, table: &SqlName) -> Result<bool, PostgresError> {
    holds(session, IS_USABLE, table).await
}

pub async fn can_be_created(session: &SqlSession, marks: &Marks) -> Result<bool, PostgresError> {
    let sql = "SELECT WHERE to_regclass($1) IS NULL AND has_schema_privilege(current_schema(), 'CREATE') \
        AND NOT pg_is_in_recovery()";
    holds(session, sql, &marks.table).await
}

async fn holds(session: &SqlSession, sql: &str, table: &SqlName) -> Result<bool, PostgresError> {
    let rows = session.client.query_typed(sql, &[(&table.to_string(), Type::TEXT)]).await;
    Ok(!rows.map_err(PostgresError::outage)?.is_empty())
}

/// Adds the way out.
pub fn unusable(marks: &Marks, failure: PostgresError) -> PostgresError {
    match marks {
        Marks { is_automatic: true, table, .. } => PostgresError::Outage(format!(
            "the step writes, so it needs a table of marks: {failure}. Create it with `onceflow database apply`, and \
             grant SELECT, INSERT, UPDATE and DELETE on {table}; or write `once: false` if the statements bear repeating"
        )),
        Marks { own_columns: None, .. } => failure.within("`once`, whose table `onceflow database apply` creates"),
        Marks { .. } => failure.within("`once`"),
    }
}

fn parameters<'p>(first: &'p [String], rest: impl IntoIterator<Item = &'p str>) -> Vec<Parameter> {
    first.iter().map(String::as_str).chain(rest).map(|text| Parameter(Some(text.to_owned()))).collect()
}
