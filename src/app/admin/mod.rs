//! The admin server: metrics, health checks, and the console with its API.

mod assets;
mod changes;
mod desk;
mod guard;
mod jobs;
mod probes;
mod reads;
mod refusal;
mod sampler;
mod site;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use axum::{Router, middleware};

use crate::engine::metrics::Metrics;
use crate::plan::{Plan, Stage};
use guard::Guard;
use site::AdminState;

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9464);
const MAX_BODY_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("the admin server cannot listen on {0}: {1}.\nChange `admin.listen`, or write `admin: off`")]
    Listen(SocketAddr, io::Error),
    #[error("cannot start the admin server: {0}")]
    Start(#[from] io::Error),
}

/// Serves on a thread of its own until the process ends, unless the topology turns it off.
pub fn start(plan: &Arc<Plan>, stages: &[Arc<Stage>], metrics: &Arc<Metrics>) -> Result<(), AdminError> {
    let Some(settings) = &plan.admin else { return Ok(()) };
    let listener = listen(settings.listen, DEFAULT_ADDRESS)?;
    let address = listener.local_addr()?;
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().thread_name("admin-work").build()?;
    let listener = {
        let _entered = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    let routes = routes(AdminState::new(plan, stages, metrics), Guard::new(settings.token.as_deref()));
    let serve = move || runtime.block_on(async { axum::serve(listener, routes).await });
    std::thread::Builder::new().name("admin".into()).spawn(serve)?;
    tracing::info!(%address, "admin server listening");
    Ok(())
}

fn routes(site: AdminState, guard: Guard) -> Router {
    Router::new()
        .route("/metrics", get(probes::metrics))
        .route("/healthz", get(probes::health))
        .route("/readyz", get(probes::readiness))
        .route("/api/topology", get(reads::topology))
        .route("/api/overview", get(reads::overview))
        .route("/api/stages/{stage}/causes", get(reads::causes))
        .route("/api/stages/{stage}/letters", get(reads::letters))
        .route("/api/stages/{stage}/letter", get(reads::letter))
        .route("/api/stages/{stage}/replay", post(changes::replay))
        .route("/api/stages/{stage}/discard", post(changes::discard))
        .route("/api/stages/{stage}/pause", post(changes::pause))
        .route("/api/stages/{stage}/resume", post(changes::resume))
        .fallback(get(assets::file))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(Arc::new(guard), guard::every_request))
        .with_state(Arc::new(site))
}

/// Several copies on one host must all start with no settings, so only an address that was asked for is insisted on.
fn listen(asked: Option<SocketAddr>, default: SocketAddr) -> Result<TcpListener, AdminError> {
    let bind = |address| TcpListener::bind(address).map_err(|error| AdminError::Listen(address, error));
    match bind(asked.unwrap_or(default)) {
        Err(AdminError::Listen(_, error)) if asked.is_none() => {
            tracing::warn!("the admin server takes a free port, since it cannot listen on {default}: {error}");
            bind(SocketAddr::new(default.ip(), 0))
        }
        bound => bound,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_address_that_is_taken_gives_way_to_a_free_port() {
        let holder = TcpListener::bind("127.0.0.1:0").unwrap();
        let taken = holder.local_addr().unwrap();
        let other = listen(None, taken).unwrap().local_addr().unwrap();
        assert!(other.ip().is_loopback() && other.port() != taken.port());
    }
}
