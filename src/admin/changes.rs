//! The API's changes. Each is signed with a name and a reason.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::refusal::Refusal;
use super::site::Site;
use crate::letters::{Action, Filter, Order};

const MAX_NAME_LENGTH: usize = 100;
const MAX_REASON_LENGTH: usize = 500;

type Body = Result<Json<Change>, JsonRejection>;
type Answer = Result<(StatusCode, Json<Value>), Refusal>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    by: String,
    reason: String,
    cause: Option<String>,
    letter: Option<String>,
}

impl Change {
    fn checked(body: Body) -> Result<Change, Refusal> {
        let Json(change) = body?;
        let by = one_line("by", &change.by, MAX_NAME_LENGTH)?;
        Ok(Change { by, reason: one_line("reason", &change.reason, MAX_REASON_LENGTH)?, ..change })
    }

    /// Never all letters by omission.
    fn filter(&self) -> Result<Filter, Refusal> {
        match (&self.cause, &self.letter) {
            (Some(cause), None) if !cause.trim().is_empty() => {
                Ok(Filter { cause: Some(cause.clone()), ..Filter::default() })
            }
            (None, Some(id)) => {
                Ok(Filter { ids: vec![id.parse().map_err(Refusal::bad_request)?], ..Filter::default() })
            }
            _ => Err(Refusal::bad_request("give either `cause` or `letter`")),
        }
    }
}

/// These end up in logs and on terminals.
fn one_line(field: &str, text: &str, max_length: usize) -> Result<String, Refusal> {
    let text = text.trim();
    if !(1..=max_length).contains(&text.chars().count()) || text.contains(char::is_control) {
        return Err(Refusal::bad_request(format!("`{field}` must be one line of 1 to {max_length} characters")));
    }
    Ok(text.to_owned())
}

pub async fn replay(State(site): State<Arc<Site>>, Path(stage): Path<String>, body: Body) -> Answer {
    close(site, &stage, Action::Replay, &Change::checked(body)?)
}

pub async fn discard(State(site): State<Arc<Site>>, Path(stage): Path<String>, body: Body) -> Answer {
    close(site, &stage, Action::Discard, &Change::checked(body)?)
}

pub async fn pause(State(site): State<Arc<Site>>, Path(stage): Path<String>, body: Body) -> Answer {
    switch(&site, &stage, true, Change::checked(body)?).await
}

pub async fn resume(State(site): State<Arc<Site>>, Path(stage): Path<String>, body: Body) -> Answer {
    switch(&site, &stage, false, Change::checked(body)?).await
}

/// Only starts the work, which may outlast any request.
fn close(site: Arc<Site>, stage: &str, action: Action, change: &Change) -> Answer {
    let sampler = Arc::clone(site.sampler(stage)?);
    let order = Order::new(action, change.filter()?, change.by.clone(), change.reason.clone());
    let id = site.jobs.begin(stage, &order)?;
    let answer = json!({"job": id});
    tokio::spawn(async move {
        let (watcher, job) = (Arc::clone(&site), id.clone());
        let work =
            sampler.desk.work(move |desk| desk.office()?.close(&order, &mut |it| watcher.jobs.advance(&job, it)));
        let outcome = work.await;
        sampler.expire();
        site.jobs.end(&id, outcome);
    });
    Ok((StatusCode::ACCEPTED, Json(answer)))
}

async fn switch(site: &Site, stage: &str, paused: bool, change: Change) -> Answer {
    if change.cause.is_some() || change.letter.is_some() {
        return Err(Refusal::bad_request("a pause is of a whole stage, and takes no `cause` or `letter`"));
    }
    let (sampler, reason) = (site.sampler(stage)?, format!("{} ({})", change.reason, change.by));
    if !paused && let Some(moved) = sampler.desk.work(|desk| desk.moved_keys()).await? {
        return Err(Refusal::new(StatusCode::CONFLICT, moved.to_string().replace('\n', " ")));
    }
    let switched = sampler.desk.work(move |desk| Ok(desk.control()?.switch(&desk.stage, paused, reason)?)).await?;
    sampler.expire();
    if !switched {
        let state = if paused { "already paused" } else { "not paused" };
        return Err(Refusal::new(StatusCode::CONFLICT, format!("stage `{stage}` is {state}")));
    }
    tracing::info!(stage, by = change.by, "{} through the admin server", if paused { "paused" } else { "resumed" });
    Ok((StatusCode::OK, Json(json!({"paused": paused}))))
}
