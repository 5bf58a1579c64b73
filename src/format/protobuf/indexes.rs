//! The message indexes that say which message of a schema a payload holds.

use super::wire::{put_varint, take_varint, unzigzag, zigzag};
use crate::base::limits;
use crate::format::{FormatError, FormatResult};

/// Gives the indexes and what follows them.
pub fn read_indexes(mut bytes: &[u8]) -> FormatResult<(Vec<i32>, &[u8])> {
    let invalid = || FormatError::new("its message indexes are cut short or not valid");
    let mut next = || {
        let number = unzigzag(take_varint(&mut bytes).map_err(|_| invalid())?);
        i32::try_from(number).ok().filter(|&number| number >= 0).ok_or_else(invalid)
    };
    let indexes = match next()? {
        0 => vec![0],
        count if count as usize > limits::NESTING => return Err(invalid()),
        count => (0..count).map(|_| next()).collect::<Result<_, _>>()?,
    };
    Ok((indexes, bytes))
}

pub fn write_indexes(indexes: &[i32], out: &mut Vec<u8>) {
    if indexes == [0] {
        return out.push(0);
    }
    put_varint(zigzag(indexes.len() as i64), out);
    for &index in indexes {
        put_varint(zigzag(index.into()), out);
    }
}
