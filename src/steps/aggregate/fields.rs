//! The functions of an aggregate's fields, and their reading.

use std::ops::Range;

use crate::base::limits;
use crate::base::text::closest;
use crate::steps::prelude::*;

#[derive(Debug)]
pub struct Measure {
    pub name: String,
    pub function: AggregateFunction,
    /// Only `count` can do without.
    pub argument: Option<Program>,
    /// What `top`, `maxBy` and their kin rank by.
    pub by: Option<Program>,
    /// How many events its list keeps, if it has one.
    pub keeps: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    Avg,
    First,
    Last,
    CountDistinct,
    Collect,
    MinBy,
    MaxBy,
    Top,
    AllMinBy,
    AllMaxBy,
}

impl AggregateFunction {
    pub const NAMES: [(&str, AggregateFunction); 14] = [
        ("count", AggregateFunction::Count),
        ("sum", AggregateFunction::Sum),
        ("min", AggregateFunction::Min),
        ("max", AggregateFunction::Max),
        ("avg", AggregateFunction::Avg),
        ("first", AggregateFunction::First),
        ("last", AggregateFunction::Last),
        ("countDistinct", AggregateFunction::CountDistinct),
        ("collect", AggregateFunction::Collect),
        ("minBy", AggregateFunction::MinBy),
        ("maxBy", AggregateFunction::MaxBy),
        ("top", AggregateFunction::Top),
        ("allMinBy", AggregateFunction::AllMinBy),
        ("allMaxBy", AggregateFunction::AllMaxBy),
    ];

    pub fn name(self) -> &'static str {
        AggregateFunction::NAMES[self as usize].0
    }

    /// Whether its partial is a list of events.
    pub fn keeps_events(self) -> bool {
        matches!(self, Self::Collect | Self::Top) || self.takes_extreme()
    }

    /// Whether it keeps only events of the least or the greatest rank.
    fn takes_extreme(self) -> bool {
        matches!(self, Self::MinBy | Self::MaxBy) || self.keeps_ties()
    }

    /// Whether it keeps every event that shares the first rank.
    pub fn keeps_ties(self) -> bool {
        matches!(self, Self::AllMinBy | Self::AllMaxBy)
    }
}

impl Measure {
    pub fn read(reader: &mut YamlReader<'_>, scope: &mut Scope, name: &str, node: &Node) -> Option<Measure> {
        let (text, names) = (node.key().trim_end(), || AggregateFunction::NAMES.iter().map(|(name, _)| *name));
        let usage =
            format!("write one of {}, as in `sum(value.cents)`; a later `set` can compute with them", listed(names()));
        let Some((called, inner)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) else {
            return reader.refuse(node, "a field of an aggregate is one function", usage);
        };
        let (span, called) = (called.len() + 1..text.len() - 1, called.trim());
        let Some(&(_, function)) = AggregateFunction::NAMES.iter().find(|(own, _)| own.eq_ignore_ascii_case(called))
        else {
            let fix = closest(called, names()).map_or(usage, |meant| format!("did you mean `{meant}`?"));
            return reader.refuse(node, format!("`{called}` is not a function of an aggregate"), fix);
        };
        let is_closed_early =
            inner.split('(').next().is_some_and(|start| start.contains(')') && !start.contains(['"', '\'']));
        let (keeps, value, by) = match (function, inner.trim(), &arguments(text, span.clone())[..]) {
            (AggregateFunction::Count, "" | "*", _) => (0, None, None),
            _ if is_closed_early => return reader.refuse(node, "a field of an aggregate is one function", usage),
            (_, _, [value, by]) if function.takes_extreme() => {
                (if function.keeps_ties() { limits::LIST_ITEMS } else { 1 }, Some(value.clone()), Some(by.clone()))
            }
            _ if function.takes_extreme() => {
                let fix = format!("write it as in `{called}(value.orderId, value.cents)`");
                return reader.refuse(node, format!("`{called}` takes a value and what to rank it by"), fix);
            }
            (AggregateFunction::Top, _, [count, value, by]) => {
                let most = limits::LIST_ITEMS;
                let Some(count) = text[count.clone()].trim().parse().ok().filter(|it| (1..=most).contains(it)) else {
                    let fix = format!("write a whole number from 1 to {most}");
                    return reader.refuse(node, "the first argument of `top` is the length of its list", fix);
                };
                (count, Some(value.clone()), Some(by.clone()))
            }
            (AggregateFunction::Top, ..) => {
                let fix = "write it as in `top(3, value.orderId, value.cents)`";
                return reader.refuse(node, "`top` takes a number, a value and what to rank it by", fix);
            }
            (_, "", _) => return reader.refuse(node, "this function needs a value", usage),
            _ => (limits::LIST_ITEMS, Some(span), None),
        };
        let [argument, by] =
            [value, by].map(|part| part.map_or(Some(None), |part| embedded(reader, scope, node, part).map(Some)));
        Some(Measure { name: name.to_owned(), function, argument: argument?, by: by?, keeps })
    }

    pub fn shape(&self) -> Shape {
        let item = match (self.function, self.argument.as_ref().map(|argument| argument.shape())) {
            (AggregateFunction::Count | AggregateFunction::CountDistinct, _) | (_, None) => Shape::Unknown,
            (AggregateFunction::Avg, _) | (_, Some(Shape::Fractional)) => Shape::Fractional,
            (_, Some(shape)) => Shape::made_from([&shape]),
        };
        match self.function {
            AggregateFunction::Collect | AggregateFunction::Top => Shape::List(Arc::new(item)),
            function if function.keeps_ties() => Shape::List(Arc::new(item)),
            _ => item,
        }
    }

    /// Its part of the stored outline.
    pub fn outline(&self) -> String {
        match self.function {
            AggregateFunction::Top => format!("{}: top {}", self.name, self.keeps),
            function => format!("{}: {}", self.name, function.name()),
        }
    }
}

/// Cuts `span` at the commas that stand in no brackets and no string.
fn arguments(text: &str, span: Range<usize>) -> Vec<Range<usize>> {
    let (bytes, mut parts) = (&text.as_bytes()[..span.end], Vec::new());
    let (mut start, mut at, mut depth) = (span.start, span.start, 0);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth -= 1,
            b',' if depth == 0 => parts.push(std::mem::replace(&mut start, at + 1)..at),
            b'"' | b'\'' => {
                let is_raw = bytes[..at].iter().rev().take(2).take_while(|it| it.is_ascii_alphabetic()).any(is_r);
                let quote = &[byte; 3][..if bytes[at..].starts_with(&[byte; 3]) { 3 } else { 1 }];
                at += quote.len();
                while at < bytes.len() && !bytes[at..].starts_with(quote) {
                    at += if bytes[at] == b'\\' && !is_raw { 2 } else { 1 };
                }
                at += quote.len() - 1;
            }
            _ => {}
        }
        at += 1;
    }
    parts.push(start..span.end);
    parts
}

fn is_r(byte: &u8) -> bool {
    byte.eq_ignore_ascii_case(&b'r')
}
