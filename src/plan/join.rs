//! What a task and a `join` say to each other.

use crate::base::value::Value;
use crate::stored::digest::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JoinSide {
    /// The stage's own records.
    Own,
    /// The records of `with`.
    Other,
}

impl JoinSide {
    pub fn other(self) -> JoinSide {
        if self == JoinSide::Own { JoinSide::Other } else { JoinSide::Own }
    }

    /// The id in the task's log of this side's records with this key.
    pub fn log_id(self, mut key: Digest) -> Digest {
        key[0] ^= self as u8;
        key
    }
}

/// What a record is to the join that it has come to.
pub enum JoinRole<'a> {
    /// It has yet to be matched. One of the other side brings its event time.
    Arriving(Option<i64>),
    /// It has met a record with this value.
    Paired(Value<'a>),
    /// Its interval has ended with no partner.
    Alone(JoinSide),
    /// The same, but it came behind the watermark.
    Late,
}

/// For each side, how many of its records have met no partner, and how many have met one.
pub type JoinCounts = [[u64; 2]; 2];
