//! Mistakes in a topology file or a file of cases, and how they are shown.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use regex::{Captures, Regex};
use serde::Serialize;

/// Bytes of the file.
pub type Span = Range<usize>;

/// More than anyone reads; the count still says how many there are.
const SHOWN: usize = 100;

#[derive(Debug)]
pub struct Mistake {
    pub span: Span,
    pub message: String,
    pub fix: String,
}

impl Mistake {
    pub fn new(span: &Span, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Mistake { span: span.clone(), message: message.into(), fix: fix.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub struct Mistakes {
    path: String,
    text: String,
    list: Vec<Mistake>,
}

#[derive(Debug, Serialize)]
pub struct Located<'a> {
    pub file: &'a str,
    pub line: usize,
    pub column: usize,
    pub message: &'a str,
    pub fix: &'a str,
    pub excerpt: &'a str,
}

impl Mistakes {
    pub fn new(path: &Path, text: &str, mut list: Vec<Mistake>) -> Self {
        let text = without_secrets(text);
        for Mistake { span, .. } in &mut list {
            *span = text.floor_char_boundary(span.start)..text.ceil_char_boundary(span.end.max(span.start));
        }
        list.sort_by_key(|mistake| mistake.span.start);
        list.dedup_by(|a, b| a.span == b.span && a.message == b.message);
        Mistakes { path: path.display().to_string(), text, list }
    }

    /// Keeps the mistakes whose message begins so, if there are any.
    pub fn beginning_with(mut self, words: &str) -> Option<Self> {
        self.list.retain(|mistake| mistake.message.starts_with(words));
        (!self.list.is_empty()).then_some(self)
    }

    pub fn located(&self) -> impl Iterator<Item = Located<'_>> {
        self.list.iter().take(SHOWN).map(|mistake| {
            let before = &self.text[..mistake.span.start];
            let line_start = before.rfind('\n').map_or(0, |at| at + 1);
            Located {
                file: &self.path,
                line: before.matches('\n').count() + 1,
                column: before[line_start..].chars().count() + 1,
                message: &mistake.message,
                fix: &mistake.fix,
                excerpt: self.text[line_start..].lines().next().unwrap_or_default(),
            }
        })
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for mistake in self.list.iter().take(SHOWN) {
            let place = AnnotationKind::Primary.span(mistake.span.clone());
            let report = Level::ERROR
                .primary_title(&mistake.message)
                .element(Snippet::source(&self.text).path(&self.path).annotation(place))
                .element(Level::HELP.message(&mistake.fix));
            writeln!(f, "{}\n", Renderer::plain().render(&[report]))?;
        }
        let count = self.list.len();
        write!(f, "{} has {count} mistake{}", self.path, if count == 1 { "" } else { "s" })
    }
}

/// Stars out passwords written into the file, byte for byte, since excerpts end up in logs.
fn without_secrets(text: &str) -> String {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let setting =
            r#"(?i)(?:\b(?:sasl|ssl)\.[\w.]*(?:pas|secret|pem|config|key)|passw|\btoken\b)[\w.]*["']?[ \t]*[:=]"#;
        [setting, r"([\w.-]+:)([^\s/]\S*)@", r"^\s*\$\{[\w:/.]+\}\s*$"]
            .map(|it| Regex::new(it).expect("the pattern is fixed"))
    });
    let [setting, in_address, variable] = &*PATTERNS;
    let stars = |secret: &str| "*".repeat(secret.len());
    // The indentation of a secret's key, for as long as its value may go on.
    let mut open = None;
    let lines = text.split('\n').map(|line| {
        let indentation = line.len() - line.trim_start().len();
        let continues = open.is_some_and(|key| indentation > key);
        open.take_if(|_| !continues && indentation < line.len());
        let start = if continues { Some(indentation) } else { setting.find(line).map(|key| key.end()) };
        let shown = match start.filter(|&start| !variable.is_match(&line[start..])) {
            Some(start) => {
                open.get_or_insert(indentation);
                format!("{}{}", &line[..start], stars(&line[start..]))
            }
            None => line.to_owned(),
        };
        in_address
            .replace_all(&shown, |found: &Captures<'_>| format!("{}{}@", &found[1], stars(&found[2])))
            .into_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}
