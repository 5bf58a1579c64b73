//! Documents in which an object repeats a name. Readers differ on which member counts, so the members that the steps
//! do not see must not be copied on.

use bumpalo::Bump;

use super::encode;
use crate::base::value::{List, Map, Origin, Value};
use crate::format::FormatResult;

/// The document's text with only the members that its maps have kept.
#[cold]
pub fn without<'a>(document: Value<'a>, arena: &'a Bump) -> FormatResult<&'a [u8]> {
    let mut text = Vec::new();
    encode(as_edited(document, arena), &mut text)?;
    Ok(arena.alloc_slice_copy(&text))
}

/// The text that stands for `bytes`, if `value` was decoded from them and they repeat a name.
#[inline]
pub fn rewritten<'a>(value: &Value<'a>, bytes: &[u8]) -> Option<&'a [u8]> {
    let (Value::Map(Map { origin: Origin::Json(text), .. }) | Value::List(List { origin: Origin::Json(text), .. })) =
        value
    else {
        return None;
    };
    (!bytes.as_ptr_range().contains(&text.as_ptr())).then_some(text.as_bytes())
}

/// The encoder copies an edited map member by member.
fn as_edited<'a>(value: Value<'a>, arena: &'a Bump) -> Value<'a> {
    match value {
        Value::List(list) => {
            let items = arena.alloc_slice_fill_iter(list.items.iter().map(|item| as_edited(*item, arena)));
            Value::List(arena.alloc(List { items, origin: list.origin.edited() }))
        }
        Value::Map(map) if !map.entries().is_empty() => {
            let entries = arena.alloc_slice_copy(map.entries());
            for entry in entries.iter_mut().filter(|entry| matches!(entry.value, Value::List(_) | Value::Map(_))) {
                entry.change(as_edited(entry.value, arena));
            }
            Value::Map(arena.alloc(Map::of_distinct(arena, entries, map.origin.edited())))
        }
        other => other,
    }
}
