//! The primitives of Avro's binary encoding.

use crate::format::{FormatError, FormatResult};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// The length comes first, as in `bytes`.
    Prefixed,
    Fixed(usize),
}

/// The head of a run of items in an array or a map. One with no items ends it.
pub struct ItemBlock {
    pub count: usize,
    /// The items' bytes, if the writer stated them.
    pub size: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct AvroCursor<'a> {
    pub rest: &'a [u8],
}

#[cold]
fn cut_short() -> FormatError {
    FormatError::new("the Avro data is cut short")
}

#[cold]
pub fn malformed(what: &str) -> FormatError {
    FormatError::new(format!("not Avro of this schema: {what}"))
}

impl<'a> AvroCursor<'a> {
    /// What has been read since `earlier`.
    #[inline]
    pub fn since(self, earlier: AvroCursor<'a>) -> &'a [u8] {
        &earlier.rest[..earlier.rest.len() - self.rest.len()]
    }

    #[inline(always)]
    pub fn long(&mut self) -> FormatResult<i64> {
        match *self.rest {
            [byte @ 0..0x80, ref rest @ ..] => {
                self.rest = rest;
                Ok(unzigzag(byte.into()))
            }
            _ => self.varint(64),
        }
    }

    #[inline(always)]
    pub fn int(&mut self) -> FormatResult<i64> {
        if matches!(self.rest, [0..0x80, ..]) { self.long() } else { self.varint(32) }
    }

    #[inline]
    fn varint(&mut self, bits: usize) -> FormatResult<i64> {
        let mut zigzag = 0;
        for (at, &byte) in self.rest.iter().enumerate() {
            let shift = at * 7;
            if shift + 7 > bits && byte >> (bits - shift) != 0 {
                return Err(malformed("an integer is too long for its type"));
            }
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                self.rest = &self.rest[at + 1..];
                return Ok(unzigzag(zigzag));
            }
        }
        Err(cut_short())
    }

    #[inline(always)]
    fn length(&mut self) -> FormatResult<usize> {
        usize::try_from(self.long()?).map_err(|_| malformed("a length is negative"))
    }

    #[inline(always)]
    pub fn bytes(&mut self, size: Size) -> FormatResult<&'a [u8]> {
        let length = match size {
            Size::Prefixed => self.length()?,
            Size::Fixed(length) => length,
        };
        self.rest.split_off(..length).ok_or_else(cut_short)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> FormatResult<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(cut_short)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline(always)]
    pub fn string(&mut self) -> FormatResult<&'a str> {
        simdutf8::basic::from_utf8(self.bytes(Size::Prefixed)?).map_err(|_| malformed("a string is not UTF-8"))
    }

    /// The choice that the next index stands for.
    #[inline(always)]
    pub fn choose<'c, T>(&mut self, choices: &'c [T], otherwise: &str) -> FormatResult<&'c T> {
        usize::try_from(self.int()?).ok().and_then(|index| choices.get(index)).ok_or_else(|| malformed(otherwise))
    }

    #[inline(always)]
    pub fn block(&mut self) -> FormatResult<ItemBlock> {
        let count = self.long()?;
        let size = if count < 0 { Some(self.length()?) } else { None };
        Ok(ItemBlock { count: usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX), size })
    }
}

#[inline(always)]
fn unzigzag(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

#[inline(always)]
pub fn put_long(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// A length, a count or an index.
#[inline(always)]
pub fn put_count(out: &mut Vec<u8>, count: usize) {
    put_long(out, count as i64);
}

#[inline(always)]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.extend_from_slice(bytes);
}

pub fn put_sized(out: &mut Vec<u8>, size: Size, bytes: &[u8]) -> FormatResult {
    match size {
        Size::Prefixed => put_bytes(out, bytes),
        Size::Fixed(size) if size == bytes.len() => out.extend_from_slice(bytes),
        Size::Fixed(size) => return Err(FormatError::new(format!("it must be exactly {size} bytes long"))),
    }
    Ok(())
}
