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
    pub keys: &'static [YamlKey],
}

pub struct YamlKey {
    pub name: &'static str,
    pub required: bool,
    pub shape: KeyShape,
    pub meaning: &'static str,
}

pub enum KeyShape {
    Text,
    Number,
    Flag,
    Expression,
    /// An expression, or mappings and lists of them.
    Template,
    Choice(fn() -> Vec<&'static str>),
    List(&'static KeyShape),
    ByName(&'static KeyShape),
    Section(&'static Section),
    AnyOf(&'static [KeyShape]),
}

pub const fn optional(name: &'static str, shape: KeyShape, meaning: &'static str) -> YamlKey {
    YamlKey { name, required: false, shape, meaning }
}

pub const fn required(name: &'static str, shape: KeyShape, meaning: &'static str) -> YamlKey {
    YamlKey { name, required: true, shape, meaning }
}

pub fn names<T>(choices: &[(&'static str, T)]) -> Vec<&'static str> {
    choices.iter().map(|(name, _)| *name).collect()
}

pub fn switch(text: &str) -> Option<bool> {
    SWITCH.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, is_on)| *is_on)
}

pub const SWITCH: [(&str, bool); 2] = [("on", true), ("off", false)];
pub const FLAGS: [(&str, bool); 2] = [("true", true), ("false", false)];
pub const FORMAT: KeyShape = KeyShape::Choice(|| names(&Layout::NAMES));
pub const TEXTS: KeyShape = KeyShape::AnyOf(&[KeyShape::Text, KeyShape::List(&KeyShape::Text)]);
pub const CA_FILE: YamlKey =
    optional("ca_file", KeyShape::Text, "A PEM file with the certificates to trust, in place of the system's");
pub const MESSAGE: YamlKey = optional("message", KeyShape::Text, "Which message of the values' Protobuf schema");
pub const KEY_MESSAGE: YamlKey = optional("key_message", KeyShape::Text, "Which message of the keys' Protobuf schema");
