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
pub const MACROS: [(&str, &str); 20] = [
    ("has", "has(value.field)"),
    ("cel.bind", "cel.bind(x, value, result)"),
    ("all", "list.all(x, condition)"),
    ("exists", "list.exists(x, condition)"),
    ("exists_one", "list.exists_one(x, condition)"),
    ("all", "list.all(i, x, condition)"),
    ("exists", "list.exists(i, x, condition)"),
    ("exists_one", "list.exists_one(i, x, condition)"),
    ("existsOne", "list.existsOne(x, condition)"),
    ("existsOne", "list.existsOne(i, x, condition)"),
    ("transformList", "list.transformList(i, x, result)"),
    ("transformMap", "map.transformMap(k, v, result)"),
    ("transformMapEntry", "map.transformMapEntry(k, v, {key: result})"),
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
        let usages = Vec::from_iter(MACROS.iter().filter(|(known, _)| *known == name).map(|(_, usage)| *usage));
        let usage = Some(usages.join("` or `")).filter(|usage| !usage.is_empty())?;
        Some(self.macro_call(name, target, args).unwrap_or_else(|| {
            let error = CompileError::new(self.spans.name(expr), format!("`{name}` is not called like this"));
            if let Some(target) = target {
                self.node(target);
            }
            self.refuse(error.help(format!("write `{usage}`")))
        }))
    }

    fn macro_call(&mut self, name: &str, target: Option<&IdedExpr>, args: &[IdedExpr]) -> Option<Op> {
        let identifier = |at: usize| match args.get(at).map(|arg| &arg.expr) {
            Some(Expr::Ident(variable)) => Some(variable.as_str()),
            _ => None,
        };
        let variable = identifier(0);
        let one = variable.map(|item| (item, None));
        let two = variable.zip(identifier(1)).filter(|(key, item)| key != item).map(|(key, item)| (key, Some(item)));
        Some(match (name, target, args) {
            ("has", None, [field]) => self.has(field),
            ("cel.bind", None, [_, value, body]) => self.bind(BindKind::Plain, variable?, value, body),
            ("optMap", Some(value), [_, body]) => self.bind(BindKind::OptMap, variable?, value, body),
            ("optFlatMap", Some(value), [_, body]) => self.bind(BindKind::OptFlatMap, variable?, value, body),
            ("or", Some(optional), [fallback]) => self.fallback(optional, fallback, Op::OrOptional),
            ("orValue", Some(optional), [fallback]) => self.fallback(optional, fallback, Op::OrValue),
            ("all", Some(range), [_, body]) => self.each(range, one?, body, |_| LoopKind::All),
            ("exists", Some(range), [_, body]) => self.each(range, one?, body, |_| LoopKind::Exists),
            ("exists_one" | "existsOne", Some(range), [_, body]) => {
                self.each(range, one?, body, |_| LoopKind::ExistsOne)
            }
            ("filter", Some(range), [_, body]) => self.each(range, one?, body, |_| LoopKind::Filter(None)),
            ("sortBy", Some(range), [_, body]) => self.each(range, one?, body, |_| LoopKind::SortBy),
            ("map", Some(range), [_, body]) => self.each(range, one?, body, |_| LoopKind::Map),
            ("map", Some(range), [_, condition, result]) => {
                self.each(range, one?, condition, |compiler| LoopKind::Filter(Some(compiler.node(result))))
            }
            ("all", Some(range), [_, _, body]) => self.each(range, two?, body, |_| LoopKind::All),
            ("exists", Some(range), [_, _, body]) => self.each(range, two?, body, |_| LoopKind::Exists),
            ("exists_one" | "existsOne", Some(range), [_, _, body]) => {
                self.each(range, two?, body, |_| LoopKind::ExistsOne)
            }
            ("transformList", Some(range), [_, _, body]) => self.each(range, two?, body, |_| LoopKind::Map),
            ("transformList", Some(range), [_, _, condition, result]) => {
                self.each(range, two?, condition, |compiler| LoopKind::Filter(Some(compiler.node(result))))
            }
            ("transformMap" | "transformMapEntry", Some(range), [_, _, condition @ .., body])
                if condition.len() < 2 =>
            {
                let kind = if name == "transformMap" { LoopKind::MapValues } else { LoopKind::MapEntries };
                self.each(range, two?, body, |compiler| kind(condition.first().map(|it| compiler.node(it))))
            }
            _ => return None,
        })
    }

    /// `kind` runs while the variables are in sight.
    fn each(
        &mut self,
        range: &IdedExpr,
        (first, second): (&str, Option<&str>),
        body: &IdedExpr,
        kind: impl FnOnce(&mut Self) -> LoopKind,
    ) -> Op {
        let range = self.node(range);
        let (nodes_before, item) = (self.nodes_made, known_shape(&range).item());
        let inside = |compiler: &mut Self| (compiler.node(body), kind(compiler));
        let (local, (body, kind)) = match second {
            None => self.with_local(first, item, inside),
            Some(second) => {
                self.with_local(first, Shape::Unknown, |compiler| compiler.with_local(second, item, inside).1)
            }
        };
        let turn_cost = (self.nodes_made - nodes_before).div_ceil(NODES_PER_UNIT);
        Op::Loop(Box::new(Loop { kind, range, local, has_two_variables: second.is_some(), body, turn_cost }))
    }

    fn bind(&mut self, kind: BindKind, variable: &str, value: &IdedExpr, body: &IdedExpr) -> Op {
        let value = self.node(value);
        let (local, body) = self.with_local(variable, known_shape(&value), |compiler| compiler.node(body));
        Op::Bind(Box::new(Bind { kind, value, local, body }))
    }

    pub fn with_local<T>(&mut self, variable: &str, shape: Shape, inside: impl FnOnce(&mut Self) -> T) -> (usize, T) {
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
