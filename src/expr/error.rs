//! Mistakes in an expression, and failures on a record.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::syntax::HIDDEN;
use crate::base::limits;
use crate::base::value::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompileError {
    /// Bytes in the expression's source.
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
    /// The identifier, if the mistake is that nothing declares it.
    pub unknown_name: Option<String>,
}

impl CompileError {
    pub(super) fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        CompileError { span, message: message.into(), help: None, unknown_name: None }
    }

    pub(super) fn help(self, help: impl Into<String>) -> Self {
        CompileError { help: Some(help.into()), ..self }
    }

    /// Replaces the help if one of `known` is close to what was `written`.
    pub(super) fn suggest<'k>(self, written: &str, known: impl IntoIterator<Item = &'k str>) -> Self {
        match crate::base::text::closest(written, known) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None => self,
        }
    }
}

/// What is valid, but hardly what was meant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    pub message: String,
    pub fix: &'static str,
}

/// A part of an expression as it was written, on one line and short enough for a header.
#[derive(Clone, Debug)]
pub(super) struct SourceSite(Arc<str>);

impl SourceSite {
    const SHOWN_AT_EACH_END: usize = 60;

    pub fn new(source: &str) -> Self {
        let line = source.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        let mut characters = Vec::from_iter(line.chars());
        characters.dedup_by(|a, b| (*a, *b) == (HIDDEN, HIDDEN));
        let line = String::from_iter(characters).replace(HIDDEN, "\"…\"");
        let head = line.char_indices().nth(Self::SHOWN_AT_EACH_END);
        let tail = line.char_indices().nth_back(Self::SHOWN_AT_EACH_END);
        match head.zip(tail) {
            Some(((head, _), (tail, _))) if head < tail => {
                SourceSite(format!("{}…{}", &line[..head], &line[tail..]).into())
            }
            _ => SourceSite(line.into()),
        }
    }
}

impl fmt::Display for SourceSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.0)
    }
}

/// Names the part of the expression and the cause, never a record's contents or a value from `env`.
#[derive(Debug, thiserror::Error)]
pub struct EvalError(Box<EvalErrorDetail>);

#[derive(Debug)]
struct EvalErrorDetail {
    site: Option<SourceSite>,
    cause: Cow<'static, str>,
    over_budget: bool,
}

impl EvalError {
    /// A literal cannot hold data, so most causes are made here.
    #[cold]
    pub(super) fn new(cause: &'static str) -> Self {
        EvalError(Box::new(EvalErrorDetail { site: None, cause: cause.into(), over_budget: false }))
    }

    /// `cause` may be built from the expression's source, type names and limits, and nothing else.
    #[cold]
    pub fn composed(cause: String) -> Self {
        EvalError(Box::new(EvalErrorDetail { site: None, cause: cause.into(), over_budget: false }))
    }

    #[cold]
    pub(super) fn too_costly() -> Self {
        Self::over_budget(format!("this record needs more than the limit of {} units of work", limits::EXPRESSION_COST))
    }

    #[cold]
    pub(super) fn too_large() -> Self {
        Self::over_budget(format!("this record builds more than the limit of {} MiB", limits::EXPRESSION_BYTES >> 20))
    }

    fn over_budget(cause: String) -> Self {
        EvalError(Box::new(EvalErrorDetail { site: None, cause: cause.into(), over_budget: true }))
    }

    pub fn too_deep() -> Self {
        Self::composed(format!("a value nests deeper than the limit of {} levels", limits::NESTING))
    }

    pub(super) fn overflow() -> Self {
        Self::new("the result overflows a 64-bit integer")
    }

    pub(super) fn division_by_zero() -> Self {
        Self::new("division by zero")
    }

    pub(super) fn not_text() -> Self {
        Self::new("the text is not UTF-8; read it with bytes()")
    }

    /// An operator or function was given types that it does not take.
    #[cold]
    pub(super) fn mismatch(given: &[Value<'_>]) -> Self {
        let types: Vec<_> = given.iter().take(4).map(describe).collect();
        Self::of_types(format!("it cannot be applied to {}", types.join(" and ")), given)
    }

    #[cold]
    pub(super) fn expected(wanted: &'static str, found: Value<'_>) -> Self {
        Self::of_types(format!("expected {wanted}, found {}", describe(&found)), &[found])
    }

    fn of_types(mut cause: String, given: &[Value<'_>]) -> Self {
        if given.iter().any(|value| matches!(value, Value::NotText(_))) {
            return Self::not_text();
        }
        if given.iter().any(|value| matches!(value, Value::Optional(_))) {
            cause.push_str("; give the optional a default with `.orValue(…)`");
        }
        Self::composed(cause)
    }

    /// The innermost part to claim an error is the one that it names.
    #[cold]
    pub(super) fn at(mut self, site: &SourceSite) -> Self {
        self.0.site.get_or_insert_with(|| site.clone());
        self
    }

    pub(super) fn cause(&self) -> &str {
        &self.0.cause
    }

    pub(super) fn is_over_budget(&self) -> bool {
        self.0.over_budget
    }
}

impl fmt::Display for EvalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(site) = &self.0.site {
            write!(f, "{site}: ")?;
        }
        f.write_str(self.cause())
    }
}

fn describe(value: &Value<'_>) -> &'static str {
    match value {
        Value::Optional(_) => "optional",
        // Its exact type takes reading every digit, which nobody has paid for.
        Value::Number(digits) if digits.len() > 64 => "number",
        other => other.plain_type_name(),
    }
}
