//! A statement that is prepared on a direct connection, and sent whole through a pooler, which may not carry its name.

use std::pin::pin;

use futures_util::TryStreamExt;
use tokio_postgres::types::Type;
use tokio_postgres::{Error, RowStream, Statement};

use super::PostgresError;
use super::parameter::Parameter;
use super::session::SqlSession;

/// The client prepares statements of its own to look up types such as enums, and never closes them.
const LEFT_OVER: &str =
    "SELECT name, statement FROM pg_prepared_statements WHERE prepare_time >= now() AND name ~ '^s[0-9]+$'";

pub struct Query {
    pub params: Vec<Type>,
    pub columns: Vec<(String, Type)>,
    form: Form,
}

enum Form {
    Prepared(Statement),
    Text(String),
}

/// The transaction that queries are made in. It leaves nothing on a shared session.
pub struct Preparer<'s> {
    pub session: &'s mut SqlSession,
}

impl<'s> Preparer<'s> {
    pub async fn begin(session: &'s mut SqlSession) -> Result<Preparer<'s>, PostgresError> {
        session.begin("BEGIN").await?;
        // The client still counts on them.
        for [name, sql] in &session.type_queries {
            session.run(&format!("PREPARE {name} AS {sql}")).await?;
        }
        Ok(Preparer { session })
    }

    pub async fn query(&self, sql: &str) -> Result<Query, PostgresError> {
        let statement = self.session.prepare(sql).await?;
        let params = statement.params().to_vec();
        let columns = statement.columns().iter().map(|it| (it.name().to_owned(), it.type_().clone())).collect();
        let form = if self.session.is_shared { Form::Text(sql.to_owned()) } else { Form::Prepared(statement) };
        Ok(Query { params, columns, form })
    }

    pub async fn end(self) -> Result<(), PostgresError> {
        let (session, mut end) = (self.session, String::new());
        if session.is_shared {
            for [name, sql] in session.rows(LEFT_OVER).await? {
                end += &format!("DEALLOCATE {name}; ");
                if session.type_queries.iter().all(|[known, _]| *known != name) {
                    session.type_queries.push([name, sql]);
                }
            }
        }
        session.run(&(end + "ROLLBACK")).await
    }
}

impl Query {
    pub async fn send(&self, session: &SqlSession, parameters: Vec<Parameter>) -> Result<RowStream, Error> {
        match &self.form {
            Form::Prepared(statement) => session.client.query_raw(statement, parameters).await,
            Form::Text(sql) => {
                session.client.query_typed_raw(sql, parameters.into_iter().zip(self.params.clone())).await
            }
        }
    }

    /// How many rows it touches or returns.
    pub async fn count(&self, session: &SqlSession, parameters: Vec<Parameter>) -> Result<u64, Error> {
        let mut rows = pin!(self.send(session, parameters).await?);
        while rows.try_next().await?.is_some() {}
        Ok(rows.rows_affected().unwrap_or(0))
    }
}
