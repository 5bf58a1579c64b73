//! The header of a record in a repartition topic. The record's own key and value stay readable, as text and in the
//! source's format or JSON, and this holds whatever else the next part needs. `docs/reference/storage.md` describes it.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::replay::Correction;
use super::value::{put_bytes, put_int, take_bytes, take_int};
use crate::base::record::{Header, is_plausible};

pub const HEADER: &[u8] = b"x-repartition";
/// It stands for the partner of a record that has come behind the watermark, and met none.
pub const LATE_PARTNER: &[u8] = b"l";
const FORMAT_VERSION: u8 = 1;

const DELETED: u8 = 1;
const HAS_ORIGINAL: u8 = 2;
const IS_RESULT: u8 = 4;
const HAS_TOPIC_ID: u8 = 8;
const IS_CORRECTED: u8 = 16;
const IS_OF_OTHER_SIDE: u8 = 32;
const IS_JOINED: u8 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Carried<'a> {
    /// Every record whose time lies before this, less the grace, is earlier in the topic. It is 0 if that is not known.
    pub progress: i64,
    /// The record is merged at this event time.
    pub stamp: i64,
    /// It comes from [`order_key`], and is 0 for a record that had no key or is not merged.
    pub order_key: i64,
    /// Where the stage has read it.
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    /// Which element of which `explode` it is.
    pub path: &'a [u8],
    /// It is empty if the stage names none.
    pub event_id: &'a [u8],
    pub key: CarriedPart<'a>,
    pub value: CarriedPart<'a>,
    /// A `tombstone` step has held.
    pub is_deleted: bool,
    /// A step has made it from many records, so no compensation applies.
    pub is_result: bool,
    /// Each name is followed by its value.
    pub names: &'a [u8],
    /// The key, the value and the headers as the source had them, if the stage has a compensation.
    pub original: Option<&'a [u8]>,
    /// The id of `topic`, if idempotency keys or marks are made from the record's place there.
    pub topic_id: Option<&'a str>,
    /// A replay has changed it before the topic, so its calls are not those of its dead letter.
    pub correction: Option<Correction>,
    /// It is of a join's other side, and has this event time.
    pub other_time: Option<i64>,
    /// It has been through the join, and has met this packed record, or none if that is empty.
    pub partner: Option<&'a [u8]>,
}

/// How to read a key or a value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CarriedPart<'a> {
    pub form: PartForm,
    /// These stand in for the record's own bytes, unless they are empty.
    pub bytes: &'a [u8],
    /// It names the schema that the part came in, or is empty.
    pub schema: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PartForm {
    /// A key is text, and a value is JSON.
    #[default]
    Plain,
    /// It is as its source had it.
    Source,
    /// It is a value with its type, as state has it.
    Typed,
    /// Steps have changed it, and it is written in its source's schema.
    Edited,
}

#[derive(Debug, thiserror::Error)]
pub enum UnreadableHeader {
    #[error("its `x-repartition` header has format version {0}; upgrade this instance")]
    Newer(u8),
    #[error("its `x-repartition` header is damaged; nothing but onceflow may write to a repartition topic")]
    Damaged,
}

