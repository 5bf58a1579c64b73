//! The tree that an expression compiles to.

use super::Slot;
use super::arithmetic::Operator;
use super::compare::Relation;
use super::constant::Constant;
use super::error::Site;
use super::functions::Function;
use super::pattern::Pattern;
use crate::value::shape::Shape;

#[derive(Debug)]
pub struct Node {
    pub op: Op,
    pub site: Site,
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
    Has(Box<Node>, Box<str>),
    Index(Box<[Node; 2]>, Presence),
    Not(Box<Node>),
    And(Box<[Node; 2]>),
    Or(Box<[Node; 2]>),
    Conditional(Box<[Node; 3]>),
    Compare(Relation, Box<[Node; 2]>),
    In(Box<[Node; 2]>),
    Negate(Box<Node>),
    Arithmetic(Operator, Box<[Node; 2]>),
    /// A method's receiver is its first argument.
    Call(&'static Function, Box<[Node]>),
    Matches(Box<Node>, Box<Pattern>),
    List(Box<[(Node, Presence)]>),
    Map(Box<[(Node, Node, Presence)]>),
    Loop(Box<Loop>),
    Bind(Box<Bind>),
    /// `a.or(b)`, which evaluates `b` only if `a` is empty.
    OrOptional(Box<[Node; 2]>),
    /// `a.orValue(b)`, likewise.
    OrValue(Box<[Node; 2]>),
}

/// Whether a selection, index, item or entry is written with `?`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Required,
    Optional,
}

#[derive(Debug)]
pub struct Select {
    pub operand: Node,
    pub field: Box<str>,
    pub presence: Presence,
    /// The same selection spelled with `.?`, for the error to suggest.
    pub as_optional: Site,
}

#[derive(Debug)]
pub struct Loop {
    pub kind: LoopKind,
    pub range: Node,
    pub local: usize,
    pub body: Node,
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
    Filter(Option<Node>),
    SortBy,
}

#[derive(Debug)]
pub struct Bind {
    pub kind: BindKind,
    pub value: Node,
    pub local: usize,
    pub body: Node,
}

#[derive(Clone, Copy, Debug)]
pub enum BindKind {
    Plain,
    OptMap,
    OptFlatMap,
}

impl Node {
    pub fn constant(&self) -> Option<&Constant> {
        match &self.op {
            Op::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    pub fn constant_text(&self) -> Option<&str> {
        match &self.op {
            Op::Constant(Constant::String(text)) => Some(text),
            _ => None,
        }
    }

    /// Whether it can be replaced by its result, given that its operands already have been.
    pub fn is_foldable(&self) -> bool {
        let fixed = |node: &Node| node.constant().is_some();
        match &self.op {
            Op::Constant(_) | Op::Slot(_) | Op::Local(_) | Op::Loop(_) | Op::Bind(_) => false,
            Op::Select(select) => fixed(&select.operand),
            Op::Has(operand, _) | Op::Not(operand) | Op::Negate(operand) | Op::Matches(operand, _) => fixed(operand),
            Op::Index(pair, _)
            | Op::And(pair)
            | Op::Or(pair)
            | Op::Compare(_, pair)
            | Op::In(pair)
            | Op::Arithmetic(_, pair)
            | Op::OrOptional(pair)
            | Op::OrValue(pair) => pair.iter().all(fixed),
            Op::Conditional(parts) => parts.iter().all(fixed),
            Op::Call(function, args) => !function.reads_clock && args.iter().all(fixed),
            Op::List(items) => items.iter().all(|(item, _)| fixed(item)),
            Op::Map(entries) => entries.iter().all(|(key, value, _)| fixed(key) && fixed(value)),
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
            Op::List(_) => Some("list"),
            Op::Map(_) => Some("map"),
            Op::Loop(each) => match each.kind {
                LoopKind::All | LoopKind::Exists | LoopKind::ExistsOne => Some("bool"),
                LoopKind::Map | LoopKind::Filter(_) | LoopKind::SortBy => Some("list"),
            },
            Op::Bind(bind) => bind.body.known_type().filter(|_| matches!(bind.kind, BindKind::Plain)),
            Op::Slot(_) | Op::Local(_) | Op::Select(_) | Op::Index(..) | Op::OrOptional(_) | Op::OrValue(_) => None,
        }
    }
}
