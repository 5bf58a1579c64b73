//! Tags, varints and lengths: the layer that needs no schema.

use prost::encoding::{self, WireType};
pub use prost::encoding::{encode_key as put_tag, encode_varint as put_varint};

use crate::base::limits;
use crate::format::{FormatError, FormatResult};

/// A field's contents, before its type gives them a meaning.
#[derive(Clone, Copy, Debug)]
pub enum WireValue<'a> {
    Varint(u64),
    Fixed32(u32),
    Fixed64(u64),
    Delimited(&'a [u8]),
    /// What lies between a group's two tags.
    Group(&'a [u8]),
}

impl WireValue<'_> {
    /// What a field without presence holds when it is left out.
    pub fn zero(wire_type: WireType) -> Self {
        match wire_type {
            WireType::Varint => WireValue::Varint(0),
            WireType::ThirtyTwoBit => WireValue::Fixed32(0),
            WireType::SixtyFourBit => WireValue::Fixed64(0),
            WireType::LengthDelimited => WireValue::Delimited(&[]),
            WireType::StartGroup | WireType::EndGroup => WireValue::Group(&[]),
        }
    }
}

#[cold]
pub fn malformed(what: &str) -> FormatError {
    FormatError::new(format!("not Protobuf: {what}"))
}

pub fn take_varint(bytes: &mut &[u8]) -> FormatResult<u64> {
    encoding::decode_varint(bytes).map_err(|_| malformed("a number is cut short or too long"))
}

pub fn take_tag(bytes: &mut &[u8]) -> FormatResult<(u32, WireType)> {
    encoding::decode_key(bytes).map_err(|_| malformed("a field's tag is cut short or not valid"))
}

/// Takes what follows the tag of field `number`.
pub fn take_raw<'a>(bytes: &mut &'a [u8], number: u32, wire_type: WireType) -> FormatResult<WireValue<'a>> {
    Ok(match wire_type {
        WireType::Varint => WireValue::Varint(take_varint(bytes)?),
        WireType::ThirtyTwoBit => WireValue::Fixed32(u32::from_le_bytes(take_array(bytes)?)),
        WireType::SixtyFourBit => WireValue::Fixed64(u64::from_le_bytes(take_array(bytes)?)),
        WireType::LengthDelimited => {
            let length = usize::try_from(take_varint(bytes)?).unwrap_or(usize::MAX);
            WireValue::Delimited(bytes.split_off(..length).ok_or_else(|| malformed("a length runs past the end"))?)
        }
        WireType::StartGroup => WireValue::Group(take_group(bytes, number)?),
        WireType::EndGroup => return Err(malformed("a group ends that did not start")),
    })
}

/// Takes a field whole, and gives its number and contents.
pub fn take_field<'a>(bytes: &mut &'a [u8]) -> FormatResult<(u32, WireValue<'a>)> {
    let (number, wire_type) = take_tag(bytes)?;
    Ok((number, take_raw(bytes, number, wire_type)?))
}

fn take_array<const N: usize>(bytes: &mut &[u8]) -> FormatResult<[u8; N]> {
    let (array, rest) = bytes.split_first_chunk().ok_or_else(|| malformed("a number is cut short"))?;
    *bytes = rest;
    Ok(*array)
}

fn take_group<'a>(bytes: &mut &'a [u8], number: u32) -> FormatResult<&'a [u8]> {
    let start = *bytes;
    let mut open = vec![number];
    loop {
        let inside = &start[..start.len() - bytes.len()];
        match take_tag(bytes)? {
            (_, WireType::StartGroup) if open.len() >= limits::NESTING => return Err(FormatError::too_deep()),
            (number, WireType::StartGroup) => open.push(number),
            (number, WireType::EndGroup) if open.last() == Some(&number) => _ = open.pop(),
            (number, wire_type) => _ = take_raw(bytes, number, wire_type)?,
        }
        if open.is_empty() {
            return Ok(inside);
        }
    }
}

pub fn put_delimited(bytes: &[u8], out: &mut Vec<u8>) -> FormatResult {
    FormatError::check_size(bytes.len())?;
    put_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
    Ok(())
}

/// The place of a length that is known only once what follows it is written.
#[must_use]
pub struct OpenLength(usize);

impl OpenLength {
    pub fn new(out: &mut Vec<u8>) -> Self {
        out.push(0);
        OpenLength(out.len() - 1)
    }

    pub fn close(self, out: &mut Vec<u8>) {
        let length = (out.len() - self.0 - 1) as u64;
        if length < 0x80 {
            out[self.0] = length as u8;
            return;
        }
        let (end, width) = (out.len(), encoding::encoded_len_varint(length));
        out.resize(end + width - 1, 0);
        out.copy_within(self.0 + 1..end, self.0 + width);
        encoding::encode_varint(length, &mut &mut out[self.0..self.0 + width]);
    }
}

pub fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}
