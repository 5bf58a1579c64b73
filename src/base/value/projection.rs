//! The parts of a value that something reads, so that a decoder need not build the rest.

use std::collections::BTreeMap;

/// The default reads no more than the value's type, or all of a scalar.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Projection {
    is_whole: bool,
    fields: BTreeMap<String, Projection>,
    /// This much of each item is read. If the value is a map instead, all of it is.
    items: Option<Box<Projection>>,
}

static WHOLE: Projection = Projection::WHOLE;

impl Projection {
    pub const WHOLE: Projection = Projection { is_whole: true, fields: BTreeMap::new(), items: None };

    /// Adds the field, and returns what is read of it.
    pub fn read_field(&mut self, name: &str) -> &mut Projection {
        self.fields.entry(name.to_owned()).or_default()
    }

    /// Adds the items, and returns what is read of each.
    pub fn read_items(&mut self) -> &mut Projection {
        self.items.get_or_insert_default()
    }

    pub fn add(&mut self, other: &Projection) {
        self.is_whole |= other.is_whole;
        other.fields.iter().for_each(|(name, field)| self.read_field(name).add(field));
        other.items.iter().for_each(|items| self.read_items().add(items));
    }

    /// Returns `None` if nothing reads this field of a map.
    pub fn of_field(&self, name: &str) -> Option<&Projection> {
        if self.is_whole || self.items.is_some() { Some(&WHOLE) } else { self.fields.get(name) }
    }

    /// Returns `None` if nothing reads a list's items, nor counts them.
    pub fn of_items(&self) -> Option<&Projection> {
        if self.is_whole { Some(&WHOLE) } else { self.items.as_deref() }
    }
}
