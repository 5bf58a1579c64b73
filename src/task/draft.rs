//! A record on its way through the steps, and the views of it that expressions read.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::effects::{Effects, Span};
use crate::format::{Format, FormatError};
use crate::plan::Names;
use crate::record::{Header, Partition, Record};
use crate::value::{Entry, Timestamp, Value};

#[derive(Clone, Copy)]
pub struct Draft<'a> {
    pub key: Part<'a>,
    pub value: Part<'a>,
    pub headers: &'a [Header<'a>],
    /// A `tombstone` step held: the output has no value, though expressions still see the last one.
    pub deleted: bool,
}

/// A key or a value.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub decoded: Value<'a>,
    form: Form<'a>,
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Null,
    Untouched(&'a [u8], Format),
    Changed,
}

impl<'a> Part<'a> {
    pub const NULL: Part<'static> = Part { decoded: Value::Null, form: Form::Null };

    #[inline]
    pub fn read(bytes: Option<&'a [u8]>, format: Format, arena: &'a Bump) -> Result<Self, FormatError> {
        let Some(bytes) = bytes else { return Ok(Part::NULL) };
        Ok(Part { decoded: format.decode(bytes, arena)?, form: Form::Untouched(bytes, format) })
    }

    pub fn changed(value: Value<'a>) -> Self {
        Part { decoded: value, form: Form::Changed }
    }

    /// As a key, null and an empty optional mean that there is none.
    pub fn changed_key(value: Value<'a>) -> Self {
        match value.present() {
            None | Some(Value::Null) => Part::NULL,
            Some(value) => Part::changed(value),
        }
    }

    #[inline]
    pub fn write(&self, format: Format, effects: &mut Effects) -> Result<Span, FormatError> {
        match self.form {
            Form::Null => Ok(Span::NULL),
            Form::Untouched(bytes, read_as) if read_as == format => Ok(effects.copy(Some(bytes))),
            _ => effects.encode(|out| format.encode(self.decoded, out)),
        }
    }
}

/// The last header of each name. A name that is not UTF-8 cannot be asked for, and is left out.
pub fn headers_view<'a>(headers: &'a [Header<'a>], arena: &'a Bump) -> Value<'a> {
    let entries = headers.iter().filter_map(|header| {
        Some(Entry::field(str::from_utf8(header.name).ok()?, header.value.map_or(Value::Null, Value::text)))
    });
    Value::map(arena, ArenaVec::from_iter_in(entries, arena).into_bump_slice())
}

pub fn meta_view<'a>(source: &'a Partition, record: &Record<'_>, arena: &'a Bump) -> Value<'a> {
    let values = [
        Value::String(&source.topic),
        Value::Int(source.number.into()),
        Value::Int(record.offset),
        record.timestamp.and_then(Timestamp::from_millis).map_or(Value::Null, Value::Timestamp),
        Value::Int(1),
    ];
    Value::map(arena, arena.alloc_slice_fill_with(values.len(), |at| Entry::field(Names::META_FIELDS[at], values[at])))
}

/// Puts one header of this name where the first stood, or last. `None` removes them all.
pub fn put_header<'a>(headers: &mut ArenaVec<'a, Header<'a>>, name: &'a str, value: Option<&'a [u8]>) {
    let name = name.as_bytes();
    let place = headers.iter().position(|header| header.name == name).unwrap_or(headers.len());
    headers.retain(|header| header.name != name);
    if value.is_some() {
        headers.insert(place, Header { name, value });
    }
}
