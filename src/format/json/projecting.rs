//! Decodes one topic's documents, and builds only what is read of them.
//!
//! Every byte is still checked. But a name is compared with the one that earlier documents had there, which spares
//! scanning it, looking it up, and searching for its repeats. Whatever does not fit goes to [`decode`], which alone
//! says what is wrong with a document, and the outline learns from its result.

use bumpalo::Bump;

use super::cursor::JsonCursor;
use super::decode::{Parser, decode};
use super::outline::{Member, Outline};
use super::scan::next_special;
use crate::base::limits;
use crate::base::value::{Entry, List, Map, MemberSpan, Origin, Projection, Value};
use crate::format::FormatResult;

/// A document of this size cannot pass the limit on elements, so they need no counting.
const LARGEST: usize = 256 << 10;
const _: () = assert!(LARGEST <= limits::ELEMENTS);
/// This bounds an outline's memory, and the work of learning it.
const MOST_CHANGES: usize = 1024;
/// The outline is given up once the documents that it cannot cover outnumber the others by this many.
const MOST_MISFITS: usize = 1024;
/// A list gets room for this many items at first.
const ITEMS: usize = 8;
const NO_ENTRY: Entry<'static> = Entry { key: Value::Null, value: Value::Null, member: MemberSpan::New };

pub struct ProjectingDecoder {
    read: Projection,
    outline: Outline,
    changes_left: usize,
    misfits: usize,
}

impl ProjectingDecoder {
    pub fn new(read: Projection) -> Self {
        ProjectingDecoder { read, outline: Outline::default(), changes_left: MOST_CHANGES, misfits: 0 }
    }

    /// Gives the result of [`decode`], but a list or map may lack what is not read. It remembers all of its text.
    #[inline]
    pub fn decode<'a>(&mut self, bytes: &'a [u8], arena: &'a Bump) -> FormatResult<Value<'a>> {
        if bytes.len() > LARGEST || self.outline.is_irregular || self.misfits > MOST_MISFITS {
            return decode(bytes, arena);
        }
        let Some(value) = self.recognise(bytes, arena) else { return self.learn(bytes, arena) };
        self.misfits = self.misfits.saturating_sub(1);
        Ok(value)
    }

    pub(super) fn recognise<'a>(&self, bytes: &'a [u8], arena: &'a Bump) -> Option<Value<'a>> {
        let text = simdutf8::basic::from_utf8(bytes).ok()?;
        let (mut walk, mut found) = (Walk { text, arena, room: text.len(), parser: None }, Value::Null);
        let end = walk.value::<true>(0, &self.outline, 0, &mut found)?;
        text.as_bytes()[end..].iter().all(|byte| b" \n\r\t".contains(byte)).then_some(found)
    }

    #[cold]
    fn learn<'a>(&mut self, bytes: &'a [u8], arena: &'a Bump) -> FormatResult<Value<'a>> {
        let whole = decode(bytes, arena)?;
        self.outline.learn(whole, Some(&self.read), &mut self.changes_left);
        // A test of one record thus takes the same way as the records of a topic.
        let known = self.recognise(bytes, arena);
        self.misfits += usize::from(known.is_none());
        Ok(known.unwrap_or(whole))
    }
}

/// One pass over a document, along an outline.
///
/// Each method takes where a value begins and gives where it ends, or `None` if the document does not fit. It puts the
/// value in `into` if that `IS_READ`, and may else leave anything there.
struct Walk<'a> {
    text: &'a str,
    arena: &'a Bump,
    /// An object gets room for all that it may have. This much is left, so that many small ones cannot take too much.
    room: usize,
    /// It reads the irregular parts.
    parser: Option<Parser<'a>>,
}

impl<'a> Walk<'a> {
    #[inline(always)]
    fn value<const IS_READ: bool>(
        &mut self,
        at: usize,
        outline: &Outline,
        depth: usize,
        into: &mut Value<'a>,
    ) -> Option<usize> {
        let (text, bytes) = (self.text, self.text.as_bytes());
        match bytes.get(at)? {
            b'"' => {
                let end = next_special(bytes, at + 1);
                if bytes.get(end) == Some(&b'"') {
                    if IS_READ {
                        *into = Value::String(text.get(at + 1..end)?);
                    }
                    return Some(end + 1);
                }
            }
            b'1'..=b'9' => {
                let mut cursor = JsonCursor { text, at };
                if let Ok(Some(number)) = cursor.short_integer() {
                    if IS_READ {
                        *into = Value::Int(number);
                    }
                    return Some(cursor.at);
                }
            }
            b'{' if !outline.is_irregular => return self.object::<IS_READ>(at, outline, depth + 1, into),
            b'[' if !outline.is_irregular => return self.array::<IS_READ>(at, outline, depth + 1, into),
            _ => {}
        }
        self.other_value::<IS_READ>(at, outline, depth, into)
    }

