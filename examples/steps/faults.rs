//! Steps that fail when a record's `fault` header says so, for rehearsing a stage's `on_error` and its alerts.

use std::path::PathBuf;
use std::sync::Arc;

use onceflow::{Error, Record, Steps};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Settings {
    /// Once this file exists, no record fails.
    until: Option<PathBuf>,
}

pub fn add_to(steps: Steps) -> Steps {
    steps.step("fault", fail).stateful_step("stateful-fault", fail_with_state).async_step("async-fault", fail_later)
}

fn fail(settings: &Settings, record: Record) -> Result<Option<Record>, Error> {
    let is_over = || settings.until.as_ref().is_some_and(|path| path.exists());
    match record.header("fault").filter(|_| !is_over()) {
        Some(b"invalid") => Err(Error::invalid("a rehearsed fault")),
        Some(b"transient") => Err(Error::transient("a rehearsed fault")),
        Some(b"outage") => Err(Error::outage("a rehearsed fault")),
        Some(b"panic") => panic!("a rehearsed panic over {}", record.value::<Value>()?),
        _ => Ok(Some(record)),
    }
}

/// Remembers a key's last value, and names the one before it in a header. The value null makes it forget.
fn fail_with_state(settings: &Settings, mut record: Record, last: &mut Option<Value>) -> Result<Option<Record>, Error> {
    let before = std::mem::replace(last, record.value()?).map(|value| value.to_string());
    record.set_header("before", before.as_deref().map(str::as_bytes));
    fail(settings, record)
}

async fn fail_later(settings: Arc<Settings>, record: Record, _: String) -> Result<Option<Record>, Error> {
    tokio::task::yield_now().await;
    if record.header("fault") == Some(b"hang") {
        std::future::pending::<()>().await;
    }
    fail(&settings, record)
}
