//! `headers` and `meta`, as expressions read them.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::Attempt;
use crate::base::record::Header;
use crate::base::value::{Entry, Timestamp, Value};
use crate::plan::Names;

/// The last header of each name. A name that is not UTF-8 cannot be asked for, and is left out.
pub fn headers<'a>(headers: &'a [Header<'a>], arena: &'a Bump) -> Value<'a> {
    let entries = headers.iter().filter_map(|header| {
        Some(Entry::field(str::from_utf8(header.name).ok()?, header.value.map_or(Value::Null, Value::text)))
    });
    Value::map(arena, ArenaVec::from_iter_in(entries, arena).into_bump_slice())
}

pub fn meta<'a>(Attempt { task, input, number, .. }: Attempt<'a>, arena: &'a Bump) -> Value<'a> {
    let (source, record) = (&task.partition, input.record);
    let values = [
        Value::String(&source.topic),
        Value::Int(source.number.into()),
        Value::Int(record.offset),
        record.timestamp.and_then(Timestamp::from_millis).map_or(Value::Null, Value::Timestamp),
        Value::Int(number.into()),
    ];
    Value::fields(arena, Names::META_FIELDS, values)
}
