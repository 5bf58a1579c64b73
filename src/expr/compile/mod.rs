//! Turns a parsed expression into nodes, and gathers its mistakes on the way.

mod calls;
mod enums;
pub mod macros;
mod names;
mod operators;
mod prepare;
mod shapes;

use std::thread;

use bumpalo::Bump;
use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, ListExpr, LiteralValue, MapExpr};

pub use enums::ENUM_MISTAKE;

use super::constant::Constant;
use super::error::SourceSite;
use super::node::{ExprNode, Op, Presence};
use super::syntax::{self, Spans};
use super::{CompileError, Frame, Scope};
use crate::base::value::Value;
use crate::base::value::shape::Shape;

/// The parser's frames are so large in a debug build that the deepest expression allowed would
/// overflow an ordinary thread. Only the pages that it touches are ever mapped.
const STACK_BYTES: usize = 128 << 20;

pub fn compile(scope: &mut Scope, source: &str) -> Result<ExprNode, Vec<CompileError>> {
    let failed = |message: String| vec![CompileError::new(0..source.len(), message)];
    thread::scope(|threads| {
        let builder = thread::Builder::new().name("compile".to_owned()).stack_size(STACK_BYTES);
        let compiling = builder.spawn_scoped(threads, || Compiler::run(scope, source));
        let compiling = compiling.map_err(|error| failed(format!("cannot start a thread to compile on: {error}")))?;
        compiling.join().map_err(|_| failed("the expression cannot be parsed".to_owned()))?
    })
}

struct Compiler<'c> {
    scope: &'c mut Scope,
    /// As messages may quote it.
    source: &'c str,
    spans: Spans,
    /// The loop variables and bindings in sight, outermost first.
    locals: Vec<(String, Shape)>,
    errors: Vec<CompileError>,
    depth: u16,
    nodes_made: usize,
    /// It is false in a branch that a constant rules out, as in `has(env.A) ? env.A : ""` without `A`.
    reachable: bool,
}

impl Compiler<'_> {
    fn run(scope: &mut Scope, source: &str) -> Result<ExprNode, Vec<CompileError>> {
        let (tree, spans) = syntax::parse(source)?;
        let source = &syntax::without_keys(source);
        let mut compiler = Compiler {
            scope,
            source,
            spans,
            locals: Vec::new(),
            errors: Vec::new(),
            depth: 0,
            nodes_made: 0,
            reachable: true,
        };
        let root = compiler.node(&tree);
        let mut errors = compiler.errors;
        errors.sort_by_key(|error| error.span.start);
        errors.dedup();
        if errors.is_empty() { Ok(root) } else { Err(errors) }
    }

    fn node(&mut self, expr: &IdedExpr) -> ExprNode {
        self.nodes_made += 1;
        self.depth += 1;
        let op =
            if self.depth > syntax::MAX_DEPTH { self.refuse(syntax::too_deep(self.source)) } else { self.op(expr) };
        self.depth -= 1;
        self.check_enums(expr, &op);
        let mut node =
            ExprNode { shape: self.shape_of(&op), op, site: SourceSite::new(&self.source[self.spans.whole(expr)]) };
        if node.is_foldable() {
            self.fold(expr, &mut node);
        }
        node
    }

    fn node_if(&mut self, reachable: bool, expr: &IdedExpr) -> ExprNode {
        let outer = self.reachable;
        self.reachable &= reachable;
        let node = self.node(expr);
        self.reachable = outer;
        node
    }

    fn op(&mut self, expr: &IdedExpr) -> Op {
        match &expr.expr {
            Expr::Literal(literal) => Op::Constant(constant(literal)),
            Expr::Ident(name) => self.identifier(expr, name),
            Expr::Select(select) => self.select(expr, &select.operand, &select.field, Presence::Required),
            Expr::Call(call) => self.operator(expr, call).unwrap_or_else(|| self.call(expr, call)),
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Struct(_) | Expr::Comprehension(_) | Expr::Unspecified => self.refuse(
                CompileError::new(self.spans.whole(expr), "messages cannot be built in an expression")
                    .help("write a map, such as `{\"id\": 1}`"),
            ),
        }
    }

    fn list(&mut self, list: &ListExpr) -> Op {
        let items = list.elements.iter().enumerate();
        Op::List(items.map(|(at, item)| (self.node(item), presence(list.optional_indices.contains(&at)))).collect())
    }

    fn map(&mut self, map: &MapExpr) -> Op {
        let entries = map.entries.iter().filter_map(|entry| {
            let EntryExpr::MapEntry(entry) = &entry.expr else { return None };
            Some((self.node(&entry.key), self.node(&entry.value), presence(entry.optional)))
        });
        Op::Map(entries.collect())
    }

    fn fold(&mut self, expr: &IdedExpr, node: &mut ExprNode) {
        let arena = Bump::new();
        let result = node.eval(&mut Frame::for_constants(&arena)).map(Constant::of);
        match result {
            Ok(constant) => node.op = Op::Constant(constant),
            // `duration("1 day")` would dead-letter every record that reaches it.
            Err(error)
                if matches!(node.op, Op::Call(..) | Op::PreparedCall(_) | Op::Map(_)) && !error.is_over_budget() =>
            {
                let message = format!("this always fails: {}", error.cause());
                self.refuse_if_reachable(CompileError::new(self.spans.whole(expr), message));
            }
            // CEL defines `1 / 0 > 0 || true` as true.
            Err(_) => {}
        }
    }

    /// Notes a mistake, and gives a stand-in so that the rest can still be checked.
    fn refuse(&mut self, error: CompileError) -> Op {
        self.errors.push(error);
        STAND_IN
    }

    /// A guard such as `has(env.A)` may be there to avoid a mistake in a value.
    fn refuse_if_reachable(&mut self, error: CompileError) -> Op {
        if self.reachable { self.refuse(error) } else { STAND_IN }
    }
}

/// Takes the place of a part that will never run. Not a constant, so nothing is computed from it.
const STAND_IN: Op = Op::Local(usize::MAX);

fn presence(has_question_mark: bool) -> Presence {
    if has_question_mark { Presence::Optional } else { Presence::Required }
}

fn constant(literal: &LiteralValue) -> Constant {
    Constant::of(match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(flag) => Value::Bool(**flag),
        LiteralValue::Int(number) => Value::Int(**number),
        LiteralValue::UInt(number) => Value::UInt(**number),
        LiteralValue::Double(number) => Value::Double(**number),
        LiteralValue::String(text) => Value::String(text),
        LiteralValue::Bytes(bytes) => Value::Bytes(bytes),
    })
}
