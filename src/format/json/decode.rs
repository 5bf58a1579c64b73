//! One pass that checks a whole document and builds values that borrow from it.

use bumpalo::Bump;

use super::cursor::{JsonCursor, Scanned, SyntaxFault};
use super::repeats;
use super::scan::Specials;
use crate::base::limits;
use crate::base::value::{Entry, List, Map, MemberSpan, Origin, Value};
use crate::format::{FormatError, FormatResult};

/// Of members with the same name, it keeps the last one's value, also in the text that lists and maps remember.
pub fn decode<'a>(bytes: &'a [u8], arena: &'a Bump) -> FormatResult<Value<'a>> {
    parse(bytes, true, arena)
}

/// Refuses half of a surrogate pair, which [`decode`] gives as `NotText`.
pub fn decode_unicode<'a>(bytes: &'a [u8], arena: &'a Bump) -> FormatResult<Value<'a>> {
    parse(bytes, false, arena)
}

fn parse<'a>(bytes: &'a [u8], takes_halves: bool, arena: &'a Bump) -> FormatResult<Value<'a>> {
    FormatError::check_size(bytes.len())?;
    let text = simdutf8::basic::from_utf8(bytes).map_err(|_| FormatError::new("not JSON: it is not UTF-8"))?;
    let cursor = JsonCursor { text, at: text.len() - text.trim_start_matches('\u{feff}').len() };
    let mut parser = Parser::new(text, takes_halves, arena);
    let document = parser.document(cursor).map_err(|(fault, at)| fault.describe(at, text.len()))?;
    if parser.has_repeats { decode(repeats::without(document, arena)?, arena) } else { Ok(document) }
}

pub(super) struct Parser<'a> {
    text: &'a str,
    arena: &'a Bump,
    specials: Specials<'a>,
    /// Whether a string value may hold half of a surrogate pair.
    takes_halves: bool,
    /// The members of all objects and arrays that are still open.
    entries: Vec<Entry<'a>>,
    items: Vec<Value<'a>>,
    elements: usize,
    has_repeats: bool,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, takes_halves: bool, arena: &'a Bump) -> Self {
        let (specials, entries) = (Specials::of(text.as_bytes(), arena), Vec::with_capacity(16));
        Parser { text, arena, specials, takes_halves, entries, items: Vec::new(), elements: 0, has_repeats: false }
    }

    /// Gives the value at the cursor and where it ends, unless it is faulty or repeats a name.
    pub fn part(&mut self, mut cursor: JsonCursor<'a>, depth: usize) -> Option<(Value<'a>, usize)> {
        let part = self.value(&mut cursor, depth, |_, _, value| Ok(value)).ok()?;
        (!self.has_repeats).then_some((part, cursor.at))
    }

    fn document(&mut self, mut cursor: JsonCursor<'a>) -> Scanned<Value<'a>> {
        let document = self.value(&mut cursor, 0, |_, _, value| Ok(value))?;
        cursor.next_token();
        if cursor.at < cursor.text.len() { cursor.fail(SyntaxFault::Trailing) } else { Ok(document) }
    }

    /// Each arm hands its own value to `put`. One that all of them returned would be copied in pieces, which stalls.
    #[inline(always)]
    fn value<T>(
        &mut self,
        cursor: &mut JsonCursor<'a>,
        depth: usize,
        put: impl FnOnce(&mut Self, &mut JsonCursor<'a>, Value<'a>) -> Scanned<T>,
    ) -> Scanned<T> {
        if cursor.meets(b'"')
            && let Some(text) = cursor.plain_string(&self.specials)
        {
            return put(self, cursor, Value::String(text));
        }
        let (start, rare);
        match cursor.next_token() {
            b'{' => {
                let map;
                (map, cursor.at) = self.object(cursor.at, depth + 1)?;
                return put(self, cursor, Value::Map(map));
            }
            b'[' => {
                let list;
                (list, cursor.at) = self.array(cursor.at, depth + 1)?;
                return put(self, cursor, Value::List(list));
            }
            b'-' | b'0'..=b'9' => {
                start = cursor.at;
                if let Some(number) = cursor.short_integer()? {
                    return put(self, cursor, Value::Int(number));
                }
                (rare, cursor.at) = cursor.long_number(start)?;
            }
            b'"' => (rare, cursor.at) = cursor.escaped_string(self.takes_halves, self.arena)?,
            _ => (rare, cursor.at) = cursor.word()?,
        }
        put(self, cursor, rare)
    }

    /// Gives the map and where it ends.
    fn object(&mut self, open: usize, depth: usize) -> Scanned<(&'a Map<'a>, usize)> {
        let (mut cursor, first) = (JsonCursor { text: self.text, at: open }, self.entries.len());
        let mut start = open + 1;
        let mut more = enter(&mut cursor, depth, b'}')?;
        while more {
            if !cursor.meets(b'"') {
                return cursor.fail(SyntaxFault::Name);
            }
            let key = Value::String(cursor.name(&self.specials, self.arena)?);
            if !cursor.meets(b':') {
                return cursor.fail(SyntaxFault::Colon);
            }
            cursor.at += 1;
            more = self.value(
                &mut cursor,
                depth,
                #[inline(always)]
                |parser, cursor, value| {
                    let more = parser.separator(cursor, b'}')?;
                    let member = MemberSpan::Kept { start: (start - open) as u32, end: (cursor.at - 1 - open) as u32 };
                    parser.entries.push(Entry { key, value, member });
                    Ok(more)
                },
            )?;
            start = cursor.at;
        }
        let entries = self.arena.alloc_slice_copy(&self.entries[first..]);
        self.entries.truncate(first);
        let origin = Origin::Json(&cursor.text[open..cursor.at]);
        let map = self.arena.alloc(Map::new(self.arena, entries, origin));
        self.has_repeats |= map.entries().len() != entries.len();
        Ok((map, cursor.at))
    }

    fn array(&mut self, open: usize, depth: usize) -> Scanned<(&'a List<'a>, usize)> {
        let (mut cursor, first) = (JsonCursor { text: self.text, at: open }, self.items.len());
        let mut more = enter(&mut cursor, depth, b']')?;
        while more {
            more = self.value(
                &mut cursor,
                depth,
                #[inline(always)]
                |parser, cursor, item| {
                    parser.items.push(item);
                    parser.separator(cursor, b']')
                },
            )?;
        }
        let items = self.arena.alloc_slice_copy(&self.items[first..]);
        self.items.truncate(first);
        Ok((self.arena.alloc(List { items, origin: Origin::Json(&cursor.text[open..cursor.at]) }), cursor.at))
    }

    /// Passes what follows a member, and says whether another comes.
    #[inline(always)]
    fn separator(&mut self, cursor: &mut JsonCursor<'a>, close: u8) -> Scanned<bool> {
        self.elements += 1;
        if self.elements > limits::ELEMENTS {
            return cursor.fail(SyntaxFault::TooMany);
        }
        cursor.separator(close).ok_or((SyntaxFault::Comma, cursor.at))
    }
}

/// Passes an opening bracket, and says whether anything is inside.
#[inline(always)]
fn enter(cursor: &mut JsonCursor<'_>, depth: usize, close: u8) -> Scanned<bool> {
    if depth > limits::NESTING { cursor.fail(SyntaxFault::TooDeep) } else { Ok(cursor.enter(close)) }
}
