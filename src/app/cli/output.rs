//! Data goes to stdout. Logs, errors and progress share stderr.

use std::array;
use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use regex::{Captures, Regex};
use serde::Serialize;
use tracing::Level;

use crate::topology::Mistakes;

/// The bars are drawn only on a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(clap::Args)]
pub struct LogArgs {
    /// How logs are written to stderr
    #[arg(long, global = true, value_enum, default_value_t = LogFormat::Text, ignore_case = true, env = "ONCEFLOW_LOG_FORMAT")]
    log_format: LogFormat,
    /// The least that is logged: error, warn, info or debug
    #[arg(long, global = true, default_value = "info", env = "ONCEFLOW_LOG_LEVEL")]
    log_level: Level,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn start_logging(args: &LogArgs) {
    let logs = tracing_subscriber::fmt().with_writer(|| AboveBars).with_max_level(args.log_level).with_target(false);
    let colours = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    // A program that embeds us may have set up its own, which then stays.
    _ = match args.log_format {
        LogFormat::Text => logs.with_ansi(colours).try_init(),
        LogFormat::Json => logs.json().flatten_event(true).try_init(),
    };
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn report(error: &anyhow::Error, args: &LogArgs) {
    let message = crate::base::descriptors::explained(crate::base::text::with_causes(error));
    match args.log_format {
        LogFormat::Json => tracing::error!("{message}"),
        LogFormat::Text => _ = writeln!(AboveBars, "{}{message}", if error.is::<Mistakes>() { "" } else { "error: " }),
    }
}

/// Counts records, out of a length that may be set later.
pub fn progress(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is fixed");
    BARS.add(ProgressBar::no_length().with_style(style).with_finish(indicatif::ProgressFinish::AndClear))
}

/// Returns a way to say how many offsets are done, and of how many. The bar goes when that is dropped.
pub fn offsets_progress() -> impl Fn(u64, u64) {
    let bar = progress("{bar:30} {human_pos} of {human_len} offsets, {eta} left");
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

pub fn line(text: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn json_line(data: &impl Serialize) -> anyhow::Result<()> {
    text_line(serde_json::to_string(data)?)
}

/// Prints rows in aligned columns, under a heading if there is one. A cell may come from a record.
pub fn table<const N: usize>(
    heading: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows = Vec::from_iter(heading.map(|names| names.map(String::from)).into_iter().chain(rows));
    let widths: [usize; N] = array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        line(Vec::from_iter(cells).join("  ").trim_end())
    })
}

/// Spells as JSON escapes the characters with which a record could drive a terminal or reorder a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    static UNSAFE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\p{Cc}\u{202a}-\u{202e}\u{2066}-\u{2069}--\t]").expect("the pattern is fixed"));
    UNSAFE.replace_all(text, |found: &Captures<'_>| {
        found[0].chars().map(|character| format!("\\u{:04x}", u32::from(character))).collect::<String>()
    })
}

/// Prints a line that quotes records, or anything else that we did not write.
pub fn text_line(text: impl AsRef<str>) -> anyhow::Result<()> {
    line(printable(text.as_ref()))
}

/// Writes a count as in `1 key` and `2 retries`.
pub fn counted(count: u64, noun: &str) -> String {
    match (count, noun.strip_suffix("ry")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{count} {stem}ries"),
        (_, None) => format!("{count} {noun}s"),
    }
}
