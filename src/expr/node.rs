//! The tree that an expression compiles to.

use std::sync::atomic::AtomicUsize;

use jiff::tz::TimeZone;

use super::Slot;
use super::arithmetic::Operator;
use super::compare::Relation;
use super::constant::Constant;
use super::error::SourceSite;
use super::functions::{Function, WithPattern, WithZone};
use super::pattern::Pattern;
use crate::base::value::shape::Shape;

#[derive(Debug)]
pub struct ExprNode {
    pub op: Op,
    pub site: SourceSite,
    /// What a schema, or the expression itself, says of its result.
    pub shape: Shape,
}

#[derive(Debug)]
pub enum Op {
    Constant(Constant),
    Slot(Slot),
    /// A loop variable or binding, by how many others enclose it.
    Local(usize),
    Select(Box<Select>),
    Has(Box<ExprNode>, Box<str>),
    Index(Box<[ExprNode; 2]>, Presence),
    Not(Box<ExprNode>),
    And(Box<[ExprNode; 2]>),
    Or(Box<[ExprNode; 2]>),
    Conditional(Box<[ExprNode; 3]>),
    Compare(Relation, Box<[ExprNode; 2]>),
    In(Box<[ExprNode; 2]>),
    Negate(Box<ExprNode>),
    Arithmetic(Operator, Box<[ExprNode; 2]>),
    /// A method's receiver is its first argument.
    Call(&'static Function, Box<[ExprNode]>),
    PreparedCall(Box<PreparedCall>),
    Matches(Box<ExprNode>, Box<Pattern>),
    List(Box<[(ExprNode, Presence)]>),
    Map(Box<[(ExprNode, ExprNode, Presence)]>),
    Loop(Box<Loop>),
    Bind(Box<Bind>),
    /// `a.or(b)`, which evaluates `b` only if `a` is empty.
    OrOptional(Box<[ExprNode; 2]>),
    /// `a.orValue(b)`, likewise.
    OrValue(Box<[ExprNode; 2]>),
}

/// Whether a selection, index, item or entry is written with `?`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Required,
    Optional,
}

#[derive(Debug)]
pub struct Select {
    pub operand: ExprNode,
    pub field: Box<str>,
    pub presence: Presence,
    /// An error suggests this, which is the same selection spelled with `.?`.
    pub as_optional: SourceSite,
    /// The field was last found at this place in its map. It is only a hint.
    pub last_place: AtomicUsize,
}

/// A call with a constant argument that was worked out while compiling.
#[derive(Debug)]
pub struct PreparedCall {
    pub function: &'static Function,
    pub args: Box<[ExprNode]>,
    pub prepared: Prepared,
}

#[derive(Debug)]
pub enum Prepared {
    Pattern(WithPattern, Pattern),
    Zone(WithZone, TimeZone),
}

#[derive(Debug)]
pub struct Loop {
    pub kind: LoopKind,
    pub range: ExprNode,
    pub local: usize,
    /// If so, `local` holds the index or key, and the next local the item or value.
    pub has_two_variables: bool,
    pub body: ExprNode,
    /// The work of one turn, which grows with the body.
    pub turn_cost: usize,
}

#[derive(Debug)]
pub enum LoopKind {
    All,
    Exists,
    ExistsOne,
    Map,
    /// Keeps the items for which the body holds, or what the given node makes of them.
    Filter(Option<ExprNode>),
    SortBy,
    /// Makes a map with the same keys, of those for which the given node holds.
    MapValues(Option<ExprNode>),
    /// Makes one map of the maps that the body gives, likewise.
    MapEntries(Option<ExprNode>),
}

#[derive(Debug)]
pub struct Bind {
    pub kind: BindKind,
    pub value: ExprNode,
    pub local: usize,
    pub body: ExprNode,
}

#[derive(Clone, Copy, Debug)]
pub enum BindKind {
    Plain,
    OptMap,
    OptFlatMap,
}

impl ExprNode {
    pub fn constant(&self) -> Option<&Constant> {
        if let Op::Constant(constant) = &self.op { Some(constant) } else { None }
    }

    pub fn constant_text(&self) -> Option<&str> {
        if let Constant::String(text) = self.constant()? { Some(text) } else { None }
    }