    #[inline(never)]
    fn other_value<const IS_READ: bool>(
        &mut self,
        at: usize,
        outline: &Outline,
        depth: usize,
        into: &mut Value<'a>,
    ) -> Option<usize> {
        let (mut cursor, arena) = (JsonCursor { text: self.text, at }, self.arena);
        let end;
        (*into, end) = match cursor.next_token() {
            _ if cursor.at > at => return self.value::<IS_READ>(cursor.at, outline, depth, into),
            b'{' | b'[' => {
                self.parser.get_or_insert_with(|| Parser::new(cursor.text, true, arena)).part(cursor, depth)?
            }
            b'"' => cursor.escaped_string(true, arena).ok()?,
            b'-' | b'0'..=b'9' => match cursor.short_integer().ok()? {
                Some(number) => (Value::Int(number), cursor.at),
                None => cursor.long_number(at).ok()?,
            },
            _ => cursor.word().ok()?,
        };
        Some(end)
    }

    #[inline(never)]
    fn object<const IS_READ: bool>(
        &mut self,
        open: usize,
        outline: &Outline,
        depth: usize,
        into: &mut Value<'a>,
    ) -> Option<usize> {
        let (text, arena, room) = (self.text, self.arena, if IS_READ { outline.reads } else { 0 });
        self.room = self.room.checked_sub(room).filter(|_| depth <= limits::NESTING)?;
        let (entries, mut count) = (arena.alloc_slice_fill_copy(room, NO_ENTRY), 0);
        // No member is met twice, so no name can repeat.
        let (mut members, mut cursor) = (&outline.members[..], JsonCursor { text, at: open + 1 });
        loop {
            let start = cursor.at;
            let (name_at, known);
            (known, members, name_at, cursor.at) = match members {
                [next, rest @ ..] if next.spelling.is_at(text.as_bytes(), start) => {
                    (next, rest, start + next.name_at, start + next.spelling.length)
                }
                _ if start == open + 1 && cursor.meets(b'}') => {
                    cursor.at += 1;
                    break;
                }
                _ => {
                    let (place, name_at, value_at) = find_member(text, start, members)?;
                    (&members[place], &members[place + 1..], name_at, value_at)
                }
            };
            let more;
            if IS_READ && known.is_read {
                let entry = entries.get_mut(count)?;
                entry.key = Value::String(text.get(name_at..name_at + known.name.len())?);
                cursor.at = self.value::<true>(cursor.at, &known.value, depth, &mut entry.value)?;
                more = cursor.separator(b'}')?;
                entry.member = MemberSpan::Kept { start: (start - open) as u32, end: (cursor.at - 1 - open) as u32 };
                count += 1;
            } else {
                cursor.at = self.value::<false>(cursor.at, &known.value, depth, into)?;
                more = cursor.separator(b'}')?;
            }
            if !more {
                break;
            }
        }
        if IS_READ {
            let origin = Origin::Json(text.get(open..cursor.at)?);
            *into = Value::Map(arena.alloc(Map::of_distinct(arena, &entries[..count], origin)));
        }
        Some(cursor.at)
    }

    #[inline(never)]
    fn array<const IS_READ: bool>(
        &mut self,
        open: usize,
        outline: &Outline,
        depth: usize,
        into: &mut Value<'a>,
    ) -> Option<usize> {
        let (mut cursor, arena) = (JsonCursor { text: self.text, at: open }, self.arena);
        let of_items = outline.items.as_deref().filter(|_| depth <= limits::NESTING)?;
        let (mut more, mut items, mut count) = (cursor.enter(b']'), &mut [][..], 0);
        while more {
            cursor.at = if IS_READ && outline.reads_items {
                if count == items.len() {
                    let larger = arena.alloc_slice_fill_copy(ITEMS.max(2 * count), Value::Null);
                    larger[..count].copy_from_slice(items);
                    items = larger;
                }
                count += 1;
                self.value::<true>(cursor.at, of_items, depth, &mut items[count - 1])?
            } else {
                self.value::<false>(cursor.at, of_items, depth, into)?
            };
            more = cursor.separator(b']')?;
        }
        if IS_READ {
            let origin = Origin::Json(cursor.text.get(open..cursor.at)?);
            *into = Value::List(arena.alloc(List { items: &items[..count], origin }));
        }
        Some(cursor.at)
    }
}

/// Finds the name at `at`, however it is spaced. Gives its place among the members and in the text, and the end of its
/// colon.
#[inline(never)]
fn find_member(text: &str, at: usize, members: &[Member]) -> Option<(usize, usize, usize)> {
    let (mut cursor, bytes) = (JsonCursor { text, at }, text.as_bytes());
    let start = cursor.meets(b'"').then_some(cursor.at + 1)?;
    let end = next_special(bytes, start);
    let place = members.iter().position(|member| *member.name.as_bytes() == bytes[start..end])?;
    cursor.at = end + 1;
    (bytes.get(end) == Some(&b'"') && cursor.meets(b':')).then_some((place, start, cursor.at + 1))
}
