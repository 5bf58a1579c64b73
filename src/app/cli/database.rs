//! `onceflow database plan`, `apply` and `prune`.

use std::time::Duration;

use serde_json::json;

use super::file::{Loaded, ReportArgs};
use super::{confirm, output};
use crate::base::runtime;
use crate::steps::postgres;
use crate::topology::Reach;

#[derive(clap::Subcommand)]
pub enum DatabaseCommand {
    /// Print the SQL that creates the table of marks and prepares an outbox's table, without connecting
    Plan(ReportArgs),
    /// Make those of these changes that are missing
    Apply(ReportArgs),
    /// Delete old marks of `once`
    Prune {
        #[command(flatten)]
        args: ReportArgs,
        /// Such as 60d. An event that comes again after this long takes effect again
        #[arg(long, value_name = "AGE", value_parser = crate::base::text::duration)]
        older_than: Duration,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn run(command: DatabaseCommand) -> anyhow::Result<()> {
    let (DatabaseCommand::Plan(args) | DatabaseCommand::Apply(args) | DatabaseCommand::Prune { args, .. }) = &command;
    let loaded = args.file.load_for(if matches!(command, DatabaseCommand::Plan(_)) {
        Reach::Offline
    } else {
        Reach::Cluster
    })?;
    if let DatabaseCommand::Prune { older_than, yes, .. } = command {
        return runtime::block_on(prune(&loaded, older_than, yes, args.json));
    }
    for change in postgres::changes(loaded.stages()) {
        match matches!(command, DatabaseCommand::Apply(_)).then(|| runtime::block_on(change.apply())) {
            Some(Ok(false)) => continue,
            Some(Err(cause)) if change.is_optional => {
                tracing::warn!(%cause, "cannot create the table of marks, which is needed only if a step writes");
                continue;
            }
            applied => _ = applied.transpose()?,
        }
        if args.json {
            output::json_line(&json!({"database": change.database.name, "sql": change.sql}))?;
        } else {
            output::line(format!("-- in database {}\n{}", change.database.name, change.sql))?;
        }
    }
    Ok(())
}

async fn prune(loaded: &Loaded, age: Duration, yes: bool, as_json: bool) -> anyhow::Result<()> {
    let shown = humantime::format_duration(age);
    let question = format!("Delete the marks older than {shown}?");
    confirm::ask(&format!("{question} Their events would take effect again if they came again."), yes)?;
    let mut deleted = 0;
    for stage in loaded.stages() {
        deleted += postgres::prune(stage, age).await?;
    }
    if as_json {
        return output::json_line(&json!({"deleted": deleted}));
    }
    output::line(format!("deleted {}", output::counted(deleted, "mark")))
}
