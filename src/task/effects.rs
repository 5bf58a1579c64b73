//! Records waiting to enter a transaction, packed into buffers that are used again.

use std::ops::Range;

use crate::base::record::Header;
use crate::plan::{Output, Stage};

#[derive(Default)]
pub struct Effects {
    bytes: Vec<u8>,
    headers: Vec<(ByteSpan, ByteSpan)>,
    records: Vec<PackedEffect>,
}

/// A stretch of an [`Effects`]' bytes, or null.
#[derive(Clone, Copy)]
pub struct ByteSpan {
    start: u32,
    length: u32,
}

impl ByteSpan {
    pub const NULL: ByteSpan = ByteSpan { start: u32::MAX, length: 0 };

    #[inline]
    pub fn is_null(self) -> bool {
        self.start == ByteSpan::NULL.start
    }
}

struct PackedEffect {
    address: Address,
    key: ByteSpan,
    value: ByteSpan,
    headers: Range<u32>,
    /// It names the topic if the output is [`Output::ROUTED`].
    routed: ByteSpan,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub output: Output,
    /// `None` leaves it to the key.
    pub partition: Option<i32>,
    /// `None` is the time of sending.
    pub timestamp: Option<i64>,
}

#[derive(Clone, Copy)]
pub struct Savepoint {
    bytes: usize,
    headers: usize,
    records: usize,
}

/// One record of an [`Effects`].
pub struct Written<'e> {
    pub address: Address,
    pub key: Option<&'e [u8]>,
    pub value: Option<&'e [u8]>,
    effects: &'e Effects,
    routed: ByteSpan,
    headers: &'e [(ByteSpan, ByteSpan)],
}

impl<'e> Written<'e> {
    /// Gives its topic, if that is none of the stage's outputs.
    #[inline]
    pub fn routed(&self) -> Option<&'e str> {
        self.effects.read(self.routed).map(|name| str::from_utf8(name).expect("it was a string"))
    }

    pub fn topic(&self, stage: &'e Stage) -> &'e str {
        self.routed().unwrap_or_else(|| stage.topic(self.address.output))
    }

    pub fn headers(&self) -> impl ExactSizeIterator<Item = Header<'e>> + use<'e> {
        let effects = self.effects;
        self.headers
            .iter()
            .map(|&(name, value)| Header { name: effects.read(name).unwrap_or_default(), value: effects.read(value) })
    }
}

impl Effects {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// The memory in use, which for small records is mostly bookkeeping.
    pub fn size(&self) -> usize {
        Self::size_at(self.savepoint())
    }

    pub fn size_since(&self, savepoint: Savepoint) -> usize {
        self.size() - Self::size_at(savepoint)
    }

    fn size_at(savepoint: Savepoint) -> usize {
        savepoint.bytes
            + savepoint.headers * size_of::<(ByteSpan, ByteSpan)>()
            + savepoint.records * size_of::<PackedEffect>()
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { bytes: self.bytes.len(), headers: self.headers.len(), records: self.records.len() }
    }

    pub fn roll_back(&mut self, savepoint: Savepoint) {
        self.bytes.truncate(savepoint.bytes);
        self.headers.truncate(savepoint.headers);
        self.records.truncate(savepoint.records);
    }

    /// Empties it, and gives back what one huge record made it take.
    pub fn clear(&mut self, keep_bytes: usize) {
        self.roll_back(Savepoint { bytes: 0, headers: 0, records: 0 });
        self.bytes.shrink_to(keep_bytes);
    }

    #[inline]
    pub fn copy(&mut self, bytes: Option<&[u8]>) -> ByteSpan {
        let Some(bytes) = bytes else { return ByteSpan::NULL };
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.span_from(start)
    }

    #[inline]
    pub fn encode<T, E>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<T, E>) -> Result<(ByteSpan, T), E> {
        let start = self.bytes.len();
        let result = write(&mut self.bytes)?;
        Ok((self.span_from(start), result))
    }

    #[inline]
    fn span_from(&self, start: usize) -> ByteSpan {
        let end = u32::try_from(self.bytes.len()).expect("the limits on a batch and a record keep it under 4 GiB");
        ByteSpan { start: start as u32, length: end - start as u32 }
    }

    #[inline]
    pub fn push<'h>(
        &mut self,
        address: Address,
        key: ByteSpan,
        value: ByteSpan,
        headers: impl IntoIterator<Item = Header<'h>>,
    ) -> Written<'_> {
        let first = self.headers.len() as u32;
        for header in headers {
            let spans = (self.copy(Some(header.name)), self.copy(header.value));
            self.headers.push(spans);
        }
        self.records.push(PackedEffect {
            address,
            key,
            value,
            headers: first..self.headers.len() as u32,
            routed: ByteSpan::NULL,
        });
        self.get(self.records.len() - 1)
    }

    /// Sends the last record to a topic that is none of the stage's outputs.
    pub fn route_last(&mut self, topic: &str) {
        let routed = self.copy(Some(topic.as_bytes()));
        self.records.last_mut().expect("a record was pushed").routed = routed;
    }

    /// `last` must be the last bytes that were added.
    pub fn replace_last(&mut self, last: ByteSpan, bytes: &[u8]) -> ByteSpan {
        self.bytes.truncate(last.start as usize);
        self.copy(Some(bytes))
    }

    /// Adds a record of our own, for the control topic or a changelog.
    pub fn push_plain(&mut self, output: Output, partition: i32, key: &[u8], value: Option<&[u8]>) {
        let (key, value) = (self.copy(Some(key)), self.copy(value));
        self.push(Address { output, partition: Some(partition), timestamp: None }, key, value, []);
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Written<'_> {
        let PackedEffect { address, key, value, headers, routed } = &self.records[index];
        let headers = &self.headers[headers.start as usize..headers.end as usize];
        Written {
            address: *address,
            key: self.read(*key),
            value: self.read(*value),
            effects: self,
            routed: *routed,
            headers,
        }
    }

    #[inline]
    pub fn read(&self, span: ByteSpan) -> Option<&[u8]> {
        (!span.is_null()).then(|| &self.bytes[span.start as usize..][..span.length as usize])
    }
}
