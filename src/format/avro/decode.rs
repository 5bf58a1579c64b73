//! Runs a compiled plan over a datum, and builds values that borrow from it.

use std::sync::Arc;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::decimal;
use super::plan::{self, ReadStep, RecordPlan, StepId, Width, WrittenDecimal};
use super::schema::{AvroSchema, DURATION_PARTS};
use super::wire::{self, AvroCursor, ItemBlock, Size, malformed};
use crate::base::limits;
use crate::base::value::{Entry, List, Map, MemberSpan, Origin, Typed, Value};
use crate::format::schema::SchemaResult;
use crate::format::{FormatError, FormatResult, float};

/// The compiled plan for one writer's schema and one reader's.
#[derive(Debug)]
pub struct AvroDecoder {
    steps: Vec<ReadStep>,
    raw: bool,
}

impl AvroDecoder {
    /// Fails if the reader cannot take something that lies outside the writer's unions and enums.
    pub fn new(writer: &Arc<AvroSchema>, reader: Option<&Arc<AvroSchema>>) -> SchemaResult<AvroDecoder> {
        let reader = reader.filter(|reader| !Arc::ptr_eq(reader, writer)).map(Arc::as_ref);
        Ok(AvroDecoder { steps: plan::compile(writer, reader)?, raw: writer.is_raw() })
    }

    pub fn decode<'a>(&'a self, datum: &'a [u8], arena: &'a Bump) -> FormatResult<Value<'a>> {
        FormatError::check_size(datum.len())?;
        let cursor = AvroCursor { rest: if self.raw { with_length(datum, arena) } else { datum } };
        let (steps, elements_left) = (&self.steps, limits::ELEMENTS);
        let mut reader = DatumReader { steps, cursor, arena, depth: 0, elements_left, decimal_bytes: 0 };
        let mut value = Value::Null;
        reader.value(0, &mut value)?;
        if reader.cursor.rest.is_empty() { Ok(value) } else { Err(malformed("more follows the value")) }
    }
}

fn with_length<'a>(bytes: &[u8], arena: &'a Bump) -> &'a [u8] {
    let mut prefixed = Vec::new();
    wire::put_bytes(&mut prefixed, bytes);
    arena.alloc_slice_copy(&prefixed)
}

struct DatumReader<'a> {
    steps: &'a [ReadStep],
    cursor: AvroCursor<'a>,
    arena: &'a Bump,
    depth: usize,
    elements_left: usize,
    /// One byte of a decimal can spell a thousand digits.
    decimal_bytes: usize,
}

impl<'a> DatumReader<'a> {
    /// Each arm stores its own value. One that all of them returned would be copied in pieces, which stalls.
    #[inline(always)]
    fn value(&mut self, id: StepId, slot: &mut Value<'a>) -> FormatResult {
        match &self.steps[id] {
            ReadStep::String => *slot = Value::String(self.cursor.string()?),
            ReadStep::Integer(width) => *slot = Value::Int(self.integer(*width)?),
            step => return self.other(step, slot),
        }
        Ok(())
    }

    #[inline(never)]
    fn other(&mut self, mut step: &'a ReadStep, slot: &mut Value<'a>) -> FormatResult {
        if let ReadStep::Union(branches) = step {
            step = &self.steps[*self.cursor.choose(branches, "the union has no such branch")?];
        }
        match step {
            ReadStep::Record(record) => *slot = Value::Map(self.record(record)?),
            ReadStep::Array { items, identity } => *slot = Value::List(self.array(*items, *identity)?),
            ReadStep::Map { values, identity } => *slot = Value::Map(self.map(*values, *identity)?),
            scalar => return self.scalar(scalar, slot),
        }
        Ok(())
    }

