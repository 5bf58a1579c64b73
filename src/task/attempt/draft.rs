//! A record on its way through the steps, and the views of it that expressions read.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::Occasion;
use crate::codec::Decoded;
use crate::plan::Names;
use crate::record::Header;
use crate::value::{Entry, Timestamp, Value};

#[derive(Clone, Copy)]
pub struct Draft<'a> {
    pub key: Part<'a>,
    pub value: Part<'a>,
    pub headers: &'a [Header<'a>],
    /// A `tombstone` step held: the output has no value, though expressions still see the last one.
    pub deleted: bool,
}

/// A key or a value. `None` is Kafka's null, which JSON's is not.
#[derive(Clone, Copy)]
pub struct Part<'a>(pub Option<Decoded<'a>>);

impl<'a> Part<'a> {
    #[inline]
    pub fn value(&self) -> Value<'a> {
        self.0.as_ref().map_or(Value::Null, |decoded| decoded.value)
    }

    #[inline]
    pub fn change(&mut self, value: Value<'a>) {
        self.0 = Some(self.0.map_or(Decoded::new(value), |old| old.changed_to(value)));
    }

    /// As a key, null and an empty optional mean that there is none.
    pub fn change_key(&mut self, value: Value<'a>) {
        match value.present() {
            None | Some(Value::Null) => self.0 = None,
            Some(value) => self.change(value),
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

pub fn meta_view<'a>(Occasion { home, record, number, .. }: Occasion<'a>, arena: &'a Bump) -> Value<'a> {
    let source = &home.partition;
    let values = [
        Value::String(&source.topic),
        Value::Int(source.number.into()),
        Value::Int(record.offset),
        record.timestamp.and_then(Timestamp::from_millis).map_or(Value::Null, Value::Timestamp),
        Value::Int(number.into()),
    ];
    Value::fields(arena, Names::META_FIELDS, values)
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
