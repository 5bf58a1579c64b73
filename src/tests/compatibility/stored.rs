//! A record as a line of a golden file: a label, the key, the value, and each header's name and value, with tabs
//! between them. Bytes that are not printable are percent-encoded, and `-` is null.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::golden;
use crate::base::record::{Header, Record};

const ENCODED: &AsciiSet = &CONTROLS.add(b'%');

pub struct Stored {
    pub label: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

pub fn line<'a>(
    label: &str,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: impl IntoIterator<Item = Header<'a>>,
) -> String {
    let headers = headers.into_iter().flat_map(|header| [Some(header.name), header.value]);
    let cells = [key, value].into_iter().chain(headers).map(|cell| match cell {
        None => "-".to_owned(),
        Some(b"-") => "%2D".to_owned(),
        Some(bytes) => percent_encode(bytes, ENCODED).to_string(),
    });
    format!("{label}\t{}\n", Vec::from_iter(cells).join("\t"))
}

impl Stored {
    /// Every line of a golden file.
    #[track_caller]
    pub fn all(name: &str) -> Vec<Stored> {
        let all = Vec::from_iter(golden::read(name).lines().map(Stored::parse));
        assert!(!all.is_empty(), "tests/golden/{name} is empty");
        all
    }

    fn parse(line: &str) -> Stored {
        let (label, cells) = line.split_once('\t').unwrap();
        let mut cells = cells.split('\t').map(|cell| (cell != "-").then(|| Vec::from_iter(percent_decode_str(cell))));
        let (key, value) = (cells.next().unwrap(), cells.next().unwrap());
        let headers = std::iter::from_fn(|| Some((cells.next()?.unwrap(), cells.next().unwrap()))).collect();
        Stored { label: label.to_owned(), key, value, headers }
    }

    pub fn headers(&self) -> Vec<Header<'_>> {
        self.headers.iter().map(|(name, value)| Header { name, value: value.as_deref() }).collect()
    }

    /// `headers` are its own, which a record can only borrow.
    pub fn record<'a>(&'a self, headers: &'a [Header<'a>]) -> Record<'a> {
        Record { key: self.key.as_deref(), value: self.value.as_deref(), headers, ..Record::default() }
    }
}
