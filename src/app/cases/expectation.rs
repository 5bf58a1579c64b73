//! One thing that a case expects to have happened.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Data, keys, literal, record};
use crate::plan::read::keys::Section;
use crate::plan::read::yaml::{self, Node};
use crate::plan::read::{YamlReader, listed};

pub struct Expectation {
    pub place: usize,
    pub kind: ExpectationKind,
    /// What it leaves out is not checked.
    pub fields: Vec<(&'static str, Data)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExpectationKind {
    Output,
    DeadLetter,
    Compensation,
    Filtered,
    Delivered,
    Held,
    Retry,
    Call,
    Outage,
}

static KINDS: [(&str, ExpectationKind, &Section); 9] = [
    ("output", ExpectationKind::Output, &keys::OUTPUT),
    ("dead_letter", ExpectationKind::DeadLetter, &keys::DEAD_LETTER),
    ("compensation", ExpectationKind::Compensation, &keys::OUTPUT),
    ("filtered", ExpectationKind::Filtered, &keys::INPUT),
    ("delivered", ExpectationKind::Delivered, &keys::INPUT),
    ("held", ExpectationKind::Held, &keys::INPUT),
    ("retry", ExpectationKind::Retry, &keys::RETRY),
    ("call", ExpectationKind::Call, &keys::CALL),
    ("outage", ExpectationKind::Outage, &keys::OUTAGE),
];

impl ExpectationKind {
    pub fn name(self) -> &'static str {
        KINDS.iter().find(|(_, kind, _)| *kind == self).expect("every kind has a name").0
    }

    /// Other programs see what is public, so no case may leave it out.
    pub fn is_public(self) -> bool {
        matches!(self, ExpectationKind::Output | ExpectationKind::DeadLetter | ExpectationKind::Compensation)
    }
}

/// The list is empty for `nothing`.
pub fn read_all(reader: &mut YamlReader<'_>, node: &Node) -> Vec<Expectation> {
    if node.key().eq_ignore_ascii_case("nothing") {
        return Vec::new();
    }
    if node.is_blank() || matches!(&node.kind, yaml::NodeContent::List(items) if items.is_empty()) {
        reader.note(node, "`expect` is empty", "list what has happened below it, or write `expect: nothing`");
        return Vec::new();
    }
    reader.one_or_more(node).iter().filter_map(|node| read(reader, node)).collect()
}

fn read(reader: &mut YamlReader<'_>, node: &Node) -> Option<Expectation> {
    let place = node.span.start;
    if node.entry_count() == 0 {
        let kind = reader.choice(node, &KINDS.map(|(name, kind, _)| (name, kind)))?;
        return Some(Expectation { place, kind, fields: Vec::new() });
    }
    let given = reader.section(node, &keys::EXPECTED)?.0;
    if given.len() > 1 {
        let message = format!("{} are in one expectation", listed(given.iter().map(|(name, _)| *name)));
        reader.note(node, message, "start each with its own `- `");
    }
    let (name, body) = *given.first()?;
    let (_, kind, section) = *KINDS.iter().find(|(own, ..)| *own == name)?;
    let given = reader.section(body, section)?;
    record::payload_key(reader, &given);
    let fields = given.0.iter().filter_map(|&(name, node)| Some((name, field(reader, kind, name, node)?))).collect();
    Some(Expectation { place, kind, fields })
}

fn field(reader: &mut YamlReader<'_>, kind: ExpectationKind, name: &str, node: &Node) -> Option<Data> {
    Some(match name {
        "key" | "value" | "body" | "params" => Data::read(reader, node),
        "base64" => Data::Text(BASE64_STANDARD.encode(record::base64(reader, node)?)),
        "timestamp" => Data::number(record::time(reader, node)?),
        "tier" | "attempt" => Data::number(reader.number::<u32>(node, 1..=10_000)?),
        "class" => Data::text(reader.choice(node, &["invalid", "transient"].map(|class| (class, class)))?),
        "method" => Data::Text(literal(reader, node)?.to_uppercase()),
        "headers" => {
            let spelt = |name: String| if kind == ExpectationKind::Call { name.to_lowercase() } else { name };
            Data::of_headers(record::headers(reader, node).into_iter().map(|(name, value)| (spelt(name), value)))
        }
        _ => Data::Text(literal(reader, node)?),
    })
}
