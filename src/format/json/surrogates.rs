//! Strings with half of a surrogate pair, which JavaScript writes when it cuts an emoji in two. They are kept as WTF-8:
//! the half has the three bytes that UTF-8 would give it if it were a character.

use std::fmt;

use serde::Deserializer;
use serde::de::{Error, Visitor};

/// Takes a string with its quotes. `None` if an escape is invalid.
pub fn unescape(quoted: &str) -> Option<Vec<u8>> {
    struct Bytes;
    impl Visitor<'_> for Bytes {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.to_vec())
        }
    }
    serde_json::Deserializer::from_str(quoted).deserialize_bytes(Bytes).ok()
}

/// Gives the string with its quotes. `None` if the bytes are not WTF-8.
#[cold]
pub fn escape(mut bytes: &[u8]) -> Option<String> {
    let (mut quoted, mut follows_lead) = (String::from('"'), false);
    loop {
        let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let run = serde_json::to_string(valid).ok()?;
        quoted.push_str(&run[1..run.len() - 1]);
        let half = match bytes[valid.len()..] {
            [] => return Some(quoted + "\""),
            [0xed, high @ 0xa0..=0xbf, low @ 0x80..=0xbf, ..] => {
                0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f)
            }
            _ => return None,
        };
        // Two halves in a row would be read back as one character, with other bytes.
        if follows_lead && valid.is_empty() && half >= 0xdc00 {
            return None;
        }
        quoted.push_str(&format!("\\u{half:04x}"));
        (bytes, follows_lead) = (&bytes[valid.len() + 3..], half < 0xdc00);
    }
}
