//! Reads users' test cases and scripted replies, with the topology's reader.
//! `docs/reference/test-cases.md` describes them.

mod case;
mod data;
mod expectation;
pub mod keys;
mod record;
mod result;
mod script;
mod verdict;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use regex::{Captures, Regex};
use serde_json::value::RawValue;

pub use case::{Case, CaseAction};
pub use data::Data;
pub use expectation::{Expectation, ExpectationKind};
pub use record::{Payload, SentRecord};
pub use script::{KnownCall, Script, Scripted, url_matches};

use crate::plan::Plan;
use crate::plan::read::yaml::{self, Node};
use crate::plan::read::{Span, YamlReader};
use crate::topology::{Environment, LatestSchemas, Mistakes, Reach};

pub struct CaseFile {
    pub path: PathBuf,
    pub cases: Vec<Case>,
    text: String,
}

impl CaseFile {
    /// `compile` gives the topology under a case's variables, which add to `env`. Its mistakes come first.
    pub fn read(
        text: &str,
        path: &Path,
        env: &Environment,
        compile: &mut dyn FnMut(&Environment) -> anyhow::Result<Arc<Plan>>,
    ) -> anyhow::Result<CaseFile> {
        let (text, latest) = (yaml::with_line_feeds(text), LatestSchemas::new());
        let mut reader = reader(&text, &latest);
        let root = yaml::parse(&text, 0..text.len(), "start it with `cases:`", &mut reader.mistakes);
        let cases = root.map_or(Ok(Vec::new()), |root| case::read_all(&mut reader, &root, env, compile))?;
        if !reader.mistakes.is_empty() {
            return Err(Mistakes::new(path, &text, reader.mistakes).into());
        }
        Ok(CaseFile { path: path.to_owned(), cases, text })
    }

    /// Turns a place that one of its cases keeps into a line number.
    pub fn line(&self, place: usize) -> usize {
        self.text[..place].matches('\n').count() + 1
    }
}

/// Reads a reply or a list of them in YAML, which JSON is too, or one JSON value after another.
pub fn read_replies(text: &str, path: &Path) -> Result<Vec<Scripted>, Mistakes> {
    let (text, latest) = (with_whole_characters(&yaml::with_line_feeds(text)), LatestSchemas::new());
    let (mut reader, mut replies) = (reader(&text, &latest), Vec::new());
    for part in documents(&text) {
        let root = yaml::parse(&text, part, script::EXAMPLE, &mut reader.mistakes);
        replies.extend(root.iter().flat_map(|root| script::read_all(&mut reader, root)));
    }
    if reader.mistakes.is_empty() { Ok(replies) } else { Err(Mistakes::new(path, &text, reader.mistakes)) }
}

/// JSON escapes an emoji as two halves, which YAML refuses.
fn with_whole_characters(text: &str) -> String {
    if !text.trim_start().starts_with(['{', '[']) {
        return text.to_owned();
    }
    // An escaped backslash is matched too, so that it starts no escape.
    let halves = Regex::new(r"(?i)\\\\|(?:\\ud[89a-f][0-9a-f]{2}){2}").expect("the pattern is fixed");
    let joined = halves.replace_all(text, |found: &Captures<'_>| {
        let whole = serde_json::from_str::<char>(&format!("\"{}\"", &found[0])).ok().filter(|&whole| whole != '\\');
        whole.map_or_else(|| found[0].to_owned(), String::from)
    });
    joined.into_owned()
}

/// Finds each leading JSON object or array, and then the rest.
fn documents(text: &str) -> Vec<Span> {
    let values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().map_while(Result::ok);
    let span = |value: &RawValue| {
        let start = value.get().as_ptr().addr() - text.as_ptr().addr();
        start..start + value.get().len()
    };
    let mut parts: Vec<Span> = values.take_while(|value| value.get().starts_with(['{', '['])).map(span).collect();
    let end = parts.last().map_or(0, |last| last.end);
    if parts.is_empty() || !text[end..].trim().is_empty() {
        parts.push(end..text.len());
    }
    parts
}

fn reader<'f>(text: &'f str, latest: &'f LatestSchemas) -> YamlReader<'f> {
    YamlReader::new(text, Path::new(""), Environment::default(), Reach::Offline, latest)
}

/// Reads a single value as it is written, with no variables filled in.
fn literal(reader: &mut YamlReader<'_>, node: &Node) -> Option<String> {
    let text = node.scalar().filter(|_| !node.is_blank()).map(str::to_owned);
    text.or_else(|| reader.refuse(node, "expected a single value", "write it after the colon, on the same line"))
}
