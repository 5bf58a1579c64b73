//! Carries what schemas say through an expression, to catch a misspelt field.

use std::ops::Range;
use std::sync::Arc;

use super::Compiler;
use crate::expr::CompileError;
use crate::expr::node::{BindKind, LoopKind, Node, Op, Presence};
use crate::value::shape::Shape;

const FIELDS_LISTED: usize = 20;

impl Compiler<'_> {
    /// An optional has the shape of its content.
    pub(super) fn shape_of(&self, op: &Op) -> Shape {
        let list = |item: &Node| Shape::List(Arc::new(item.shape.clone()));
        match op {
            Op::Slot(slot) => self.scope.declared[slot.index()].shape.clone(),

            Op::Local(depth) => self.locals.get(*depth).map(|(_, shape)| shape.clone()).unwrap_or_default(),
            Op::Select(select) => select.operand.shape.field(&select.field),
            Op::Index(pair, _) => {
                pair[1].constant_text().map_or_else(|| pair[0].shape.item(), |name| pair[0].shape.field(name))
            }
            Op::Loop(each) => match (&each.kind, &each.range.shape) {
                (LoopKind::Map, _) => list(&each.body),
                (LoopKind::Filter(Some(result)), _) => list(result),
                (LoopKind::Filter(None) | LoopKind::SortBy, kept @ Shape::List(_)) => kept.clone(),
                _ => Shape::Unknown,
            },
            Op::Bind(bind) if !matches!(bind.kind, BindKind::OptFlatMap) => bind.body.shape.clone(),
            Op::Map(entries) => {
                let fields =
                    entries.iter().map(|(key, value, _)| Some((key.constant_text()?.to_owned(), value.shape.clone())));
                fields.collect::<Option<Vec<_>>>().map(Shape::built).unwrap_or_default()
            }
            _ => Shape::Unknown,
        }
    }

    pub(super) fn check_field(&mut self, operand: &Node, field: &str, presence: Presence, span: Range<usize>) {
        let Shape::Record(fields) = &known_shape(operand) else { return };
        let names = || fields.known.iter().map(|known| known.name.as_str());
        let may_be_absent = presence == Presence::Optional && (fields.open || self.scope.schemas_vary);
        if may_be_absent || names().any(|name| name == field) {
            return;
        }
        let error = CompileError::new(span, format!("{} has no field `{field}`", operand.site));
        if !fields.open {
            let more = if fields.known.len() > FIELDS_LISTED { ", …" } else { "" };
            let listed = Vec::from_iter(names().take(FIELDS_LISTED)).join("`, `");
            self.refuse(error.help(format!("its fields are `{listed}`{more}")).suggest(field, names()));
        } else if let error @ CompileError { help: Some(meant), .. } = &error.suggest(field, names()) {
            self.refuse(
                error.clone().help(format!("{meant} For a field that the schema does not list, write `[\"{field}\"]`")),
            );
        }
    }
}

/// The shape of what comes from a name. That of a literal is not held against an expression, since
/// CEL defines what selecting a field that it lacks gives.
pub fn known_shape(node: &Node) -> Shape {
    let mut root = node;
    loop {
        root = match &root.op {
            Op::Slot(_) | Op::Local(_) => return node.shape.clone(),
            Op::Select(select) => &select.operand,
            Op::Index(pair, _) => &pair[0],
            Op::Loop(each) => &each.range,
            _ => return Shape::Unknown,
        }
    }
}
