//! The records of one key that wait in a join. The first few lie in one entry, so that a usual key costs one look-up and
//! no scan. The rest have an entry each, in the order of their sides and times.

use std::ops::RangeInclusive;

use bumpalo::Bump;

use crate::base::record::is_plausible;
use crate::steps::prelude::*;
use crate::store::StoreError;
use crate::stored::value as stored;

const INLINE_RECORDS: usize = 8;
const INLINE_BYTES: usize = 4096;
/// A longer record goes on in further entries, so that each fits the smallest changelog.
const PIECE_BYTES: usize = 60_000;

/// Tells a record from the others of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub side: JoinSide,
    pub time: i64,
    /// It is the offset in the repartition topic.
    pub offset: i64,
}

impl Place {
    pub const BYTES: usize = 17;

    /// It sorts after the record that has its time and no such place, whatever their offsets.
    pub fn as_second(self) -> Place {
        Place { offset: self.offset | 1 << 62, ..self }
    }

    pub fn encode(self) -> [u8; Place::BYTES] {
        let mut bytes = [self.side as u8; Place::BYTES];
        bytes[1..9].copy_from_slice(&self.time.to_be_bytes());
        bytes[9..].copy_from_slice(&self.offset.to_be_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Place> {
        let (side, numbers) = bytes.split_first()?;
        let (&[time, offset], []) = numbers.as_chunks() else { return None };
        let side = *[JoinSide::Own, JoinSide::Other].get(usize::from(*side))?;
        Some(Place { side, time: i64::from_be_bytes(time), offset: i64::from_be_bytes(offset) })
            .filter(|it| is_plausible(it.time))
    }
}

#[derive(Clone, Copy)]
pub struct WaitingRecord<'a> {
    pub place: Place,
    pub is_matched: bool,
    pub bytes: &'a [u8],
}

pub struct KeyRecords<'a> {
    id: Digest,
    arena: &'a Bump,
    inline: Vec<WaitingRecord<'a>>,
    /// This many of each side have entries of their own.
    spilled: [i64; 2],
    is_stored: bool,
    has_changed: bool,
}

