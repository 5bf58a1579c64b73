//! The one spelling by which a row's key and a lookup's key meet, whichever schema or writer encoded the former.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use crate::base::value::{Entry, Value};
use crate::format::codec::Codec;
use crate::format::{Format, FormatError, json};

/// `codec` is that of the table's keys. Null gives `None`, since no row has it.
#[inline]
pub fn spell<'a>(key: Value<'a>, codec: &Codec, arena: &'a Bump) -> Result<Option<&'a [u8]>, FormatError> {
    spell_as(key, !codec.layout.traits().is_scalar, arena)
}

/// Spells a key by which records are grouped, whatever format it came in.
#[inline]
pub fn spell_whole<'a>(key: Value<'a>, arena: &'a Bump) -> Result<Option<&'a [u8]>, FormatError> {
    spell_as(key, true, arena)
}

#[inline]
fn spell_as<'a>(key: Value<'a>, has_fields: bool, arena: &'a Bump) -> Result<Option<&'a [u8]>, FormatError> {
    let text = |value| {
        let mut text = Vec::new();
        Format::Text.encode(value, &mut text).map(|()| &*arena.alloc_slice_copy(&text))
    };
    Ok(Some(match key.present() {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::String(text)) => text.as_bytes(),
        Some(Value::Bytes(bytes) | Value::NotText(bytes)) => bytes,
        Some(Value::Int(number)) => arena.alloc_slice_copy(itoa::Buffer::new().format(number).as_bytes()),
        // The way through JSON bounds its size and depth, and leaves only JSON's types.
        Some(whole @ (Value::Map(_) | Value::List(_))) if has_fields => {
            text(sorted(json::decode(text(whole)?, arena)?, arena))?
        }
        Some(other) => text(other)?,
    }))
}

/// Puts the value's fields in the order of their names, and forgets its text.
fn sorted<'a>(value: Value<'a>, arena: &'a Bump) -> Value<'a> {
    match value {
        Value::List(list) => {
            Value::list(arena, arena.alloc_slice_fill_iter(list.items.iter().map(|item| sorted(*item, arena))))
        }
        Value::Map(map) => {
            let entries = map.entries().iter().map(|entry| Entry::new(entry.key, sorted(entry.value, arena)));
            let mut entries = ArenaVec::from_iter_in(entries, arena);
            entries.sort_by_key(|entry| if let Value::String(name) = entry.key { name } else { "" });
            Value::map(arena, entries.into_bump_slice())
        }
        scalar => scalar,
    }
}
