//! Writes an array with some items edited. Items keep no spans, so the original bytes are walked again.

use super::AvroWriter;
use crate::base::value::{List, Map, Origin, Value};
use crate::format::FormatResult;
use crate::format::avro::schema::{AvroKind, TypeId};
use crate::format::avro::wire::{self, AvroCursor, ItemBlock, Size};

impl AvroWriter<'_> {
    pub(super) fn edited_list(&mut self, of: TypeId, list: &List<'_>, original: &[u8]) -> FormatResult {
        self.enter(list.items.len())?;
        let (mut cursor, mut items) = (AvroCursor { rest: original }, list.items.iter().enumerate());
        while let ItemBlock { count: count @ 1.., size } = cursor.block()? {
            wire::put_long(self.out, if size.is_some() { -(count as i64) } else { count as i64 });
            let first = self.out.len();
            for (at, item) in items.by_ref().take(count) {
                let before = cursor;
                self.skip(of, &mut cursor)?;
                match item {
                    Value::Map(Map { origin: Origin::EditedTyped(_), .. })
                    | Value::List(List { origin: Origin::EditedTyped(_), .. }) => self.value(of, item),
                    _ => self.copy(cursor.since(before)),
                }
                .map_err(|error| error.at_index(at))?;
            }
            if size.is_some() {
                let mut stated = Vec::new();
                wire::put_count(&mut stated, self.out.len() - first);
                self.out.splice(first..first, stated);
            }
        }
        self.out.push(0);
        self.leave(list.origin)
    }

    /// The decoder has read these bytes, so they nest within the limit.
    fn skip(&mut self, id: TypeId, cursor: &mut AvroCursor<'_>) -> FormatResult {
        self.detour(1)?;
        let size = match self.schema.kind(id) {
            AvroKind::Null => Size::Fixed(0),
            AvroKind::Boolean => Size::Fixed(1),
            AvroKind::Float => Size::Fixed(4),
            AvroKind::Double => Size::Fixed(8),
            AvroKind::Int | AvroKind::Long | AvroKind::Temporal(_) | AvroKind::Enum(_) => {
                return cursor.long().map(drop);
            }
            AvroKind::Record(record) => return record.fields.iter().try_for_each(|field| self.skip(field.of, cursor)),
            AvroKind::Union(union) => return self.skip(*cursor.choose(&union.branches, "no such branch")?, cursor),
            AvroKind::Array(items) => return skip_blocks(cursor, |cursor| self.skip(*items, cursor)),
            AvroKind::Map(values) => {
                return skip_blocks(cursor, |cursor| {
                    cursor.bytes(Size::Prefixed).and_then(|_| self.skip(*values, cursor))
                });
            }
            string_or_bytes => string_or_bytes.size().unwrap_or(Size::Prefixed),
        };
        cursor.bytes(size).map(drop)
    }
}

fn skip_blocks(cursor: &mut AvroCursor, mut skip_item: impl FnMut(&mut AvroCursor) -> FormatResult) -> FormatResult {
    while let count @ 1.. = cursor.block()?.count {
        (0..count).try_for_each(|_| skip_item(cursor))?;
    }
    Ok(())
}
