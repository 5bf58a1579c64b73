//! Refuses to compare an enum with what it can never equal, which would filter every record in silence.

use cel::IdedExpr;
use cel::common::ast::Expr;

use super::Compiler;
use crate::base::text::closest;
use crate::base::value::Value;
use crate::base::value::shape::{EnumShape, Shape};
use crate::expr::CompileError;
use crate::expr::compare::Relation;
use crate::expr::constant::Constant;
use crate::expr::node::{ExprNode, Op};

/// How each message of this check begins.
pub const ENUM_MISTAKE: &str = "the enum in";
const NAMES_LISTED: usize = 20;

/// What is known of the other side of a comparison.
enum Other<'n> {
    Text(&'n str),
    /// It holds the value, if that is a constant.
    Number(Option<f64>),
}

impl Compiler<'_> {
    pub fn check_enums(&mut self, expr: &IdedExpr, op: &Op) {
        let Expr::Call(call) = &expr.expr else { return };
        let [left, right] = &call.args[..] else { return };
        match op {
            Op::Compare(relation, pair) => {
                let is_ordering = !matches!(relation, Relation::Equal | Relation::NotEqual);
                for (subject, other, written) in [(&pair[0], &pair[1], right), (&pair[1], &pair[0], left)] {
                    let mut others = values_of(other);
                    // Any text has a place in the order of names, and any number in that of numbers.
                    let is_numeric = matches!(&subject.shape, Shape::Enum(it) if !it.numbers.is_empty());
                    others.retain(|other| !is_ordering || matches!(other, Other::Number(_)) && !is_numeric);
                    self.check_against(subject, &subject.shape, others, written);
                }
            }
            Op::In(pair) => {
                let [item, collection] = &**pair;
                self.check_against(item, &item.shape, members_of(collection), right);
                self.check_against(collection, &collection.shape.item(), values_of(item), left);
            }
            // A map that is written out, with an entry for each name.
            Op::Index(pair, _) if matches!(&left.expr, Expr::Map(_)) => {
                self.check_against(&pair[1], &pair[1].shape, members_of(&pair[0]), left);
            }
            _ => {}
        }
    }

    fn check_against(&mut self, subject: &ExprNode, shape: &Shape, others: Vec<Other<'_>>, written: &IdedExpr) {
        let Shape::Enum(definition) = shape else { return };
        for other in others {
            if let Some((message, help)) = self.mismatch(definition, &other) {
                let message = format!("{ENUM_MISTAKE} {} {message}", subject.site);
                self.refuse_if_reachable(CompileError::new(self.spans.whole(written), message).help(help));
            }
        }
    }

    /// Says what is wrong and what to do, if the enum can never equal `other`.
    fn mismatch(&self, of: &EnumShape, other: &Other<'_>) -> Option<(String, String)> {
        let (spelling, message) = match *other {
            Other::Text(name) if of.names.iter().any(|known| known == name) => return None,
            // The text may have come from `env`, whose values are never quoted.
            Other::Text(name) if self.scope.env_reads > 0 && !self.source.contains(name) => {
                (name.to_owned(), "has no such name".to_owned())
            }
            Other::Text(name) => (name.to_owned(), format!("has no name `{name}`")),
            Other::Number(number) if of.numbers.is_empty() => {
                (number.map(|it| it.to_string()).unwrap_or_default(), "shows as its name, not as a number".to_owned())
            }
            Other::Number(Some(number)) if !of.numbers.contains(&number) => {
                (String::new(), "has no such number".into())
            }
            Other::Number(_) => return None,
        };
        let names = || of.names.iter().map(String::as_str);
        let synonym = of.synonyms.iter().find(|(synonym, _)| *synonym == spelling).map(|(_, name)| name.as_str());
        let similar = || {
            // Protobuf's style puts the enum's own name first, as in `KIND_PAID`.
            let ending = format!("_{}", spelling.to_uppercase());
            names().find(|name| name.ends_with(&ending)).or_else(|| closest(&spelling, names()))
        };
        let mut help = match synonym.or_else(|| matches!(other, Other::Text(_)).then(similar).flatten()) {
            Some(name) => format!("did you mean `\"{name}\"`?"),
            None => {
                let all =
                    names().map(|name| format!("`\"{name}\"`")).chain(of.numbers.iter().map(|it| format!("`{it}`")));
                let more = if of.names.len() + of.numbers.len() > NAMES_LISTED { ", …" } else { "" };
                format!("it is one of {}{more}.", Vec::from_iter(all.take(NAMES_LISTED)).join(", "))
            }
        };
        help.push_str(" For a value that only another version of the schema has, put the enum in `dyn(…)`");
        Some((message, help))
    }
}

fn values_of(node: &ExprNode) -> Vec<Other<'_>> {
    match (&node.op, &node.shape) {
        (Op::Constant(constant), _) => of_constant(constant).into_iter().collect(),
        (Op::Conditional(parts), _) => parts[1..].iter().flat_map(values_of).collect(),
        (_, Shape::Texts(texts)) => texts.iter().map(|text| Other::Text(text)).collect(),
        _ if matches!(node.known_type(), Some("int" | "uint" | "double" | "decimal")) => vec![Other::Number(None)],
        _ => Vec::new(),
    }
}

/// A list's items or a map's keys.
fn members_of(node: &ExprNode) -> Vec<Other<'_>> {
    match (&node.op, &node.shape) {
        (Op::Constant(Constant::List(items)), _) => items.iter().filter_map(of_constant).collect(),
        (Op::Constant(Constant::Map(entries)), _) => entries.iter().filter_map(|(key, _)| of_constant(key)).collect(),
        (Op::List(items), _) => items.iter().flat_map(|(item, _)| values_of(item)).collect(),
        (Op::Map(entries), _) => entries.iter().flat_map(|(key, ..)| values_of(key)).collect(),
        (_, Shape::List(item)) => match &**item {
            Shape::Texts(texts) => texts.iter().map(|text| Other::Text(text)).collect(),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

fn of_constant(constant: &Constant) -> Option<Other<'_>> {
    Some(match constant {
        Constant::String(text) => Other::Text(text),
        Constant::Optional(content) => return of_constant(content),
        Constant::Plain(Value::Int(number)) => Other::Number(Some(*number as f64)),
        Constant::Plain(Value::UInt(number)) => Other::Number(Some(*number as f64)),
        Constant::Plain(Value::Double(number)) => Other::Number(Some(*number)),
        Constant::Number(digits) | Constant::Decimal(digits) => Other::Number(digits.parse().ok()),
        _ => return None,
    })
}

/// The shape of text that is written out, of a list of such, and of an enum with a default.
pub fn shape_of(op: &Op) -> Option<Shape> {
    match op {
        Op::Constant(Constant::String(text)) => Some(Shape::Texts([text.to_string()].into())),
        Op::List(items) => Shape::list_of_texts(items.iter().map(|(item, _)| item.shape.clone())),
        Op::OrValue(pair) => match (&pair[0].shape, &pair[1].shape) {
            (Shape::Enum(definition), Shape::Texts(defaults)) => {
                let mut definition = EnumShape::clone(definition);
                let new = Vec::from_iter(defaults.iter().filter(|it| !definition.names.contains(it)).cloned());
                definition.names.extend(new);
                Some(Shape::Enum(definition.into()))
            }
            _ => None,
        },
        _ => None,
    }
}

/// Whether only this check looks at the shape, which may then be passed on from any expression.
pub fn is_of_names(shape: &Shape) -> bool {
    match shape {
        Shape::List(item) => is_of_names(item),
        shape => matches!(shape, Shape::Enum(_) | Shape::Texts(_)),
    }
}
