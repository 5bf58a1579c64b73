//! A value as bytes that keep its type, for state. A tag comes first. Numbers and lengths are Protobuf's varints.

use bumpalo::Bump;
use prost::encoding::decode_varint;

use crate::base::limits;
use crate::base::value::{Duration, Entry, Map, Origin, Timestamp, Typed, Value};

/// Prost's own writes through `BufMut`, which costs a call for each byte.
#[inline]
fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn put_int(number: i64, out: &mut Vec<u8>) {
    put_varint((number << 1 ^ number >> 63) as u64, out);
}

#[inline]
pub fn take_int(rest: &mut &[u8]) -> Option<i64> {
    decode_varint(rest).ok().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline]
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

#[inline]
pub fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = decode_varint(rest).ok()?;
    rest.split_off(..usize::try_from(length).ok()?)
}

/// `None` if it is too large, or nests too deeply. An optional becomes its content, or null.
#[inline]
pub fn put(value: Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    put_within(value, out, limits::NESTING, false)
}

/// It also keeps optionals, and what a schema's encoder needs: a record's name, and its unknown fields.
pub fn put_exact(value: Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    put_within(value, out, limits::NESTING, true)
}

/// The commonest values are written without a call.
#[inline(always)]
fn put_within(value: Value<'_>, out: &mut Vec<u8>, depth: usize, is_exact: bool) -> Option<()> {
    match value {
        // A small value that repeats its parts can spell a huge one.
        _ if out.len() > limits::VALUE_BYTES => return None,
        Value::Null => out.push(b'0'),
        Value::Int(number) => {
            out.push(b'i');
            put_int(number, out);
        }
        Value::String(text) => {
            out.push(b's');
            put_bytes(text.as_bytes(), out);
        }
        _ => return put_any(value, out, depth, is_exact),
    }
    Some(())
}

fn put_any(value: Value<'_>, out: &mut Vec<u8>, depth: usize, is_exact: bool) -> Option<()> {
    match value {
        Value::Optional(content) if is_exact => {
            out.push(if content.is_some() { b'o' } else { b'e' });
            return content.map_or(Some(()), |content| put_within(*content, out, depth.checked_sub(1)?, true));
        }
        Value::Map(map) if is_exact => map.origin.typed().into_iter().for_each(|typed| {
            out.push(b'r');
            [typed.name.as_bytes(), typed.unknown].into_iter().for_each(|bytes| put_bytes(bytes, out));
        }),
        _ => {}
    }
    let mut tagged = |tag: u8, numbers: &[i64], bytes: Option<&[u8]>| {
        out.push(tag);
        numbers.iter().for_each(|&number| put_int(number, out));
        bytes.iter().for_each(|bytes| put_bytes(bytes, out));
    };
    match value.present().unwrap_or(Value::Null) {
        Value::Null | Value::Optional(_) => tagged(b'0', &[], None),
        Value::Bool(flag) => tagged(b'b', &[flag.into()], None),
        Value::Int(number) => tagged(b'i', &[number], None),
        Value::UInt(number) => tagged(b'u', &[number as i64], None),
        Value::Double(number) => tagged(b'f', &[number.to_bits() as i64], None),
        Value::Number(digits) => tagged(b'n', &[], Some(digits.as_bytes())),
        Value::Decimal(digits) => tagged(b'd', &[], Some(digits.as_bytes())),
        Value::String(text) | Value::Type(text) => tagged(b's', &[], Some(text.as_bytes())),
        Value::NotText(bytes) => tagged(b's', &[], Some(bytes)),
        Value::Bytes(bytes) => tagged(b'y', &[], Some(bytes)),
        Value::Timestamp(at) => tagged(b't', &[at.as_seconds(), at.as_nanos().rem_euclid(1_000_000_000) as i64], None),
        Value::Duration(span) => tagged(b'p', &[span.nanos], None),
        Value::List(list) => {
            tagged(b'l', &[list.items.len() as i64], None);
            for item in list.items {
                put_within(*item, out, depth.checked_sub(1)?, is_exact)?;
            }
        }
        Value::Map(map) => {
            tagged(b'm', &[map.entries().len() as i64], None);
            for entry in map.entries() {
                put_within(entry.key, out, depth.checked_sub(1)?, is_exact)?;
                put_within(entry.value, out, depth - 1, is_exact)?;
            }
        }
    }
    Some(())
}

