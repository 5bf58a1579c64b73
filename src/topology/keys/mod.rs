//! The keys of the topology file, as tables. The reader and the JSON Schema both work from them.
//! Those of the steps are in `steps/keys.rs`.

mod file;
mod on_error;
mod stage;

pub use file::*;
pub use on_error::*;
pub use stage::*;

use crate::format::Layout;

pub struct Section {
    /// How messages name it.
    pub name: &'static str,
    pub keys: &'static [Key],
}

pub struct Key {
    pub name: &'static str,
    pub required: bool,
    pub shape: Shape,
    pub meaning: &'static str,
}

pub enum Shape {
    Text,
    Number,
    Flag,
    Expression,
    /// An expression, or mappings and lists of them.
    Template,
    Choice(fn() -> Vec<&'static str>),
    List(&'static Shape),
    ByName(&'static Shape),
    Section(&'static Section),
    AnyOf(&'static [Shape]),
}

pub const fn optional(name: &'static str, shape: Shape, meaning: &'static str) -> Key {
    Key { name, required: false, shape, meaning }
}

pub const fn required(name: &'static str, shape: Shape, meaning: &'static str) -> Key {
    Key { name, required: true, shape, meaning }
}

pub fn names<T>(choices: &[(&'static str, T)]) -> Vec<&'static str> {
    choices.iter().map(|(name, _)| *name).collect()
}

pub fn switch(text: &str) -> Option<bool> {
    SWITCH.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, is_on)| *is_on)
}

pub const SWITCH: [(&str, bool); 2] = [("on", true), ("off", false)];
pub const FLAGS: [(&str, bool); 2] = [("true", true), ("false", false)];
pub const FORMAT: Shape = Shape::Choice(|| names(&Layout::NAMES));
pub const TEXTS: Shape = Shape::AnyOf(&[Shape::Text, Shape::List(&Shape::Text)]);
pub const CA_FILE: Key =
    optional("ca_file", Shape::Text, "A PEM file with the certificates to trust, in place of the system's");
pub const MESSAGE: Key = optional("message", Shape::Text, "Which message of the values' Protobuf schema");
pub const KEY_MESSAGE: Key = optional("key_message", Shape::Text, "Which message of the keys' Protobuf schema");
