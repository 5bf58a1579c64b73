//! `headers` and `meta`, as expressions read them.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::Attempt;
use crate::base::record::Header;
use crate::base::value::{Entry, Timestamp, Value};
use crate::plan::Names;
use crate::stored::repartition::Carried;

/// The last header of each name. A name that is not UTF-8 cannot be asked for, and is left out.
pub fn headers<'a>(headers: &'a [Header<'a>], arena: &'a Bump) -> Value<'a> {
    let entries = headers.iter().filter_map(|header| {
        Some(Entry::field(str::from_utf8(header.name).ok()?, header.value.map_or(Value::Null, Value::text)))
    });
    Value::map(arena, ArenaVec::from_iter_in(entries, arena).into_bump_slice())
}

/// A repartitioned record keeps the place at which its stage has read it.
pub fn meta<'a>(
    Attempt { task, input, number, .. }: Attempt<'a>,
    carried: Option<&Carried<'a>>,
    arena: &'a Bump,
) -> Value<'a> {
    let (source, record) = (&task.partition, input.record);
    let origin = carried.filter(|_| !input.past.is_window).map(|it| (it.topic, it.partition, it.offset));
    let (topic, partition, offset) = origin.unwrap_or((&source.topic, source.number, record.offset));
    let values = [
        Value::String(topic),
        Value::Int(partition.into()),
        Value::Int(offset),
        record.timestamp.and_then(Timestamp::from_millis).map_or(Value::Null, Value::Timestamp),
        Value::Int(number.into()),
    ];
    Value::fields(arena, Names::META_FIELDS, values)
}
