//! Carries what schemas say through an expression, to catch a misspelt field or an unclear division.

use std::ops::Range;
use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::Expr;

use super::{Compiler, enums};
use crate::base::value::shape::Shape;
use crate::expr::CompileError;
use crate::expr::error::SourceSite;
use crate::expr::node::{BindKind, ExprNode, LoopKind, Op, Presence};

const FIELDS_LISTED: usize = 20;

impl Compiler<'_> {
    /// An optional has the shape of its content.
    pub fn shape_of(&self, op: &Op) -> Shape {
        if let Some(names) = enums::shape_of(op) {
            return names;
        }
        let list = |item: &ExprNode| Shape::List(Arc::new(item.shape.clone()));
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
                (LoopKind::Filter(None) | LoopKind::SortBy, kept) => Shape::made_from([kept]),
                (LoopKind::MapValues(_) | LoopKind::MapEntries(_), _) => made_from([&each.body]),
                _ => Shape::Unknown,
            },
            Op::Bind(bind) if matches!(bind.kind, BindKind::OptFlatMap) => Shape::made_from([&bind.body.shape]),
            Op::Bind(bind) => bind.body.shape.clone(),
            Op::Map(entries) => {
                let fields =
                    entries.iter().map(|(key, value, _)| Some((key.constant_text()?.to_owned(), value.shape.clone())));
                let unnamed = || made_from(entries.iter().map(|(_, value, _)| value));
                fields.collect::<Option<Vec<_>>>().map_or_else(unnamed, Shape::built)
            }
            Op::List(items) => made_from(items.iter().map(|(item, _)| item)),
            Op::Negate(operand) => one_of(std::slice::from_ref(operand)),
            Op::Conditional(parts) => one_of(&parts[1..]),
            Op::OrOptional(pair) | Op::OrValue(pair) => one_of(&pair[..]),
            Op::Arithmetic(_, pair) if pair.iter().any(is_fractional) => Shape::Fractional,
            Op::Arithmetic(_, pair) => made_from(&pair[..]),
            Op::Call(function, args) => match (function.name, function.result) {
                ("parseJson", _) => Shape::json(),
                ("math.ceil" | "math.floor" | "math.round" | "math.trunc", _) | (_, Some("double" | "decimal")) => {
                    Shape::Fractional
                }
                ("sum", _) if args.iter().any(|list| matches!(list.shape.item(), Shape::Fractional)) => {
                    Shape::Fractional
                }
                ("lists.range", _) => Shape::Unknown,
                (_, None | Some("list" | "map")) => one_of(args),
                _ => Shape::Unknown,
            },
            Op::Constant(constant) if matches!(constant.known_type(), Some("double" | "decimal")) => Shape::Fractional,
            _ => Shape::Unknown,
        }
    }

    /// Two integers divide without a fraction, and JavaScript writes 10.0 as `10`. The result must not depend on that.
    pub fn check_division(&mut self, pair: &[ExprNode; 2], written: &[IdedExpr], span: Range<usize>) {
        if pair.iter().any(is_fractional) {
            return;
        }
        let operands = json_operands(pair, written);
        let Some((unclear, _)) = operands.first() else { return };
        let spelling = |convert: &str| {
            let mut text = self.source[span.clone()].to_owned();
            for operand in operands.iter().rev().map(|(_, written)| self.spans.whole(written)) {
                text.insert(operand.end - span.start, ')');
                text.insert_str(operand.start - span.start, &format!("{convert}("));
            }
            SourceSite::new(&text)
        };
        let message =
            format!("no schema says whether {} is an integer, and `10 / 4` is 2 where `10.0 / 4` is 2.5", unclear.site);
        let [double, decimal, int] = ["double", "decimal", "int"].map(spelling);
        let help = format!("to keep the fraction, write {double}, or for money {decimal}; to drop it, write {int}");
        self.refuse_if_reachable(CompileError::new(span, message).help(help));
    }

    pub fn check_field(&mut self, operand: &ExprNode, field: &str, presence: Presence, span: Range<usize>) {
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

/// Goes from left to right, and into other arithmetic: a product that has been made as a double is no longer exact.
fn json_operands<'n>(pair: &'n [ExprNode; 2], written: &'n [IdedExpr]) -> Vec<(&'n ExprNode, &'n IdedExpr)> {
    let from_json = pair.iter().zip(written).filter(|(node, _)| matches!(node.shape, Shape::Json(_)));
    let innermost = from_json.flat_map(|(node, written)| match (&node.op, &written.expr) {
        // A conditional that a constant decides has three arguments, and compiles to one of them.
        (Op::Arithmetic(_, pair), Expr::Call(call)) if call.args.len() == 2 => json_operands(pair, &call.args),
        _ => vec![(node, written)],
    });
    innermost.collect()
}

fn is_fractional(node: &ExprNode) -> bool {
    matches!(node.shape, Shape::Fractional)
}

fn made_from<'n>(parts: impl IntoIterator<Item = &'n ExprNode>) -> Shape {
    Shape::made_from(parts.into_iter().map(|part| &part.shape))
}

fn one_of(choices: &[ExprNode]) -> Shape {
    if !choices.is_empty() && choices.iter().all(is_fractional) { Shape::Fractional } else { made_from(choices) }
}

/// The shape of what comes from a name. That of a literal is not held against an expression, since
/// CEL defines what selecting a field that it lacks gives.
pub fn known_shape(node: &ExprNode) -> Shape {
    let mut root = node;
    loop {
        root = match &root.op {
            Op::Slot(_) | Op::Local(_) => return node.shape.clone(),
            Op::Select(select) => &select.operand,
            Op::Index(pair, _) => &pair[0],
            Op::Loop(each) => &each.range,
            _ if enums::is_of_names(&node.shape) => return node.shape.clone(),
            _ if is_fractional(node) => return Shape::Fractional,
            _ => return Shape::made_from([&node.shape]),
        }
    }
}
