//! The steps of a stage, compiled.

use super::{Path, Target};
use crate::expr::{Program, Slot};

#[derive(Debug)]
pub struct Step {
    /// How dead letters name it, such as `steps[1].require`.
    pub label: String,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    Filter(Program),
    Require { that: Program, message: String },
    Let(Vec<(Slot, Template)>),
    Map(Template),
    Set(Vec<(Path, Template)>),
    Remove(Vec<Path>),
    Key(Template),
    Headers(Vec<(String, Program)>),
    Tombstone(Program),
    Explode(Template),
    Emit(Emit),
}

#[derive(Debug)]
pub struct Emit {
    pub target: Target,
    pub when: Option<Program>,
    pub key: Option<Template>,
    pub value: Option<Template>,
}

/// A value written as YAML, with an expression at each leaf.
#[derive(Debug)]
pub enum Template {
    Expression(Program),
    /// The names differ.
    Fields(Vec<(String, Template)>),
    Items(Vec<Template>),
}
