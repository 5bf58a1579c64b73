//! Regular expressions for `matches` and the `regex` functions, with a price that follows their size.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use regex::{Captures, Regex, RegexBuilder};

use super::{EvalError, Frame};

const SMALLEST_SIZE: usize = 1 << 10;
const MAX_CONSTANT_SIZE: usize = 4 << 20;
const MAX_TOTAL_SIZE: usize = 64 << 20;
const MAX_DYNAMIC_SIZE: usize = 256 << 10;
const MAX_DYNAMIC_LENGTH: usize = 1024;
const MAX_NESTING: u32 = 32;
/// A search can step through every state for every byte. This much automaton costs a unit a byte.
const SIZE_PER_UNIT: usize = 2048;
/// The search for each further match can read all of the rest again, but seldom does, so it pays only a share.
const REREAD_DISCOUNT: usize = 32;

#[derive(Debug)]
pub struct Pattern {
    regex: Regex,
    /// A bound on the compiled size.
    size: usize,
}

/// What the constant patterns of one file have cost so far. Its clones share the count.
#[derive(Clone, Default)]
pub struct PatternBudget(Arc<AtomicUsize>);

impl PatternBudget {
    fn spend(&self, cost: usize) -> Result<(), String> {
        if self.0.fetch_add(cost, Ordering::Relaxed) + cost > MAX_TOTAL_SIZE {
            let limit = MAX_TOTAL_SIZE >> 20;
            return Err(format!("compiled, the file's patterns together pass the limit of {limit} MiB"));
        }
        Ok(())
    }
}

impl Pattern {
    /// Takes a pattern that is known while compiling. The error is a reason that quotes none of it,
    /// since it may come from `env`.
    pub fn constant(source: &str, budget: &PatternBudget) -> Result<Pattern, String> {
        budget.spend(SMALLEST_SIZE + parse_cost(source))?;
        let source = with_ascii_classes(source);
        let mut size = SMALLEST_SIZE;
        loop {
            match Pattern::within(&source, size) {
                Ok(pattern) => return Ok(pattern),
                Err(regex::Error::CompiledTooBig(_)) if size < MAX_CONSTANT_SIZE => {
                    budget.spend(size)?;
                    size *= 2;
                }
                Err(error) if nests_too_deeply(&error) => {
                    return Err(format!("it nests deeper than the limit of {MAX_NESTING} levels"));
                }
                Err(regex::Error::Syntax(report)) => {
                    return Err(report.rsplit_once("\nerror: ").map_or("bad syntax", |(_, reason)| reason).to_owned());
                }
                Err(_) => return Err(format!("compiled, it passes the limit of {} MiB", MAX_CONSTANT_SIZE >> 20)),
            }
        }
    }

    fn dynamic(frame: &mut Frame<'_>, source: &str) -> Result<Pattern, EvalError> {
        if source.len() > MAX_DYNAMIC_LENGTH {
            let cause = format!("a pattern that is not constant may have at most {MAX_DYNAMIC_LENGTH} bytes");
            return Err(EvalError::composed(cause));
        }
        let parse_cost = parse_cost(source);
        let source = with_ascii_classes(source);
        let mut size = SMALLEST_SIZE * 4;
        loop {
            frame.work(parse_cost + size / 8)?;
            match Pattern::within(&source, size) {
                Ok(pattern) => return Ok(pattern),
                Err(regex::Error::CompiledTooBig(_)) if size < MAX_DYNAMIC_SIZE => size *= 8,
                Err(regex::Error::CompiledTooBig(_)) => {
                    let limit = MAX_DYNAMIC_SIZE >> 10;
                    let cause = format!("the pattern is too large: compiled, it passes the limit of {limit} KiB");
                    return Err(EvalError::composed(cause));
                }
                Err(error) if nests_too_deeply(&error) => {
                    let cause = format!("the pattern nests deeper than the limit of {MAX_NESTING} levels");
                    return Err(EvalError::composed(cause));
                }
                Err(_) => return Err(EvalError::new("the pattern is not a valid regular expression")),
            }
        }
    }

