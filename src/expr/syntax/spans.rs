//! Where each part of a tree is written. The parser records only one token for each.

use std::collections::HashMap;
use std::ops::Range;

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, SourceInfo, operators};

use super::tokens::{self, Token};

#[derive(Default)]
pub struct Spans(HashMap<u64, NodeSpans>);

#[derive(Default)]
struct NodeSpans {
    whole: Range<usize>,
    name: Range<usize>,
}

impl Spans {
    pub(super) fn of(tree: &IdedExpr, positions: &SourceInfo, tokens: &[Token<'_>]) -> Spans {
        let mut spans = Spans::default();
        spans.record(tree, positions, tokens);
        spans
    }

    pub fn whole(&self, expr: &IdedExpr) -> Range<usize> {
        self.0.get(&expr.id).map_or(0..0, |place| place.whole.clone())
    }

    /// The field of a selection, or the function of a call.
    pub fn name(&self, expr: &IdedExpr) -> Range<usize> {
        self.0.get(&expr.id).map_or(0..0, |place| place.name.clone())
    }

    /// Returns the positions of the part's first and last tokens.
    fn record(&mut self, expr: &IdedExpr, positions: &SourceInfo, tokens: &[Token<'_>]) -> (usize, usize) {
        let (start, stop) = positions.offset_for(expr.id).unwrap_or_default();
        let token_at = |offset| tokens::at_offset(tokens, offset as usize).min(tokens.len() - 1);
        let own = token_at(start);
        // The recorded token is the dot of a selection, and the opening bracket of a call.
        let name = match &expr.expr {
            Expr::Select(_) => own + 1,
            Expr::Call(call) if call.func_name == operators::OPT_SELECT => own + 2,
            Expr::Call(_) if tokens[own].text == "(" => own.saturating_sub(1),
            _ => own,
        };
        let name = name.min(tokens.len() - 1);
        let (mut first, mut last) = (own.min(name), token_at(stop).max(name));
        for child in children(&expr.expr) {
            let (child_first, child_last) = self.record(child, positions, tokens);
            (first, last) = (first.min(child_first), last.max(child_last));
        }
        // Takes in the other half of any bracket, such as the first of `(a + b) * c`.
        for partner in tokens[first..=last].iter().filter_map(|token| token.partner) {
            (first, last) = (first.min(partner), last.max(partner));
        }
        let whole = tokens[first].span.start..tokens[last].span.end;
        self.0.insert(expr.id, NodeSpans { whole, name: tokens[name].span.clone() });
        (first, last)
    }
}

fn children(expr: &Expr) -> Vec<&IdedExpr> {
    match expr {
        Expr::Select(select) => vec![&select.operand],
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => (map.entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        _ => Vec::new(),
    }
}
