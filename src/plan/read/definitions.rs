//! `define`: named expressions and named lists of steps. Each is written out where it is used, so the steps, their
//! fingerprints and the checks see the same as in a file with no `define`.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::expansion::{Expansion, NamedExpression};
use super::keys::Section;
use super::mistake::{Mistake, Span, USED_HERE};
use super::yaml::{MAX_WEIGHT, Node, NodeContent};
use super::{YamlReader, expression, listed};
use crate::base::text::closest;
use crate::expr::{self, PatternBudget, Scope};
use crate::plan::is_identifier;

/// The key of a step that stands for a named list.
pub const STEPS: &str = "steps";
/// Each `explode` among them takes stack.
const MAX_STEPS: usize = 200;
const MAX_DEFINITIONS: usize = 1000;
const MAX_DEPTH: usize = 32;
/// Some steps give these names without being asked.
const GIVEN_NAMES: [&str; 5] = ["error", "it", "item", "state", "window"];
/// So many of a definition's mistakes also point to its uses.
const REPEATED_MISTAKES: usize = 4;

#[derive(Default)]
pub struct Definitions {
    by_name: BTreeMap<String, Definition>,
    /// These are being read, outermost first.
    open: Vec<String>,
    /// What has taken the place of a part of a scalar, by where the scalar starts in the file and the part in it.
    replaced: BTreeMap<(usize, usize), (usize, String)>,
    /// How much has been written out so far.
    weight: usize,
    patterns: PatternBudget,
}

struct Definition {
    key: Node,
    body: Rc<Node>,
    /// It is `None` until it has been read.
    meaning: Option<Result<Meaning, Vec<Mistake>>>,
}

#[derive(Clone)]
enum Meaning {
    Expression(Rc<NamedExpression>),
    Steps(Rc<[ListedStep]>),
}

#[derive(Clone)]
pub struct ListedStep {
    pub node: Rc<Node>,
    /// The `steps` entries that have brought it in, innermost first.
    pub used_at: Vec<Span>,
}

impl Definitions {
    /// Where the expression of this name is defined, if there is one.
    pub fn expression_key(&self, name: &str) -> Option<&Node> {
        self.by_name.get(name).filter(|it| !it.is_list()).map(|it| &it.key)
    }

    /// The help for an expression in which nothing declares `name`.
    pub(super) fn help(&self, name: &str) -> Option<String> {
        let misspelt = || closest(name, self.names(false)).map(|meant| format!("did you mean `{meant}`?"));
        self.help_for_list(name).or_else(misspelt)
    }

    /// The help for one who writes the name of a list where it cannot stand.
    pub fn help_for_list(&self, name: &str) -> Option<String> {
        let list = self.by_name.get(name).filter(|it| it.is_list());
        list.map(|_| format!("`{name}` is a list of steps; a stage takes it with `- steps: {name}`"))
    }

    /// The help for one who calls a definition as if it were a function.
    pub(super) fn help_for_call(&self, name: &str) -> Option<String> {
        let help = self.expression_key(name).map(|_| {
            format!(
                "definitions take no arguments; write `{name}` alone, or `cel.bind(x, …, {name})` to set an `x` in it"
            )
        });
        help.or_else(|| self.help_for_list(name))
    }

    pub(super) fn has_in_any_case(&self, name: &str) -> bool {
        self.names(false).any(|own| own.eq_ignore_ascii_case(name))
    }

    fn names(&self, of_lists: bool) -> impl Iterator<Item = &str> {
        self.by_name.iter().filter(move |(_, it)| it.is_list() == of_lists).map(|(name, _)| name.as_str())
    }

    /// The node with each named expression written out, in those of its expressions that have been compiled.
    pub fn written_out(&self, node: &Node) -> Node {
        let kind = match &node.kind {
            NodeContent::Scalar(text, style) => {
                let (mut text, at) = (text.clone(), node.span.start);
                // A blank value has the place of its key.
                for (&(_, start), (end, new)) in self.replaced.range((at, 0)..(at, text.len())).rev() {
                    text.replace_range(start..*end, new);
                }
                NodeContent::Scalar(text, *style)
            }
            NodeContent::List(items) => NodeContent::List(items.iter().map(|it| self.written_out(it)).collect()),
            NodeContent::Mapping(entries) => {
                NodeContent::Mapping(entries.iter().map(|(key, it)| (key.clone(), self.written_out(it))).collect())
            }
            NodeContent::Broken => NodeContent::Broken,
        };
        Node { span: node.span.clone(), kind }
    }
}

