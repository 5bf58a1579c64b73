//! Cuts input into values as it streams in. A line that is not JSON is passed on as it is, since
//! people try a stage on broken records on purpose.

use std::io::{BufRead, Read};

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

/// This limits one line, array or pretty-printed value. Input of one value a line has no limit in all.
const MAX_DOCUMENT_BYTES: usize = 256 << 20;

pub struct Documents<R> {
    source: R,
    is_json: bool,
    lines_read: usize,
    /// The next line that is not blank waits here once it has been looked at.
    ahead: Option<(usize, Vec<u8>)>,
    ready: JsonValues,
    is_first: bool,
}

/// Checked JSON values, one after another or in an array. They are copied out in turn, since small ones would
/// together take fifty times the memory of their text.
#[derive(Default)]
struct JsonValues {
    text: Vec<u8>,
    at: usize,
    line: usize,
}

impl JsonValues {
    fn next(&mut self) -> Option<(usize, Vec<u8>)> {
        let rest = &self.text[self.at..];
        let gap = rest.iter().position(|byte| !byte.is_ascii_whitespace() && !b",]".contains(byte))?;
        let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(&rest[gap..]));
        let value = value.expect("the text was checked").get().as_bytes();
        let breaks = |text: &[u8]| text.iter().filter(|&&byte| byte == b'\n').count();
        let line = self.line + breaks(&rest[..gap]);
        (self.at, self.line) = (self.at + gap + value.len(), line + breaks(value));
        Some((line, value.to_vec()))
    }
}

impl<R: BufRead> Iterator for Documents<R> {
    /// Each value comes with the line that it starts on.
    type Item = (usize, anyhow::Result<Vec<u8>>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some((line, value)) = self.ready.next() {
                return Some((line, Ok(value)));
            }
            let (number, line) = match self.line() {
                Ok(line) => line?,
                Err(error) => return Some((self.lines_read, Err(error))),
            };
            if let Some(unsplit) = self.split(number, line).transpose() {
                return Some((number, unsplit));
            }
        }
    }
}

impl<R: BufRead> Documents<R> {
    pub fn new(source: R, is_json: bool) -> Self {
        Documents { source, is_json, lines_read: 0, ahead: None, ready: JsonValues::default(), is_first: true }
    }

    fn line(&mut self) -> anyhow::Result<Option<(usize, Vec<u8>)>> {
        self.peek()?;
        Ok(self.ahead.take())
    }

    fn peek(&mut self) -> anyhow::Result<Option<&[u8]>> {
        while self.ahead.is_none() {
            let mut line = Vec::new();
            self.lines_read += 1;
            if self.source.by_ref().take(MAX_DOCUMENT_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            check_size(&line)?;
            line.pop_if(|last| *last == b'\n');
            line.pop_if(|last| *last == b'\r');
            self.ahead = (!line.trim_ascii().is_empty()).then_some((self.lines_read, line));
        }
        Ok(self.ahead.as_ref().map(|(_, line)| &line[..]))
    }

    /// Gives back a line that is not JSON.
    fn split(&mut self, number: usize, mut text: Vec<u8>) -> anyhow::Result<Option<Vec<u8>>> {
        let is_first = std::mem::take(&mut self.is_first);
        let count = match self.is_json.then(|| count_values(&text)) {
            Some(Ok(count)) => count,
            Some(Err(_)) if self.goes_on(&text)? => {
                self.gather(number, &mut text)?;
                count_values(&text).context("the value that starts here is not JSON (counting lines from here)")?
            }
            _ => return Ok(Some(text)),
        };
        // An array that is all of the input holds the values. Among others, it is one of them.
        let inside = text.trim_ascii_start().strip_prefix(b"[").filter(|_| is_first && count == 1);
        let at = match inside {
            Some(inside) if self.peek()?.is_none() => text.len() - inside.len(),
            _ => 0,
        };
        self.ready = JsonValues { text, at, line: number };
        Ok(None)
    }

    /// Says whether a line opens a value of several lines, rather than being one that was cut short.
    fn goes_on(&mut self, line: &[u8]) -> anyhow::Result<bool> {
        let line = line.trim_ascii();
        if !matches!(line.first(), Some(b'{' | b'[')) || depth_change(line) <= 0 {
            return Ok(false);
        }
        let opens = line == b"{" || line.starts_with(b"[");
        Ok(self.peek()?.is_some_and(|next| opens || b" \t\"}]".contains(&next[0])))
    }

    fn gather(&mut self, mut number: usize, text: &mut Vec<u8>) -> anyhow::Result<()> {
        let mut depth = depth_change(text);
        while depth > 0 {
            let Some((next, line)) = self.line()? else { break };
            depth += depth_change(&line);
            text.resize(text.len() + (next - number).min(MAX_DOCUMENT_BYTES), b'\n');
            text.extend(line);
            check_size(text)?;
            number = next;
        }
        Ok(())
    }
}

fn check_size(text: &[u8]) -> anyhow::Result<()> {
    let limit = MAX_DOCUMENT_BYTES >> 20;
    ensure!(text.len() <= MAX_DOCUMENT_BYTES, "it is larger than the limit of {limit} MiB; write one value a line");
    Ok(())
}

fn count_values(text: &[u8]) -> serde_json::Result<usize> {
    serde_json::Deserializer::from_slice(text).into_iter::<&RawValue>().map(|value| value.map(|_| 1)).sum()
}

/// Counts brackets opened less brackets closed, outside strings.
fn depth_change(line: &[u8]) -> isize {
    let (mut change, mut in_string, mut bytes) = (0, false, line.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => _ = bytes.next(),
            b'{' | b'[' if !in_string => change += 1,
            b'}' | b']' if !in_string => change -= 1,
            _ => {}
        }
    }
    change
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(text: &str) -> Vec<(usize, String)> {
        let documents = Documents::new(text.as_bytes(), true);
        documents.map(|(line, bytes)| (line, String::from_utf8(bytes.unwrap()).unwrap())).collect()
    }

    fn at(expected: &[(usize, &str)]) -> Vec<(usize, String)> {
        expected.iter().map(|(line, text)| (*line, (*text).to_owned())).collect()
    }

    #[test]
    fn a_broken_line_is_one_value_and_leaves_its_neighbours_whole() {
        let expected = at(&[(1, "{\"a\":"), (3, "{\"b\":1}"), (4, "oops"), (5, "[1]"), (6, "{\"c\":\"}")]);
        assert_eq!(cut("{\"a\":\r\n\r\n{\"b\":1}\noops\n[1]\n{\"c\":\"}\n"), expected);
    }

    #[test]
    fn an_array_holds_the_values_only_when_it_is_alone() {
        assert_eq!(cut("[\n{\"a\":\"]\"},\n\n4.50\n]\n"), at(&[(2, "{\"a\":\"]\"}"), (4, "4.50")]));
        assert_eq!(cut("[1,2]\n[3]"), at(&[(1, "[1,2]"), (2, "[3]")]));
        assert_eq!(cut("[]"), []);
    }

    #[test]
    fn pretty_printed_values_may_follow_one_another() {
        let expected = at(&[(1, "{\n  \"a\": 1\n}"), (4, "{\"b\": 2,\n \"c\": 3}")]);
        assert_eq!(cut("{\n  \"a\": 1\n}\n{\"b\": 2,\n \"c\": 3}"), expected);
    }

    #[test]
    fn a_broken_value_of_several_lines_is_an_error() {
        let (line, result) = Documents::new(&b"1\n{\n  \"a\": 1,\n}"[..], true).nth(1).unwrap();
        assert_eq!((line, result.is_err()), (2, true));
    }
}
