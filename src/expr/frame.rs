//! What expressions work with while they run on one record.

use bumpalo::Bump;

use super::pattern::Pattern;
use super::{EvalError, EvalResult, Slot};
use crate::base::limits;
use crate::base::value::{Entry, List, Map, Origin, Value};

const BYTES_PER_UNIT: usize = 32;

/// The values of a scope's names for one input record, and what is left of that record's budget.
pub struct Frame<'a> {
    arena: &'a Bump,
    /// Declared names count from the front and locals from the back, so a name declared after a
    /// program was compiled never shares a slot with that program's locals.
    slots: &'a mut [Value<'a>],
    cost_left: u64,
    bytes_left: usize,
    pub(super) now_ms: i64,
    /// The last pattern that came from the record, so that a loop compiles it once.
    pub(super) last_pattern: Option<Box<(String, Pattern)>>,
}

impl<'a> Frame<'a> {
    /// Every slot starts as null.
    #[inline]
    pub fn new(arena: &'a Bump, slot_count: usize, now_ms: i64) -> Frame<'a> {
        Frame {
            arena,
            slots: arena.alloc_slice_fill_copy(slot_count, Value::Null),
            cost_left: limits::EXPRESSION_COST,
            bytes_left: limits::EXPRESSION_BYTES,
            now_ms,
            last_pattern: None,
        }
    }

    /// A small budget keeps compiling quick. What does not fit is left to run on each record.
    pub(super) fn for_constants(arena: &'a Bump) -> Frame<'a> {
        Frame { cost_left: 100_000, bytes_left: 1 << 20, ..Frame::new(arena, 0, 0) }
    }

    #[inline]
    pub fn arena(&self) -> &'a Bump {
        self.arena
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Value<'a> {
        self.slots[slot.index()]
    }

    #[inline]
    pub fn set(&mut self, slot: Slot, value: Value<'a>) {
        self.slots[slot.index()] = value;
    }

    /// Both must be of one scope.
    #[inline]
    pub fn copy_slots(&mut self, other: &Frame<'a>) {
        self.slots.copy_from_slice(other.slots);
    }

    #[inline]
    pub(super) fn local(&self, depth: usize) -> Value<'a> {
        self.slots[self.slots.len() - 1 - depth]
    }

    #[inline]
    pub(super) fn set_local(&mut self, depth: usize, value: Value<'a>) {
        self.slots[self.slots.len() - 1 - depth] = value;
    }

    /// Pays for work about to be done and bytes about to be built.
    #[inline]
    pub fn charge(&mut self, cost: u64, bytes: usize) -> Result<(), EvalError> {
        self.cost_left = self.cost_left.checked_sub(cost).ok_or_else(EvalError::too_costly)?;
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(EvalError::too_large)?;
        Ok(())
    }

    #[inline]
    pub(super) fn work(&mut self, units: usize) -> Result<(), EvalError> {
        self.charge(units as u64, 0)
    }

    #[inline]
    pub(super) fn scan(&mut self, bytes: usize) -> Result<(), EvalError> {
        self.work(bytes / BYTES_PER_UNIT)
    }

    /// Pays for one pass over a value's text, bytes or digits.
    #[inline]
    pub(super) fn read(&mut self, value: &Value<'_>) -> Result<(), EvalError> {
        match value {
            Value::String(text) | Value::Number(text) | Value::Decimal(text) => self.scan(text.len()),
            Value::Bytes(bytes) => self.scan(bytes.len()),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn reserve_bytes(&mut self, bytes: usize) -> Result<(), EvalError> {
        self.charge(0, bytes)
    }

    #[inline]
    pub(super) fn reserve_list(&mut self, items: usize) -> Result<(), EvalError> {
        self.charge(items as u64, items.saturating_mul(size_of::<Value>()).saturating_add(size_of::<List>()))
    }

    pub(super) fn reserve_map(&mut self, entries: usize) -> Result<(), EvalError> {
        self.charge(entries as u64, entries * (size_of::<Entry>() + size_of::<u32>()) + size_of::<Map>())
    }

    pub(super) fn reserve_entries(&mut self, entries: usize) -> Result<(), EvalError> {
        self.charge(entries as u64, entries * (size_of::<Entry>() + size_of::<u32>()))
    }

    /// Pays for ordering the keys; the entries must have been reserved. Of a repeated key it keeps the last value.
    pub(super) fn map(&mut self, entries: &[Entry<'a>]) -> Result<&'a Map<'a>, EvalError> {
        let comparisons_each = 1 + entries.len().max(1).ilog2() as usize;
        for entry in entries {
            let length = if let Value::String(name) = entry.key { name.len() } else { 0 };
            self.scan((BYTES_PER_UNIT / 2 + length) * comparisons_each)?;
        }
        Ok(self.arena.alloc(Map::new(self.arena, self.arena.alloc_slice_copy(entries), Origin::Built)))
    }

    #[inline]
    pub(super) fn copy_text(&mut self, text: &str) -> Result<&'a mut str, EvalError> {
        self.reserve_bytes(text.len())?;
        Ok(self.arena.alloc_str(text))
    }

    pub(super) fn string(&mut self, text: &str) -> EvalResult<'a> {
        Ok(Value::String(self.copy_text(text)?))
    }

    /// Pays for `length` bytes, then joins `parts`, which must add up to that.
    pub(super) fn concat<'p>(&mut self, length: usize, parts: impl IntoIterator<Item = &'p str>) -> EvalResult<'a> {
        self.reserve_bytes(length)?;
        let mut text = bumpalo::collections::String::with_capacity_in(length, self.arena);
        text.extend(parts);
        debug_assert_eq!(text.len(), length);
        Ok(Value::String(text.into_bump_str()))
    }

    /// Pays for `length` items, then gathers `items`, which must be no more than that.
    pub(super) fn list(&mut self, length: usize, items: impl IntoIterator<Item = Value<'a>>) -> EvalResult<'a> {
        self.reserve_list(length)?;
        let mut list = bumpalo::collections::Vec::with_capacity_in(length, self.arena);
        list.extend(items);
        debug_assert!(list.len() <= length);
        Ok(Value::list(self.arena, list.into_bump_slice()))
    }

    #[inline]
    pub(super) fn optional(&mut self, content: Option<Value<'a>>) -> EvalResult<'a> {
        let Some(content) = content else { return Ok(Value::Optional(None)) };
        self.reserve_bytes(size_of::<Value>())?;
        Ok(Value::Optional(Some(self.arena.alloc(content))))
    }
}
