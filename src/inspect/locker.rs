//! Claim checks for the commands that read and write records themselves.

use super::OwnedRecord;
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

    /// Stores a large value, and leaves a reference in its place.
    pub fn check_in(&self, record: &mut OwnedRecord) -> Result<(), Failure> {
        let Some(value) = record.value.take_if(|value| value.len() > self.settings.above) else { return Ok(()) };
        let claim = Claim::of(&value);
        self.runtime.block_on(self.client.put(&claim, value.into()))?;
        record.value = Some(claim.reference(&self.settings.store));
        record.headers.push((Claim::HEADER.name.into(), Claim::HEADER.value.map(Vec::from)));
        Ok(())
    }

    /// Puts its object in the place of a reference. One that leads nowhere stays as it is.
    pub fn check_out(&self, record: &mut OwnedRecord) -> Result<(), Failure> {
        let Some(Ok(claim)) = Claim::carried(record.value.as_deref(), &Vec::from_iter(record.headers())) else {
            return Ok(());
        };
        match self.runtime.block_on(self.client.get(&claim)) {
            Ok(value) => {
                record.value = Some(value);
                record.headers.retain(|(name, _)| name != Claim::HEADER.name);
            }
            Err(Failure::Invalid(cause)) => tracing::warn!(offset = record.offset, "{cause}"),
            Err(outage) => return Err(outage),
        }
        Ok(())
    }
}
