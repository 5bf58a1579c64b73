//! Writes a value as JSON. Parts that came from JSON and were not changed are copied as they were.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::scan::{is_plain, next_special};
use super::surrogates;
use crate::base::limits;
use crate::base::value::{Entry, List, Map, MemberSpan, Origin, Value};
use crate::format::{FormatError, FormatResult};

/// Appends to `out`. After an error, `out` ends in a partial value.
pub fn encode(value: Value<'_>, out: &mut Vec<u8>) -> FormatResult {
    JsonWriter { start: out.len(), out }.value(&value, 0)
}

/// Writes objects that all have the same names, as [`encode`] would write their maps.
pub struct ObjectWriter {
    /// Each name comes with its spelling, from the comma to the colon.
    names: Vec<(String, Vec<u8>)>,
}

impl ObjectWriter {
    pub fn new<'n>(names: impl Iterator<Item = &'n str>) -> Self {
        let spelled = |name| format!(",{}:", serde_json::Value::from(name)).into_bytes();
        ObjectWriter { names: names.map(|name| (name.to_owned(), spelled(name))).collect() }
    }

    /// There is a value for each name. An empty optional is left out.
    pub fn write(&self, values: &[Value<'_>], out: &mut Vec<u8>) -> FormatResult {
        let start = out.len();
        let mut writer = JsonWriter { start, out };
        for ((name, spelled), value) in self.names.iter().zip(values) {
            if !matches!(value, Value::Optional(_)) || value.present().is_some() {
                writer.short(spelled);
                writer.value(value, 1).map_err(|error| error.at_key(Value::String(name)))?;
            }
        }
        match out.get_mut(start) {
            Some(comma) => *comma = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
        FormatError::check_size(out.len() - start)
    }
}

struct JsonWriter<'o> {
    out: &'o mut Vec<u8>,
    start: usize,
}

