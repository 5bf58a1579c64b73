//! Between a topic's bytes and the JSON that people read and type, asking the registry as it goes.

use std::sync::Arc;

use bumpalo::Bump;

use crate::base::record::{Header, Record};
use crate::base::value::Value;
use crate::format::Format;
use crate::format::codec::{Catalog, Codec, CodecError, Decoded, Layout, Need};
use crate::format::registry::{Purpose, RegistryError, RegistrySettings, Resolver};
use crate::format::shown::Shown;
use crate::plan::Plan;

pub struct Translator {
    catalog: Catalog,
    resolver: Resolver,
}

impl Translator {
    pub fn new(plan: &Plan, purpose: Purpose) -> Self {
        Translator::asking(plan.registry.as_ref(), purpose)
    }

    pub fn asking(registry: Option<&RegistrySettings>, purpose: Purpose) -> Self {
        Translator { catalog: Catalog::default(), resolver: Resolver::new(registry, purpose) }
    }

    /// Knows only the schemas that the topology names as files.
    pub fn without_registry() -> Self {
        Translator::asking(None, Purpose::DryRun)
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
        self.decoded([(codec, bytes)], headers, |[value], arena| {
            // Without its envelope, a record that is shown, corrected and sent again would lose its types.
            let whole = |_| Format::Json.decode(arena.alloc_slice_copy(bytes?), arena).ok();
            Shown::new(bytes, if codec.layout == Layout::Connect { value.and_then(whole) } else { value })
        })
    }

    /// Lends `look` the values, each `None` if it is null or cannot be decoded.
    pub fn decoded<const N: usize, T>(
        &mut self,
        parts: [(&Arc<Codec>, Option<&[u8]>); N],
        headers: &[Header<'_>],
        mut look: impl for<'a> FnMut([Option<Value<'a>>; N], &'a Bump) -> T,
    ) -> Result<T, RegistryError> {
        self.with_catalog(|catalog| {
            let (arena, mut values) = (Bump::new(), [None; N]);
            for (value, (codec, bytes)) in values.iter_mut().zip(parts) {
                match bytes.map(|bytes| codec.decode(bytes, headers, catalog, &arena)) {
                    Some(Ok(decoded)) => *value = Some(decoded.value),
                    Some(Err(CodecError::Missing(need))) => return Err(need),
                    Some(Err(CodecError::Invalid(_))) | None => {}
                }
            }
            Ok(look(values, &arena))
        })
    }

    /// `typed` is the key's bytes, or what they decode to: as text, or as JSON if that is a map or a list.
    pub fn has_key(&mut self, codec: &Arc<Codec>, record: &Record<'_>, typed: &str) -> Result<bool, RegistryError> {
        let is_it = |key: Value<'_>| {
            let mut text = Vec::new();
            let format = if matches!(key, Value::Map(_) | Value::List(_)) { Format::Json } else { Format::Text };
            format.encode(key, &mut text).is_ok() && text == typed.as_bytes()
        };
        Ok(record.key == Some(typed.as_bytes())
            || self.decoded([(codec, record.key)], record.headers, |[key], _| key.is_some_and(is_it))?)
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
