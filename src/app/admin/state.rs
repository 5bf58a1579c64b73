//! What the routes share.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use tokio::sync::{Mutex, Semaphore};

use super::error::ApiError;
use super::jobs::Jobs;
use super::sampler::{self, Sample, Sampler};
use super::stage_clients::StageClients;
use crate::engine::metrics::Metrics;
use crate::plan::{Plan, Stage};

/// A scan can take a whole core from the workers.
const MAX_SCANS: usize = 2;
const SCAN_QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

pub type Admin = State<Arc<AdminState>>;

pub struct AdminState {
    pub plan: Arc<Plan>,
    pub metrics: Arc<Metrics>,
    pub jobs: Jobs,
    /// It is held while the page of metrics is made.
    pub rendering: Arc<Mutex<()>>,
    /// Each stage that this instance runs has one.
    samplers: Vec<Arc<Sampler>>,
    scans: Arc<Semaphore>,
}

impl AdminState {
    pub fn new(plan: &Arc<Plan>, stages: &[Arc<Stage>], metrics: &Arc<Metrics>) -> AdminState {
        AdminState {
            plan: Arc::clone(plan),
            metrics: Arc::clone(metrics),
            jobs: Jobs::default(),
            rendering: Arc::default(),
            samplers: StageClients::for_each(plan, stages).map(Sampler::new).map(Arc::new).collect(),
            scans: Arc::new(Semaphore::new(MAX_SCANS)),
        }
    }

    pub fn sampler(&self, stage: &str) -> Result<&Arc<Sampler>, ApiError> {
        let found = self.samplers.iter().find(|sampler| sampler.clients.stage.name == stage);
        found.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("this instance runs no stage `{stage}`")))
    }

    /// The samples come in the order of the stages.
    pub async fn samples(&self) -> Vec<Sample> {
        sampler::recent(&self.samplers).await
    }

    /// Waits its turn to read a stage's dead letters or changelogs.
    pub async fn scan<T: Send + 'static>(
        &self,
        stage: &str,
        read: impl FnOnce(&StageClients) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<Json<T>, ApiError> {
        let clients = &self.sampler(stage)?.clients;
        let Ok(turn) = tokio::time::timeout(SCAN_QUEUE_TIMEOUT, Arc::clone(&self.scans).acquire_owned()).await else {
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "other scans are under way; ask again later"));
        };
        // The turn goes with the work, which does not end when its client leaves.
        let work = clients.work(move |clients| {
            let _turn = turn;
            read(clients)
        });
        Ok(Json(work.await?))
    }
}