impl JsonWriter<'_> {
    #[inline]
    fn raw(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    /// The commonest values are written without a call.
    #[inline(always)]
    fn value(&mut self, value: &Value<'_>, depth: usize) -> FormatResult {
        match *value {
            Value::String(text) => self.string(text),
            Value::Int(number) => self.short(itoa::Buffer::new().format(number).as_bytes()),
            Value::Bool(flag) => self.short(if flag { b"true" } else { b"false" }),
            _ => self.any_value(value, depth)?,
        }
        // The size is checked on the way, since a small value that repeats its parts can spell a huge text.
        FormatError::check_size(self.out.len() - self.start)
    }

    #[inline(never)]
    fn any_value(&mut self, value: &Value<'_>, depth: usize) -> FormatResult {
        match *value {
            Value::Null | Value::Optional(None) => self.raw("null"),
            Value::Optional(Some(_)) => self.value(&value.present().unwrap_or(Value::Null), depth)?,
            Value::Bool(flag) => self.raw(if flag { "true" } else { "false" }),
            Value::Int(number) => self.raw(itoa::Buffer::new().format(number)),
            Value::UInt(number) => self.raw(itoa::Buffer::new().format(number)),
            Value::Double(number) if number.is_finite() => self.raw(ryu::Buffer::new().format_finite(number)),
            Value::Double(_) => return Err(FormatError::new("JSON cannot hold NaN or infinity")),
            Value::Number(digits) | Value::Decimal(digits) => self.raw(digits),
            Value::String(text) | Value::Type(text) => self.string(text),
            Value::NotText(bytes) => match surrogates::escape(bytes) {
                Some(quoted) => self.raw(&quoted),
                None => return Err(FormatError::new("it is not UTF-8; read it with bytes()")),
            },
            Value::Bytes(bytes) => self.string(&BASE64_STANDARD.encode(bytes)),
            Value::Timestamp(instant) => self.string(&instant.to_string()),
            Value::Duration(span) => self.string(&span.to_string()),
            Value::List(_) | Value::Map(_) if depth >= limits::NESTING => return Err(FormatError::too_deep()),
            Value::List(list) => self.list(list, depth + 1)?,
            Value::Map(map) => self.map(map, depth + 1)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn string(&mut self, text: &str) {
        if !is_plain(text.as_bytes()) {
            return serde_json::to_writer(&mut *self.out, text).expect("writing to a Vec cannot fail");
        }
        self.out.push(b'"');
        self.short(text.as_bytes());
        self.out.push(b'"');
    }

    /// For a few bytes, writing their two ends over each other is quicker than a call to `memcpy`.
    #[inline(always)]
    fn short(&mut self, bytes: &[u8]) {
        match bytes.len() {
            2..4 => self.ends::<2>(bytes),
            4..8 => self.ends::<4>(bytes),
            8..=16 => self.ends::<8>(bytes),
            17..=32 => self.ends::<16>(bytes),
            _ => self.out.extend_from_slice(bytes),
        }
    }

    #[inline(always)]
    fn ends<const N: usize>(&mut self, bytes: &[u8]) {
        let (start, rest) = (self.out.len(), bytes.len() - N);
        self.out.extend_from_slice(&bytes[..N]);
        self.out.truncate(start + rest);
        self.out.extend_from_slice(&bytes[rest..][..N]);
    }

    fn list(&mut self, list: &List<'_>, depth: usize) -> FormatResult {
        match list.origin {
            Origin::Json(text) => self.raw(text),
            Origin::EditedJson(text) => self.edited_list(list, text, depth)?,
            Origin::Built | Origin::Typed(_) | Origin::EditedTyped(_) => {
                self.out.push(b'[');
                for (at, item) in list.items.iter().enumerate() {
                    if at > 0 {
                        self.out.push(b',');
                    }
                    self.value(item, depth).map_err(|error| error.at_index(at))?;
                }
                self.out.push(b']');
            }
        }
        Ok(())
    }

    /// Copies the list's text, with each edited item in place of the text that it came from.
    fn edited_list(&mut self, list: &List<'_>, text: &str, depth: usize) -> FormatResult {
        let mut copied = 0;
        for (at, item) in list.items.iter().enumerate() {
            if let Value::List(&List { origin: Origin::EditedJson(inner), .. })
            | Value::Map(&Map { origin: Origin::EditedJson(inner), .. }) = *item
            {
                let start = inner.as_ptr().addr() - text.as_ptr().addr();
                self.raw(&text[copied..start]);
                self.value(item, depth).map_err(|error| error.at_index(at))?;
                copied = start + inner.len();
            }
        }
        self.raw(&text[copied..]);
        Ok(())
    }

    fn map(&mut self, map: &Map<'_>, depth: usize) -> FormatResult {
        let text = match map.origin {
            Origin::Json(text) => {
                self.raw(text);
                return Ok(());
            }
            Origin::EditedJson(text) => Some(text),
            Origin::Built | Origin::Typed(_) | Origin::EditedTyped(_) => None,
        };
        self.out.push(b'{');
        let empty = self.out.len();
        for entry in map.entries().iter().filter(|entry| entry.value.present().is_some()) {
            if self.out.len() > empty {
                self.out.push(b',');
            }
            self.member(entry, text, depth).map_err(|error| error.at_key(entry.key))?;
        }
        self.out.push(b'}');
        Ok(())
    }

    #[inline]
    fn member(&mut self, entry: &Entry<'_>, text: Option<&str>, depth: usize) -> FormatResult {
        match (entry.member, text) {
            (MemberSpan::Kept { start, end }, Some(text)) => self.raw(&text[start as usize..end as usize]),
            (MemberSpan::Changed { start, end }, Some(text)) => {
                let member = &text[start as usize..end as usize];
                self.raw(before_value(member));
                self.value(&entry.value, depth)?;
                self.raw(&member[member.trim_ascii_end().len()..]);
            }
            _ => {
                if let Value::String(name) = entry.key {
                    self.string(name);
                } else {
                    self.out.push(b'"');
                    self.value(&entry.key, depth)?;
                    self.out.push(b'"');
                }
                self.out.push(b':');
                self.value(&entry.value, depth)?;
            }
        }
        Ok(())
    }
}

/// A well-formed member's name, colon and white space.
pub(super) fn before_value(member: &str) -> &str {
    let bytes = member.as_bytes();
    let mut at = member.len() - member.trim_ascii_start().len() + 1;
    loop {
        at = next_special(bytes, at);
        if bytes[at] == b'"' {
            break;
        }
        at += 2;
    }
    let value = member[at + 1..].trim_ascii_start()[1..].trim_ascii_start();
    &member[..member.len() - value.len()]
}