    fn within(source: &str, size: usize) -> Result<Pattern, regex::Error> {
        RegexBuilder::new(source).size_limit(size).nest_limit(MAX_NESTING).build().map(|regex| Pattern { regex, size })
    }

    pub fn is_match(&self, frame: &mut Frame<'_>, text: &str) -> Result<bool, EvalError> {
        frame.work(1 + self.search_cost(text.len()))?;
        Ok(self.regex.is_match(text))
    }

    fn search_cost(&self, bytes: usize) -> usize {
        bytes.saturating_mul(self.size) / SIZE_PER_UNIT
    }

    /// The whole match is not counted.
    pub fn groups(&self) -> usize {
        self.regex.captures_len() - 1
    }

    /// Visits the first `most` matches, and pays for each search before it starts.
    pub fn each_match<'a>(
        &self,
        frame: &mut Frame<'a>,
        text: &'a str,
        most: usize,
        mut visit: impl FnMut(&mut Frame<'a>, &Captures<'a>) -> Result<(), EvalError>,
    ) -> Result<(), EvalError> {
        // Each state of a search carries the positions of the groups.
        let weight = 1 + self.groups() / 8;
        let (mut matches, mut cost) = (self.regex.captures_iter(text), self.search_cost(text.len()));
        for _ in 0..most {
            frame.work(cost.saturating_add(4).saturating_mul(weight))?;
            let Some(found) = matches.next() else { break };
            visit(frame, &found)?;
            cost = self.search_cost(text.len() - found.get_match().end()) / REREAD_DISCOUNT;
        }
        Ok(())
    }
}

/// Compiles a pattern that is not known until the expression runs.
pub fn with_dynamic<'a, T>(
    frame: &mut Frame<'a>,
    source: &str,
    search: impl FnOnce(&mut Frame<'a>, &Pattern) -> Result<T, EvalError>,
) -> Result<T, EvalError> {
    let compiled = match frame.last_pattern.take() {
        Some(last) if last.0 == source => last,
        _ => Box::new((source.to_owned(), Pattern::dynamic(frame, source)?)),
    };
    let found = search(frame, &compiled.1);
    frame.last_pattern = Some(compiled);
    found
}

/// The crate tells its kinds of syntax error apart only in words.
fn nests_too_deeply(error: &regex::Error) -> bool {
    matches!(error, regex::Error::Syntax(report) if report.ends_with(&format!("parentheses/brackets ({MAX_NESTING})")))
}

/// The size limit does not cover parsing, where ignoring case can visit all of Unicode for each class.
fn parse_cost(source: &str) -> usize {
    let mut flags = source.split("(?").skip(1).flat_map(|group| group.split([':', ')', '<']).next());
    let class_cost = if flags.any(|flags| flags.contains('i')) { 50_000 } else { 200 };
    let classes: usize =
        ["[", r"\p", r"\P", r"\D", r"\S", r"\W"].iter().map(|start| source.matches(start).count()).sum();
    500 + 20 * source.len() + classes * class_cost
}

/// In CEL's dialect, RE2, `\d` and its kin are ASCII. The `regex` crate would let `^\d+$` accept
/// the digits of every script.
fn with_ascii_classes(source: &str) -> String {
    let mut rewritten = String::with_capacity(source.len());
    let mut chars = source.chars();
    while let Some(next) = chars.next() {
        if next != '\\' {
            rewritten.push(next);
            continue;
        }
        match chars.next() {
            Some('d') => rewritten.push_str("[0-9]"),
            Some('D') => rewritten.push_str("[^0-9]"),
            Some('w') => rewritten.push_str("[0-9A-Za-z_]"),
            Some('W') => rewritten.push_str("[^0-9A-Za-z_]"),
            Some('s') => rewritten.push_str(r"[\t\n\f\r\x20]"),
            Some('S') => rewritten.push_str(r"[^\t\n\f\r\x20]"),
            Some('b') => rewritten.push_str(r"(?-u:\b)"),
            Some('B') => rewritten.push_str(r"(?-u:\B)"),
            // Plain characters in RE2, and word boundaries in the crate.
            Some(plain @ ('<' | '>')) => rewritten.push(plain),
            other => rewritten.extend(['\\'].into_iter().chain(other)),
        }
    }
    rewritten
}
