//! The records that `try` and `send` are given.

mod documents;

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use bumpalo::Bump;

use super::record_line::{OwnedRecord, RecordLine};
use super::{Usage, file};
use crate::expr::{Frame, Program, Scope, Slot};
use crate::format::Format;
use crate::plan::Formats;
use crate::record::now_ms;
use crate::text;
use crate::value::Value;
use documents::Documents;

#[derive(clap::Args)]
pub struct InputArgs {
    /// JSON values, one a line, in an array or pretty-printed; lines, for a text topic [default: stdin]
    input: Option<PathBuf>,
    /// The input holds whole records, as `tail` prints them
    #[arg(long)]
    records: bool,
    /// An expression over `value` that gives each record its key, such as value.orderId
    #[arg(long, value_name = "EXPR", conflicts_with = "records")]
    key: Option<String>,
}

/// What becomes of a value that is not in the topic's format.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    Keep,
    Refuse,
}

impl InputArgs {
    fn path(&self) -> Option<&Path> {
        self.input.as_deref().filter(|path| *path != Path::new("-"))
    }

    /// Whether it can be read twice.
    pub fn is_file(&self) -> bool {
        self.path().is_some_and(Path::is_file)
    }

    /// Each comes with the number of its line.
    pub fn read(
        &self,
        formats: Formats,
        broken: Broken,
    ) -> anyhow::Result<impl Iterator<Item = anyhow::Result<(usize, OwnedRecord)>>> {
        let name = self.path().map_or("stdin".into(), Path::to_string_lossy);
        let source: Box<dyn Read> = match self.path() {
            Some(path) => Box::new(File::open(path).map_err(|error| Usage(format!("cannot read {name}: {error}")))?),
            None => Box::new(io::stdin()),
        };
        if self.path().is_none() && io::stdin().is_terminal() {
            tracing::info!("reading values from the terminal; Ctrl-D ends them");
        }
        let key = self.key.as_deref().map(KeyExpression::compile).transpose()?;
        let is_json = self.records || !matches!(formats.value, Format::Text | Format::Bytes);
        let documents = Documents::new(BufReader::new(text::decoded(source)), is_json);
        let to_record = move |bytes: Vec<u8>| -> anyhow::Result<OwnedRecord> {
            if self.records {
                let line: RecordLine =
                    serde_json::from_slice(&bytes).context("this is not a record as `tail` prints it")?;
                return line.into_record(formats);
            }
            let arena = Bump::new();
            let key = match formats.value.decode(&bytes, &arena) {
                Ok(value) => {
                    key.as_ref().map_or(Ok(None), |key| key.of(value, formats.key, &arena)).context("--key")?
                }
                Err(error) if broken == Broken::Refuse => return Err(error.into()),
                Err(_) => None,
            };
            Ok(OwnedRecord { key, value: Some(bytes), ..OwnedRecord::default() })
        };
        Ok(documents.map(move |(line, document)| {
            Ok((line, document.and_then(&to_record).with_context(|| format!("{name}, line {line}"))?))
        }))
    }
}

struct KeyExpression {
    program: Program,
    value: Slot,
    slot_count: usize,
}

impl KeyExpression {
    fn compile(source: &str) -> Result<Self, Usage> {
        let mut scope = Scope::new(file::environment());
        let value = scope.declare("value");
        let program = scope.compile(source).map_err(|errors| {
            let causes: Vec<_> = errors.into_iter().map(|error| error.message).collect();
            Usage(format!("--key: {}; it is an expression, such as value.id or '\"text\"'", causes.join("; ")))
        })?;
        Ok(KeyExpression { program, value, slot_count: scope.slot_count() })
    }

    fn of<'a>(&'a self, value: Value<'a>, format: Format, arena: &'a Bump) -> anyhow::Result<Option<Vec<u8>>> {
        let mut frame = Frame::new(arena, self.slot_count, now_ms());
        frame.set(self.value, value);
        let Some(key) = self.program.eval(&mut frame)?.present().filter(|key| !matches!(key, Value::Null)) else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        format.encode(key, &mut bytes)?;
        Ok(Some(bytes))
    }
}
