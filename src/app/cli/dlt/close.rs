//! `dlt replay`, `discard` and `release`.

use std::path::PathBuf;

use serde_json::json;

use super::{DltStage, Selection, corrections, dead_letters, dry_run, wait, watched};
use crate::app::cli::file::FileArgs;
use crate::app::cli::{confirm, output};
use crate::ops::dead_letters::{CloseRequest, CloseResult, DeadLetterId, Disposition};

#[derive(clap::Args)]
pub struct CloseArgs {
    #[command(flatten)]
    selection: Selection,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Change nothing, and say what would happen
    #[arg(long)]
    dry_run: bool,
    /// Why, for the record
    #[arg(long, default_value = "")]
    reason: String,
    /// Who, for the record
    #[arg(long, value_name = "NAME", env = "USER", default_value = "unknown", hide_env_values = true)]
    by: String,
}

#[derive(clap::Args)]
pub struct ReplayArgs {
    #[command(flatten)]
    close: CloseArgs,
    /// The most dead letters a second; 0 for no limit
    #[arg(long, default_value_t = CloseRequest::DEFAULT_RATE)]
    rate: u32,
    /// Leave this header out; may be given several times
    #[arg(long, value_name = "NAME")]
    drop_header: Vec<String>,
    /// Replay the dead letters in this file, as `dlt export` printed and you corrected them
    #[arg(long, value_name = "FILE", conflicts_with = "ids")]
    from: Option<PathBuf>,
    /// Also dead letters whose compensation was sent
    #[arg(long)]
    include_compensated: bool,
    /// Return only when the stage has taken them
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
}

#[derive(clap::Args)]
pub struct ReleaseArgs {
    #[command(flatten)]
    file: FileArgs,
    /// The record that the key waits for, as `status --key` names it: SOURCE/PARTITION@OFFSET
    record: DeadLetterId,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

pub fn replay(args: &ReplayArgs) -> anyhow::Result<()> {
    let (dlt, mut request) = args.close.request(Disposition::Replay)?;
    request.rate = Some(args.rate).filter(|&rate| rate > 0);
    request.dropped_headers.clone_from(&args.drop_header);
    request.include_compensated = args.include_compensated;
    if let Some(path) = &args.from {
        corrections::read(path, &dlt, &mut request)?;
    }
    if args.close.dry_run {
        return dry_run::run(&dlt, &mut request, args.close.selection.json);
    }
    let receipt = args.close.carry_out(&dlt, &mut request)?;
    if args.wait {
        wait::until_taken(&dlt)?;
    }
    args.close.report("replayed", &receipt)
}

pub fn discard(args: &CloseArgs) -> anyhow::Result<()> {
    let (dlt, mut request) = args.request(Disposition::Discard)?;
    if args.dry_run {
        return args.report("would discard", &watched(|watch| dlt.topics.preview(&mut request, watch, |_| Ok(())))?);
    }
    args.report("discarded", &args.carry_out(&dlt, &mut request)?)
}

pub fn release(args: &ReleaseArgs) -> anyhow::Result<()> {
    let dlt = DltStage::open(&args.file)?;
    confirm::ask(&format!("Let the records that wait for {} go on without it?", args.record), args.yes)?;
    dlt.topics.release(&args.record)?;
    output::line(format!("stage `{}` will free the key that waits for {}", dlt.stage.name, args.record))
}

impl CloseArgs {
    fn request(&self, action: Disposition) -> anyhow::Result<(DltStage, CloseRequest)> {
        let (dlt, filter) = self.selection.open()?;
        let mut request = CloseRequest::new(action, filter, &self.by, &self.reason);
        request.adopt = self.selection.adopt;
        Ok((dlt, request))
    }

    fn carry_out(&self, dlt: &DltStage, request: &mut CloseRequest) -> anyhow::Result<CloseResult> {
        if !self.yes {
            let preview = watched(|watch| dlt.topics.preview(request, watch, |_| Ok(())))?;
            if preview.closed == 0 {
                return Ok(preview);
            }
            let verb = if request.action == Disposition::Replay { "Replay" } else { "Discard" };
            confirm::ask(&format!("{verb} {} of stage `{}`?", dead_letters(preview.closed), dlt.stage.name), false)?;
        }
        watched(|watch| dlt.topics.close(request, watch))
    }

    fn report(&self, done: &str, receipt: &CloseResult) -> anyhow::Result<()> {
        if self.selection.json {
            return output::json_line(&json!({"letters": receipt.closed, "skipped": receipt.skipped}));
        }
        output::line(format!("{done} {}", dead_letters(receipt.closed)))?;
        print_skipped(receipt)
    }
}

pub fn print_skipped(receipt: &CloseResult) -> anyhow::Result<()> {
    let line = |(why, &count)| output::line(format!("left {} open: {why}", dead_letters(count)));
    receipt.skipped.iter().try_for_each(line)
}
