//! A table's `key` and `time`, which are worked out for each record of its topic.

use bumpalo::Bump;

use super::{Table, key};
use crate::base::record::Record;
use crate::base::value::{Timestamp, Value};
use crate::expr::{Frame, Program, Slot};
use crate::format::FormatError;
use crate::format::codec::{Catalog, CodecError, Need};
use crate::stored::claim::Claim;

#[derive(Debug)]
pub struct RowExpressions {
    pub key: Option<Program>,
    pub time: Option<Program>,
    pub key_slot: Slot,
    /// It is `None` if neither reads the value.
    pub value_slot: Option<Slot>,
    pub slot_count: usize,
    /// It changes whenever their results may, and is empty if there are none.
    pub text: String,
}

/// What the expressions make of a record.
pub struct Evaluated<'a> {
    /// It is `None` for a tombstone, and in a table without `key`.
    pub key: Option<Result<Value<'a>, FormatError>>,
    /// It is `None` if `time` has failed. A tombstone has its record's timestamp.
    pub time: Option<i64>,
}

impl Table {
    #[inline]
    pub(super) fn evaluate<'a>(
        &'a self,
        own_key: Value<'a>,
        record: &Record<'a>,
        catalog: &'a Catalog,
        arena: &'a Bump,
    ) -> Result<Evaluated<'a>, Need> {
        let (expressions, timestamp) = (&*self.expressions, record.timestamp.unwrap_or(-1));
        let time = expressions.time.as_ref().filter(|_| self.keeps_versions);
        let Some(bytes) = record.value.filter(|_| self.has_key() || time.is_some()) else {
            return Ok(Evaluated { key: None, time: Some(timestamp) });
        };
        // The clock would make a store that is built again differ.
        let mut frame = Frame::new(arena, expressions.slot_count, timestamp.max(0));
        frame.set(expressions.key_slot, own_key);
        let mut flaw = None;
        if let Some(slot) = expressions.value_slot {
            match self.codecs.value.decode(bytes, record.headers, catalog, arena) {
                _ if Claim::carried(Some(bytes), record.headers).is_some() => {
                    flaw = Some("is in an object store".into())
                }
                Ok(decoded) => frame.set(slot, decoded.value),
                Err(CodecError::Missing(need)) => return Err(need),
                Err(CodecError::Invalid(error)) => flaw = Some(format!("cannot be decoded: {error}")),
            }
        }
        let mut eval = |program: &'a Program| match &flaw {
            Some(flaw) => Err(FormatError::new(format!("its value {flaw}"))),
            None => program.eval(&mut frame).map_err(|error| FormatError::new(format!("the table's `key`: {error}"))),
        };
        let time = time.map_or(Some(timestamp), |time| match eval(time).ok()?.present()? {
            Value::Timestamp(time) => Some(time.as_millis()),
            Value::String(text) => Some(Timestamp::parse(text)?.as_millis()),
            _ => None,
        });
        Ok(Evaluated { key: expressions.key.as_ref().map(eval), time })
    }
}

/// Spells what a table's `key` has given.
pub fn spell_result<'a>(key: Value<'a>, arena: &'a Bump) -> Result<&'a [u8], FormatError> {
    key::spell_whole(key, arena)?.ok_or_else(|| FormatError::new("the table's `key` gives null"))
}
