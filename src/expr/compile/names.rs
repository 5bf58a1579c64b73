//! Identifiers, selections and `env`.

use std::ops::Range;

use cel::IdedExpr;
use cel::common::ast::Expr;

use super::Compiler;
use crate::base::value::Value;
use crate::expr::CompileError;
use crate::expr::constant::Constant;
use crate::expr::error::SourceSite;
use crate::expr::node::{Op, Presence, Select};
use crate::expr::scope::TYPES;

impl Compiler<'_> {
    pub fn identifier(&mut self, expr: &IdedExpr, name: &str) -> Op {
        if let Some(depth) = self.locals.iter().rposition(|(local, _)| local == name) {
            return Op::Local(depth);
        }
        // A leading dot reaches past the locals.
        let name = name.trim_start_matches('.');
        if let Some(slot) = self.scope.find(name) {
            self.scope.reads.push(slot);
            self.scope.env_reads += usize::from(self.scope.declared[slot.index()].is_from_env);
            return Op::Slot(slot);
        }
        let span = self.spans.whole(expr);
        match name {
            "env" => self.refuse(env_needs_a_name(span)),
            _ => type_named(name).unwrap_or_else(|| self.refuse(self.unknown_name(span, name))),
        }
    }

    fn unknown_name(&self, span: Range<usize>, name: &str) -> CompileError {
        let declared =
            self.scope.declared.iter().map(|declared| declared.name.as_str()).filter(|name| !name.is_empty());
        let mut known: Vec<&str> =
            declared.chain(self.locals.iter().map(|(local, _)| local.as_str())).chain(["env"]).collect();
        known.sort_unstable();
        known.dedup();
        let error = CompileError::new(span, format!("unknown name `{name}`"))
            .help(format!("the names here are `{}`", known.join("`, `")))
            .suggest(name, known.into_iter().chain(["true", "false", "null"]));
        let error = match self.scope.absent {
            Some((absent, help)) if absent == name => error.help(help),
            _ => error,
        };
        CompileError { unknown_name: Some(name.to_owned()), ..error }
    }

    pub fn is_variable(&self, name: &str) -> bool {
        self.locals.iter().any(|(local, _)| local == name) || self.scope.find(name).is_some()
    }

    fn is_env(&self, expr: &IdedExpr) -> bool {
        matches!(&expr.expr, Expr::Ident(name) if name == "env" && !self.is_variable(name))
    }

    pub fn select(&mut self, expr: &IdedExpr, operand: &IdedExpr, field: &str, presence: Presence) -> Op {
        let (whole, name) = (self.spans.whole(expr), self.spans.name(expr));
        if self.is_env(operand) {
            return self.env_variable(whole, field, presence);
        }
        if let Some(op) = dotted_name(expr).as_deref().and_then(type_named) {
            return op;
        }
        let operand = self.node(operand);
        self.check_field(&operand, field, presence, name.clone());
        let as_optional = SourceSite::new(&format!("{}?{}", &self.source[whole.start..name.start], &self.source[name]));
        Op::Select(Box::new(Select { operand, field: field.into(), presence, as_optional, last_place: 0.into() }))
    }

    pub fn index(&mut self, expr: &IdedExpr, operand: &IdedExpr, key: &IdedExpr, presence: Presence) -> Op {
        let (key_span, key_node) = (self.spans.whole(key), self.node(key));
        if self.is_env(operand) {
            // It must be a literal: a computed name could be another variable's value, and errors quote the name.
            return match (&key.expr, key_node.constant_text()) {
                (Expr::Literal(_), Some(name)) => self.env_variable(self.spans.whole(expr), name, presence),
                _ => self.refuse(env_needs_a_name(self.spans.whole(expr))),
            };
        }
        let operand = self.node(operand);
        if let (Expr::Literal(_), Some(field)) = (&key.expr, key_node.constant_text()) {
            // Indexing is the way to a field that an open schema does not list.
            self.check_field(&operand, field, Presence::Optional, key_span);
        }
        Op::Index(Box::new([operand, key_node]), presence)
    }

    pub fn has(&mut self, argument: &IdedExpr) -> Op {
        let Expr::Select(select) = &argument.expr else {
            self.node(argument);
            let error = CompileError::new(self.spans.whole(argument), "`has` takes a field, as in `has(value.id)`");
            return self
                .refuse(error.help("for a key, write `\"id\" in value`; for an optional, `value.?id.hasValue()`"));
        };
        if self.is_env(&select.operand) {
            return Op::Constant(Constant::Plain(Value::Bool(self.scope.env.contains_key(&select.field))));
        }
        let operand = self.node(&select.operand);
        self.check_field(&operand, &select.field, Presence::Optional, self.spans.name(argument));
        Op::Has(Box::new(operand), select.field.as_str().into())
    }

    fn env_variable(&mut self, span: Range<usize>, name: &str, presence: Presence) -> Op {
        self.scope.env_reads += 1;
        match (self.scope.env.get(name).map(|text| Value::String(text)), presence) {
            (found, Presence::Optional) => Op::Constant(Constant::of(Value::Optional(found.as_ref()))),
            (Some(found), Presence::Required) => Op::Constant(Constant::of(found)),
            (None, Presence::Required) => self.refuse_if_reachable(
                CompileError::new(span, format!("the environment variable `{name}` is not set"))
                    .help(format!("set it, or give a default: `env.?{name}.orValue(\"…\")`"))
                    .suggest(name, self.scope.env.keys().map(String::as_str)),
            ),
        }
    }
}

fn env_needs_a_name(span: Range<usize>) -> CompileError {
    CompileError::new(span, "`env` gives one variable at a time, by a name that is written out")
        .help("write `env.NAME`, `env.?NAME` or `has(env.NAME)`")
}

fn type_named(name: &str) -> Option<Op> {
    TYPES.iter().find(|&&known| known == name).map(|name| Op::Constant(Constant::Plain(Value::Type(name))))
}

fn dotted_name(expr: &IdedExpr) -> Option<String> {
    match &expr.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) => Some(format!("{}.{}", dotted_name(&select.operand)?, select.field)),
        _ => None,
    }
}
