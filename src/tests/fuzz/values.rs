//! What must hold of any value, wherever it came from.

use bumpalo::Bump;

use crate::base::value::{Entry, Value};
use crate::format::json;
use crate::stored::value as stored;

/// An equal value with no origin, so that an encoder can copy nothing of it.
pub fn rebuilt<'a>(value: Value<'a>, arena: &'a Bump) -> Value<'a> {
    match value {
        Value::List(list) => {
            Value::list(arena, arena.alloc_slice_fill_iter(list.items.iter().map(|&item| rebuilt(item, arena))))
        }
        Value::Map(map) => {
            let entries = map.entries().iter().map(|entry| Entry::new(entry.key, rebuilt(entry.value, arena)));
            Value::map(arena, arena.alloc_slice_fill_iter(entries))
        }
        scalar => scalar,
    }
}

/// `None` if JSON cannot hold it. What is written must be JSON.
pub fn as_json(value: Value<'_>) -> Option<String> {
    let mut out = Vec::new();
    json::encode(value, &mut out).ok()?;
    let text = String::from_utf8(out).unwrap();
    json::decode(text.as_bytes(), &Bump::new()).unwrap_or_else(|error| panic!("{error}: {text}"));
    Some(text)
}

pub fn assert_survives_storing(value: Value<'_>) {
    let (mut first, mut second, arena) = (Vec::new(), Vec::new(), Bump::new());
    if stored::put(value, &mut first).is_some() {
        stored::put(stored::take(&mut &first[..], &arena).unwrap(), &mut second).unwrap();
        assert_eq!(first, second);
    }
}