impl Definition {
    fn is_list(&self) -> bool {
        matches!(self.body.kind, NodeContent::List(_))
    }
}

/// Reads every definition, used or not, as far as that is possible with no place of use. `step` has the keys of a step.
pub fn declare(reader: &mut YamlReader<'_>, node: &Node, step: &'static Section) {
    let entries = reader.mapping(node, "definition");
    if let Some((extra, _)) = entries.get(MAX_DEFINITIONS) {
        reader.note(extra, format!("a topology has at most {MAX_DEFINITIONS} definitions"), "remove some");
    }
    let mut names = Vec::new();
    for (key, body) in entries.iter().take(MAX_DEFINITIONS) {
        let name = key.key();
        if let Some(first) = reader.definitions.by_name.get(name) {
            reader.mistakes.push(Mistake::given_twice(name, &key.span, &first.key.span));
            continue;
        }
        if let NodeContent::List(items) = &body.kind {
            if !is_identifier(name, 64) {
                reader.note(key, "expected a name", "use up to 64 letters, digits, `-` and `_`");
            }
            items.iter().for_each(|item| _ = reader.section(item, step));
        } else if GIVEN_NAMES.contains(&name) {
            reader.note(key, format!("`{name}` is taken: some steps give that name"), "choose another name");
            continue;
        } else if reader.new_name(key).is_none() {
            continue;
        }
        let definition = Definition { key: key.clone(), body: Rc::new(body.clone()), meaning: None };
        reader.definitions.by_name.insert(name.to_owned(), definition);
        names.push(name);
    }
    names.into_iter().for_each(|name| _ = meaning(reader, name));
}

fn meaning(reader: &mut YamlReader<'_>, name: &str) -> Result<Meaning, Vec<Mistake>> {
    let Definition { key, body, meaning } = &reader.definitions.by_name[name];
    if let Some(known) = meaning {
        return known.clone();
    }
    let (key, body, noted) = (key.clone(), Rc::clone(body), reader.mistakes.len());
    reader.definitions.open.push(name.to_owned());
    let read = read(reader, &body).and_then(|(meaning, depth)| {
        if depth >= MAX_DEPTH {
            reader.mistakes.push(too_deep(&key.span));
        }
        (depth < MAX_DEPTH).then_some(meaning)
    });
    reader.definitions.open.pop();
    let read = read.ok_or_else(|| reader.mistakes[noted..].iter().rev().take(REPEATED_MISTAKES).cloned().collect());
    reader.definitions.by_name.get_mut(name).expect("it was found above").meaning = Some(read.clone());
    read
}

/// Also returns how deep the definitions inside it nest.
fn read(reader: &mut YamlReader<'_>, body: &Node) -> Option<(Meaning, usize)> {
    match &body.kind {
        NodeContent::List(items) => {
            let steps = steps(reader, items)?;
            let depth = steps.iter().map(|step| step.used_at.len()).max().unwrap_or(0);
            Some((Meaning::Steps(steps.into()), depth))
        }
        NodeContent::Mapping(_) => {
            let fix = "start each step with `- `; for a map, write an expression in quotes, such as '{\"id\": key}'";
            reader.refuse(body, "a definition is one expression, or a list of steps", fix)
        }
        _ => {
            let expansion = expand(reader, body, 0..body.key().len())?;
            // Its names mean something only where it is used, so here any will do, and so will any variable.
            let mut scope = Scope::default();
            scope.patterns = reader.definitions.patterns.clone();
            for name in expr::names_in(&expansion.text).into_iter().map(|it| &expansion.text[it.span]) {
                if Scope::can_name(name) || name == "env" {
                    scope.declare(name);
                }
            }
            // Only a use gives cause for a warning.
            let warnings = std::mem::take(&mut reader.warnings);
            let program = expression(reader, &mut scope, body);
            reader.warnings = warnings;
            program?;
            let depth = expansion.depth();
            Some((Meaning::Expression(Rc::new(NamedExpression::new(body.clone(), expansion))), depth))
        }
    }
}

/// What `name` stands for at `place`. If it has mistakes, they point to this place too.
fn used(reader: &mut YamlReader<'_>, name: &str, place: &Span) -> Option<Meaning> {
    let open = &reader.definitions.open;
    let mistakes = if let Some(at) = open.iter().position(|it| it == name) {
        let others = listed(open[at + 1..].iter().map(String::as_str));
        let through = if others.is_empty() { others } else { format!(", through {others}") };
        vec![Mistake::new(place, format!("`{name}` names itself{through}"), "write out what it stands for here")]
    } else if open.len() >= MAX_DEPTH {
        vec![too_deep(place)]
    } else {
        match meaning(reader, name) {
            Ok(meaning) => return Some(meaning),
            Err(mistakes) => mistakes.into_iter().map(|mistake| mistake.and(place, USED_HERE)).collect(),
        }
    };
    reader.mistakes.extend(mistakes);
    None
}