    /// Whether it can be replaced by its result, given that its operands already have been.
    pub fn is_foldable(&self) -> bool {
        match &self.op {
            Op::Constant(_) | Op::Slot(_) | Op::Local(_) | Op::Loop(_) | Op::Bind(_) => false,
            Op::Call(function, _) if function.reads_clock => false,
            _ => !self.any_child(&|child| child.constant().is_none()),
        }
    }

    /// Whether the way that it is written makes it an optional.
    pub fn is_optional(&self) -> bool {
        let gives_one = |function: &Function| {
            matches!(function.name, "first" | "last" | "optional.of" | "optional.ofNonZeroValue" | "regex.extract")
        };
        match &self.op {
            Op::Constant(constant) => constant.known_type().is_none(),
            Op::Select(select) => select.presence == Presence::Optional || select.operand.is_optional(),
            Op::Index(pair, presence) => *presence == Presence::Optional || pair[0].is_optional(),
            Op::Bind(bind) => !matches!(bind.kind, BindKind::Plain) || bind.body.is_optional(),
            Op::Conditional(parts) => parts[1..].iter().all(ExprNode::is_optional),
            Op::Call(function, _) => gives_one(function),
            Op::PreparedCall(call) => gives_one(call.function),
            Op::OrOptional(_) => true,
            _ => false,
        }
    }

    pub fn any_child(&self, test: &dyn Fn(&ExprNode) -> bool) -> bool {
        match &self.op {
            Op::Constant(_) | Op::Slot(_) | Op::Local(_) => false,
            Op::Select(select) => test(&select.operand),
            Op::Has(operand, _) | Op::Not(operand) | Op::Negate(operand) | Op::Matches(operand, _) => test(operand),
            Op::Index(pair, _)
            | Op::And(pair)
            | Op::Or(pair)
            | Op::Compare(_, pair)
            | Op::In(pair)
            | Op::Arithmetic(_, pair)
            | Op::OrOptional(pair)
            | Op::OrValue(pair) => pair.iter().any(test),
            Op::Conditional(parts) => parts.iter().any(test),
            Op::Call(_, args) => args.iter().any(test),
            Op::PreparedCall(call) => call.args.iter().any(test),
            Op::List(items) => items.iter().any(|(item, _)| test(item)),
            Op::Map(entries) => entries.iter().any(|(key, value, _)| test(key) || test(value)),
            Op::Loop(each) => match &each.kind {
                LoopKind::Filter(Some(part)) | LoopKind::MapValues(Some(part)) | LoopKind::MapEntries(Some(part))
                    if test(part) =>
                {
                    true
                }
                _ => test(&each.range) || test(&each.body),
            },
            Op::Bind(bind) => test(&bind.value) || test(&bind.body),
        }
    }

    pub fn known_type(&self) -> Option<&'static str> {
        match &self.op {
            Op::Constant(constant) => constant.known_type(),
            Op::Has(..) | Op::Not(_) | Op::And(_) | Op::Or(_) | Op::Compare(..) | Op::In(_) | Op::Matches(..) => {
                Some("bool")
            }
            Op::Conditional(parts) => parts[1].known_type().filter(|&name| parts[2].known_type() == Some(name)),
            Op::Negate(operand) => operand.known_type(),
            Op::Arithmetic(_, pair) => match (pair[0].known_type(), pair[1].known_type()) {
                // These combine only with their own kind.
                (Some(name @ ("string" | "bytes" | "list")), _) | (_, Some(name @ ("string" | "bytes" | "list"))) => {
                    Some(name)
                }
                (Some(name @ ("int" | "uint" | "double" | "decimal")), right) if right == Some(name) => Some(name),
                _ => None,
            },
            Op::Call(function, _) => function.result,
            Op::PreparedCall(call) => call.function.result,
            Op::List(_) => Some("list"),
            Op::Map(_) => Some("map"),
            Op::Loop(each) => match each.kind {
                LoopKind::All | LoopKind::Exists | LoopKind::ExistsOne => Some("bool"),
                LoopKind::Map | LoopKind::Filter(_) | LoopKind::SortBy => Some("list"),
                LoopKind::MapValues(_) | LoopKind::MapEntries(_) => Some("map"),
            },
            Op::Bind(bind) => bind.body.known_type().filter(|_| matches!(bind.kind, BindKind::Plain)),
            Op::Slot(_) | Op::Local(_) | Op::Select(_) | Op::Index(..) | Op::OrOptional(_) | Op::OrValue(_) => None,
        }
    }
}
