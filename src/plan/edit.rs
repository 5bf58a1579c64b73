//! `set` and `remove`: copies the lists and maps on the way to a field, and shares the rest.

use bumpalo::collections::Vec as ArenaVec;

use super::{Path, Segment};
use crate::expr::{EvalError, Frame};
use crate::limits;
use crate::value::{Entry, List, Map, Origin, Value};

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("expected a {expected} on the way to the field, found {found}")]
    InTheWay { expected: &'static str, found: &'static str },
    #[error("the list has no item {0}")]
    NoItem(usize),
    #[error("the value nests deeper than the limit of {} levels", limits::NESTING)]
    TooDeep,
    #[error(transparent)]
    Budget(#[from] EvalError),
}

/// `None` if nothing changed.
type Edited<'a> = Result<Option<Value<'a>>, EditError>;

/// Sets the fields that `path` leads to, making maps on the way; or with no `new` value, removes them.
pub fn apply<'a>(value: Value<'a>, path: &'a Path, new: Option<Value<'a>>, frame: &mut Frame<'a>) -> Edited<'a> {
    Edit { field: &path.field, new, frame }.descend(value, &path.parents, 0)
}

/// [`apply`] for one of the value's own fields.
pub fn set_field<'a>(value: Value<'a>, field: &'a str, new: Value<'a>, frame: &mut Frame<'a>) -> Edited<'a> {
    Edit { field, new: Some(new), frame }.descend(value, &[], 0)
}

struct Edit<'a, 'f> {
    field: &'a str,
    new: Option<Value<'a>>,
    frame: &'f mut Frame<'a>,
}

impl<'a> Edit<'a, '_> {
    fn descend(&mut self, value: Value<'a>, path: &'a [Segment], depth: usize) -> Edited<'a> {
        self.frame.charge(1, 0)?;
        let value = value.present().unwrap_or(Value::Null);
        if depth >= limits::NESTING && matches!(value, Value::List(_) | Value::Map(_)) {
            return Err(EditError::TooDeep);
        }
        let (segment, rest) = path.split_first().map_or((None, path), |(first, rest)| (Some(first), rest));
        match (segment, value) {
            (Some(Segment::Anywhere), _) => {
                let here = self.descend(value, rest, depth)?;
                Ok(self.children(here.unwrap_or(value), path, depth)?.or(here))
            }
            (None | Some(Segment::Field(_)), Value::Null) if self.new.is_some() => {
                self.descend(Value::map(self.frame.arena(), &[]), path, depth)
            }
            (None, Value::Map(map)) => self.put(map, self.field, self.new),
            (Some(Segment::Field(name)), Value::Map(map)) => {
                let child = self.descend(map.field(name).unwrap_or(Value::Null), rest, depth + 1)?;
                if child.is_some() { self.put(map, name, child) } else { Ok(None) }
            }
            (Some(Segment::EveryField), Value::Map(_)) | (Some(Segment::EveryItem), Value::List(_)) => {
                self.children(value, rest, depth)
            }
            (Some(&Segment::Item(at)), Value::List(list)) if at < list.items.len() => {
                self.items(list, at..at + 1, rest, depth)
            }
            // Doing nothing about a forgotten `[*]` would let out what was to be removed.
            (None | Some(Segment::Field(_)), Value::List(_)) if self.new.is_none() => self.children(value, path, depth),
            _ if self.new.is_none() => Ok(None),
            (Some(&Segment::Item(at)), Value::List(_)) => Err(EditError::NoItem(at)),
            (Some(Segment::Item(_) | Segment::EveryItem), _) => {
                Err(EditError::InTheWay { expected: "list", found: value.type_name() })
            }
            _ => Err(EditError::InTheWay { expected: "map", found: value.type_name() }),
        }
    }

    fn children(&mut self, value: Value<'a>, path: &'a [Segment], depth: usize) -> Edited<'a> {
        let map = match value {
            Value::List(list) => return self.items(list, 0..list.items.len(), path, depth),
            Value::Map(map) => map,
            _ => return Ok(None),
        };
        let mut copy = None;
        for (at, entry) in map.entries().iter().enumerate() {
            if let Some(edited) = self.descend(entry.value, path, depth + 1)? {
                self.copy_once(&mut copy, map.entries())?[at].change(edited);
            }
        }
        Ok(copy.map(|entries| self.map(entries.into_bump_slice(), map.origin)))
    }

    fn items(
        &mut self,
        list: &'a List<'a>,
        range: std::ops::Range<usize>,
        path: &'a [Segment],
        depth: usize,
    ) -> Edited<'a> {
        let mut copy = None;
        for at in range {
            let item = list.items[at];
            // An edited list holds only edits of its own items, so a null one does not become a map.
            if self.new.is_some() && matches!(item, Value::Null) {
                return Err(EditError::InTheWay { expected: "map", found: item.type_name() });
            }
            if let Some(edited) = self.descend(item, path, depth + 1)? {
                self.copy_once(&mut copy, list.items)?[at] = edited;
            }
        }
        let origin = list.origin.edited();
        Ok(copy.map(|items| Value::List(self.frame.arena().alloc(List { items: items.into_bump_slice(), origin }))))
    }

    fn put(&mut self, map: &'a Map<'a>, name: &'a str, new: Option<Value<'a>>) -> Edited<'a> {
        self.frame.charge(map.entries().len() as u64 / 8, 0)?;
        let place = map.entries().iter().position(|entry| entry.is_named(name));
        if place.is_none() && new.is_none() {
            return Ok(None);
        }
        let mut entries = self.copy(map.entries())?;
        match (place, new) {
            (Some(at), Some(value)) => entries[at].change(value),
            (Some(at), None) => _ = entries.remove(at),
            (None, _) => entries.extend(new.map(|value| Entry::field(name, value))),
        }
        Ok(Some(self.map(entries.into_bump_slice(), map.origin)))
    }

    fn map(&self, entries: &'a [Entry<'a>], origin: Origin<'a>) -> Value<'a> {
        let arena = self.frame.arena();
        Value::Map(arena.alloc(Map::of_distinct(arena, entries, origin.edited())))
    }

    /// With room for one more.
    fn copy<T: Copy>(&mut self, original: &[T]) -> Result<ArenaVec<'a, T>, EvalError> {
        self.frame.charge(original.len() as u64, size_of_val(original) + size_of::<T>() + size_of::<Map>())?;
        let mut copy = ArenaVec::with_capacity_in(original.len() + 1, self.frame.arena());
        copy.extend_from_slice_copy(original);
        Ok(copy)
    }

    fn copy_once<'c, T: Copy>(
        &mut self,
        copy: &'c mut Option<ArenaVec<'a, T>>,
        original: &[T],
    ) -> Result<&'c mut [T], EvalError> {
        Ok(match copy {
            Some(copy) => copy,
            None => copy.insert(self.copy(original)?),
        })
    }
}
