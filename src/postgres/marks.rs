//! The statements on the table of `once`.

use tokio_postgres::Statement;
use tokio_postgres::error::SqlState;

use super::parameter::Parameter;
use super::session::Session;
use super::{Failure, Outcome};
use crate::plan::Marks;

pub struct Ledger {
    /// The stage and the step, if the table has columns for them.
    scope: Vec<String>,
    insert: Statement,
    /// Reading the result and writing it, if the table has a column for it.
    results: Option<[Statement; 2]>,
}

impl Ledger {
    pub async fn prepare(session: &Session, marks: &Marks, scope: [&str; 2]) -> Result<Ledger, Failure> {
        let table = &marks.table;
        let (columns, values, result, scope) = match &marks.own_columns {
            None => ("stage, step, id".to_owned(), "$1, $2, $3", Some("result".to_owned()), &scope[..]),
            Some((id, result)) => (id.to_string(), "$1", result.as_ref().map(ToString::to_string), &[][..]),
        };
        let insert = |values: &str| {
            format!("INSERT INTO {table} ({columns}) VALUES ({values}) ON CONFLICT ({columns}) DO NOTHING")
        };
        // Only planning finds that the id is not unique.
        session.run(&format!("EXPLAIN {}", insert(&vec!["NULL"; scope.len() + 1].join(", ")))).await?;
        let mut results = None;
        if let Some(result) = result {
            let (row, next) = (format!("({columns}) = ({values})"), scope.len() + 2);
            let read = session.prepare(&format!("SELECT {result}::text FROM {table} WHERE {row}")).await?;
            results =
                Some([read, session.prepare(&format!("UPDATE {table} SET {result} = ${next} WHERE {row}")).await?]);
        }
        let scope = scope.iter().map(|&part| part.to_owned()).collect();
        Ok(Ledger { scope, insert: session.prepare(&insert(values)).await?, results })
    }

    /// Whether the id is new. It waits for any transaction that has set the same mark and not yet ended.
    pub async fn mark(&self, session: &Session, id: &str) -> Result<bool, Failure> {
        match session.client.execute_raw(&self.insert, self.parameters([id])).await {
            // The table wants a column that no record could fill.
            Err(error) if error.code() == Some(&SqlState::NOT_NULL_VIOLATION) => Err(Failure::outage(error)),
            inserted => Ok(inserted.map_err(Failure::of)? > 0),
        }
    }

    pub async fn result(&self, session: &Session, id: &str) -> Result<Option<String>, Failure> {
        let Some([read, _]) = &self.results else { return Ok(None) };
        let parameters = self.parameters([id]);
        let parameters = Vec::from_iter(parameters.iter().map(|parameter| parameter as _));
        session.client.query_one(read, &parameters).await.and_then(|row| row.try_get(0)).map_err(Failure::of)
    }

    pub async fn keep(&self, session: &Session, id: &str, outcome: &Outcome) -> Result<(), Failure> {
        let Some([_, write]) = &self.results else { return Ok(()) };
        session.client.execute_raw(write, self.parameters([id, &outcome.encode()])).await.map(drop).map_err(Failure::of)
    }

    fn parameters<const N: usize>(&self, rest: [&str; N]) -> Vec<Parameter> {
        self.scope.iter().map(String::as_str).chain(rest).map(|text| Parameter(Some(text.to_owned()))).collect()
    }
}
