//! A graph in the languages of drawing tools. Nodes are numbered, so names appear only inside quoted labels.

use std::fmt::{self, Display, Formatter};

use super::{Edge, EdgeKind, Graph, NodeKind};

pub struct Mermaid<'g>(pub &'g Graph);

/// Graphviz's language.
pub struct Dot<'g>(pub &'g Graph);

impl Display for Mermaid<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "flowchart LR")?;
        for (number, node) in self.0.nodes.iter().enumerate() {
            let (open, close) = match node.kind {
                NodeKind::Topic | NodeKind::Repartition => ("([", "])"),
                NodeKind::Stage => ("[", "]"),
                NodeKind::Retry => ("[/", "/]"),
                NodeKind::DeadLetters => ("[(", ")]"),
                NodeKind::Service => ("{{", "}}"),
            };
            write!(f, "\n  n{number}{open}\"{}\"{close}", in_mermaid(&node.label))?;
        }
        for Arrow { from, to, is_dashed, label } in arrows(self.0) {
            let line = if is_dashed { "-.->" } else { "-->" };
            let label = label.map(|label| format!("|\"{}\"|", in_mermaid(label))).unwrap_or_default();
            write!(f, "\n  n{from} {line}{label} n{to}")?;
        }
        Ok(())
    }
}

impl Display for Dot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "digraph {{\n  rankdir=LR")?;
        for (number, node) in self.0.nodes.iter().enumerate() {
            let shape = match node.kind {
                NodeKind::Topic | NodeKind::Repartition => "ellipse",
                NodeKind::Stage => "box",
                NodeKind::Retry => "parallelogram",
                NodeKind::DeadLetters => "cylinder",
                NodeKind::Service => "hexagon",
            };
            writeln!(f, "  n{number} [shape={shape}, label=\"{}\"]", in_dot(&node.label))?;
        }
        for Arrow { from, to, is_dashed, label } in arrows(self.0) {
            let style = if is_dashed { "dashed" } else { "solid" };
            let label = label.map(|label| format!(", label=\"{}\"", in_dot(label))).unwrap_or_default();
            writeln!(f, "  n{from} -> n{to} [style={style}{label}]")?;
        }
        write!(f, "}}")
    }
}

struct Arrow<'g> {
    from: usize,
    to: usize,
    /// Only a record that has failed goes this way.
    is_dashed: bool,
    label: Option<&'g str>,
}

fn arrows(graph: &Graph) -> impl Iterator<Item = Arrow<'_>> {
    let number = |id: &str| graph.nodes.iter().position(|node| node.id == id).expect("an edge joins two nodes");
    graph.edges.iter().map(move |Edge { from, to, kind, label }| {
        let (from, to) = (number(from), number(to));
        let is_failure = matches!(kind, EdgeKind::Retry | EdgeKind::DeadLetter | EdgeKind::Compensate);
        Arrow { from, to, is_dashed: is_failure || graph.nodes[from].kind == NodeKind::Retry, label: label.as_deref() }
    })
}

fn in_mermaid(text: &str) -> String {
    escaped(text, "#")
}

/// Graphviz reads its backslash escapes after it has read the numbers.
fn in_dot(text: &str) -> String {
    escaped(&text.replace('\\', r"\\"), "&#")
}

/// Both languages take a character by its number, after `prefix`. Even `_` needs it, as Mermaid reads Markdown.
fn escaped(text: &str, prefix: &str) -> String {
    let spell = |character: char| match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' | ' ' | '.' | '-' => character.to_string(),
        _ => format!("{prefix}{};", u32::from(character)),
    };
    text.chars().map(spell).collect()
}
