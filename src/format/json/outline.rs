//! What a topic's documents have had in common so far: which names come where, in which order, and which are read.

use wide::u8x16;

use super::encode::before_value;
use super::scan::is_plain;
use crate::base::value::{MemberSpan, Origin, Projection, Value};

/// An object with more names than this, or with a longer one, is taken for a map with keys of any kind.
const MOST_NAMES: usize = 256;
const LONGEST_NAME: usize = 128;

/// Describes the values at one place in the documents.
#[derive(Default)]
pub struct Outline {
    /// An object here has some of these, in this order. Their names differ.
    pub members: Vec<Member>,
    /// This many of them are read.
    pub reads: usize,
    pub items: Option<Box<Outline>>,
    pub reads_items: bool,
    /// The values here follow no outline that is worth keeping.
    pub is_irregular: bool,
}

pub struct Member {
    /// How it was first spelt, from the comma or brace to the value, such as ` "id": `.
    pub spelling: Spelling,
    /// It needs no escape.
    pub name: Box<str>,
    /// The name begins this far into the spelling.
    pub name_at: usize,
    pub is_read: bool,
    pub value: Outline,
}

/// Up to 32 bytes, as words to compare with.
pub struct Spelling {
    /// Each has the bytes, and a mask of those that count.
    words: [(u8x16, u8x16); 2],
    pub length: usize,
}

impl Spelling {
    /// One that is too long begins no text.
    fn of(text: &str) -> Spelling {
        let (mut bytes, mut mask, length) = ([[0; 16]; 2], [[0; 16]; 2], text.len());
        if length > 32 {
            return Spelling { words: [(u8x16::splat(1), u8x16::splat(0)); 2], length };
        }
        bytes.as_flattened_mut()[..length].copy_from_slice(text.as_bytes());
        mask.as_flattened_mut()[..length].fill(0xff);
        Spelling { words: [0, 1].map(|at| (u8x16::new(bytes[at]), u8x16::new(mask[at]))), length }
    }

    /// It may say no near the end of the text.
    #[inline(always)]
    pub fn is_at(&self, text: &[u8], at: usize) -> bool {
        let is_word = |number: usize| {
            let (word, (bytes, mask)) = (text.get(at + 16 * number..at + 16 * number + 16), self.words[number]);
            word.is_some_and(|word| (u8x16::new(word.try_into().expect("sixteen bytes")) & mask) == bytes)
        };
        is_word(0) && (self.length <= 16 || is_word(1))
    }
}

impl Member {
    /// `text` is the whole member. Returns `None` if its name has an escape.
    fn new(name: &str, text: &str, is_read: bool) -> Option<Member> {
        let (spelling, name_at) = (before_value(text), text.find('"')? + 1);
        let is_plain = is_plain(name.as_bytes()) && spelling[name_at..].strip_prefix(name)?.starts_with('"');
        let (spelling, value) = (Spelling::of(spelling), Outline::default());
        (is_plain && name.len() <= LONGEST_NAME).then(|| Member {
            spelling,
            name: name.into(),
            name_at,
            is_read,
            value,
        })
    }
}

impl Outline {
    /// Makes it cover a value that was decoded whole. Each change uses up one of `changes_left`.
    pub fn learn(&mut self, value: Value<'_>, read: Option<&Projection>, changes_left: &mut usize) {
        if !self.is_irregular && self.extend(value, read, changes_left).is_none() {
            *self = Outline { is_irregular: true, ..Outline::default() };
        }
    }

    fn extend(&mut self, value: Value<'_>, read: Option<&Projection>, changes_left: &mut usize) -> Option<()> {
        match value {
            Value::List(list) => {
                let read = read.and_then(Projection::of_items);
                *changes_left = changes_left.checked_sub(usize::from(self.items.is_none()))?;
                self.reads_items = read.is_some();
                let items = self.items.get_or_insert_default();
                list.items.iter().for_each(|item| items.learn(*item, read, changes_left));
            }
            Value::Map(map) => {
                let mut next = 0;
                for entry in map.entries() {
                    let (Value::String(name), MemberSpan::Kept { start, end }, Origin::Json(text)) =
                        (entry.key, entry.member, map.origin)
                    else {
                        return None;
                    };
                    let read = read.and_then(|read| read.of_field(name));
                    let at = self.place(name, next, changes_left, || {
                        Member::new(name, &text[start as usize..end as usize], read.is_some())
                    })?;
                    self.members[at].value.learn(entry.value, read, changes_left);
                    next = at + 1;
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Returns where the member with this name is, once it comes after all those before `next`.
    fn place(
        &mut self,
        name: &str,
        next: usize,
        changes_left: &mut usize,
        new: impl FnOnce() -> Option<Member>,
    ) -> Option<usize> {
        let known = self.members.iter().position(|member| *member.name == *name);
        if known.is_some_and(|at| at >= next) {
            return known;
        }
        *changes_left = changes_left.checked_sub(1)?;
        if let Some(at) = known {
            self.members[at..next].rotate_left(1);
            return Some(next - 1);
        }
        let member = new().filter(|_| self.members.len() < MOST_NAMES)?;
        self.reads += usize::from(member.is_read);
        self.members.insert(next, member);
        Some(next)
    }
}
