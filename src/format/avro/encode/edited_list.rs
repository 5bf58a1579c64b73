//! Writes an array with some items edited. Items keep no spans, so the original bytes are walked again.

use super::{Writer, Written};
use crate::format::FormatError;
use crate::format::avro::schema::{Kind, TypeId};
use crate::format::avro::wire::{self, Block, Cursor, Size};
use crate::value::{List, Map, Origin, Value};

impl Writer<'_> {
    pub(super) fn edited_list(&mut self, of: TypeId, list: &List<'_>, original: &[u8]) -> Written {
        self.enter(list.items.len())?;
        let (mut cursor, mut items) = (Cursor { rest: original }, list.items.iter().enumerate());
        while let Block { count: count @ 1.., size } = cursor.block()? {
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
    fn skip(&mut self, id: TypeId, cursor: &mut Cursor<'_>) -> Written {
        self.detour(1)?;
        let size = match self.schema.kind(id) {
            Kind::Null => Size::Fixed(0),
            Kind::Boolean => Size::Fixed(1),
            Kind::Float => Size::Fixed(4),
            Kind::Double => Size::Fixed(8),
            Kind::Int | Kind::Long | Kind::Temporal(_) | Kind::Enum(_) => return cursor.long().map(drop),
            Kind::Record(record) => return record.fields.iter().try_for_each(|field| self.skip(field.of, cursor)),
            Kind::Union(union) => return self.skip(*cursor.choose(&union.branches, "no such branch")?, cursor),
            Kind::Array(items) => return skip_blocks(cursor, |cursor| self.skip(*items, cursor)),
            Kind::Map(values) => {
                return skip_blocks(cursor, |cursor| {
                    cursor.bytes(Size::Prefixed).and_then(|_| self.skip(*values, cursor))
                });
            }
            string_or_bytes => string_or_bytes.size().unwrap_or(Size::Prefixed),
        };
        cursor.bytes(size).map(drop)
    }
}

fn skip_blocks<'b>(
    cursor: &mut Cursor<'b>,
    mut skip_item: impl FnMut(&mut Cursor<'b>) -> Written,
) -> Result<(), FormatError> {
    while let count @ 1.. = cursor.block()?.count {
        (0..count).try_for_each(|_| skip_item(cursor))?;
    }
    Ok(())
}
