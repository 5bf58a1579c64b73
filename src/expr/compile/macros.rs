//! Calls that bind a variable or may skip an argument.

use cel::IdedExpr;
use cel::common::ast::Expr;

use super::Compiler;
use super::shapes::known_shape;
use crate::base::value::shape::Shape;
use crate::expr::CompileError;
use crate::expr::constant::Constant;
use crate::expr::node::{Bind, BindKind, ExprNode, Loop, LoopKind, Op};

/// Each macro's name, and how it is written.
pub const MACROS: [(&str, &str); 12] = [
    ("has", "has(value.field)"),
    ("cel.bind", "cel.bind(x, value, result)"),
    ("all", "list.all(x, condition)"),
    ("exists", "list.exists(x, condition)"),
    ("exists_one", "list.exists_one(x, condition)"),
    ("filter", "list.filter(x, condition)"),
    ("map", "list.map(x, result)"),
    ("sortBy", "list.sortBy(x, key)"),
    ("optMap", "optional.optMap(x, result)"),
    ("optFlatMap", "optional.optFlatMap(x, optional)"),
    ("or", "optional.or(optional)"),
    ("orValue", "optional.orValue(default)"),
];

/// This many nodes of a loop's body take about as long as one unit of other work.
const NODES_PER_UNIT: usize = 4;

impl Compiler<'_> {
    /// `None` if no macro has this name.
    pub fn expand(&mut self, expr: &IdedExpr, name: &str, target: Option<&IdedExpr>, args: &[IdedExpr]) -> Option<Op> {
        let (_, usage) = MACROS.iter().find(|(known, _)| *known == name)?;
        Some(self.macro_call(name, target, args).unwrap_or_else(|| {
            let error = CompileError::new(self.spans.name(expr), format!("`{name}` is not called like this"));
            if let Some(target) = target {
                self.node(target);
            }
            self.refuse(error.help(format!("write `{usage}`")))
        }))
    }

    fn macro_call(&mut self, name: &str, target: Option<&IdedExpr>, args: &[IdedExpr]) -> Option<Op> {
        let variable = match args.first().map(|first| &first.expr) {
            Some(Expr::Ident(variable)) => Some(variable.as_str()),
            _ => None,
        };
        Some(match (name, target, args) {
            ("has", None, [field]) => self.has(field),
            ("cel.bind", None, [_, value, body]) => self.bind(BindKind::Plain, variable?, value, body),
            ("optMap", Some(value), [_, body]) => self.bind(BindKind::OptMap, variable?, value, body),
            ("optFlatMap", Some(value), [_, body]) => self.bind(BindKind::OptFlatMap, variable?, value, body),
            ("or", Some(optional), [fallback]) => self.fallback(optional, fallback, Op::OrOptional),
            ("orValue", Some(optional), [fallback]) => self.fallback(optional, fallback, Op::OrValue),
            ("all", Some(range), [_, body]) => self.each(range, variable?, body, |_| LoopKind::All),
            ("exists", Some(range), [_, body]) => self.each(range, variable?, body, |_| LoopKind::Exists),
            ("exists_one", Some(range), [_, body]) => self.each(range, variable?, body, |_| LoopKind::ExistsOne),
            ("filter", Some(range), [_, body]) => self.each(range, variable?, body, |_| LoopKind::Filter(None)),
            ("sortBy", Some(range), [_, body]) => self.each(range, variable?, body, |_| LoopKind::SortBy),
            ("map", Some(range), [_, body]) => self.each(range, variable?, body, |_| LoopKind::Map),
            ("map", Some(range), [_, condition, result]) => {
                self.each(range, variable?, condition, |compiler| LoopKind::Filter(Some(compiler.node(result))))
            }
            _ => return None,
        })
    }

    /// `kind` runs while the variable is in sight.
    fn each(&mut self, range: &IdedExpr, name: &str, body: &IdedExpr, kind: impl FnOnce(&mut Self) -> LoopKind) -> Op {
        let range = self.node(range);
        let nodes_before = self.nodes_made;
        let (local, (body, kind)) =
            self.with_local(name, known_shape(&range).item(), |compiler| (compiler.node(body), kind(compiler)));
        let turn_cost = (self.nodes_made - nodes_before).div_ceil(NODES_PER_UNIT);
        Op::Loop(Box::new(Loop { kind, range, local, body, turn_cost }))
    }

    fn bind(&mut self, kind: BindKind, variable: &str, value: &IdedExpr, body: &IdedExpr) -> Op {
        let value = self.node(value);
        let (local, body) = self.with_local(variable, known_shape(&value), |compiler| compiler.node(body));
        Op::Bind(Box::new(Bind { kind, value, local, body }))
    }

    fn with_local<T>(&mut self, variable: &str, shape: Shape, inside: impl FnOnce(&mut Self) -> T) -> (usize, T) {
        self.locals.push((variable.to_owned(), shape));
        self.scope.locals = self.scope.locals.max(self.locals.len());
        let result = inside(self);
        self.locals.pop();
        (self.locals.len(), result)
    }

    fn fallback(&mut self, optional: &IdedExpr, fallback: &IdedExpr, op: fn(Box<[ExprNode; 2]>) -> Op) -> Op {
        let optional = self.node(optional);
        let is_present = matches!(optional.constant(), Some(Constant::Optional(_)));
        op(Box::new([optional, self.node_if(!is_present, fallback)]))
    }
}
