//! The records that `try`, `diff` and `send` are given.

mod documents;

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use bumpalo::Bump;

use super::{Usage, file};
use crate::base::record::now_ms;
use crate::base::text;
use crate::base::value::Value;
use crate::expr::{EvalError, Frame, Program, Scope, Slot};
use crate::format::codec::{Codecs, Layout};
use crate::format::{Format, connect};
use crate::ops::inspect::{OwnedRecord, RecordLine, Translator};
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
    pub fn of_values(path: &Path, key: Option<String>) -> InputArgs {
        InputArgs { input: Some(path.into()), records: false, key }
    }

    fn path(&self) -> Option<&Path> {
        self.input.as_deref().filter(|path| *path != Path::new("-"))
    }

    /// Only whole records name their topics and partitions.
    pub fn has_whole_records(&self) -> bool {
        self.records
    }

    /// A file can be read twice.
    pub fn is_file(&self) -> bool {
        self.path().is_some_and(Path::is_file)
    }

    pub fn open<'i>(&'i self, codecs: &'i Codecs, broken: Broken) -> anyhow::Result<InputFile<'i>> {
        let name = self.path().map_or("stdin".into(), Path::to_string_lossy);
        if self.path().is_none() && io::stdin().is_terminal() {
            tracing::info!("reading values from the terminal; Ctrl-D ends them");
        }
        let key = self.key.as_deref().map(KeyExpression::compile).transpose()?;
        let typed_as = match codecs.value.layout {
            Layout::Plain(format @ (Format::Text | Format::Bytes)) => format,
            _ => Format::Json,
        };
        let documents = documents(self.path(), self.records || typed_as == Format::Json)?;
        Ok(InputFile {
            name: name.into_owned(),
            documents,
            records: self.records,
            key,
            typed_as,
            codecs,
            sides: Vec::new(),
            other_sides: Vec::new(),
            broken,
        })
    }
}

/// Reads stdin if there is no path.
fn documents(path: Option<&Path>, is_json: bool) -> Result<Documents<BufReader<Box<dyn Read>>>, Usage> {
    let source: Box<dyn Read> = match path {
        Some(path) => Box::new(File::open(path).map_err(file::unreadable(path))?),
        None => Box::new(io::stdin()),
    };
    Ok(Documents::new(BufReader::new(Box::new(text::decoded(source)) as _), is_json))
}

/// Each document comes with the line that it starts on.
pub fn json_documents(path: &Path) -> anyhow::Result<impl Iterator<Item = (usize, anyhow::Result<Vec<u8>>)>> {
    Ok(documents(Some(path).filter(|path| *path != Path::new("-")), true)?)
}

pub struct InputFile<'i> {
    name: String,
    documents: Documents<BufReader<Box<dyn Read>>>,
    records: bool,
    key: Option<KeyExpression>,
    typed_as: Format,
    codecs: &'i Codecs,
    /// These are of all the topics that a stage with a join reads. A whole record that names any other is refused, since
    /// it might be meant for either side.
    pub sides: Vec<&'i Codecs>,
    /// A whole record that names one of these topics is refused, since a join would take it for one of the wrong side.
    pub other_sides: Vec<&'i str>,
    broken: Broken,
}

impl InputFile<'_> {
    /// Returns the next record in its topic's format, with the number of its line.
    pub fn next(&mut self, translator: &mut Translator) -> anyhow::Result<Option<(usize, OwnedRecord)>> {
        let Some((line, document)) = self.documents.next() else { return Ok(None) };
        let record = document.and_then(|bytes| self.record(bytes, translator));
        Ok(Some((line, record.with_context(|| format!("{}, line {line}", self.name))?)))
    }

    fn side(&self, topic: &str) -> anyhow::Result<&Codecs> {
        self.sides.iter().copied().find(|codecs| codecs.value.topic == topic).with_context(|| {
            let topics = Vec::from_iter(self.sides.iter().map(|codecs| codecs.value.topic.as_str())).join(", ");
            format!("the stage joins and does not read {topic}, so the record's side is unclear; write one of {topics}")
        })
    }

    fn record(&self, typed: Vec<u8>, translator: &mut Translator) -> anyhow::Result<OwnedRecord> {
        if self.records {
            let line: RecordLine =
                serde_json::from_slice(&typed).context("this is not a record as `tail` prints it")?;
            if let Some(other) = line.topic.as_deref().filter(|topic| self.other_sides.contains(topic)) {
                let own = &self.codecs.value.topic;
                anyhow::bail!("the record is of {other}, which is joined with {own}; send each side by itself");
            }
            let named =
                line.topic.as_ref().filter(|_| !self.sides.is_empty()).map(|topic| self.side(topic)).transpose()?;
            return line.into_record(named.unwrap_or(self.codecs), translator);
        }
        let arena = Bump::new();
        let layout = self.codecs.value.layout;
        let read = if layout == Layout::Connect {
            connect::decode(&typed, &arena)
        } else {
            self.typed_as.decode(&typed, &arena)
        };
        let value = match read {
            Ok(value) => value,
            Err(error) if self.broken == Broken::Refuse => return Err(error.into()),
            Err(_) => return Ok(OwnedRecord { value: Some(typed), ..OwnedRecord::default() }),
        };
        let key = self.key.as_ref().map_or(Ok(None), |key| key.of(value, &arena)).context("--key")?;
        let key = key.map(|key| translator.encode(&self.codecs.key, key)).transpose().context("--key")?;
        let is_as_typed = [Layout::Plain(self.typed_as), Layout::Connect].contains(&layout);
        let encoded = (!is_as_typed).then(|| translator.encode(&self.codecs.value, value)).transpose()?;
        Ok(OwnedRecord { key, value: encoded.or(Some(typed)), ..OwnedRecord::default() })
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

    fn of<'a>(&'a self, value: Value<'a>, arena: &'a Bump) -> Result<Option<Value<'a>>, EvalError> {
        let mut frame = Frame::new(arena, self.slot_count, now_ms());
        frame.set(self.value, value);
        Ok(self.program.eval(&mut frame)?.present().filter(|key| !matches!(key, Value::Null)))
    }
}
