//! Finds the function that a call names, and checks how it is called.

use std::ops::Range;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr};

use super::Compiler;
use super::macros::MACROS;
use crate::expr::CompileError;
use crate::expr::functions::{self, Function, Style};
use crate::expr::node::{ExprNode, Op};
use crate::expr::pattern::Pattern;
use crate::expr::scope::NAMESPACES;

impl Compiler<'_> {
    pub fn call(&mut self, expr: &IdedExpr, call: &CallExpr) -> Op {
        let (name, target) = self.callee(call);
        if let Some(op) = self.expand(expr, &name, target, &call.args) {
            return op;
        }
        let span = self.spans.name(expr);
        let written: Vec<&IdedExpr> = target.into_iter().chain(&call.args).collect();
        let Some(function) = functions::all().find(|function| function.name == name) else {
            // The first argument of a misspelt macro is a variable that nothing declares.
            let may_bind = match call.args.as_slice() {
                [IdedExpr { expr: Expr::Ident(first), .. }, _, ..] => !self.is_variable(first),
                _ => false,
            };
            for arg in &written[..written.len() - if may_bind { call.args.len() } else { 0 }] {
                self.node(arg);
            }
            return self.refuse(unknown_function(span, &name));
        };
        let args: Vec<ExprNode> = written.iter().map(|arg| self.node(arg)).collect();
        if let Some(error) = misuse(span, function, target.is_some(), args.len()) {
            return self.refuse(error);
        }
        if let Some((at, check)) = function.text_check
            && let Some(Err(error)) = args.get(at).and_then(ExprNode::constant_text).map(check)
        {
            return self.refuse_if_reachable(CompileError::new(self.spans.whole(written[at]), error.cause()));
        }
        if name == "matches" { self.matches(function, args, written[1]) } else { Op::Call(function, args.into()) }
    }

    /// `math.abs(x)` parses as a method of `math`.
    fn callee<'e>(&self, call: &'e CallExpr) -> (String, Option<&'e IdedExpr>) {
        match call.target.as_deref() {
            Some(IdedExpr { expr: Expr::Ident(namespace), .. })
                if NAMESPACES.contains(&namespace.as_str()) && !self.is_variable(namespace) =>
            {
                (format!("{namespace}.{}", call.func_name), None)
            }
            target => (call.func_name.trim_start_matches('.').to_owned(), target),
        }
    }

    fn matches(&mut self, function: &'static Function, mut args: Vec<ExprNode>, pattern: &IdedExpr) -> Op {
        match args[1].constant_text().map(|source| Pattern::constant(source, &self.scope.patterns)) {
            None => Op::Call(function, args.into()),
            Some(Ok(pattern)) => Op::Matches(Box::new(args.swap_remove(0)), Box::new(pattern)),
            Some(Err(reason)) => self.refuse_if_reachable(CompileError::new(
                self.spans.whole(pattern),
                format!("this is not a valid regular expression: {reason}"),
            )),
        }
    }
}

/// `given` counts the receiver.
fn misuse(span: Range<usize>, function: &Function, has_receiver: bool, given: usize) -> Option<CompileError> {
    let name = function.name;
    let mistake = |what: &str| CompileError::new(span.clone(), format!("`{name}` {what}"));
    match (function.style, has_receiver) {
        (Style::Global, true) => return Some(mistake("is not a method").help(format!("write `{name}(…)`"))),
        (Style::Method, false) => return Some(mistake("is a method").help(format!("write `x.{name}(…)`"))),
        _ if function.arity.contains(&given) => return None,
        _ => {}
    }
    let receiver = usize::from(has_receiver);
    let takes = match (function.arity.start() - receiver, function.arity.end() - receiver) {
        (0, 0) => "no arguments".to_owned(),
        (1, 1) => "1 argument".to_owned(),
        (least, most) if least == most => format!("{least} arguments"),
        (least, most) if least + 1 == most => format!("{least} or {most} arguments"),
        (least, _) => format!("{least} or more arguments"),
    };
    Some(mistake(&format!("takes {takes}, not {}", given - receiver)))
}

fn unknown_function(span: Range<usize>, name: &str) -> CompileError {
    let error = CompileError::new(span, format!("unknown function `{name}`"));
    let known = || functions::all().map(|function| function.name).chain(MACROS.map(|(name, _)| name));
    let in_other_languages = match name {
        "len" | "length" | "count" => Some("size"),
        "upper" | "toUpper" | "toUpperCase" => Some("upperAscii"),
        "lower" | "toLower" | "toLowerCase" => Some("lowerAscii"),
        "str" | "toString" => Some("string"),
        "float" => Some("double"),
        "includes" => Some("contains"),
        "any" | "some" => Some("exists"),
        "every" => Some("all"),
        "max" | "math.max" => Some("math.greatest"),
        "min" | "math.min" => Some("math.least"),
        "not" => Some("!"),
        _ => None,
    };
    let in_a_namespace = || known().find(|known| known.split_once('.').is_some_and(|(_, short)| short == name));
    match in_other_languages.or_else(in_a_namespace) {
        Some(meant) => error.help(format!("did you mean `{meant}`?")),
        None => error.suggest(name, known()),
    }
}
