//! `onceflow status`.

mod key;
mod overview;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use serde::Serialize;

use super::file::FileArgs;
use super::output;
use crate::ops::status::{Monitor, Observer, Surveyor, find_key};
use crate::plan::file_stages;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    file: FileArgs,
    /// Say where the records with this key are. It is text, or JSON for a key with fields
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// Refresh every two seconds, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Print one JSON line for each stage
    #[arg(long)]
    json: bool,
}

pub fn run(args: StatusArgs) -> anyhow::Result<()> {
    let loaded = args.file.load()?;
    let stages = Vec::from_iter(file_stages(&loaded.chosen).cloned());
    let observer = Observer::new(&loaded.plan, &loaded.connect()?);
    if let Some(key) = &args.key {
        let mut surveyors = Vec::from_iter(stages.iter().map(|stage| Surveyor::of_parts(&observer, stage)));
        let search = || {
            let bar = output::progress("{spinner} {human_pos} records searched");
            surveyors.iter_mut().map(|it| find_key(it, key, &mut |count| bar.set_position(count))).collect()
        };
        return args.show(search, |report| key::print(key, report));
    }
    let mut monitors = Vec::from_iter(stages.iter().map(|stage| Monitor::new(&observer, stage)));
    let mut sample = || {
        let snapshot = observer.snapshot(&stages)?;
        monitors.iter_mut().map(|monitor| monitor.sample(&snapshot)).collect::<anyhow::Result<Vec<_>>>()
    };
    let mut first = Some(sample()?);
    // Only a second sample tells how a lag develops.
    if first.take_if(|statuses| statuses.iter().flat_map(|it| &it.partitions).any(|it| it.lag > 0)).is_some() {
        std::thread::sleep(Monitor::SPAN);
    }
    args.show(|| first.take().map_or_else(&mut sample, Ok), overview::print)
}

impl StatusArgs {
    fn show<T: Serialize>(
        &self,
        mut look: impl FnMut() -> anyhow::Result<Vec<T>>,
        print: impl Fn(&T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut reports = look()?;
        loop {
            if self.watch && !self.json && io::stdout().is_terminal() {
                write!(io::stdout(), "{CLEAR_SCREEN}")?;
            }
            for (at, report) in reports.iter().enumerate() {
                if self.json {
                    output::json_line(report)?;
                    continue;
                }
                print(report)?;
                if self.watch || at + 1 < reports.len() {
                    output::line("")?;
                }
            }
            if !self.watch {
                return Ok(());
            }
            // Whoever watches an incident wants to see it end.
            reports = loop {
                std::thread::sleep(Monitor::SPAN);
                match look() {
                    Ok(reports) => break reports,
                    Err(error) => tracing::warn!(cause = format!("{error:#}"), "cannot refresh; trying again"),
                }
            };
        }
    }
}

/// Shows a duration in its two largest units, such as `3h 12m`.
fn span(millis: i64) -> String {
    let text = humantime::format_duration(Duration::from_secs(millis.max(0) as u64 / 1000)).to_string();
    Vec::from_iter(text.split(' ').take(2)).join(" ")
}
