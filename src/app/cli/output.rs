//! Data goes to stdout. Logs, errors and progress share stderr.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use regex::{Captures, Regex};
use serde::Serialize;
use tracing::Level;

use crate::topology::Mistakes;

/// Draws only on a terminal.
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
    let message = crate::base::text::with_causes(error);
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

pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn json_line(data: &impl Serialize) -> io::Result<()> {
    line(printable(&serde_json::to_string(data)?))
}

/// Spells as JSON escapes the characters with which a record could drive a terminal or reorder a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    static UNSAFE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\p{Cc}\u{202a}-\u{202e}\u{2066}-\u{2069}--\t]").expect("the pattern is fixed"));
    UNSAFE.replace_all(text, |found: &Captures<'_>| {
        found[0].chars().map(|character| format!("\\u{:04x}", u32::from(character))).collect::<String>()
    })
}

/// A line that quotes records, or anything else that we did not write.
pub fn text_line(text: &str) -> io::Result<()> {
    line(printable(text))
}

/// As in `1 key` and `2 retries`.
pub fn counted(count: u64, noun: &str) -> String {
    match (count, noun.strip_suffix("ry")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{count} {stem}ries"),
        (_, None) => format!("{count} {noun}s"),
    }
}
