//! One sealed batch as one transaction.

use super::batch::{Moved, Sealed};
use crate::base::record::Partition;
use crate::kafka::{CommitError, Committed, Generation, Outgoing, Producer};
use crate::task::Written;

/// A producer that has been initialised.
pub trait Transactional {
    type Generation;

    fn begin(&mut self) -> Result<(), CommitError>;
    /// `tag` names the record if the broker refuses it.
    fn send(&mut self, record: &Written<'_>, tag: usize) -> Result<(), CommitError>;
    fn flush(&mut self) -> Result<(), CommitError>;
    fn commit(&mut self, offsets: &[(Partition, Committed)], from: &Self::Generation) -> Result<(), CommitError>;
    /// Whether a request of its may have been sent twice.
    fn is_disturbed(&self) -> bool;
}

pub struct TransactionOutcome {
    pub result: Result<(), CommitError>,
    /// Otherwise only a new producer with the same id settles the transaction, and fences what is still on its way.
    pub is_reusable: bool,
}

pub fn transact<P: Transactional>(producer: &mut P, sealed: &Sealed<P::Generation>) -> TransactionOutcome {
    let Sealed { batch, moved, generation } = sealed;
    let mut run = || {
        producer.begin()?;
        let mut breaks = batch.breaks.iter().peekable();
        for tag in 0..batch.effects.len() {
            while breaks.next_if(|&&place| place <= tag).is_some() {
                producer.flush()?;
            }
            producer.send(&batch.effects.get(tag), tag)?;
        }
        producer.commit(&Vec::from_iter(moved.iter().flat_map(Moved::offsets)), generation)
    };
    let result = run();
    TransactionOutcome { is_reusable: result.is_ok() && !producer.is_disturbed(), result }
}

impl Transactional for Producer {
    type Generation = Generation;

    fn begin(&mut self) -> Result<(), CommitError> {
        Producer::begin(self)
    }

    #[inline]
    fn send(&mut self, record: &Written<'_>, tag: usize) -> Result<(), CommitError> {
        let (address, key, value) = (record.address, record.key, record.value);
        let topic = record.routed().map_or(Ok(address.output.0), |name| self.topic(name))?;
        let (partition, timestamp) = (address.partition, address.timestamp);
        Producer::send(self, || Outgoing { topic, partition, timestamp, key, value, headers: record.headers(), tag })
    }

    fn flush(&mut self) -> Result<(), CommitError> {
        Producer::flush(self)
    }

    fn commit(&mut self, offsets: &[(Partition, Committed)], from: &Generation) -> Result<(), CommitError> {
        Producer::commit(self, offsets, from)
    }

    fn is_disturbed(&self) -> bool {
        Producer::is_disturbed(self)
    }
}
