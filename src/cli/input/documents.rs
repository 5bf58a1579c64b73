//! Cuts input into values as it streams in. A line that is not JSON is passed on as it is, since
//! people try a stage on broken records on purpose.

use std::collections::VecDeque;
use std::io::{BufRead, Read};

use anyhow::{Context, ensure};
use serde_json::value::RawValue;

/// For one line, and for one array or pretty-printed value. One value a line has no limit in all.
const MAX_DOCUMENT_BYTES: usize = 256 << 20;

pub struct Documents<R> {
    source: R,
    is_json: bool,
    lines_read: usize,
    /// The next line that is not blank, once it has been looked at.
    ahead: Option<(usize, Vec<u8>)>,
    ready: VecDeque<(usize, Vec<u8>)>,
    is_first: bool,
}

impl<R: BufRead> Iterator for Documents<R> {
    /// With the line that it starts on.
    type Item = (usize, anyhow::Result<Vec<u8>>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            let (number, line) = match self.line() {
                Ok(line) => line?,
                Err(error) => return Some((self.lines_read, Err(error))),
            };
            if let Err(error) = self.split(number, line) {
                return Some((number, Err(error)));
            }
        }
        self.ready.pop_front().map(|(line, bytes)| (line, Ok(bytes)))
    }
}

impl<R: BufRead> Documents<R> {
    pub fn new(source: R, is_json: bool) -> Self {
        Documents { source, is_json, lines_read: 0, ahead: None, ready: VecDeque::new(), is_first: true }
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

    fn split(&mut self, number: usize, mut text: Vec<u8>) -> anyhow::Result<()> {
        let is_first = std::mem::take(&mut self.is_first);
        if self.is_json && values(&text).is_err() && self.goes_on(&text)? {
            self.gather(number, &mut text)?;
            values(&text).context("the value that starts here is not JSON (counting lines from here)")?;
        }
        let Some(mut values) = self.is_json.then(|| values(&text).ok()).flatten() else {
            self.ready.push_back((number, text));
            return Ok(());
        };
        // An array that is all of the input holds the values. Among others, it is one of them.
        if is_first && values.len() == 1 && values[0].get().starts_with('[') && self.peek()?.is_none() {
            values = serde_json::from_str(values[0].get())?;
        }
        let (mut line, mut counted) = (number, 0);
        for value in values {
            let start = value.get().as_ptr().addr() - text.as_ptr().addr();
            line += text[counted..start].iter().filter(|&&byte| byte == b'\n').count();
            counted = start;
            self.ready.push_back((line, value.get().into()));
        }
        Ok(())
    }

    /// Whether a line opens a value of several lines, rather than being one that was cut short.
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

fn values(text: &[u8]) -> serde_json::Result<Vec<&RawValue>> {
    serde_json::Deserializer::from_slice(text).into_iter().collect()
}

/// Brackets opened less brackets closed, outside strings.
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
