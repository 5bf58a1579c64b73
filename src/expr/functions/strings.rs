//! Functions of strings. Positions count code points.

use super::lists::items;
use super::{Function, either, global, method, mismatch};
use crate::base::value::Value;
use crate::expr::{EvalError, EvalResult, Frame, pattern};

pub const FUNCTIONS: &[Function] = &[
    method("charAt", 2..=2, char_at).gives("string"),
    method("contains", 2..=2, |_, args| search(args, |text, part| text.contains(part))).gives("bool"),
    method("endsWith", 2..=2, |_, args| search(args, |text, part| text.ends_with(part))).gives("bool"),
    method("indexOf", 2..=3, index_of).gives("int"),
    method("join", 1..=2, join).gives("string"),
    method("lastIndexOf", 2..=3, last_index_of).gives("int"),
    either("lower", 1..=1, |frame, args| recase_unicode(frame, args, str::to_lowercase)).gives("string"),
    method("lowerAscii", 1..=1, |frame, args| recase(frame, args, str::make_ascii_lowercase)).gives("string"),
    either("matches", 2..=2, matches).gives("bool"),
    method("replace", 3..=4, replace).gives("string"),
    method("split", 2..=3, split).gives("list"),
    method("startsWith", 2..=2, |_, args| search(args, |text, part| text.starts_with(part))).gives("bool"),
    global("strings.quote", 1..=1, quote).gives("string"),
    method("substring", 2..=3, substring).gives("string"),
    method("trim", 1..=1, trim).gives("string"),
    either("upper", 1..=1, |frame, args| recase_unicode(frame, args, str::to_uppercase)).gives("string"),
    method("upperAscii", 1..=1, |frame, args| recase(frame, args, str::make_ascii_uppercase)).gives("string"),
];

/// The byte at which a position starts. The end of the text is a position too.
fn offset(text: &str, position: i64) -> Result<usize, EvalError> {
    let mut starts = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let found = usize::try_from(position).ok().and_then(|position| starts.nth(position));
    found.ok_or_else(|| EvalError::new("the position is outside the string"))
}

fn position<'a>(text: &str, offset: Option<usize>) -> Value<'a> {
    Value::Int(offset.map_or(-1, |offset| text[..offset].chars().count() as i64))
}

/// A negative limit is none.
pub fn limit(count: i64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}

fn search<'a>(args: &[Value<'a>], test: impl Fn(&str, &str) -> bool) -> EvalResult<'a> {
    let [Value::String(text), Value::String(part)] = *args else { return mismatch(args) };
    Ok(Value::Bool(test(text, part)))
}

fn matches<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::String(text), Value::String(source)] = *args else { return mismatch(args) };
    pattern::with_dynamic(frame, source, |frame, pattern| pattern.is_match(frame, text)).map(Value::Bool)
}

fn recase<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], change: impl Fn(&mut str)) -> EvalResult<'a> {
    let [Value::String(text)] = *args else { return mismatch(args) };
    let copy = frame.copy_text(text)?;
    change(copy);
    Ok(Value::String(copy))
}

fn recase_unicode<'a>(frame: &mut Frame<'a>, args: &[Value<'a>], change: fn(&str) -> String) -> EvalResult<'a> {
    let [Value::String(text)] = *args else { return mismatch(args) };
    // Beyond ASCII, each character is looked up in a table, and may become several.
    frame.charge(if text.is_ascii() { 1 } else { text.len() as u64 / 2 }, text.len())?;
    let changed = change(text);
    frame.reserve_bytes(changed.len().saturating_sub(text.len()))?;
    Ok(Value::String(frame.arena().alloc_str(&changed)))
}

fn trim<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::String(text)] = *args else { return mismatch(args) };
    Ok(Value::String(text.trim()))
}

fn char_at<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::String(text), Value::Int(at)] = *args else { return mismatch(args) };
    Ok(Value::String(text[offset(text, at)?..].matches(|_| true).next().unwrap_or("")))
}

