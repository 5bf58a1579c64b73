//! The field paths of `set` and `remove`.

use std::fmt;

use crate::base::limits;

/// Always ends in a field, so an edit never changes the length of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    pub parents: Vec<Segment>,
    pub field: String,
    text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    Field(String),
    /// `[2]`
    Item(usize),
    /// `[*]`
    EveryItem,
    /// `*`
    EveryField,
    /// `**`
    Anywhere,
}

impl Path {
    /// The error says what to write instead.
    pub fn parse(text: &str) -> Result<Path, &'static str> {
        let mut segments = Vec::new();
        let mut rest = text;
        while !rest.is_empty() || segments.is_empty() {
            let (segment, after) = if let Some(inside) = rest.strip_prefix('[') {
                bracketed(inside)?
            } else if segments.is_empty() {
                named(rest)?
            } else {
                named(rest.strip_prefix('.').ok_or("put a `.` between its parts")?)?
            };
            segments.push(segment);
            rest = after;
        }
        if segments.len() > limits::NESTING {
            return Err("it has more parts than a value has levels");
        }
        match segments.pop() {
            Some(Segment::Field(field)) => Ok(Path { parents: segments, field, text: text.to_owned() }),
            _ => Err(
                "end it with a field's name; to change or drop a list's items, `set` it to `it.map(…)` or `it.filter(…)`",
            ),
        }
    }

    /// Whether both may lead to one field, if each passes through any list on its way.
    pub fn may_meet(&self, other: &Path) -> bool {
        let mut shared =
            self.parents.iter().zip(&other.parents).skip_while(|(a, b)| a == b && **a != Segment::Anywhere);
        let picks_other_item = matches!(shared.next(), Some((Segment::Item(_), Segment::Item(_))));
        let [own, theirs] = [self, other].map(|path| {
            Vec::from_iter(path.parents.iter().filter(|it| !matches!(it, Segment::Item(_) | Segment::EveryItem)))
        });
        let differ =
            |(a, b): (&&Segment, &&Segment)| matches!((a, b), (Segment::Field(a), Segment::Field(b)) if a != b);
        let is_fixed = |(a, b): &(&&Segment, &&Segment)| ![**a, **b].contains(&&Segment::Anywhere);
        let is_open = own.iter().chain(&theirs).any(|it| **it == Segment::Anywhere);
        self.field == other.field
            && !picks_other_item
            && (is_open || own.len() == theirs.len())
            && !own.iter().zip(&theirs).take_while(is_fixed).any(differ)
            && !own.iter().rev().zip(theirs.iter().rev()).take_while(is_fixed).any(differ)
    }

    #[must_use]
    pub fn below(self, parent: &Path) -> Path {
        let mut parents = parent.parents.clone();
        parents.push(Segment::Field(parent.field.clone()));
        parents.extend(self.parents);
        Path { parents, field: self.field, text: format!("{parent}.{}", self.text) }
    }
}

fn named(text: &str) -> Result<(Segment, &str), &'static str> {
    if let Some(quoted) = text.strip_prefix('`') {
        let (name, rest) = quoted.split_once('`').ok_or("close the backtick")?;
        return Ok((Segment::Field(name.to_owned()), rest));
    }
    let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
    let segment = match name {
        "" => return Err("give each part a name, as in `customer.email`"),
        "*" => Segment::EveryField,
        "**" => Segment::Anywhere,
        _ if name.starts_with('?') => return Err("leave out the `?`: a field that is missing is no error"),
        _ if name.contains(['*', ']', ',']) || name.trim() != name => {
            return Err("put a name with special characters in backticks, and several paths in a list");
        }
        _ => Segment::Field(name.to_owned()),
    };
    Ok((segment, rest))
}

fn bracketed(text: &str) -> Result<(Segment, &str), &'static str> {
    const FORMS: &str = "write `[*]` for every item, `[0]` for one, and a name with dots in backticks";
    let (inside, rest) = text.split_once(']').ok_or(FORMS)?;
    let segment = if inside == "*" { Segment::EveryItem } else { Segment::Item(inside.parse().map_err(|_| FORMS)?) };
    Ok((segment, rest))
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_kind_of_segment() {
        let path = Path::parse("**.`a.b`[*][2].*.first name").unwrap();
        let field = Segment::Field("a.b".into());
        assert_eq!(path.parents, [Segment::Anywhere, field, Segment::EveryItem, Segment::Item(2), Segment::EveryField]);
        assert_eq!(path.field, "first name");
    }

    #[test]
    fn refuses_what_is_not_a_path_to_a_field() {
        for text in ["", "a.", ".a", "a..b", "a[*]", "**", "a[x].b", "a[0]b", "`a", "a, b", "em*il"] {
            assert!(Path::parse(text).is_err(), "{text}");
        }
    }
}
