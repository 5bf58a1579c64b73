//! What Prometheus and an orchestrator ask for.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use super::state::Admin;
use crate::engine::metrics::Metrics;

pub async fn metrics(admin: Admin) -> impl IntoResponse {
    let statuses = Vec::from_iter(admin.samples().await.into_iter().filter_map(|sample| sample.status));
    ([(header::CONTENT_TYPE, Metrics::CONTENT_TYPE)], admin.metrics.render(&statuses))
}

pub async fn health(admin: Admin) -> impl IntoResponse {
    verdict(admin.metrics.is_alive())
}

pub async fn readiness(admin: Admin) -> impl IntoResponse {
    verdict(admin.metrics.is_ready())
}

fn verdict(checked: Result<(), String>) -> (StatusCode, String) {
    match checked {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(trouble) => (StatusCode::SERVICE_UNAVAILABLE, trouble + "\n"),
    }
}
