//! An expression with its named expressions written out, and the way back from that text to the files.

use std::rc::Rc;

use super::mistake::Span;
use super::yaml::Node;
use crate::expr::{NameUse, Operand};

pub struct NamedExpression {
    node: Node,
    expansion: Expansion,
    operand: Operand,
    depth: usize,
}

impl NamedExpression {
    pub fn new(node: Node, expansion: Expansion) -> Self {
        NamedExpression { node, operand: Operand::of(&expansion.text), depth: expansion.depth() + 1, expansion }
    }
}

pub struct Expansion {
    pub text: String,
    /// Where the expression starts in its node's text.
    start: usize,
    uses: Vec<Use>,
}

struct Use {
    named: Rc<NamedExpression>,
    /// Where the name stands in the file.
    place: Span,
    /// Where it stands in its node's text.
    written: Span,
    /// Where its expression stands in the expansion, with any brackets that were added.
    outer: Span,
    /// The same, without those brackets.
    inner: Span,
}

/// Where a part of an expansion was written.
pub struct Traced<'e> {
    pub node: &'e Node,
    /// It is a part of the node's text.
    pub part: Span,
    /// The names that have brought it in, innermost first.
    pub used_at: Vec<Span>,
}

impl Expansion {
    pub fn of(source: &str, start: usize) -> Self {
        Expansion { text: source.to_owned(), start, uses: Vec::new() }
    }

    /// Names are replaced from the first to the last. It returns the length of what it has put in. Brackets are added
    /// only where they may be needed, so that moving text into a definition seldom changes a fingerprint.
    pub fn replace(&mut self, name: &NameUse, place: Span, named: Rc<NamedExpression>) -> usize {
        let written = self.start + name.span.start..self.start + name.span.end;
        let at = self.uses.last().map_or(name.span.start, |last| last.outer.end + written.start - last.written.end);
        let whole = &named.expansion.text;
        let text = if name.span.len() == self.text.len() { whole } else { &whole[..named.operand.end] };
        let (open, close) = if named.operand.needs_brackets && !name.stands_alone { ("(", ")") } else { ("", "") };
        self.text.replace_range(at..at + written.len(), &format!("{open}{text}{close}"));
        let inner = at + open.len()..at + open.len() + text.len();
        let (outer, added) = (at..inner.end + close.len(), inner.len());
        self.uses.push(Use { named, place, written, outer, inner });
        added
    }

    /// Each name's place in its node's text, with what stands there now.
    pub fn replacements(&self) -> impl Iterator<Item = (&Span, &str)> {
        self.uses.iter().map(|it| (&it.written, &self.text[it.outer.clone()]))
    }

    /// How deep the definitions inside it nest.
    pub fn depth(&self) -> usize {
        self.uses.iter().map(|it| it.named.depth).max().unwrap_or(0)
    }

    /// Finds the innermost definition that holds all of `span`, or else the place in the expression's own `node`.
    pub fn trace<'e>(&'e self, node: &'e Node, span: &Span) -> Traced<'e> {
        let holds = |it: &&Use| it.inner.contains(&span.start) && span.end <= it.inner.end;
        if let Some(Use { named, place, inner, .. }) = self.uses.iter().find(holds) {
            let mut traced = named.expansion.trace(&named.node, &(span.start - inner.start..span.end - inner.start));
            traced.used_at.push(place.clone());
            return traced;
        }
        let written = |at: usize, is_end: bool| match self.uses.iter().rfind(|it| it.outer.start < at) {
            Some(last) if at >= last.outer.end => last.written.end + at - last.outer.end,
            Some(around) if is_end => around.written.end,
            Some(around) => around.written.start,
            None => self.start + at,
        };
        Traced { node, part: written(span.start, false)..written(span.end, true), used_at: Vec::new() }
    }
}
