//! The replays and discards that this instance is doing, and the outcomes of the latest.

use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use serde::Serialize;
use uuid::Uuid;

use super::error::ApiError;
use crate::base::text;
use crate::ops::dead_letters::{CloseRequest, CloseResult, Disposition, ScanProgress};

const KEPT: usize = 20;

#[derive(Default)]
pub struct Jobs(Mutex<Vec<Job>>);

#[derive(Serialize)]
pub struct Job {
    id: String,
    stage: String,
    action: Disposition,
    by: String,
    done: u64,
    total: u64,
    receipt: Option<CloseResult>,
    error: Option<String>,
}

impl Job {
    fn has_ended(&self) -> bool {
        self.receipt.is_some() || self.error.is_some()
    }
}

impl Jobs {
    /// The oldest job comes first.
    pub fn list(&self) -> MutexGuard<'_, Vec<Job>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A stage has one job at a time. Returns its id.
    pub fn begin(&self, stage: &str, request: &CloseRequest) -> Result<String, ApiError> {
        let mut jobs = self.list();
        if let Some(Job { by, .. }) = jobs.iter().find(|job| job.stage == stage && !job.has_ended()) {
            let message =
                format!("this instance is still working on the dead letters of `{stage}` for {by}; wait for that");
            return Err(ApiError::new(StatusCode::CONFLICT, message));
        }
        if let Some(oldest) = jobs.iter().position(Job::has_ended).filter(|_| jobs.len() >= KEPT) {
            jobs.remove(oldest);
        }
        let (id, stage, action, by) =
            (Uuid::new_v4().to_string(), stage.to_owned(), request.action, request.by.clone());
        jobs.push(Job { id: id.clone(), stage, action, by, done: 0, total: 0, receipt: None, error: None });
        Ok(id)
    }

    pub fn advance(&self, id: &str, progress: ScanProgress) {
        self.update(id, |job| (job.done, job.total) = (progress.done, progress.total));
    }

    pub fn end(&self, id: &str, outcome: anyhow::Result<CloseResult>) {
        self.update(id, |Job { stage, action, by, receipt, error, .. }| match outcome {
            Ok(given) => {
                let letters = given.closed;
                tracing::info!(stage, ?action, by, letters, "closed dead letters through the admin server");
                *receipt = Some(given);
            }
            Err(cause) => {
                let cause = error.insert(text::with_causes(&cause));
                tracing::warn!(stage, ?action, by, "stopped closing dead letters: {cause}");
            }
        });
    }

    fn update(&self, id: &str, change: impl FnOnce(&mut Job)) {
        if let Some(job) = self.list().iter_mut().find(|job| job.id == id) {
            change(job);
        }
    }
}
