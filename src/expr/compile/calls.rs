//! Finds the function that a call names, and checks how it is called.

use std::ops::Range;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr};

use super::Compiler;
use super::macros::MACROS;
use crate::base::value::shape::Shape;
use crate::expr::CompileError;
use crate::expr::error::SourceSite;
use crate::expr::functions::{self, Function, Style};
use crate::expr::node::{Bind, BindKind, ExprNode, Op};
use crate::expr::scope::{NAMESPACES, UNRESERVED_NAMESPACES};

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
        if function.converts && args[0].is_optional() {
            return self.convert_content(expr, function, args, &written);
        }
        self.prepare(function, args, &written)
    }

    /// Compiles `decimal(a.?b)` as `a.?b.optMap(x, decimal(x))`. The other arguments may use the same local for their
    /// own loops, since they run after it has been read.
    fn convert_content(
        &mut self,
        expr: &IdedExpr,
        function: &'static Function,
        mut args: Vec<ExprNode>,
        written: &[&IdedExpr],
    ) -> Op {
        let (local, ()) = self.with_local("", Shape::Unknown, |_| ());
        let content = ExprNode { op: Op::Local(local), site: args[0].site.clone(), shape: args[0].shape.clone() };
        let value = std::mem::replace(&mut args[0], content);
        let op = self.prepare(function, args, written);
        let site = SourceSite::new(&self.source[self.spans.whole(expr)]);
        let body = ExprNode { shape: self.shape_of(&op), op, site };
        Op::Bind(Box::new(Bind { kind: BindKind::OptMap, value, local, body }))
    }

    /// `math.abs(x)` parses as a method of `math`.
    fn callee<'e>(&self, call: &'e CallExpr) -> (String, Option<&'e IdedExpr>) {
        match call.target.as_deref() {
            Some(IdedExpr { expr: Expr::Ident(namespace), .. }) if self.is_namespace(namespace, &call.func_name) => {
                (format!("{namespace}.{}", call.func_name), None)
            }
            target => (call.func_name.trim_start_matches('.').to_owned(), target),
        }
    }

    /// A variable named `url` keeps its methods, and leaves `url.encode` within reach.
    fn is_namespace(&self, name: &str, function: &str) -> bool {
        if self.is_variable(name) {
            return UNRESERVED_NAMESPACES.contains(&name)
                && known_names().all(|known| known != function)
                && known_names().any(|known| known.split_once('.') == Some((name, function)));
        }
        NAMESPACES.contains(&name) || UNRESERVED_NAMESPACES.contains(&name)
    }
}

fn known_names() -> impl Iterator<Item = &'static str> {
    functions::all().map(|function| function.name).chain(MACROS.map(|(name, _)| name))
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
    let in_other_languages = match name {
        "len" | "length" | "count" => Some("size"),
        "toUpper" | "toUpperCase" => Some("upper"),
        "toLower" | "toLowerCase" => Some("lower"),
        "replaceAll" | "regexReplace" | "regexp_replace" | "gsub" => Some("regex.replace"),
        "stringify" | "to_json" | "json" => Some("toJson"),
        "strptime" | "parseDate" | "parseTimestamp" | "to_timestamp" => Some("parseTime"),
        "strftime" | "formatTime" | "formatDate" => Some("format"),
        "hmac" => Some("hmacSha256"),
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
    let in_a_namespace = || known_names().find(|known| known.split_once('.').is_some_and(|(_, short)| short == name));
    match in_other_languages.or_else(in_a_namespace) {
        Some(meant) => error.help(format!("did you mean `{meant}`?")),
        None => {
            error.help(format!("the nearest names are `{}`", nearest(name).join("`, `"))).suggest(name, known_names())
        }
    }
}

fn nearest(name: &str) -> Vec<&'static str> {
    let name: String = name.chars().take(100).collect();
    let mut names = Vec::from_iter(known_names().map(|known| (strsim::jaro_winkler(&name, known), known)));
    names.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    names.dedup();
    names.into_iter().take(3).map(|(_, known)| known).collect()
}
