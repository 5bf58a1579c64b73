//! Shows how what happened differs from what was expected, both written as a case would write them.

use similar::Algorithm;

use super::fact::Fact;
use crate::app::cases::{Data, Expectation, ExpectationKind};
use crate::app::cli::dry_run::Secrets;

const CONTEXT_LINES: usize = 8;
/// Nobody reads more than this.
const MAX_LINES: usize = 200;
const MAX_FACTS: usize = 2000;

/// Returns `None` if they agree, and else the place of the first that differs, and the lines of the diff.
pub fn compare(expected: &[Expectation], facts: &[Fact], secrets: &Secrets) -> Option<(usize, Vec<String>)> {
    let agreeing = expected.iter().zip(facts).take_while(|(expectation, fact)| fact.meets(expectation)).count();
    if agreeing == expected.len() && agreeing == facts.len() {
        return None;
    }
    let facts = &facts[..facts.len().min(expected.len() + MAX_FACTS)];
    let (mut old, mut new) = (DiffPage { lines: Vec::new(), secrets }, DiffPage { lines: Vec::new(), secrets });
    for Expectation { kind, fields, .. } in expected {
        old.entry(*kind, fields.iter().map(|(name, data)| (*name, data)));
    }
    for (fact, expectation) in facts.iter().zip(partners(expected, facts)) {
        match expectation {
            Some(expectation) => new.entry_like(expectation, fact),
            None => new.entry(fact.kind, fact.summary()),
        }
    }
    let (old, new, mut lines) = (old.lines, new.lines, Vec::new());
    for group in similar::group_diff_ops(similar::capture_diff_slices(Algorithm::Myers, &old, &new), CONTEXT_LINES) {
        if group.first().is_some_and(|first| first.old_range().start > 0) {
            lines.push("  …".to_owned());
        }
        let changes = group.iter().flat_map(|op| op.iter_changes(&old, &new));
        lines.extend(changes.map(|change| format!("{} {}", change.tag(), change.value())));
    }
    if lines.len() > MAX_LINES {
        lines.truncate(MAX_LINES);
        lines.push("  … and more".to_owned());
    }
    Some((agreeing, lines))
}

/// Names what happened besides, which often explains what did not.
pub fn footnote(unchecked: &[Fact]) -> Option<String> {
    let mut counts = Vec::<(ExpectationKind, usize)>::new();
    for fact in unchecked {
        match counts.iter_mut().find(|(kind, _)| *kind == fact.kind) {
            Some((_, count)) => *count += 1,
            None => counts.push((fact.kind, 1)),
        }
    }
    let counts = Vec::from_iter(counts.iter().map(|(kind, count)| format!("{count} × {}", kind.name())));
    (!counts.is_empty()).then(|| format!("(and, not checked here: {})", counts.join(", ")))
}

/// Gives each fact an expectation that it meets, or failing that one of its kind that is left.
fn partners<'e>(expected: &'e [Expectation], facts: &[Fact]) -> Vec<Option<&'e Expectation>> {
    let (mut free, mut partners) = (Vec::from_iter(expected), vec![None; facts.len()]);
    for fits in [Fact::meets, |fact: &Fact, expectation: &Expectation| fact.kind == expectation.kind] {
        for (fact, partner) in facts.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
            *partner = free.iter().position(|expectation| fits(fact, expectation)).map(|at| free.remove(at));
        }
    }
    partners
}

struct DiffPage<'s> {
    lines: Vec<String>,
    secrets: &'s Secrets,
}

impl DiffPage<'_> {
    fn entry<'d>(&mut self, kind: ExpectationKind, fields: impl Iterator<Item = (&'static str, &'d Data)>) {
        self.lines.push(format!("{}:", kind.name()));
        for (name, data) in fields {
            self.field(1, name, &self.shown(kind, name, data));
        }
    }

    /// Shows only the fields that are expected, and in the expectation's words where they hold.
    fn entry_like(&mut self, Expectation { kind, fields, .. }: &Expectation, fact: &Fact) {
        self.lines.push(format!("{}:", kind.name()));
        for (name, expected) in fields {
            let difference = fact.difference(name, expected);
            let shown = self.shown(*kind, name, difference.as_ref().unwrap_or(expected));
            self.field(1, name, &shown);
            if difference.is_some() && shown == self.shown(*kind, name, expected) {
                self.lines.push(format!("  # a hidden part of `{name}` differs"));
            }
        }
    }

    fn shown(&self, kind: ExpectationKind, name: &str, data: &Data) -> Data {
        if kind == ExpectationKind::Call { self.secrets.hide(name, data).sorted() } else { data.sorted() }
    }

    fn field(&mut self, depth: usize, name: &str, data: &Data) {
        let is_plain = !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "_-.".contains(it));
        self.nested(depth, if is_plain { format!("{name}:") } else { format!("{}:", Data::text(name)) }, data);
    }

    fn nested(&mut self, depth: usize, label: String, data: &Data) {
        let label = format!("{}{label}", "  ".repeat(depth));
        match data {
            Data::Map(fields) if !fields.is_empty() => {
                self.lines.push(label);
                fields.iter().for_each(|(name, value)| self.field(depth + 1, name, value));
            }
            Data::List(items) if !items.is_empty() => {
                self.lines.push(label);
                items.iter().for_each(|item| self.nested(depth + 1, "-".to_owned(), item));
            }
            _ => self.lines.push(format!("{label} {data}")),
        }
    }
}
