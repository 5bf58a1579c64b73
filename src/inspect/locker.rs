//! Claim checks for the commands that read and write records themselves.

use super::OwnedRecord;
use crate::limits;
use crate::objects::{Claim, Client, Failure};
use crate::plan::ClaimCheck;

pub struct Locker {
    settings: ClaimCheck,
    client: Client,
    runtime: tokio::runtime::Runtime,
}

impl Locker {
    pub fn new(settings: ClaimCheck) -> anyhow::Result<Locker> {
        Ok(Locker { client: Client::new(&settings.store)?, settings, runtime: crate::runtime::new()? })
    }

    /// Stores a large value, and leaves a reference in its place. A record that is a reference already stays one.
    pub fn check_in(&self, record: &mut OwnedRecord) -> Result<(), Failure> {
        let is_reference = record.headers().any(|header| header.name == Claim::HEADER.name);
        let is_large = |value: &mut Vec<u8>| value.len() > self.settings.above && !is_reference;
        let Some(value) = record.value.take_if(is_large) else { return Ok(()) };
        if value.len() > limits::VALUE_BYTES {
            return Err(Failure::Invalid(format!("a value passes the limit of {} MiB", limits::VALUE_BYTES >> 20)));
        }
        let claim = Claim::of(&value);
        self.client.adopt_folder();
        self.runtime.block_on(self.client.put(&claim, value.into()))?;
        record.value = Some(claim.reference(&self.settings.store));
        record.headers.push((Claim::HEADER.name.into(), Claim::HEADER.value.map(Vec::from)));
        Ok(())
    }

    /// Puts its object in the place of a reference. One that leads nowhere stays as it is.
    pub fn check_out(&self, record: &mut OwnedRecord) -> Result<(), Failure> {
        let Some(claim) = record.claim() else { return Ok(()) };
        match self.runtime.block_on(self.client.get(&claim)) {
            Ok(value) => record.redeem(value),
            Err(Failure::Invalid(cause)) => tracing::warn!(offset = record.offset, "{cause}"),
            Err(outage) => return Err(outage),
        }
        Ok(())
    }
}

impl OwnedRecord {
    /// `None` unless its value is a sound reference.
    pub fn claim(&self) -> Option<Claim> {
        Claim::carried(self.value.as_deref(), &Vec::from_iter(self.headers()))?.ok()
    }

    /// Puts the object in the place of its reference.
    pub fn redeem(&mut self, object: Vec<u8>) {
        self.value = Some(object);
        self.headers.retain(|(name, _)| name != Claim::HEADER.name);
    }
}
