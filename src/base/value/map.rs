//! A map that keeps its entries in order.

use std::cmp::Ordering;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::{Origin, Value};

/// Up to this many entries, a scan is quicker than building an index.
const SCANNED: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Map<'a> {
    entries: &'a [Entry<'a>],
    /// Positions in `entries`, sorted by key. Empty for a small map.
    index: &'a [u32],
    pub origin: Origin<'a>,
}

/// A key is a string, an int, a uint or a bool.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub key: Value<'a>,
    pub value: Value<'a>,
    pub member: MemberSpan,
}

/// An entry's place in the text or bytes of its map's origin. In JSON, it takes in the white space around it.
#[derive(Clone, Copy, Debug)]
pub enum MemberSpan {
    New,
    Kept { start: u32, end: u32 },
    Changed { start: u32, end: u32 },
}

impl<'a> Entry<'a> {
    pub fn new(key: Value<'a>, value: Value<'a>) -> Self {
        Entry { key, value, member: MemberSpan::New }
    }

    pub fn field(name: &'a str, value: Value<'a>) -> Self {
        Entry::new(Value::String(name), value)
    }

    #[inline(always)]
    pub fn is_named(&self, name: &str) -> bool {
        matches!(self.key, Value::String(key) if same(key.as_bytes(), name.as_bytes()))
    }

    pub fn change(&mut self, value: Value<'a>) {
        self.value = value;
        if let MemberSpan::Kept { start, end } = self.member {
            self.member = MemberSpan::Changed { start, end };
        }
    }
}

impl<'a> Map<'a> {
    /// Of entries with the same key, the first one's place and the last one's value are kept.
    #[inline(always)]
    pub fn new(arena: &'a Bump, entries: &'a [Entry<'a>], origin: Origin<'a>) -> Self {
        if entries.len() <= SCANNED && !has_repeats(entries) {
            return Map { entries, index: &[], origin };
        }
        Map::sorted_out(arena, entries, origin)
    }

    #[cold]
    fn sorted_out(arena: &'a Bump, entries: &'a [Entry<'a>], origin: Origin<'a>) -> Self {
        let index = sorted_positions(arena, entries);
        let same = |a: &u32, b: &u32| order(&entries[*a as usize].key, &entries[*b as usize].key).is_eq();
        if index.chunk_by(same).count() == entries.len() {
            return Map { entries, index, origin };
        }
        let mut kept = ArenaVec::from_iter_in(index.chunk_by(same).map(|run| (run[0], run[run.len() - 1])), arena);
        kept.sort_unstable();
        let distinct = arena.alloc_slice_fill_iter(kept.iter().map(|&(_, last)| entries[last as usize]));
        Map::of_distinct(arena, distinct, origin)
    }

    /// The entries' keys must be known to differ.
    #[inline]
    pub fn of_distinct(arena: &'a Bump, entries: &'a [Entry<'a>], origin: Origin<'a>) -> Self {
        let index = if entries.len() > SCANNED { sorted_positions(arena, entries) } else { &[] };
        Map { entries, index, origin }
    }

    pub fn entries(&self) -> &'a [Entry<'a>] {
        self.entries
    }

    #[inline]
    pub fn field(&self, name: &str) -> Option<Value<'a>> {
        self.field_ref(name).copied()
    }

    #[inline]
    pub fn field_ref(&self, name: &str) -> Option<&'a Value<'a>> {
        self.place_of(name).map(|at| &self.entries[at].value)
    }

    /// Finds a field among the entries.
    #[inline]
    pub fn place_of(&self, name: &str) -> Option<usize> {
        if self.index.is_empty() {
            self.entries.iter().position(|entry| entry.is_named(name))
        } else {
            self.find(&Value::String(name))
        }
    }

    /// An int finds the uint key of the same number, and the other way round.
    pub fn get(&self, key: &Value<'_>) -> Option<Value<'a>> {
        self.find(key).map(|at| self.entries[at].value)
    }

    #[inline(never)]
    fn find(&self, key: &Value<'_>) -> Option<usize> {
        if self.index.is_empty() {
            return self.entries.iter().position(|entry| order(&entry.key, key).is_eq());
        }
        let found = self.index.binary_search_by(|&at| order(&self.entries[at as usize].key, key));
        Some(self.index[found.ok()?] as usize)
    }
}

/// Most names are short, and then two words compare quicker than a call to `memcmp`.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            2..4 => ends::<2>(a) == ends::<2>(b),
            4..8 => ends::<4>(a) == ends::<4>(b),
            8..=16 => ends::<8>(a) == ends::<8>(b),
            _ => a == b,
        }
}

/// Compares keys in full only when two one-word filters both say that they may be equal.
#[inline(always)]
fn has_repeats(entries: &[Entry<'_>]) -> bool {
    let (mut seen, mut is_suspect) = ([0u64; 2], false);
    for entry in entries {
        let name = if let Value::String(name) = entry.key { name.as_bytes() } else { &[] };
        let (first, last) = if let [first, ..] = name { (*first, name[name.len() - 1]) } else { (0, 0) };
        let bits = [name.len() * 11 + usize::from(first), name.len() * 5 + usize::from(last)].map(|it| 1 << (it % 64));
        is_suspect |= (seen[0] & bits[0] != 0) & (seen[1] & bits[1] != 0);
        seen = [seen[0] | bits[0], seen[1] | bits[1]];
    }
    is_suspect && has_equal_keys(entries)
}

#[inline(never)]
fn has_equal_keys(entries: &[Entry<'_>]) -> bool {
    entries.iter().enumerate().any(|(at, entry)| {
        entries[..at].iter().any(|earlier| match entry.key {
            Value::String(name) => earlier.is_named(name),
            _ => order(&earlier.key, &entry.key).is_eq(),
        })
    })
}

fn sorted_positions<'a>(arena: &'a Bump, entries: &[Entry<'_>]) -> &'a [u32] {
    let index = arena.alloc_slice_fill_with(entries.len(), |at| at as u32);
    index.sort_unstable_by(|&a, &b| order(&entries[a as usize].key, &entries[b as usize].key).then(a.cmp(&b)));
    index
}

fn order(a: &Value<'_>, b: &Value<'_>) -> Ordering {
    fn rank<'a>(key: &Value<'a>) -> (u8, i128, &'a str) {
        match *key {
            Value::Bool(flag) => (0, flag.into(), ""),
            Value::Int(number) => (1, number.into(), ""),
            Value::UInt(number) => (1, number.into(), ""),
            Value::String(text) => (2, 0, text),
            _ => (3, 0, ""),
        }
    }
    match (a, b) {
        (Value::String(a), Value::String(b)) => a.cmp(b),
        _ => rank(a).cmp(&rank(b)),
    }
}