impl<'a> Carried<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let flags = [
            (self.is_deleted, DELETED),
            (self.original.is_some(), HAS_ORIGINAL),
            (self.is_result, IS_RESULT),
            (self.topic_id.is_some(), HAS_TOPIC_ID),
            (self.correction.is_some(), IS_CORRECTED),
            (self.other_time.is_some(), IS_OF_OTHER_SIDE),
            (self.partner.is_some(), IS_JOINED),
        ];
        out.extend([FORMAT_VERSION, flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum()]);
        for number in [self.progress, self.stamp, self.order_key, self.partition.into(), self.offset] {
            put_int(number, out);
        }
        for part in [self.key, self.value] {
            out.push(part.form as u8);
            [part.bytes, part.schema].into_iter().for_each(|bytes| put_bytes(bytes, out));
        }
        let rest = [self.topic.as_bytes(), self.path, self.event_id, self.names];
        rest.into_iter()
            .chain(self.original)
            .chain(self.topic_id.map(str::as_bytes))
            .for_each(|bytes| put_bytes(bytes, out));
        self.correction.iter().for_each(|correction| put_int(correction.0.get() as i64, out));
        self.other_time.iter().for_each(|&time| put_int(time, out));
        self.partner.iter().for_each(|bytes| put_bytes(bytes, out));
    }

    /// The key's bytes in its source's format, if no step has changed it and it is not plain text.
    #[inline]
    pub fn unspelled_key(&self) -> Option<&'a [u8]> {
        (self.key.form == PartForm::Source).then_some(self.key.bytes)
    }

    /// The record's own headers, and what ours says. A record without it has a text key and a JSON value.
    #[inline]
    pub fn split(headers: &'a [Header<'a>]) -> Result<(&'a [Header<'a>], Option<Carried<'a>>), UnreadableHeader> {
        let Some(at) = headers.iter().rposition(|header| header.name == HEADER) else { return Ok((headers, None)) };
        match headers[at].value.unwrap_or_default() {
            [FORMAT_VERSION, flags, rest @ ..] => {
                Ok((&headers[..at], Some(Carried::decode(*flags, rest).ok_or(UnreadableHeader::Damaged)?)))
            }
            [version @ 2..=u8::MAX, ..] => Err(UnreadableHeader::Newer(*version)),
            _ => Err(UnreadableHeader::Damaged),
        }
    }

    #[inline]
    fn decode(flags: u8, mut rest: &'a [u8]) -> Option<Carried<'a>> {
        let rest = &mut rest;
        let time = |rest: &mut &[u8]| take_int(rest).filter(|&time| is_plausible(time));
        let part = |rest: &mut &'a [u8]| {
            let form = *[PartForm::Plain, PartForm::Source, PartForm::Typed, PartForm::Edited]
                .get(usize::from(*rest.split_off_first()?))?;
            Some(CarriedPart { form, bytes: take_bytes(rest)?, schema: take_bytes(rest)? })
        };
        Some(Carried {
            progress: time(rest)?,
            stamp: time(rest)?,
            order_key: take_int(rest)?,
            partition: take_int(rest)?.try_into().ok()?,
            offset: take_int(rest)?,
            key: part(rest)?,
            value: part(rest)?,
            topic: str::from_utf8(take_bytes(rest)?).ok()?,
            path: take_bytes(rest)?,
            event_id: take_bytes(rest)?,
            names: take_bytes(rest)?,
            original: if flags & HAS_ORIGINAL == 0 { None } else { Some(take_bytes(rest)?) },
            topic_id: if flags & HAS_TOPIC_ID == 0 { None } else { Some(str::from_utf8(take_bytes(rest)?).ok()?) },
            correction: match flags & IS_CORRECTED {
                0 => None,
                _ => Some(Correction((take_int(rest)? as u64).try_into().ok()?)),
            },
            other_time: if flags & IS_OF_OTHER_SIDE == 0 { None } else { Some(time(rest)?) },
            partner: if flags & IS_JOINED == 0 { None } else { Some(take_bytes(rest)?) },
            is_deleted: flags & DELETED != 0,
            is_result: flags & IS_RESULT != 0,
        })
    }
}

/// A record is never merged before an earlier one with the same number, if that is positive. It is negative where the
/// key's records had been mixed from several partitions, and then binds only a record with no time, such as a tombstone.
#[inline]
pub fn order_key(topic: &str, key: &[u8], is_in_order: bool) -> i64 {
    let hash = (xxh3_64_with_seed(key, xxh3_64(topic.as_bytes())) >> 1 | 1) as i64;
    if is_in_order { hash } else { -hash }
}

/// State lies where this sends its key, so it is ours and no setting of the producer's. Records without a key meet too.
#[inline]
pub fn partition_of(key: Option<&[u8]>, partitions: i32) -> i32 {
    key.map_or(0, |key| (xxh3_64(key) % partitions as u64) as i32)
}
