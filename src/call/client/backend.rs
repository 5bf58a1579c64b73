//! The client behind each of a stage's calls.

use std::io;
use std::sync::Arc;

use super::http;
use crate::call::{Ask, Reply};
use crate::plan::{Callee, Stage, Use};
use crate::postgres;
use crate::store::objects;

pub enum Backend {
    Http(http::HttpService),
    Postgres(Arc<postgres::PostgresClient>),
    Objects(objects::ObjectClient),
    Use(Use),
}

impl Backend {
    /// With `may_create`, a table that it needs is created.
    pub fn new(stage: &Arc<Stage>, place: usize, may_create: bool) -> io::Result<Backend> {
        Ok(match stage.callee(place) {
            Callee::Http(step) => Backend::Http(http::HttpService::new(step)?),
            Callee::Postgres(_) => {
                Backend::Postgres(Arc::new(postgres::PostgresClient::new(stage, place, may_create)?))
            }
            Callee::Async(step) | Callee::Again(step) => Backend::Use(step.clone()),
            Callee::Fetch(store) | Callee::Store(store) => {
                Backend::Objects(objects::ObjectClient::new(store).map_err(io::Error::other)?)
            }
        })
    }

    pub async fn call(&self, ask: Ask) -> Reply {
        match (self, ask) {
            (Backend::Http(service), Ask::Http(request)) => service.call(request).await,
            (Backend::Postgres(client), Ask::Sql(work)) => Reply::of(client.transact(work).await),
            (Backend::Objects(store), Ask::Fetch(claim)) => Reply::of(store.get(&claim).await),
            (Backend::Objects(store), Ask::Store(claim, value)) => {
                Reply::of(store.put(&claim, value).await.map(|()| []))
            }
            (Backend::Use(step), Ask::Use(given)) => {
                tokio::time::timeout(step.timeout, Arc::clone(&step.code).call(given))
                    .await
                    .map_or_else(|_| Reply::timed_out(step.timeout), Reply::of_step)
            }
            _ => unreachable!("a place makes one kind of call"),
        }
    }
}
