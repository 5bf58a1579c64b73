//! YAML as a tree that remembers where each node stood and how it was written.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};

use super::mistake::{Mistake, Span};
use super::odd_spaces;

const MAX_DEPTH: usize = 64;
/// Nodes and text, counting each use of an alias: a few lines can otherwise spell gigabytes.
pub(super) const MAX_WEIGHT: usize = 8 << 20;
const NODE_WEIGHT: usize = 64;

const TERNARY: &str = "YAML reads the `: ` of `a ? b : c` as a new key; put the whole expression in single quotes";
pub const QUOTE_IT: &str = "put the whole value in single quotes, or on its own lines after `|-`";

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Span,
    pub kind: NodeContent,
}

#[derive(Clone, Debug)]
pub enum NodeContent {
    Scalar(String, ScalarStyle),
    List(Vec<Node>),
    /// Keys are scalars, and differ.
    Mapping(Vec<(Node, Node)>),
    /// Already reported.
    Broken,
}

impl Node {
    pub fn scalar(&self) -> Option<&str> {
        match &self.kind {
            NodeContent::Scalar(text, _) => Some(text),
            _ => None,
        }
    }

    /// The text of a mapping's key.
    pub fn key(&self) -> &str {
        self.scalar().unwrap_or_default()
    }

    /// How many keys it has, known or not.
    pub fn entry_count(&self) -> usize {
        if let NodeContent::Mapping(entries) = &self.kind { entries.len() } else { 0 }
    }

    /// Its text without the layout, the quotes and the order of its keys. Hashes of it are stored.
    pub fn plain_text(&self) -> String {
        match &self.kind {
            NodeContent::Scalar(text, _) => Vec::from_iter(text.split_whitespace()).join(" "),
            NodeContent::List(items) => Vec::from_iter(items.iter().map(Node::plain_text)).join(","),
            NodeContent::Mapping(entries) => {
                let mut entries =
                    Vec::from_iter(entries.iter().map(|(key, it)| format!("{}:{}", key.key(), it.plain_text())));
                entries.sort();
                format!("{{{}}}", entries.join(","))
            }
            NodeContent::Broken => String::new(),
        }
    }

    /// What it counts towards the limit of a file's size.
    pub(super) fn weight(&self) -> usize {
        let content = match &self.kind {
            NodeContent::Scalar(text, _) => text.len(),
            NodeContent::List(items) => items.iter().map(Node::weight).sum(),
            NodeContent::Mapping(entries) => entries.iter().map(|(key, it)| key.weight() + it.weight()).sum(),
            NodeContent::Broken => 0,
        };
        NODE_WEIGHT + content
    }

    /// Where a part of a scalar stands in the file's `text`. Quoting and folding add characters there, but keep the
    /// order of the rest.
    pub(super) fn locate(&self, text: &str, part: &Span) -> Span {
        let mut written = text[self.span.clone()].char_indices().map(|(at, found)| (self.span.start + at, found));
        let mut located: Option<Span> = None;
        let before_end = self.key().char_indices().take_while(|(at, _)| *at < part.end);
        for (at, wanted) in before_end.filter(|(_, wanted)| !wanted.is_ascii_whitespace()) {
            let Some((place, _)) = written.find(|(_, found)| *found == wanted) else { return self.span.clone() };
            if at >= part.start {
                located = Some(located.map_or(place, |span| span.start)..place + wanted.len_utf8());
            }
        }
        located.unwrap_or_else(|| self.span.clone())
    }

    /// Nothing follows the colon.
    pub fn is_blank(&self) -> bool {
        matches!(&self.kind, NodeContent::Scalar(text, ScalarStyle::Plain) if text.is_empty())
    }
}

pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The one document in `part` of `text`. `needs` says what to write if there is none.
pub fn parse(text: &str, part: Span, needs: &str, mistakes: &mut Vec<Mistake>) -> Option<Node> {
    let odd_spaces = odd_spaces::find(&text[part.clone()], part.start);
    if !odd_spaces.is_empty() {
        mistakes.extend(odd_spaces);
        return None;
    }
    let start = part.start;
    let mut builder = NodeBuilder {
        text: &text[..part.end],
        offsets: text[part.clone()].char_indices().map(|(at, _)| part.start + at).collect(),
        events: Parser::new_from_str(&text[part]),
        anchors: HashMap::new(),
        weight: 0,
        deepest: 0,
        mistakes,
    };
    builder.document(start, needs).map_err(|fatal| mistakes.push(fatal)).ok()
}

