//! CEL's `regex` namespace.

use ::regex::Captures;

use super::strings::limit;
use super::{Function, WithPattern, global, mismatch};
use crate::base::value::Value;
use crate::expr::pattern::{self, Pattern};
use crate::expr::{EvalError, EvalResult, Frame};

pub const FUNCTIONS: &[Function] = &[
    global("regex.extract", 2..=2, |frame, args| dynamic(frame, args, extract)).with_pattern(extract),
    global("regex.extractAll", 2..=2, |frame, args| dynamic(frame, args, extract_all))
        .with_pattern(extract_all)
        .gives("list"),
    global("regex.replace", 3..=4, |frame, args| dynamic(frame, args, replace)).with_pattern(replace).gives("string"),
];

fn dynamic<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], run: WithPattern) -> EvalResult<'a> {
    let Value::String(source) = args[1] else { return mismatch(args) };
    pattern::with_dynamic(frame, source, |frame, pattern| run(frame, args, pattern))
}

fn extract<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], pattern: &Pattern) -> EvalResult<'a> {
    let mut first = None;
    pattern.each_match(frame, text_to_extract_from(args, pattern)?, 1, |_, found| {
        first = extracted(found);
        Ok(())
    })?;
    frame.optional(first)
}

fn extract_all<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], pattern: &Pattern) -> EvalResult<'a> {
    let mut all = Vec::new();
    pattern.each_match(frame, text_to_extract_from(args, pattern)?, usize::MAX, |frame, found| {
        frame.reserve_bytes(size_of::<Value>()).map(|()| all.extend(extracted(found)))
    })?;
    frame.reserve_list(0)?;
    Ok(Value::list(frame.arena(), frame.arena().alloc_slice_copy(&all)))
}

fn text_to_extract_from<'a>(args: &[Value<'a>], pattern: &Pattern) -> Result<&'a str, EvalError> {
    match args[0] {
        _ if pattern.groups() > 1 => {
            Err(EvalError::new("the pattern has more than one group; write the others `(?:…)`"))
        }
        Value::String(text) => Ok(text),
        _ => mismatch(args),
    }
}

/// CEL counts a group that is empty as no match.
fn extracted<'a>(found: &Captures<'a>) -> Option<Value<'a>> {
    let part = if found.len() > 1 { found.get(1).filter(|group| !group.is_empty()) } else { found.get(0) };
    part.map(|part| Value::String(part.as_str()))
}

fn replace<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], pattern: &Pattern) -> EvalResult<'a> {
    let (text, replacement, most) = match *args {
        [Value::String(text), _, Value::String(replacement)] => (text, replacement, usize::MAX),
        [Value::String(text), _, Value::String(replacement), Value::Int(most)] => (text, replacement, limit(most)),
        _ => return mismatch(args),
    };
    // A bad replacement fails whether or not the text has a match.
    each_piece(replacement, pattern, |_| frame.work(1))?;
    let (mut replaced, mut copied) = (String::new(), 0);
    let mut push = |frame: &mut Frame<'a>, part: &str| frame.charge(1, part.len()).map(|()| replaced.push_str(part));
    pattern.each_match(frame, text, most, |frame, found| {
        let whole = found.get_match();
        push(frame, &text[copied..whole.start()])?;
        copied = whole.end();
        each_piece(replacement, pattern, |piece| match piece {
            Piece::Text(plain) => push(frame, plain),
            Piece::Group(number) => push(frame, found.get(number).map_or("", |group| group.as_str())),
        })
    })?;
    if copied == 0 && replaced.is_empty() {
        return Ok(args[0]);
    }
    frame.reserve_bytes(text.len() - copied)?;
    replaced.push_str(&text[copied..]);
    Ok(Value::String(frame.arena().alloc_str(&replaced)))
}

enum Piece<'r> {
    Text(&'r str),
    Group(usize),
}

fn each_piece(
    mut replacement: &str,
    pattern: &Pattern,
    mut visit: impl FnMut(Piece<'_>) -> Result<(), EvalError>,
) -> Result<(), EvalError> {
    while let Some((plain, escape)) = replacement.split_once('\\') {
        visit(Piece::Text(plain))?;
        visit(match escape.bytes().next() {
            Some(b'\\') => Piece::Text("\\"),
            Some(digit @ b'0'..=b'9') if usize::from(digit - b'0') <= pattern.groups() => {
                Piece::Group(usize::from(digit - b'0'))
            }
            Some(b'0'..=b'9') => return Err(EvalError::new("the replacement names a group that the pattern lacks")),
            _ => return Err(EvalError::new("in a replacement, a backslash takes a digit or another backslash")),
        })?;
        replacement = &escape[1..];
    }
    visit(Piece::Text(replacement))
}