/// `None` if the bytes are not what [`put`] writes.
#[inline]
pub fn take<'a>(rest: &mut &'a [u8], arena: &'a Bump) -> Option<Value<'a>> {
    take_within(rest, arena, limits::NESTING)
}

/// The commonest values are read without a call.
#[inline(always)]
fn take_within<'a>(rest: &mut &'a [u8], arena: &'a Bump, depth: usize) -> Option<Value<'a>> {
    match *rest.split_off_first()? {
        b'0' => Some(Value::Null),
        b'i' => take_int(rest).map(Value::Int),
        b's' => take_bytes(rest).map(Value::text),
        tag => take_other(tag, rest, arena, depth),
    }
}

fn take_other<'a>(tag: u8, rest: &mut &'a [u8], arena: &'a Bump, depth: usize) -> Option<Value<'a>> {
    let count = |rest: &mut &[u8]| usize::try_from(take_int(rest)?).ok().filter(|&count| count <= rest.len());
    let inner = |rest: &mut &'a [u8]| depth.checked_sub(1).and_then(|depth| take_within(rest, arena, depth)).ok_or(());
    Some(match tag {
        b'b' => Value::Bool(take_int(rest)? != 0),
        b'u' => Value::UInt(take_int(rest)? as u64),
        b'f' => Value::Double(f64::from_bits(take_int(rest)? as u64)),
        b'n' => Value::number(str::from_utf8(take_bytes(rest)?).ok()?)?,
        b'd' => Value::decimal(str::from_utf8(take_bytes(rest)?).ok()?)?,
        b'y' => Value::Bytes(take_bytes(rest)?),
        b't' => Value::Timestamp(Timestamp::from_nanos(
            i128::from(take_int(rest)?) * 1_000_000_000 + i128::from(take_int(rest)?),
        )?),
        b'p' => Value::Duration(Duration { nanos: take_int(rest)? }),
        b'e' => Value::Optional(None),
        b'o' => Value::Optional(Some(arena.alloc(inner(rest).ok()?))),
        b'r' => {
            let (name, unknown) = (str::from_utf8(take_bytes(rest)?).ok()?, take_bytes(rest)?);
            let typed = arena.alloc(Typed { name, identity: Typed::NO_IDENTITY, bytes: &[], unknown });
            let Value::Map(map) = rest.starts_with(b"m").then(|| take_within(rest, arena, depth))?? else {
                return None;
            };
            Value::Map(arena.alloc(Map::of_distinct(arena, map.entries(), Origin::EditedTyped(typed))))
        }
        b'l' => Value::list(arena, arena.alloc_slice_try_fill_with(count(rest)?, |_| inner(rest)).ok()?),
        b'm' => {
            let entries = arena.alloc_slice_try_fill_with(count(rest)?, |_| match inner(rest)? {
                key @ (Value::String(_) | Value::NotText(_) | Value::Int(_) | Value::UInt(_) | Value::Bool(_)) => {
                    Ok(Entry::new(key, inner(rest)?))
                }
                _ => Err(()),
            });
            Value::map(arena, entries.ok()?)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_that_are_no_number_and_keys_that_no_map_has_are_not_taken() {
        let is_taken = |bytes: &[u8]| take(&mut &*bytes, &Bump::new()).is_some();
        let spelt = |tag: u8, digits: &str| is_taken(&[&[tag, digits.len() as u8], digits.as_bytes()].concat());
        assert!(["-0", "4.50", "1E+2", "0.5e-7"].iter().all(|digits| spelt(b'n', digits)));
        for digits in ["", "-", "1.", ".5", "01", "1e", "1,\"a\":2", "NaN"] {
            assert!(!spelt(b'n', digits) && !spelt(b'd', digits), "{digits}");
        }
        assert!(spelt(b'd', "-4.50") && !spelt(b'd', "1e2"));
        assert!(is_taken(b"m\x02i\x020") && !is_taken(b"m\x0200"));
    }
}
