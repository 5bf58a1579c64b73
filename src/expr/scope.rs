//! The names that a stage's expressions can see.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{CompileError, PatternBudget, Program, Warning, compile};
use crate::base::value::Projection;
use crate::base::value::shape::Shape;

#[rustfmt::skip]
const RESERVED: [&str; 21] = [
    "true", "false", "null", "in", "as", "break", "const", "continue", "else", "for", "function", "if", "import",
    "let", "loop", "package", "namespace", "return", "var", "void", "while",
];

#[rustfmt::skip]
pub(super) const TYPES: [&str; 14] = [
    "bool", "bytes", "decimal", "double", "int", "list", "map", "null_type", "optional_type", "string", "type", "uint",
    "google.protobuf.Duration", "google.protobuf.Timestamp",
];

pub(super) const NAMESPACES: [&str; 7] = ["base64", "cel", "google", "lists", "math", "optional", "strings"];
/// Unlike the others, these may also name a variable.
pub(super) const UNRESERVED_NAMESPACES: [&str; 4] = ["hex", "regex", "sets", "url"];

/// Where a [`Frame`](super::Frame) holds a declared name's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(usize);

impl Slot {
    /// The slot of a scope's `n`th declaration, counted from 0.
    #[cfg(test)]
    pub const fn nth(n: usize) -> Slot {
        Slot(n)
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0
    }
}

#[derive(Default)]
pub struct Scope {
    pub(super) env: Arc<BTreeMap<String, String>>,
    pub(super) declared: Vec<Declared>,
    /// The most loop variables and bindings that any program has alive at once.
    pub(super) locals: usize,
    /// How often the programs so far read `env`, or a name that was made from it.
    pub env_reads: usize,
    /// The slots that the programs so far have named, in order, and once for each time.
    pub reads: Vec<Slot>,
    /// What the programs so far read of this slot's value is added to `projection`.
    pub projected: Option<Slot>,
    pub projection: Projection,
    /// Older records may have fields that the shapes lack, so asking for one with `?` or `has` is no mistake.
    pub schemas_vary: bool,
    pub patterns: PatternBudget,
    /// What the programs so far have given cause for.
    pub warnings: Vec<Warning>,
    /// A name that other scopes have and this one lacks, with the help for one who writes it here.
    pub absent: Option<(&'static str, &'static str)>,
}

#[derive(Default)]
pub(super) struct Declared {
    pub name: String,
    pub shape: Shape,
    pub is_from_env: bool,
}

impl Scope {
    pub fn new(env: Arc<BTreeMap<String, String>>) -> Scope {
        Scope { env, ..Scope::default() }
    }

    /// Each call makes a new slot, and hides any earlier one of the same name from later programs.
    pub fn declare(&mut self, name: &str) -> Slot {
        self.declared.push(Declared { name: name.to_owned(), ..Declared::default() });
        Slot(self.declared.len() - 1)
    }

    /// Declares a name that only the programs which `compile` adds can see.
    pub fn with_local<T>(&mut self, name: &str, compile: impl FnOnce(&mut Scope, Slot) -> T) -> T {
        let slot = self.declare(name);
        let compiled = compile(self, slot);
        self.declared[slot.0].name.clear();
        compiled
    }

    /// Later programs see none of the names that were declared after this one.
    pub fn hide_after(&mut self, slot: Slot) {
        self.declared[slot.0 + 1..].iter_mut().for_each(|declared| declared.name.clear());
    }

    /// Declares a map of which selecting any other field is a compile error.
    pub fn declare_with_fields(&mut self, name: &str, fields: &[&str]) -> Slot {
        let slot = self.declare(name);
        self.set_shape(slot, Shape::built(fields.iter().map(|&field| (field.to_owned(), Shape::Unknown))));
        slot
    }

    /// What later programs may assume of the slot's value.
    pub fn set_shape(&mut self, slot: Slot, shape: Shape) {
        self.declared[slot.0].shape = shape;
    }

    pub fn set_from_env(&mut self, slot: Slot, is_from_env: bool) {
        self.declared[slot.0].is_from_env = is_from_env;
    }

    pub fn shape(&self, slot: Slot) -> &Shape {
        &self.declared[slot.0].shape
    }

    /// Whether `name` is an identifier that the language has no use of its own for.
    pub fn can_name(name: &str) -> bool {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !RESERVED.iter().chain(&TYPES).chain(&NAMESPACES).chain(&["env"]).any(|&taken| taken == name)
    }

    /// On failure, gives all of the expression's mistakes in the order that they are written.
    pub fn compile(&mut self, source: &str) -> Result<Program, Vec<CompileError>> {
        let env_reads = self.env_reads;
        let program = Program { root: compile::compile(self, source)?, reads_env: self.env_reads > env_reads };
        self.projected.iter().for_each(|slot| program.project(*slot, &mut self.projection));
        Ok(program)
    }

    /// Whether any program compiled so far reads the slot.
    pub fn is_read(&self, slot: Slot) -> bool {
        self.reads.contains(&slot)
    }

    pub fn is_from_env(&self, slot: Slot) -> bool {
        self.declared[slot.0].is_from_env
    }

    /// Lists the names that can be seen.
    pub fn names(&self) -> impl Iterator<Item = (&str, Slot)> {
        let declared = self.declared.iter().enumerate().map(|(at, declared)| (declared.name.as_str(), Slot(at)));
        declared.filter(|(name, _)| !name.is_empty())
    }

    /// The slot of the next declaration. Slots compare in the order of their declarations.
    pub fn next_slot(&self) -> Slot {
        Slot(self.declared.len())
    }

    /// The slots that a frame needs to run every program compiled so far.
    pub fn slot_count(&self) -> usize {
        self.declared.len() + self.locals
    }

    pub(super) fn find(&self, name: &str) -> Option<Slot> {
        self.declared.iter().rposition(|declared| declared.name == name).map(Slot)
    }
}
