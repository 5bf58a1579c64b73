//! `set` and `remove`: copies the lists and maps on the way to a field, and shares the rest.

use bumpalo::collections::Vec as ArenaVec;

use super::{Path, Segment, Template};
use crate::base::limits;
use crate::base::value::{Entry, List, Map, Origin, Value};
use crate::expr::{EvalError, Frame, Slot};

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

/// One field to set, or with no `new` value, to remove.
#[derive(Clone, Copy)]
pub struct FieldChange<'a> {
    parents: &'a [Segment],
    field: &'a str,
    new: Option<Value<'a>>,
    /// It gives a field that is there its new value, from the old one in this slot. Its path is followed as a removal's is.
    rewrite: Option<&'a Rewrite>,
}

#[derive(Debug)]
pub struct Rewrite(pub Template, pub Slot);

impl<'a> FieldChange<'a> {
    pub fn at(path: &'a Path, new: Option<Value<'a>>) -> FieldChange<'a> {
        FieldChange { parents: &path.parents, field: &path.field, new, rewrite: None }
    }

    pub fn rewriting(path: &'a Path, rewrite: &'a Rewrite) -> FieldChange<'a> {
        FieldChange { rewrite: Some(rewrite), ..FieldChange::at(path, None) }
    }

    /// Sets one of the value's own fields.
    pub fn of_field(field: &'a str, new: Value<'a>) -> FieldChange<'a> {
        FieldChange { parents: &[], field, new: Some(new), rewrite: None }
    }

    /// The field that it ends in or passes through at this level, unless it takes an item or a wildcard there.
    fn name(&self, level: usize) -> Option<&'a str> {
        match self.parents.get(level) {
            None => Some(self.field),
            Some(Segment::Field(name)) => Some(name),
            Some(_) => None,
        }
    }
}

/// `None` if nothing changed.
type Edited<'a> = Result<Option<Value<'a>>, EditError>;

/// Makes the changes in order, and maps on the way to a field that is set. Neighbours that take the same way share
/// one copy of what lies on it. An error comes with the place of its change.
pub fn apply<'a>(
    value: Value<'a>,
    changes: &[FieldChange<'a>],
    frame: &mut Frame<'a>,
) -> Result<Option<Value<'a>>, (usize, EditError)> {
    let mut edit = Edit { changes, current: 0, frame };
    edit.descend(value, ChangeGroup { from: 0, to: changes.len(), level: 0 }, 0).map_err(|error| (edit.current, error))
}

struct Edit<'a, 'f> {
    changes: &'f [FieldChange<'a>],
    /// The change that an error would belong to.
    current: usize,
    frame: &'f mut Frame<'a>,
}

/// Neighbouring changes whose first `level` segments are the same.
#[derive(Clone, Copy)]
struct ChangeGroup {
    from: usize,
    to: usize,
    level: usize,
}

impl ChangeGroup {
    fn deeper(self) -> ChangeGroup {
        ChangeGroup { level: self.level + 1, ..self }
    }

    fn split<'c, 'a>(
        self,
        changes: &'c [FieldChange<'a>],
        belong_together: impl Fn(&FieldChange<'a>, &FieldChange<'a>) -> bool,
    ) -> impl Iterator<Item = ChangeGroup> {
        changes[self.from..self.to].chunk_by(move |a, b| belong_together(a, b)).scan(self.from, move |next, chunk| {
            let from = std::mem::replace(next, *next + chunk.len());
            Some(ChangeGroup { from, to: *next, ..self })
        })
    }
}

