//! Reads as much of Protobuf's text format as the conformance files use.

use std::iter::Peekable;
use std::sync::LazyLock;

use regex::Regex;
use regex::bytes::Captures;

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\[[\w./]+\]|[\w.+-]+|[{}]"#).unwrap());

static ESCAPE: LazyLock<regex::bytes::Regex> =
    LazyLock::new(|| regex::bytes::Regex::new(r"\\([0-7]{1,3}|[xX][0-9a-fA-F]{1,2}|u.{4}|U.{8}|.)").unwrap());

/// A message has fields, and a scalar has bytes.
#[derive(Debug, Default)]
pub struct Item {
    pub fields: Vec<(String, Item)>,
    pub bytes: Vec<u8>,
}

impl Item {
    pub fn parse(text: &str) -> Item {
        message(
            &mut TOKEN.find_iter(text).map(|token| token.as_str()).filter(|token| !token.starts_with('#')).peekable(),
        )
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &Item> {
        self.fields.iter().filter(move |(field, _)| field == name).map(|(_, item)| item)
    }

    pub fn get(&self, name: &'static str) -> Option<&Item> {
        self.all(name).next()
    }

    pub fn field(&self, name: &'static str) -> &Item {
        self.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.bytes).unwrap()
    }
}

fn message<'t>(tokens: &mut Peekable<impl Iterator<Item = &'t str>>) -> Item {
    let mut fields = Vec::new();
    while let Some(name) = tokens.next().filter(|&token| token != "}") {
        let mut item = Item::default();
        if tokens.next_if_eq(&"{").is_some() {
            item = message(tokens);
        } else if let Some(word) = tokens.next_if(|token| !token.starts_with(['"', '\''])) {
            item.bytes = word.into();
        }
        while let Some(quoted) = tokens.next_if(|token| token.starts_with(['"', '\''])) {
            item.bytes.extend_from_slice(&ESCAPE.replace_all(&quoted.as_bytes()[1..quoted.len() - 1], unescape));
        }
        fields.push((name.to_owned(), item));
    }
    Item { fields, bytes: Vec::new() }
}

fn unescape(escape: &Captures<'_>) -> Vec<u8> {
    let escape = str::from_utf8(&escape[1]).unwrap();
    let byte = match escape.as_bytes()[0] {
        b'0'..=b'7' => u8::from_str_radix(escape, 8).unwrap(),
        b'x' | b'X' => u8::from_str_radix(&escape[1..], 16).unwrap(),
        b'u' | b'U' => {
            return char::from_u32(u32::from_str_radix(&escape[1..], 16).unwrap()).unwrap().to_string().into();
        }
        b'a' => 0x07,
        b'b' => 0x08,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        itself => itself,
    };
    vec![byte]
}
