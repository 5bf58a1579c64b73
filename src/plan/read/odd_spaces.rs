//! Characters that look like a space or like nothing, and come along when YAML is copied from a page or a chat.

use std::ops::Range;

use saphyr_parser::{Event, Parser};

use super::mistake::Mistake;

/// Names those that stand where YAML needs a space. It would take them for text, and complain of something else.
/// `text` starts at `start` in the file.
pub fn find(text: &str, start: usize) -> Vec<Mistake> {
    if !text.contains(is_odd) {
        return Vec::new();
    }
    let (mut suspects, mut mended) = (Vec::new(), String::new());
    let (mut previous, mut is_indentation, mut is_comment) = ('\n', true, false);
    for (index, (at, character)) in text.char_indices().enumerate() {
        let follows_suspect = suspects.last().is_some_and(|&(last, _, _)| last + 1 == index);
        let separates = is_indentation || follows_suspect || matches!(previous, ':' | '-');
        let is_suspect = is_odd(character) && separates && !is_comment;
        if is_suspect {
            suspects.push((index, at, character));
        }
        mended.push(if is_suspect { ' ' } else { character });
        is_indentation = character == '\n' || is_indentation && (character == ' ' || is_suspect);
        is_comment = character != '\n' && (is_comment || character == '#' && previous.is_ascii_whitespace());
        previous = character;
    }
    // One that lies inside a value even when it is read as a space is a part of that value.
    let Some(values) = values(&mended) else { return Vec::new() };
    suspects.retain(|(index, ..)| {
        values.get(values.partition_point(|it| it.end <= *index)).is_none_or(|it| it.start > *index)
    });
    let runs = suspects.chunk_by(|a, b| a.0 + 1 == b.0).filter_map(|run| {
        let (_, at, character) = run[0];
        let (name, fix) = describe(character)?;
        let span = start + at..start + at + character.len_utf8();
        Some(Mistake::new(&span, format!("this is {name}, which YAML takes for text"), fix))
    });
    runs.collect()
}

/// Its name and its fix, if it is one of them.
pub fn describe(character: char) -> Option<(String, &'static str)> {
    let (name, fix) = match character {
        _ if !is_odd(character) => return None,
        '\u{a0}' | '\u{202f}' => ("a no-break space", "type an ordinary space in its place"),
        _ if character.is_whitespace() => ("a typographic space", "type an ordinary space in its place"),
        _ => ("an invisible character", "delete it"),
    };
    Some((format!("{name} (U+{:04X})", u32::from(character)), fix))
}

/// The characters of each scalar, in order, if the text is valid.
fn values(text: &str) -> Option<Vec<Range<usize>>> {
    let mut values = Vec::new();
    for event in Parser::new_from_str(text) {
        if let (Event::Scalar(..), span) = event.ok()? {
            values.push(span.start.index()..span.end.index());
        }
    }
    Some(values)
}

fn is_odd(character: char) -> bool {
    !character.is_ascii() && character.is_whitespace() || matches!(character, '\u{200b}' | '\u{2060}' | '\u{feff}')
}
