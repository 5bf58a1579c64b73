//! A block of a task's [keyed log](crate::store::KeyedLog): its key, and the items in its value.

use super::digest::Digest;
use super::key::Key;
use super::state_keys::LOG;
use crate::base::record::is_plausible;

/// Each has a bit in a word.
pub const MAX_RECORDS: u8 = 32;

/// An item is needed until event time reaches this.
pub type Deadline = i64;

#[derive(Clone, Copy)]
pub enum LogItem<'a> {
    Record {
        id: &'a Digest,
        is_marked: bool,
        payload: &'a [u8],
    },
    /// It marks or removes the record with this index in this block or an earlier one, and has that record's deadline.
    Note {
        removes: bool,
        block: i64,
        index: u8,
    },
}

pub fn block_key(number: i64) -> Key {
    Key::join([&[LOG], &number.to_be_bytes()])
}

pub fn block_number(key: &[u8]) -> Option<i64> {
    Some(i64::from_be_bytes(key.strip_prefix(&[LOG])?.try_into().ok()?)).filter(|&number| is_plausible(number))
}

impl<'a> LogItem<'a> {
    pub fn encode(self, deadline: Deadline, out: &mut Vec<u8>) {
        out.extend(deadline.to_be_bytes());
        match self {
            LogItem::Record { id, is_marked, payload } => {
                out.push(u8::from(is_marked));
                out.extend_from_slice(id);
                out.extend(u16::try_from(payload.len()).expect("the log takes no longer one").to_be_bytes());
                out.extend_from_slice(payload);
            }
            LogItem::Note { removes, block, index } => {
                out.extend([2 + u8::from(removes), index]);
                out.extend(block.to_be_bytes());
            }
        }
    }

    /// `None` if it is damaged.
    #[inline]
    fn decode(rest: &mut &'a [u8]) -> Option<(Deadline, LogItem<'a>)> {
        let deadline = Some(i64::from_be_bytes(*take(rest)?)).filter(|&time| is_plausible(time))?;
        let item = match *rest.split_off_first()? {
            kind @ 0..2 => {
                let (id, length) = (take(rest)?, u16::from_be_bytes(*take(rest)?));
                LogItem::Record { id, is_marked: kind == 1, payload: rest.split_off(..length.into())? }
            }
            kind @ 2..4 => {
                let index = *rest.split_off_first().filter(|&&index| index < MAX_RECORDS)?;
                LogItem::Note { removes: kind == 3, index, block: i64::from_be_bytes(*take(rest)?) }
            }
            _ => return None,
        };
        Some((deadline, item))
    }
}

/// Shows each item with its deadline, and the number of records before it. `None` if the block is damaged.
#[inline]
pub fn each_item<'a>(mut rest: &'a [u8], mut visit: impl FnMut(u8, Deadline, LogItem<'a>)) -> Option<()> {
    let mut index = 0;
    while !rest.is_empty() {
        let (deadline, item) = LogItem::decode(&mut rest)?;
        let is_record = matches!(item, LogItem::Record { .. });
        if is_record && index == MAX_RECORDS {
            return None;
        }
        visit(index, deadline, item);
        index += u8::from(is_record);
    }
    Some(())
}

#[inline]
fn take<'a, const N: usize>(rest: &mut &'a [u8]) -> Option<&'a [u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}
