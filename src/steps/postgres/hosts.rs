//! Chooses among the hosts of a database's URL.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, LoadBalanceHosts};

use super::PostgresError;
use crate::plan::Database;

/// How long a host has before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_secs(1);

/// The first that `connect` succeeds with. The last one that did is tried first, so a silent host delays us only once.
pub async fn first_fit<'d, T, F>(database: &'d Database, connect: impl Fn(&'d Config) -> F) -> Result<T, PostgresError>
where
    F: Future<Output = Result<T, PostgresError>>,
{
    let hosts = &database.hosts;
    if let [only] = &hosts[..] {
        return connect(only).await;
    }
    let mut order = Vec::from_iter(0..hosts.len());
    order.rotate_left(database.last_host.load(Ordering::Relaxed));
    if hosts.iter().any(|host| host.get_load_balance_hosts() == LoadBalanceHosts::Random) {
        fastrand::shuffle(&mut order);
    }
    let (mut untried, mut trying, mut causes) = (order.into_iter(), Vec::new(), Vec::new());
    loop {
        trying.extend(untried.next().map(|at| Box::pin(connect(&hosts[at]).map(move |result| (at, result)))));
        if trying.is_empty() {
            return Err(PostgresError::Outage(causes.join("; ")));
        }
        let Ok(((at, result), place, _)) = tokio::time::timeout(HEAD_START, select_all(&mut trying)).await else {
            continue;
        };
        drop(trying.remove(place));
        match result {
            Ok(connected) => {
                database.last_host.store(at, Ordering::Relaxed);
                return Ok(connected);
            }
            Err(failure) => causes.push(format!("{}: {failure}", address(&hosts[at]))),
        }
    }
}

fn address(config: &Config) -> String {
    let host = match &config.get_hosts()[0] {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    };
    format!("{host}:{}", config.get_ports()[0])
}