    #[inline]
    fn scalar(&mut self, step: &'a ReadStep, slot: &mut Value<'a>) -> FormatResult {
        let inexact = |name| FormatError::new(format!("the reader's {name} cannot hold it exactly"));
        match *step {
            ReadStep::Null => *slot = Value::Null,
            ReadStep::Boolean => match self.cursor.array()? {
                [byte @ (0 | 1)] => *slot = Value::Bool(byte == 1),
                _ => return Err(malformed("a boolean is neither 0 nor 1")),
            },
            ReadStep::Integer(width) => *slot = Value::Int(self.integer(width)?),
            ReadStep::Float => *slot = Value::Double(float::widen(f32::from_le_bytes(self.cursor.array()?))),
            ReadStep::Double => *slot = Value::Double(f64::from_le_bytes(self.cursor.array()?)),
            ReadStep::String => *slot = Value::String(self.cursor.string()?),
            ReadStep::Bytes(size) => *slot = Value::Bytes(self.cursor.bytes(size)?),
            ReadStep::IntegerAsFloat(width) => {
                let number = float::float_of(self.integer(width)?.into()).ok_or_else(|| inexact("float"))?;
                *slot = Value::Double(number.into());
            }
            ReadStep::IntegerAsDouble(width) => {
                *slot = Value::Double(float::double_of(self.integer(width)?.into()).ok_or_else(|| inexact("double"))?);
            }
            ReadStep::FloatAsDouble => *slot = Value::Double(f32::from_le_bytes(self.cursor.array()?).into()),
            ReadStep::Decimal { written, rescaled } => *slot = Value::Decimal(self.decimal(written, rescaled)?),
            ReadStep::Uuid => {
                let uuid = uuid::Uuid::from_bytes(self.cursor.array()?).hyphenated();
                *slot = Value::String(uuid.encode_lower(self.arena.alloc(uuid::Uuid::encode_buffer())));
            }
            ReadStep::Duration { identity } => *slot = Value::Map(self.duration(identity)?),
            ReadStep::Temporal { width, written_unit_nanos, read } => {
                let mut count = self.integer(width)?;
                if written_unit_nanos != read.unit_nanos {
                    count = read.count_of_nanos(i128::from(count) * i128::from(written_unit_nanos))?;
                }
                read.read(count, self.arena, slot);
            }
            ReadStep::Enum(ref symbols) => match self.cursor.choose(symbols, "the enum has no such symbol")? {
                Some(symbol) => *slot = Value::String(symbol),
                None => return Err(FormatError::new("the reader's enum lacks its symbol, and has no default")),
            },
            ReadStep::Fail(ref cause) => return Err(FormatError::new(cause)),
            ReadStep::Record(_) | ReadStep::Array { .. } | ReadStep::Map { .. } | ReadStep::Union(_) => {
                unreachable!("`other` takes these, and a union's branch is never a union")
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn integer(&mut self, width: Width) -> FormatResult<i64> {
        match width {
            Width::Int => self.cursor.int(),
            Width::Long => self.cursor.long(),
        }
    }

    #[inline(never)]
    fn decimal(&mut self, written: WrittenDecimal, rescaled: Option<decimal::Places>) -> FormatResult<&'a str> {
        let mut text = match written {
            WrittenDecimal::Scaled(size, scale) => {
                decimal::read(self.cursor.bytes(size)?, i64::try_from(scale).unwrap_or(i64::MAX), self.arena)?
            }
            WrittenDecimal::Big => decimal::read_big(self.cursor.bytes(Size::Prefixed)?, self.arena)?,
        };
        self.decimal_bytes += text.len();
        if let Some(places) = rescaled {
            text = decimal::rescale(text, places, self.arena)?;
            self.decimal_bytes += text.len();
        }
        FormatError::check_size(self.decimal_bytes).map(|()| text)
    }

    #[inline(never)]
    fn duration(&mut self, identity: u64) -> FormatResult<&'a Map<'a>> {
        let start = self.enter()?;
        self.count(DURATION_PARTS.len())?;
        let entries = self.arena.alloc(DURATION_PARTS.map(|name| Entry::field(name, Value::Null)));
        for entry in entries.iter_mut() {
            entry.value = Value::Int(u32::from_le_bytes(self.cursor.array()?).into());
        }
        Ok(self.arena.alloc(Map::of_distinct(self.arena, entries, self.leave(start, "", identity))))
    }

    #[inline(never)]
    fn record(&mut self, plan: &'a RecordPlan) -> FormatResult<&'a Map<'a>> {
        let start = self.enter()?;
        self.count(plan.elements)?;
        let entries =
            self.arena.alloc_slice_fill_iter(plan.field_names.iter().map(|name| Entry::field(name, Value::Null)));
        let mut skipped = Entry::field("", Value::Null);
        for field in &plan.written {
            let entry = field.slot.map_or(&mut skipped, |slot| &mut entries[slot]);
            let before = self.cursor;
            self.value(field.step, &mut entry.value).map_err(|error| error.at_key(Value::String(&field.name)))?;
            entry.member = self.member(start, before);
        }
        for default in &plan.defaults {
            let entry = &mut entries[default.slot];
            let datum = std::mem::replace(&mut self.cursor, AvroCursor { rest: &default.bytes });
            self.other(&self.steps[default.step], &mut entry.value).map_err(|error| error.at_key(entry.key))?;
            self.cursor = datum;
            // A long default in each of many records is read each time.
            self.count(default.bytes.len() / 256)?;
        }
        Ok(self.arena.alloc(Map::of_distinct(self.arena, entries, self.leave(start, &plan.name, plan.identity))))
    }

    #[inline(never)]
    fn array(&mut self, step: StepId, identity: u64) -> FormatResult<&'a List<'a>> {
        let (start, mut items) = (self.enter()?, ArenaVec::new_in(self.arena));
        while let Some(block) = self.block(&mut items)? {
            let first = self.cursor;
            for at in items.len()..items.len() + block.count {
                items.push(Value::Null);
                self.value(step, &mut items[at]).map_err(|error| error.at_index(at))?;
            }
            self.check_stated_size(&block, first)?;
        }
        Ok(self.arena.alloc(List { items: items.into_bump_slice(), origin: self.leave(start, "", identity) }))
    }

    #[inline(never)]
    fn map(&mut self, step: StepId, identity: u64) -> FormatResult<&'a Map<'a>> {
        let (start, mut entries) = (self.enter()?, ArenaVec::new_in(self.arena));
        while let Some(block) = self.block(&mut entries)? {
            let first = self.cursor;
            for at in entries.len()..entries.len() + block.count {
                let before = self.cursor;
                entries.push(Entry::field(self.cursor.string()?, Value::Null));
                // A map's keys are data, so the path leaves them out.
                self.value(step, &mut entries[at].value).map_err(|error| error.at_key(Value::Null))?;
                entries[at].member = self.member(start, before);
            }
            self.check_stated_size(&block, first)?;
        }
        Ok(self.arena.alloc(Map::new(self.arena, entries.into_bump_slice(), self.leave(start, "", identity))))
    }

    /// Makes room for the next block, but for no more items than there are bytes: its count may be a lie.
    #[inline(always)]
    fn block<T>(&mut self, items: &mut ArenaVec<'a, T>) -> FormatResult<Option<ItemBlock>> {
        let block = self.cursor.block()?;
        self.count(block.count)?;
        items.reserve(block.count.min(self.cursor.rest.len()));
        Ok((block.count > 0).then_some(block))
    }

    #[inline(always)]
    fn check_stated_size(&self, block: &ItemBlock, first: AvroCursor<'a>) -> FormatResult {
        match block.size {
            Some(size) if size != self.cursor.since(first).len() => Err(malformed("a block is not of its stated size")),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn member(&self, owner: AvroCursor<'a>, before: AvroCursor<'a>) -> MemberSpan {
        let offset = |cursor: AvroCursor<'_>| (owner.rest.len() - cursor.rest.len()) as u32;
        MemberSpan::Kept { start: offset(before), end: offset(self.cursor) }
    }

    #[inline(always)]
    fn count(&mut self, elements: usize) -> FormatResult {
        self.elements_left = self.elements_left.checked_sub(elements).ok_or_else(FormatError::too_many_elements)?;
        Ok(())
    }

    #[inline(always)]
    fn enter(&mut self) -> FormatResult<AvroCursor<'a>> {
        self.depth += 1;
        if self.depth > limits::NESTING { Err(FormatError::too_deep()) } else { Ok(self.cursor) }
    }

    #[inline(always)]
    fn leave(&mut self, start: AvroCursor<'a>, name: &'a str, identity: u64) -> Origin<'a> {
        self.depth -= 1;
        Origin::Typed(self.arena.alloc(Typed { name, identity, bytes: self.cursor.since(start), unknown: &[] }))
    }
}