struct NodeBuilder<'t, 'm> {
    text: &'t str,
    /// The parser counts characters, and we count bytes.
    offsets: Vec<usize>,
    events: Parser<'t, saphyr_parser::StrInput<'t>>,
    anchors: HashMap<usize, Anchored>,
    weight: usize,
    deepest: usize,
    mistakes: &'m mut Vec<Mistake>,
}

struct Anchored {
    node: Node,
    weight: usize,
    height: usize,
}

impl<'t> NodeBuilder<'t, '_> {
    fn document(&mut self, start: usize, needs: &str) -> Result<Node, Mistake> {
        let mut root = None;
        loop {
            match self.next()? {
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
                (Event::StreamEnd, _) => break,
                (event, span) => {
                    let node = self.node(event, span, 0)?;
                    if !node.is_blank() && root.replace(node.clone()).is_some() {
                        return Err(Mistake::new(&node.span, "a second YAML document", "keep one in a file"));
                    }
                }
            }
        }
        root.ok_or_else(|| Mistake::new(&(start..start), "the file is empty", needs))
    }

    fn next(&mut self) -> Result<(Event<'t>, Span), Mistake> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, self.offset(span.start.index())..self.offset(span.end.index()))),
            Some(Err(error)) => Err(self.syntax(&error)),
            None => Ok((Event::StreamEnd, self.text.len()..self.text.len())),
        }
    }

    fn offset(&self, characters: usize) -> usize {
        self.offsets.get(characters).copied().unwrap_or(self.text.len())
    }

    fn node(&mut self, event: Event<'t>, mut span: Span, depth: usize) -> Result<Node, Mistake> {
        let (weight_before, deepest_before) = (self.weight, std::mem::take(&mut self.deepest));
        self.spend(NODE_WEIGHT, depth, &span)?;
        let (mut kind, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.spend(text.len(), depth, &span)?;
                (NodeContent::Scalar(text.into_owned(), style), anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (NodeContent::List(self.children(&mut span, depth)?), anchor, tag),
            Event::MappingStart(anchor, tag) => {
                let in_braces = self.text[span.start..].starts_with('{');
                let children = self.children(&mut span, depth)?;
                (self.mapping(children, in_braces), anchor, tag)
            }
            Event::Alias(anchor) if self.anchors.contains_key(&anchor) => {
                self.spend(self.anchors[&anchor].weight, depth + self.anchors[&anchor].height, &span)?;
                (self.anchors[&anchor].node.kind.clone(), 0, None)
            }
            _ => return Err(Mistake::new(&span, "an alias inside its own anchor", "write the value out")),
        };
        if tag.is_some() {
            self.refuse_tag(&span);
            kind = NodeContent::Broken;
        }
        let node = Node { span, kind };
        if anchor != 0 {
            let (weight, height) = (self.weight - weight_before, self.deepest - depth);
            self.anchors.insert(anchor, Anchored { node: node.clone(), weight, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn spend(&mut self, weight: usize, depth: usize, span: &Span) -> Result<(), Mistake> {
        self.weight += weight;
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            return Err(too_deep(span));
        }
        if self.weight > MAX_WEIGHT {
            let limit = MAX_WEIGHT >> 20;
            let message =
                format!("the file holds too much: read, with its aliases, it passes the limit of {limit} MiB");
            return Err(Mistake::new(span, message, "split it in two"));
        }
        Ok(())
    }

    fn children(&mut self, span: &mut Span, depth: usize) -> Result<Vec<Node>, Mistake> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => break,
                (event, span) => children.push(self.node(event, span, depth + 1)?),
            }
        }
        // Pointing at its first line is enough.
        span.end = span.start + self.text[span.start..].lines().next().unwrap_or_default().len();
        Ok(children)
    }

    fn mapping(&mut self, children: Vec<Node>, in_braces: bool) -> NodeContent {
        let (mut entries, mut seen, mut merge) = (Vec::new(), HashMap::<String, Span>::new(), None);
        let mut children = children.into_iter();
        while let (Some(key), Some(mut value)) = (children.next(), children.next()) {
            if in_braces && value.is_blank() {
                let fix = "write one field a line without the braces, or put the expression in single quotes";
                self.mistakes.push(Mistake::new(&key.span, "inside `{…}`, YAML ends a value at a comma", fix));
                return NodeContent::Broken;
            }
            let is_plain = matches!(key.kind, NodeContent::Scalar(_, ScalarStyle::Plain));
            if is_plain && key.key().contains(" ? ") {
                self.mistakes.push(Mistake::new(&key.span, "this expression is read as a key and its value", TERNARY));
                return NodeContent::Broken;
            }
            if value.is_blank() {
                value.span = key.span.clone();
            }
            match key.scalar() {
                Some("<<") if is_plain && merge.is_some() => {
                    self.mistakes.push(Mistake::new(&key.span, "`<<` is given twice", "write one, as `<<: [*a, *b]`"))
                }
                Some("<<") if is_plain => merge = Some((entries.len(), value)),
                Some(name) if seen.contains_key(name) => {
                    self.mistakes.push(Mistake::given_twice(name, &key.span, &seen[name]))
                }
                Some(name) => {
                    seen.insert(name.to_owned(), key.span.clone());
                    entries.push((key, value));
                }
                None if matches!(key.kind, NodeContent::Broken) => {}
                None => self.mistakes.push(Mistake::new(&key.span, "a key must be plain text", QUOTE_IT)),
            }
        }
        if let Some((at, value)) = merge {
            let mut later = Vec::from_iter(entries.drain(at..).map(Some));
            let earlier = entries.iter().map(|(key, _)| key.key().to_owned()).collect();
            let Some(merged) = self.merged(value, earlier) else { return NodeContent::Broken };
            // An override takes the merged key's place, since the names of a `let` read those before them.
            let places: HashMap<_, _> = later.iter().flatten().map(|(key, _)| key.key().to_owned()).zip(0..).collect();
            for entry in merged {
                entries.push(places.get(entry.0.key()).and_then(|&at: &usize| later[at].take()).unwrap_or(entry));
            }
            entries.extend(later.into_iter().flatten());
        }
        NodeContent::Mapping(entries)
    }

    /// The entries that `<<` adds. The keys before it are `taken`, and of several mappings the first one wins.
    fn merged(&mut self, value: Node, mut taken: HashSet<String>) -> Option<Vec<(Node, Node)>> {
        let mut merged = Vec::new();
        for Node { span, kind } in if let NodeContent::List(items) = value.kind { items } else { vec![value] } {
            let NodeContent::Mapping(entries) = kind else {
                let fix = "write an alias of a mapping, as in `<<: *defaults`, or a list of such";
                self.mistakes.push(Mistake::new(&span, "`<<` merges mappings, and this is none", fix));
                return None;
            };
            merged.extend(entries.into_iter().filter(|(key, _)| taken.insert(key.key().to_owned())));
        }
        Some(merged)
    }

    /// `filter: !has(value.x) && value.y` is a tag, an anchor and `value.y`.
    fn refuse_tag(&mut self, node: &Span) {
        let before = &self.text[..node.start];
        let word_start = |&(at, _): &(usize, &str)| before[..at].ends_with([' ', '\n', '[', '{', ',']) || at == 0;
        let tag = before.rmatch_indices('!').find(word_start).map_or(node.start, |(at, _)| at);
        let end = tag + self.text[tag..].lines().next().unwrap_or_default().len();
        let message = "YAML reads a leading `!` as a tag, and would drop that part of the value";
        self.mistakes.push(Mistake::new(&(tag..end), message, QUOTE_IT));
    }

    fn syntax(&self, error: &ScanError) -> Mistake {
        let at = self.offset(error.marker().index());
        // The parser reads ahead in brackets, and so may meet its own limit first.
        if error.info() == "recursion limit exceeded" {
            return too_deep(&(at..at + 1));
        }
        let line = self.text[self.text[..at].rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
        let value = line.split_once(": ").map_or("", |(_, value)| value.trim_start());
        let fix = if line.starts_with("```") {
            "remove the lines of ``` that Markdown puts around code"
        } else if error.info().contains("unknown anchor") && !value.contains(" *") {
            "write its `&anchor` further up in the same file; if this is no alias, put the value in single quotes"
        } else if value.contains('?') && value.contains(": ") {
            TERNARY
        } else if value.starts_with(['"', '\'', '[', '{', '!', '*', '&', '%', '@', '`']) || value.contains(": ") {
            QUOTE_IT
        } else if line[..line.len() - line.trim_start().len()].contains('\t') {
            "indent with spaces, not tabs"
        } else {
            "check the indentation and the quotes of this line and the one before it"
        };
        Mistake::new(&(at..at + 1), format!("not valid YAML: {}", error.info()), fix)
    }
}

fn too_deep(span: &Span) -> Mistake {
    Mistake::new(span, format!("the file nests deeper than {MAX_DEPTH} levels"), "flatten it")
}