impl<'a> KeyRecords<'a> {
    pub fn open(state: &StepState<'_>, id: Digest, arena: &'a Bump) -> Result<KeyRecords<'a>, Fault> {
        let mut records =
            KeyRecords { id, arena, inline: Vec::new(), spilled: [0; 2], is_stored: false, has_changed: false };
        if let Some(stored) = state.get(&id)? {
            records.decode(arena.alloc_slice_copy(&stored)).ok_or_else(damaged)?;
        }
        Ok(records)
    }

    pub fn has(&self, state: &StepState<'_>, place: Place) -> Result<bool, Fault> {
        Ok(self.inline.iter().any(|record| record.place == place) || self.spilled_at(state, place)?.is_some())
    }

    /// Whether it waits, and has met no partner.
    pub fn is_alone(&self, state: &StepState<'_>, place: Place) -> Result<bool, Fault> {
        match self.inline.iter().find(|record| record.place == place) {
            Some(record) => Ok(!record.is_matched),
            None => Ok(self.spilled_at(state, place)?.is_some_and(|record| !record.is_matched)),
        }
    }

    /// Lists the earliest records of that side within these times, in their order.
    pub fn find(
        &self,
        state: &mut StepState<'_>,
        side: JoinSide,
        times: RangeInclusive<i64>,
        most: usize,
        frame: &mut Frame<'a>,
    ) -> Result<Vec<WaitingRecord<'a>>, Fault> {
        let is_within = |record: &&WaitingRecord<'_>| record.place.side == side && times.contains(&record.place.time);
        let mut found = Vec::from_iter(self.inline.iter().filter(is_within).copied());
        if self.spilled[side as usize] > 0 {
            let [start, end] = [*times.start(), times.end() + 1].map(|time| self.key(Place { side, time, offset: 0 }));
            let (mut left, mut result) = (most, Ok(()));
            state.scan(&start[..]..&end[..], |key, value| {
                let record = Place::decode(&key[self.id.len()..]).and_then(|place| self.spilled_record(place, value));
                result = record.ok_or_else(damaged).and_then(|record| {
                    found.push(record);
                    Ok(frame.charge(1, value.len())?)
                });
                left -= 1;
                left > 0 && result.is_ok()
            })?;
            result?;
        }
        found.sort_unstable_by_key(|record| record.place);
        found.truncate(most);
        for record in &mut found {
            let first = record.bytes.len();
            self.complete(state, record)?;
            frame.charge(1, record.bytes.len() - first)?;
        }
        Ok(found)
    }

    pub fn add(&mut self, state: &mut StepState<'_>, place: Place, is_matched: bool, bytes: &'a [u8]) {
        let size = self.inline.iter().map(|record| record.bytes.len()).sum::<usize>() + bytes.len();
        if self.inline.len() < INLINE_RECORDS && size <= INLINE_BYTES {
            self.inline.push(WaitingRecord { place, is_matched, bytes });
        } else {
            state.insert(&self.key(place), entry(is_matched, bytes));
            for (key, piece) in self.later_keys(place).zip(bytes.chunks(PIECE_BYTES).skip(1)) {
                state.insert(&key, piece.to_vec());
            }
            self.spilled[place.side as usize] += 1;
        }
        state.count_open();
        self.has_changed = true;
    }

    /// Notes that the record has met a partner.
    pub fn mark(&mut self, state: &mut StepState<'_>, record: &WaitingRecord<'a>) {
        match self.inline.iter_mut().find(|own| own.place == record.place) {
            Some(own) => (own.is_matched, self.has_changed) = (true, true),
            None => state.put(&self.key(record.place), Some(entry(true, record.bytes))),
        }
    }

    pub fn remove(&mut self, state: &mut StepState<'_>, place: Place) -> Result<Option<WaitingRecord<'a>>, Fault> {
        let record = match self.inline.iter().position(|record| record.place == place) {
            Some(at) => self.inline.remove(at),
            None => {
                let Some(mut record) = self.spilled_at(state, place)? else { return Ok(None) };
                self.complete(state, &mut record)?;
                state.put(&self.key(place), None);
                let later = record.bytes.chunks(PIECE_BYTES).skip(1);
                self.later_keys(place).zip(later).for_each(|(key, _)| state.put(&key, None));
                self.spilled[place.side as usize] -= 1;
                record
            }
        };
        state.count_closed();
        self.has_changed = true;
        Ok(Some(record))
    }

    pub fn save(self, state: &mut StepState<'_>) {
        if !self.has_changed {
            return;
        }
        if self.inline.is_empty() && self.spilled == [0; 2] {
            return state.put(&self.id, None);
        }
        let mut out = Vec::with_capacity(4 + self.inline.iter().map(|it| it.bytes.len() + 24).sum::<usize>());
        self.spilled.into_iter().for_each(|count| stored::put_int(count, &mut out));
        for WaitingRecord { place, is_matched, bytes } in &self.inline {
            out.extend(place.encode());
            out.push(u8::from(*is_matched));
            stored::put_bytes(bytes, &mut out);
        }
        if self.is_stored { state.put(&self.id, Some(out)) } else { state.insert(&self.id, out) }
    }

    fn decode(&mut self, mut rest: &'a [u8]) -> Option<()> {
        let [own, other] = [(); 2].map(|()| stored::take_int(&mut rest).filter(|&count| is_plausible(count)));
        (self.spilled, self.is_stored) = ([own?, other?], true);
        while !rest.is_empty() {
            let (place, is_matched) = (Place::decode(rest.split_off(..Place::BYTES)?)?, *rest.split_off_first()? != 0);
            self.inline.push(WaitingRecord { place, is_matched, bytes: stored::take_bytes(&mut rest)? });
        }
        Some(())
    }

    fn spilled_at(&self, state: &StepState<'_>, place: Place) -> Result<Option<WaitingRecord<'a>>, Fault> {
        let value = if self.spilled[place.side as usize] > 0 { state.get(&self.key(place))? } else { None };
        value.map(|value| self.spilled_record(place, &value).ok_or_else(damaged)).transpose()
    }

    fn spilled_record(&self, place: Place, value: &[u8]) -> Option<WaitingRecord<'a>> {
        let (is_matched, bytes) = value.split_first()?;
        Some(WaitingRecord { place, is_matched: *is_matched != 0, bytes: self.arena.alloc_slice_copy(bytes) })
    }

    /// Adds the later pieces of a long record to its first.
    fn complete(&self, state: &StepState<'_>, record: &mut WaitingRecord<'a>) -> Result<(), Fault> {
        if record.bytes.len() == PIECE_BYTES {
            let pieces = self.later_keys(record.place).map_while(|key| state.get(&key).transpose());
            let later = pieces.collect::<Result<Vec<_>, _>>()?.concat();
            record.bytes = self.arena.alloc_slice_copy(&[record.bytes, &later].concat());
        }
        Ok(())
    }

    fn key(&self, place: Place) -> Vec<u8> {
        [&self.id[..], &place.encode()].concat()
    }

    /// They sort after the entries of both sides, where no scan meets them.
    fn later_keys(&self, place: Place) -> impl Iterator<Item = Vec<u8>> + use<> {
        let id = self.id;
        (1u32..).map(move |number| [&id[..], &[2], &place.encode(), &number.to_be_bytes()].concat())
    }
}

fn entry(is_matched: bool, bytes: &[u8]) -> Vec<u8> {
    [&[u8::from(is_matched)], &bytes[..bytes.len().min(PIECE_BYTES)]].concat()
}

pub fn damaged() -> Fault {
    Fault::of_store(StoreError::Damaged("the entries of a join do not add up".into()))
}
