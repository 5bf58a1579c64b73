//! Claim checks for the commands that read and write records themselves.

use std::sync::Once;

use super::OwnedRecord;
use crate::base::{limits, runtime};
use crate::store::objects::{ClaimCheck, ObjectClient, ObjectError, ObjectStore};
use crate::stored::claim::Claim;

pub struct ClaimStore {
    settings: ClaimCheck,
    client: ObjectClient,
    adoption: Once,
}

impl ClaimStore {
    pub fn new(settings: ClaimCheck) -> anyhow::Result<ClaimStore> {
        let client = ObjectClient::new(&settings.store)?;
        Ok(ClaimStore { client, settings, adoption: Once::new() })
    }

    /// Stores a large value, and leaves a reference in its place. A record that is a reference already stays one.
    /// An empty folder is adopted only if it `is_new`, since any other may be a mount point without its volume.
    pub fn check_in(&self, record: &mut OwnedRecord, is_new: impl Fn(&ObjectStore) -> bool) -> Result<(), ObjectError> {
        let is_reference = record.headers().any(|header| header.name == Claim::HEADER.name);
        let is_large = |value: &mut Vec<u8>| value.len() > self.settings.above && !is_reference;
        let Some(value) = record.value.take_if(is_large) else { return Ok(()) };
        if value.len() > limits::VALUE_BYTES {
            return Err(ObjectError::Invalid(format!("a value passes the limit of {} MiB", limits::VALUE_BYTES >> 20)));
        }
        let claim = Claim::of(&value);
        self.adoption.call_once(|| {
            if self.client.is_folder_in_place().is_some_and(|is_in_place| is_in_place || is_new(&self.settings.store)) {
                self.client.adopt_folder();
            }
        });
        runtime::block_on(self.client.put(&claim, value.into()))?;
        record.value = Some(claim.reference(&self.settings.store.url));
        record.headers.push((Claim::HEADER.name.into(), Claim::HEADER.value.map(Vec::from)));
        Ok(())
    }

    /// Puts its object in the place of a reference. One that leads nowhere stays as it is.
    pub fn check_out(&self, record: &mut OwnedRecord) -> Result<(), ObjectError> {
        let Some(claim) = record.claim() else { return Ok(()) };
        match runtime::block_on(self.client.get(&claim)) {
            Ok(value) => record.redeem(value),
            Err(ObjectError::Invalid(cause)) => tracing::warn!(offset = record.offset, "{cause}"),
            Err(outage) => return Err(outage),
        }
        Ok(())
    }
}

impl OwnedRecord {
    /// Returns `None` unless its value is a sound reference.
    pub fn claim(&self) -> Option<Claim> {
        Claim::carried(self.value.as_deref(), &Vec::from_iter(self.headers()))?.ok()
    }

    /// Puts the object in the place of its reference.
    pub fn redeem(&mut self, object: Vec<u8>) {
        self.value = Some(object);
        self.headers.retain(|(name, _)| name != Claim::HEADER.name);
    }
}
