//! A record on its way through the steps.

use bumpalo::collections::Vec as ArenaVec;

use super::{Fault, Template};
use crate::base::record::Header;
use crate::base::value::Value;
use crate::expr::{Frame, Known};
use crate::format::codec::Decoded;

#[derive(Clone, Copy)]
pub struct Draft<'a> {
    pub key: Part<'a>,
    pub value: Part<'a>,
    pub headers: &'a [Header<'a>],
    /// A `tombstone` step held: the output has no value, though expressions still see the last one.
    pub deleted: bool,
}

impl<'a> Draft<'a> {
    /// Builds a new key and a new value, where there is a template. Neither is then of the source's schema.
    pub fn rebuilt(
        mut self,
        key: Option<&'a Template>,
        value: Option<&'a Template>,
        frame: &mut Frame<'a>,
    ) -> Result<Draft<'a>, Fault> {
        if let Some(key) = key {
            self.key = Part(None);
            self.key.change_key(key.build(frame)?);
        }
        if let Some(value) = value {
            (self.value, self.deleted) = (Part(None), false);
            self.value.change(value.whole_value(frame)?);
        }
        Ok(self)
    }
}

/// A tombstone on its way through the steps. It has no value, so only some names are known for it.
pub struct Deletion<'a> {
    pub draft: Draft<'a>,
    pub known: Known,
}

/// A key or a value. `None` is Kafka's null, which JSON's is not.
#[derive(Clone, Copy)]
pub struct Part<'a>(pub Option<Decoded<'a>>);

impl<'a> Part<'a> {
    #[inline]
    pub fn value(&self) -> Value<'a> {
        self.0.as_ref().map_or(Value::Null, |decoded| decoded.value)
    }

    #[inline]
    pub fn change(&mut self, value: Value<'a>) {
        self.0 = Some(self.0.map_or(Decoded::new(value), |old| old.changed_to(value)));
    }

    /// As a key, null and an empty optional mean that there is none.
    pub fn change_key(&mut self, value: Value<'a>) {
        match value.present() {
            None | Some(Value::Null) => self.0 = None,
            Some(value) => self.change(value),
        }
    }
}

/// Puts one header of this name where the first stood, or last. `None` removes them all.
pub fn put_header<'a>(headers: &mut ArenaVec<'a, Header<'a>>, name: &'a str, value: Option<&'a [u8]>) {
    let name = name.as_bytes();
    let place = headers.iter().position(|header| header.name == name).unwrap_or(headers.len());
    headers.retain(|header| header.name != name);
    if value.is_some() {
        headers.insert(place, Header { name, value });
    }
}