fn too_deep(place: &Span) -> Mistake {
    Mistake::new(place, format!("definitions nest deeper than {MAX_DEPTH} levels"), "write some of them out")
}

fn spend(reader: &mut YamlReader<'_>, node: &Node, weight: usize) -> Option<()> {
    reader.definitions.weight += weight;
    if reader.definitions.weight > MAX_WEIGHT {
        let message = format!("written out at each use, the definitions pass the limit of {} MiB", MAX_WEIGHT >> 20);
        return reader.refuse(node, message, "compute a value once with `let`, or split the topology in two");
    }
    Some(())
}

/// The `part` of the node's text, with each named expression written out.
pub(super) fn expand(reader: &mut YamlReader<'_>, node: &Node, part: Span) -> Option<Expansion> {
    let source = if node.key() == "~" { "null" } else { &node.key()[part.clone()] };
    let names = if reader.definitions.by_name.is_empty() { Vec::new() } else { expr::names_in(source) };
    let mut expansion = Expansion::of(source, part.start);
    for name in names {
        let word = &source[name.span.clone()];
        let Some(defined) = reader.definitions.expression_key(word) else { continue };
        let place = node.locate(reader.text, &(part.start + name.span.start..part.start + name.span.end));
        if name.is_declared {
            let fix = "choose a variable that `define` does not have";
            let mistake = Mistake::new(&place, format!("`{word}` is taken by a definition"), fix);
            reader.mistakes.push(mistake.and(&defined.span, "defined here"));
            return None;
        }
        let Meaning::Expression(named) = used(reader, word, &place)? else { continue };
        let added = expansion.replace(&name, place, named);
        spend(reader, node, added)?;
        if expansion.text.len() > expr::MAX_LENGTH {
            let limit = expr::MAX_LENGTH >> 10;
            let message = format!("with its definitions written out, the expression passes the limit of {limit} KiB");
            return reader.refuse(node, message, "compute a part once, with a `let` step or `cel.bind`");
        }
    }
    for (written, text) in expansion.replacements() {
        reader.definitions.replaced.insert((node.span.start, written.start), (written.end, text.to_owned()));
    }
    Some(expansion)
}

/// The items of a list of steps, with each `steps: name` replaced by the steps of that name.
pub fn steps(reader: &mut YamlReader<'_>, items: &[Node]) -> Option<Vec<ListedStep>> {
    let (mut steps, mut is_whole) = (Vec::new(), true);
    for item in items {
        match &item.kind {
            NodeContent::Mapping(entries) if entries.len() == 1 && entries[0].0.key().eq_ignore_ascii_case(STEPS) => {
                is_whole &= named_steps(reader, &entries[0].1).map(|named| steps.extend(named)).is_some();
            }
            _ => steps.push(ListedStep { node: Rc::new(item.clone()), used_at: Vec::new() }),
        }
        if steps.len() > MAX_STEPS {
            let message = format!("a stage has at most {MAX_STEPS} steps");
            return reader.refuse(item, message, "join some, or split the stage in two");
        }
    }
    is_whole.then_some(steps)
}

fn named_steps(reader: &mut YamlReader<'_>, node: &Node) -> Option<Vec<ListedStep>> {
    let (name, definitions) = (node.key(), &reader.definitions);
    if name.is_empty() {
        return reader.refuse(node, "expected the name of a list of steps", "write one `- steps: name` for each list");
    }
    if !definitions.by_name.get(name).is_some_and(Definition::is_list) {
        let fix = match closest(name, definitions.names(true)) {
            _ if definitions.by_name.contains_key(name) => "it is no list; start each of its steps with `- `".into(),
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "add it under `define`, at the top of the file, or `include` the file that has it".to_owned(),
        };
        return reader.refuse(node, format!("`define` has no list of steps `{name}`"), fix);
    }
    let Meaning::Steps(steps) = used(reader, name, &node.span)? else { return None };
    // Lists share their steps, and only a stage reads them.
    if reader.definitions.open.is_empty() {
        spend(reader, node, steps.iter().map(|step| step.node.weight()).sum())?;
    }
    let mut steps = steps.to_vec();
    steps.iter_mut().for_each(|step| step.used_at.push(node.span.clone()));
    Some(steps)
}