impl<'a> Edit<'a, '_> {
    fn descend(&mut self, value: Value<'a>, all: ChangeGroup, depth: usize) -> Edited<'a> {
        let (level, mut edited) = (all.level, None);
        let go_the_same_way = |a: &FieldChange<'a>, b: &FieldChange<'a>| {
            let is_alike = a.rewrite.is_some() == b.rewrite.is_some();
            is_alike && (a.name(level).and(b.name(level)).is_some() || a.parents.get(level) == b.parents.get(level))
        };
        for group in all.split(self.changes, go_the_same_way) {
            edited = self.follow(edited.unwrap_or(value), group, depth)?.or(edited);
        }
        Ok(edited)
    }

    /// The changes of the `group` either all name a field next, or all have the same other segment.
    fn follow(&mut self, value: Value<'a>, group: ChangeGroup, depth: usize) -> Edited<'a> {
        let sets = self.enter(group);
        let rewrites = self.changes[group.from].rewrite.is_some();
        self.frame.charge((group.to - group.from) as u64, 0)?;
        let value = value.present().unwrap_or(Value::Null);
        if depth >= limits::NESTING && matches!(value, Value::List(_) | Value::Map(_)) {
            return Err(EditError::TooDeep);
        }
        match (self.changes[group.from].parents.get(group.level), value) {
            // A rewrite must meet no field twice, and none of those that it has made.
            (Some(Segment::Anywhere), _) if rewrites => {
                let below = self.children(value, group, depth)?;
                let is_map = matches!(value, Value::Map(_));
                Ok(if is_map { self.descend(below.unwrap_or(value), group.deeper(), depth)?.or(below) } else { below })
            }
            (Some(Segment::Anywhere), _) => {
                let here = self.descend(value, group.deeper(), depth)?;
                Ok(self.children(here.unwrap_or(value), group, depth)?.or(here))
            }
            (None | Some(Segment::Field(_)), Value::Null) if sets => {
                self.follow(Value::map(self.frame.arena(), &[]), group, depth)
            }
            (None | Some(Segment::Field(_)), Value::Map(map)) => self.fields(map, group, depth),
            (Some(Segment::EveryField), Value::Map(_)) | (Some(Segment::EveryItem), Value::List(_)) => {
                self.children(value, group.deeper(), depth)
            }
            (Some(&Segment::Item(at)), Value::List(list)) if at < list.items.len() => {
                self.items(list, at..at + 1, group.deeper(), depth)
            }
            // Doing nothing about a forgotten `[*]` would let out what was to be removed.
            (None | Some(Segment::Field(_)), Value::List(_)) if !sets => self.children(value, group, depth),
            // A mask must not let a field out because a list has come in place of a map, or one item in place of a list.
            (Some(Segment::EveryField), Value::List(_)) if rewrites => self.children(value, group.deeper(), depth),
            (Some(Segment::EveryItem | Segment::Item(0)), Value::Map(_)) if rewrites => {
                self.descend(value, group.deeper(), depth)
            }
            _ if !sets => Ok(None),
            (Some(&Segment::Item(at)), Value::List(_)) => Err(EditError::NoItem(at)),
            (Some(Segment::Item(_) | Segment::EveryItem), _) => {
                Err(EditError::InTheWay { expected: "list", found: value.type_name() })
            }
            _ => Err(EditError::InTheWay { expected: "map", found: value.type_name() }),
        }
    }

    /// Returns whether any of the changes sets a field. Only such a change can find something in its way.
    fn enter(&mut self, group: ChangeGroup) -> bool {
        let setting = (group.from..group.to).find(|&at| self.changes[at].new.is_some());
        self.current = setting.unwrap_or(group.from);
        setting.is_some()
    }

    fn fields(&mut self, map: &'a Map<'a>, all: ChangeGroup, depth: usize) -> Edited<'a> {
        let (level, mut copy) = (all.level, None);
        let share_a_parent = |a: &FieldChange<'a>, b: &FieldChange<'a>| {
            a.parents.get(level).is_some_and(|it| b.parents.get(level) == Some(it))
        };
        for group in all.split(self.changes, share_a_parent) {
            let (change, entries) = (self.changes[group.from], copy.as_deref().unwrap_or(map.entries()));
            let name = change.name(level).unwrap_or(change.field);
            self.frame.charge(entries.len() as u64 / 8, 0)?;
            let place = entries.iter().position(|entry| entry.is_named(name));
            let new = if level < change.parents.len() {
                let child = place.map_or(Value::Null, |at| entries[at].value);
                let Some(edited) = self.descend(child, group.deeper(), depth + 1)? else { continue };
                Some(edited)
            } else if let Some((Rewrite(template, slot), at)) = change.rewrite.zip(place) {
                self.current = group.from;
                self.frame.set(*slot, entries[at].value);
                template.build(self.frame)?.present()
            } else {
                change.new
            };
            if place.is_none() && new.is_none() {
                continue;
            }
            let entries = self.copy_once(&mut copy, map.entries(), all.to - group.from)?;
            match (place, new) {
                (Some(at), Some(value)) => entries[at].change(value),
                (Some(at), None) => _ = entries.remove(at),
                (None, _) => entries.extend(new.map(|value| Entry::field(name, value))),
            }
        }
        Ok(copy.map(|entries| self.map(entries.into_bump_slice(), map.origin)))
    }

    fn children(&mut self, value: Value<'a>, group: ChangeGroup, depth: usize) -> Edited<'a> {
        let map = match value {
            Value::List(list) => return self.items(list, 0..list.items.len(), group, depth),
            Value::Map(map) => map,
            _ => return Ok(None),
        };
        let mut copy = None;
        for (at, entry) in map.entries().iter().enumerate() {
            if let Some(edited) = self.descend(entry.value, group, depth + 1)? {
                self.copy_once(&mut copy, map.entries(), 0)?[at].change(edited);
            }
        }
        Ok(copy.map(|entries| self.map(entries.into_bump_slice(), map.origin)))
    }

    fn items(
        &mut self,
        list: &'a List<'a>,
        range: std::ops::Range<usize>,
        group: ChangeGroup,
        depth: usize,
    ) -> Edited<'a> {
        let mut copy = None;
        for at in range {
            let item = list.items[at];
            // An edited list holds only edits of its own items, so a null one does not become a map.
            if matches!(item, Value::Null) && self.enter(group) {
                return Err(EditError::InTheWay { expected: "map", found: item.type_name() });
            }
            if let Some(edited) = self.descend(item, group, depth + 1)? {
                self.copy_once(&mut copy, list.items, 0)?[at] = edited;
            }
        }
        let origin = list.origin.edited();
        Ok(copy.map(|items| Value::List(self.frame.arena().alloc(List { items: items.into_bump_slice(), origin }))))
    }

    fn map(&self, entries: &'a [Entry<'a>], origin: Origin<'a>) -> Value<'a> {
        let arena = self.frame.arena();
        Value::Map(arena.alloc(Map::of_distinct(arena, entries, origin.edited())))
    }

    /// The copy has `room` for that many more.
    fn copy_once<'c, T: Copy>(
        &mut self,
        copy: &'c mut Option<ArenaVec<'a, T>>,
        original: &[T],
        room: usize,
    ) -> Result<&'c mut ArenaVec<'a, T>, EvalError> {
        if let Some(copy) = copy {
            return Ok(copy);
        }
        let capacity = original.len() + room;
        self.frame.charge(original.len() as u64, capacity * size_of::<T>() + size_of::<Map>())?;
        let copy = copy.insert(ArenaVec::with_capacity_in(capacity, self.frame.arena()));
        copy.extend_from_slice_copy(original);
        Ok(copy)
    }
}
