//! Between a topic's bytes and the JSON that people read and type, asking the registry as it goes.

use std::sync::Arc;

use bumpalo::Bump;

use crate::codec::{Catalog, Codec, CodecError, Decoded, Need};
use crate::format::shown::Shown;
use crate::plan::Plan;
use crate::record::Header;
use crate::registry::{Purpose, RegistryError, Resolver};
use crate::value::Value;

pub struct Translator {
    catalog: Catalog,
    resolver: Resolver,
}

impl Translator {
    pub fn new(plan: &Plan, purpose: Purpose) -> Self {
        Translator { catalog: Catalog::default(), resolver: Resolver::new(plan.registry.as_ref(), purpose) }
    }

    /// Knows only the schemas that the topology names as files.
    pub fn without_registry() -> Self {
        Translator { catalog: Catalog::default(), resolver: Resolver::new(None, Purpose::Rehearse) }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Repeats `work` until the catalog has all that it needs.
    pub fn with_catalog<T>(&mut self, mut work: impl FnMut(&Catalog) -> Result<T, Need>) -> Result<T, RegistryError> {
        loop {
            match work(&self.catalog) {
                Ok(done) => return Ok(done),
                Err(need) => self.catalog.learn(&need, self.resolver.answer(&need)?),
            }
        }
    }

    /// What cannot be decoded is shown raw. That the registry is away is an error instead.
    pub fn show(
        &mut self,
        codec: &Arc<Codec>,
        bytes: Option<&[u8]>,
        headers: &[Header<'_>],
    ) -> Result<Shown, RegistryError> {
        let Some(present) = bytes else { return Ok(Shown::raw(None)) };
        self.with_catalog(|catalog| match codec.decode(present, headers, catalog, &Bump::new()) {
            Ok(decoded) => Ok(Shown::new(bytes, Some(decoded.value))),
            Err(CodecError::Invalid(_)) => Ok(Shown::raw(bytes)),
            Err(CodecError::Missing(need)) => Err(need),
        })
    }

    pub fn encode(&mut self, codec: &Arc<Codec>, value: Value<'_>) -> anyhow::Result<Vec<u8>> {
        let encoded = self.with_catalog(|catalog| {
            let mut out = Vec::new();
            match codec.encode(&Decoded::new(value), catalog, &mut out) {
                Ok(_) => Ok(Ok(out)),
                Err(CodecError::Invalid(error)) => Ok(Err(error)),
                Err(CodecError::Missing(need)) => Err(need),
            }
        });
        Ok(encoded??)
    }
}