fn substring<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let part = match *args {
        [Value::String(text), Value::Int(start)] => text.get(offset(text, start)?..),
        [Value::String(text), Value::Int(start), Value::Int(end)] => text.get(offset(text, start)?..offset(text, end)?),
        _ => return mismatch(args),
    };
    part.map(Value::String).ok_or_else(|| EvalError::new("the range ends before it starts"))
}

fn index_of<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let (text, part, start) = match *args {
        [Value::String(text), Value::String(part)] => (text, part, 0),
        [Value::String(text), Value::String(part), Value::Int(from)] => (text, part, offset(text, from)?),
        _ => return mismatch(args),
    };
    Ok(position(text, text[start..].find(part).map(|found| start + found)))
}

fn last_index_of<'a>(_: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let (text, part, latest_start) = match *args {
        [Value::String(text), Value::String(part)] => (text, part, text.len()),
        [Value::String(text), Value::String(part), Value::Int(from)] => (text, part, offset(text, from)?),
        _ => return mismatch(args),
    };
    let end = (0..=text.len().min(latest_start + part.len())).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    Ok(position(text, text[..end].rfind(part)))
}

fn replace<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let (text, old, new, most) = match *args {
        [Value::String(text), Value::String(old), Value::String(new)] => (text, old, new, usize::MAX),
        [Value::String(text), Value::String(old), Value::String(new), Value::Int(most)] => {
            (text, old, new, limit(most))
        }
        _ => return mismatch(args),
    };
    let count = text.matches(old).take(most).count();
    frame.work(count)?;
    let length = (text.len() - count * old.len()).saturating_add(count.saturating_mul(new.len()));
    frame.concat(length, text.splitn(count + 1, old).flat_map(|kept| [new, kept]).skip(1))
}

fn split<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let (text, separator, most) = match *args {
        [Value::String(text), Value::String(separator)] => (text, separator, usize::MAX),
        [Value::String(text), Value::String(separator), Value::Int(most)] => (text, separator, limit(most)),
        _ => return mismatch(args),
    };
    if separator.is_empty() {
        // Rust finds the empty string at both ends too, which CEL does not.
        let count = text.chars().count().min(most);
        return frame.list(count, text.splitn(count + 1, "").skip(1).map(Value::String));
    }
    // A character is found several times faster than a string of one.
    match separator.parse::<char>() {
        Ok(separator) => list_of_parts(frame, text.splitn(most, separator)),
        Err(_) => list_of_parts(frame, text.splitn(most, separator)),
    }
}

fn list_of_parts<'a>(frame: &mut Frame<'a>, parts: impl Iterator<Item = &'a str> + Clone) -> EvalResult<'a> {
    frame.list(parts.clone().count(), parts.map(Value::String))
}

fn join<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let (items, separator) = match *args {
        [list] => (items(list)?, ""),
        [list, Value::String(separator)] => (items(list)?, separator),
        _ => return mismatch(args),
    };
    frame.work(items.len())?;
    let parts = items.iter().map(|item| match *item {
        Value::String(text) => Ok(text),
        other => Err(EvalError::expected("only strings in the list", other)),
    });
    let separators = separator.len().saturating_mul(items.len().saturating_sub(1));
    let length =
        parts.clone().try_fold(separators, |length, part| part.map(|part| length.saturating_add(part.len())))?;
    frame.concat(length, parts.flatten().flat_map(|part| [separator, part]).skip(1))
}

fn quote<'a>(frame: &mut Frame<'a>, args: &[Value<'a>]) -> EvalResult<'a> {
    let [Value::String(text)] = *args else { return mismatch(args) };
    let escaped = text.matches(|_| true).map(|character| match character {
        "\x07" => r"\a",
        "\x08" => r"\b",
        "\x0c" => r"\f",
        "\n" => r"\n",
        "\r" => r"\r",
        "\t" => r"\t",
        "\x0b" => r"\v",
        "\\" => r"\\",
        "\"" => "\\\"",
        plain => plain,
    });
    let parts = ["\""].into_iter().chain(escaped).chain(["\""]);
    frame.concat(parts.clone().map(str::len).sum(), parts)
}
